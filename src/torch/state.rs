//! A model's named tensors: copying, swapping, hashing, and to and from files.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::path::Path;

use tch::nn::VarStore;
use tch::{Device, Kind, Tensor};

use super::convert::{Compact, dtype_of, from_tch, to_tch};
use crate::error::{Error, Result};
use crate::tensor::Value;
use crate::train::replicas::ModelHasher;

/// Tensors by name, as in a PyTorch `state_dict`.
pub type State = BTreeMap<String, Tensor>;

/// AudioCraft's `model_hash`: the SHA-1 of the parameters' bytes, in the order given.
pub fn model_hash(parameters: impl IntoIterator<Item = impl Borrow<Tensor>>) -> Result<String> {
    let mut hasher = ModelHasher::default();
    for parameter in parameters {
        hasher.add(Compact::on_host(parameter.borrow())?.as_ref());
    }
    Ok(hasher.finish())
}

/// A copy of every variable on `device`, with no gradient. Floats become `kind`, if one is given.
pub fn copy_state(variables: &VarStore, device: Device, kind: Option<Kind>) -> Result<State> {
    let copy = |(name, tensor): (String, Tensor)| {
        let kind = kind.filter(|_| tensor.is_floating_point()).map_or_else(|| tensor.f_kind(), Ok)?;
        Ok((name, tensor.f_detach()?.f_to_device_(device, kind, false, true)?))
    };
    variables.variables().into_iter().map(copy).collect()
}

/// Copies `state` into the variables. Unless it has exactly their names and shapes, that is an error and changes nothing.
pub fn load_state(variables: &VarStore, state: &State) -> Result<()> {
    let variables: State = variables.variables().into_iter().collect();
    if let Some(name) = state.keys().find(|name| !variables.contains_key(*name)) {
        return Err(Error::invalid(format!("the state has {name:?}, and the model does not")));
    }
    for (name, variable) in &variables {
        let Some(tensor) = state.get(name).filter(|tensor| dtype_of(tensor).is_ok()) else {
            return Err(Error::invalid(format!("the state has no dense tensor {name:?}")));
        };
        if tensor.size() != variable.size() {
            let [expected, found] = [variable, tensor].map(|tensor| format!("{:?}", tensor.size()));
            return Err(Error::mismatch(format!("the shape of {name:?}"), expected, found));
        }
    }
    let _no_grad = tch::no_grad_guard();
    variables.into_iter().try_for_each(|(name, mut variable)| Ok(variable.f_copy_(&state[&name])?))
}

/// Puts the earlier values back in a panic too.
struct Restore<'a>(&'a VarStore, Option<State>);

impl Restore<'_> {
    fn now(&mut self) -> Result<()> {
        self.1.take().map_or(Ok(()), |earlier| load_state(self.0, &earlier))
    }
}

impl Drop for Restore<'_> {
    fn drop(&mut self) {
        self.now().unwrap_or_else(crate::error::warn);
    }
}

/// Runs `scope` with `state` in the variables, and then restores theirs, however the load or the scope ends.
pub fn swap_state<T>(variables: &VarStore, state: &State, scope: impl FnOnce() -> T) -> Result<T> {
    let mut restore = Restore(variables, Some(copy_state(variables, Device::Cpu, None)?));
    let value = load_state(variables, state).map(|()| scope())?;
    restore.now().map(|()| value)
}

/// A copy of `state` as a dict, for a checkpoint.
pub fn state_to_value(state: &State) -> Result<Value> {
    let entries = state.iter().map(|(name, tensor)| Ok((name.as_str(), from_tch(tensor)?.into())));
    entries.collect::<Result<Vec<_>>>().map(Value::dict)
}

/// A dict of tensors, copied to `device`.
pub fn state_from_value(value: &Value, device: Device) -> Result<State> {
    convert(value, device, |name| Some(name.into()))
}

/// The `state_dict` in a PyTorch checkpoint, or the whole file where it has no such key, on the CPU. No code runs.
///
/// `rename` gives each key's new name, or `None` to drop it. For CLAP's checkpoints:
///
/// ```no_run
/// let state = rankwise::torch::read_state("clap.pt", |key| {
///     let name = key.strip_prefix("module.").unwrap_or(key);
///     (name != "text_branch.embeddings.position_ids").then(|| name.into())
/// })?;
/// # Ok::<(), rankwise::Error>(())
/// ```
pub fn read_state(path: impl AsRef<Path>, rename: impl FnMut(&str) -> Option<String>) -> Result<State> {
    let file = crate::load(&path)?;
    let state = convert(file.get("state_dict").unwrap_or(&file), Device::Cpu, rename);
    state.map_err(|cause| Error::file(path.as_ref(), cause))
}

fn convert(value: &Value, device: Device, mut rename: impl FnMut(&str) -> Option<String>) -> Result<State> {
    let mut state = State::new();
    for (key, value) in value.as_dict().ok_or_else(|| Error::invalid("the state is not a dict"))? {
        let key = key.as_str().ok_or_else(|| Error::mismatch("a key of the state", "a string", format!("{key:?}")))?;
        let Some(name) = rename(key) else { continue };
        let tensor = value.as_tensor().ok_or_else(|| Error::invalid(format!("{key:?} is not a tensor")))?;
        if state.insert(name.clone(), to_tch(tensor, device)?).is_some() {
            return Err(Error::invalid(format!("two tensors are named {name:?}")));
        }
    }
    Ok(state)
}
