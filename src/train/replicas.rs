//! Making replicas equal, and finding where they are not.

use sha1::{Digest, Sha1};

use crate::comm::Group;
use crate::digest::hex;
use crate::error::{Error, Result};
use crate::tensor::{TensorMut, TensorRef};

/// Gives every rank `root`'s values for its named `tensors`, of any dtype: a model's parameters and buffers.
///
/// If the ranks' names, dtypes or shapes differ, all get an error that names the tensor, and nothing is changed.
pub fn broadcast_tensors<'a>(
    group: &Group,
    tensors: impl IntoIterator<Item = (impl Into<String>, TensorMut<'a>)>,
    root: usize,
) -> Result<()> {
    let (list, mut tensors): (Vec<_>, Vec<_>) =
        tensors.into_iter().map(|(name, tensor)| ((name.into(), format!("{tensor:?}")), tensor)).unzip();
    expect_same_list(group, "tensor", Ok(list))?;
    let operation = format!("broadcast_tensors from rank {root}");
    let mut exchange = group.enter(&operation, group.check_root(root).map(|()| 0))?;
    tensors.iter_mut().try_for_each(|tensor| exchange.broadcast(tensor.bytes, root))
}

/// Fails on every rank, naming the first tensor that differs, unless all have the same bits.
pub fn expect_same_tensors<'a>(
    group: &Group,
    tensors: impl IntoIterator<Item = (impl Into<String>, impl Into<TensorRef<'a>>)>,
) -> Result<()> {
    let list = tensors.into_iter().map(|(name, tensor)| (name.into(), checksum(tensor.into())));
    expect_same_list(group, "tensor", Ok(list.collect()))
}

pub(crate) fn checksum(tensor: TensorRef) -> String {
    format!("{tensor:?} with the checksum {:08x}", crc32fast::hash(tensor.bytes))
}

/// AudioCraft's `model_hash`: the SHA-1 of the parameters' bytes, in the order given.
pub fn model_hash<'a>(parameters: impl IntoIterator<Item = impl Into<TensorRef<'a>>>) -> String {
    let mut hasher = ModelHasher::default();
    parameters.into_iter().for_each(|tensor| hasher.add(tensor.into().bytes));
    hasher.finish()
}

/// [`model_hash`] a parameter at a time, for those that have to be fetched from a device or from other ranks.
#[derive(Default)]
pub struct ModelHasher(Sha1);

impl ModelHasher {
    /// Takes the next parameter's elements, in C order.
    pub fn add(&mut self, parameter: &[u8]) {
        self.0.update(parameter);
    }

    /// The hash, in hexadecimal.
    pub fn finish(self) -> String {
        hex(&self.0.finalize())
    }
}

/// Compares each rank's names and descriptions with rank 0's. `kind` says what they are of.
pub(crate) fn expect_same_list(group: &Group, kind: &str, own: Result<Vec<(String, String)>>) -> Result<()> {
    let operation = format!("comparing {kind}s with rank 0's");
    let own = group.agree(&operation, own)?;
    let first = group.on_root(&operation, || Ok(own.clone()))?;
    let Some(place) = (0..own.len().max(first.len())).find(|&place| own.get(place) != first.get(place)) else {
        return group.agree(&operation, Ok::<_, Error>(()));
    };
    let lacks = |list: &[(String, String)], name: &str| list.iter().all(|(other, _)| other != name);
    let difference = match (first.get(place), own.get(place)) {
        (Some((name, expected)), Some((same, found))) if name == same => {
            Error::mismatch(format!("the {kind} {name:?}"), expected, found)
        }
        (Some((name, _)), _) if lacks(&own, name) => Error::invalid(format!("it lacks the {kind} {name:?}")),
        (_, Some((name, _))) if lacks(&first, name) => Error::invalid(format!("rank 0 lacks the {kind} {name:?}")),
        (expected, found) => {
            let [expected, found] =
                [expected, found].map(|entry| entry.map_or("none".into(), |(name, _)| format!("{name:?}")));
            Error::mismatch(format!("the {kind} in place {place}"), expected, found)
        }
    };
    group.agree(&operation, Err::<(), _>(difference))
}
