//! A `VarStore` that is the same on every rank.
//!
//! Gradients are packed and unpacked by tch, so the CPU and a GPU differ only in the collective itself. tch has no hook
//! into the backward pass, so a step only finishes its schedule. With nothing to overlap, all the gradients of a type
//! travel as one bucket, since each collective on GPUs costs an exchange on the host.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use tch::nn::VarStore;
use tch::{Device, Kind, Tensor};

use super::convert::{Compact, dtype_of};
use super::state::{State, model_hash};
use crate::comm::{GpuGroup, Group, Reduce};
use crate::error::{Error, Result};
use crate::train::buckets::{Slot, check_gradient_dtype};
use crate::train::schedule::{Schedule, Task};
use crate::train::weights::check_weight;
use crate::train::{checksum, expect_same_list};

const AVERAGING: &str = "averaging gradients";

/// Keeps a [`VarStore`] the same on every rank, on the CPU or, through a [`GpuGroup`], on GPUs.
///
/// Make it once the model is built, cast and on its device, and again after unfreezing anything.
/// It holds one flat copy of the gradients,
/// in `f32` (`f64` for doubles).
pub struct Replica {
    group: Group,
    gpus: Option<GpuGroup>,
    device: Device,
    /// All by name, since a `VarStore` has no order.
    parameters: Vec<Parameter>,
    frozen: State,
    buffers: State,
    schedule: Schedule,
    buckets: Vec<Compact>,
    /// The weight of the micro-batches so far. Their weighted sum is the buckets times `unit`.
    weight: f64,
    unit: f64,
}

struct Parameter {
    name: String,
    tensor: Tensor,
    /// Its part of a bucket.
    slot: Tensor,
}

fn describe(name: &str, tensor: &Tensor, device: Device) -> Result<(String, String)> {
    let (dtype, trained) = (dtype_of(tensor)?, tensor.requires_grad());
    if tensor.device() != device || !matches!(device, Device::Cpu | Device::Cuda(_)) {
        let found = format!("{:?}", tensor.device());
        return Err(Error::mismatch(format!("the device of {name:?}"), "its store's, the CPU or CUDA", found));
    }
    trained.then(|| check_gradient_dtype(name, dtype)).transpose()?;
    let (role, place) = (if trained { "trained" } else { "fixed" }, if device.is_cuda() { "a GPU" } else { "the CPU" });
    Ok((name.into(), format!("{role} {dtype}{:?} on {place}", tensor.size())))
}

/// The schedule, each parameter with its slot, and one bucket for each type that is summed in.
fn lay_out(group: &Group, trained: State, device: Device) -> Result<(Schedule, Vec<Parameter>, Vec<Compact>)> {
    let slots = trained.iter().map(|(name, tensor)| {
        let shape = tensor.size().into_iter().map(|size| size as usize).collect();
        Ok(Slot::gradient(name.clone(), dtype_of(tensor)?, shape))
    });
    let schedule = Schedule::new(group, AVERAGING, slots.collect::<Result<_>>()?);
    let lane = |tensor: &Tensor| usize::from(tensor.kind() == Kind::Double);
    let mut buckets = Vec::new();
    for (own, kind) in [Kind::Float, Kind::Double].into_iter().enumerate() {
        let len: usize = trained.values().filter(|tensor| lane(tensor) == own).map(Tensor::numel).sum();
        buckets.push(Compact::new(&Tensor::f_zeros([len as i64], (kind, device))?)?);
    }
    let (mut filled, mut parameters) = ([0, 0], Vec::new());
    for (name, tensor) in trained {
        let (own, len) = (lane(&tensor), tensor.numel() as i64);
        let slot = buckets[own].tensor.f_narrow(0, filled[own], len)?.f_view(&tensor.size()[..])?;
        filled[own] += len;
        parameters.push(Parameter { name, tensor, slot });
    }
    buckets.retain(|bucket| bucket.shape != [0]);
    Ok((schedule, parameters, buckets))
}

impl Replica {
    /// Gives every rank rank 0's variables. If the ranks' lists differ, all get an error that names the variable.
    pub fn new(variables: &VarStore, group: &Group) -> Result<Self> {
        let (all, device): (State, _) = (variables.variables().into_iter().collect(), variables.device());
        expect_same_list(group, "variable", all.iter().map(|(name, tensor)| describe(name, tensor, device)).collect())?;
        let gpus = if let Device::Cuda(ordinal) = device { Some(GpuGroup::on(group, ordinal)?) } else { None };
        let (trained, fixed): (State, State) = all.into_iter().partition(|(_, tensor)| tensor.requires_grad());
        let trainable: HashSet<_> = variables.trainable_variables().iter().map(Tensor::data_ptr).collect();
        let (frozen, buffers) = fixed.into_iter().partition(|(_, tensor)| trainable.contains(&tensor.data_ptr()));
        let (schedule, parameters, buckets) = group.agree("making a replica", lay_out(group, trained, device))?;
        let group = group.clone();
        let replica =
            Self { group, gpus, device, parameters, frozen, buffers, schedule, buckets, weight: 0.0, unit: 1.0 };
        replica.all_parameters().into_values().try_for_each(|tensor| replica.broadcast(tensor))?;
        replica.broadcast_buffers().map(|()| replica)
    }

    fn all_parameters(&self) -> BTreeMap<&String, &Tensor> {
        self.parameters.iter().map(|parameter| (&parameter.name, &parameter.tensor)).chain(&self.frozen).collect()
    }

    /// Gives every rank rank 0's buffers, such as batch norm's statistics.
    pub fn broadcast_buffers(&self) -> Result<()> {
        self.buffers.values().try_for_each(|tensor| self.broadcast(tensor))
    }

    fn broadcast(&self, tensor: &Tensor) -> Result<()> {
        const TASK: &str = "broadcasting a variable";
        let moved = || Err(Error::invalid("a variable has moved to another device; make the replica again"));
        let mut compact =
            self.group.agree(TASK, if tensor.device() == self.device { Compact::new(tensor) } else { moved() })?;
        match &self.gpus {
            // SAFETY: torch reuses the memory only for later work on the same stream.
            Some(gpus) => unsafe { gpus.broadcast(compact.on_gpu()?, 0, 0) }?,
            None => crate::train::broadcast_tensors(&self.group, [("", compact.lend()?)], 0)?,
        }
        // It is a copy where the variable has strides of its own.
        Ok(tensor.f_detach()?.f_copy_(&compact.tensor)?)
    }

    /// Takes a micro-batch's gradients for the next [`average_gradients`](Self::average_gradients), and zeroes them.
    /// It does not communicate.
    pub fn accumulate(&mut self, weight: f64) -> Result<()> {
        self.pack(weight)?;
        self.parameters.iter_mut().for_each(|parameter| parameter.tensor.zero_grad());
        Ok(())
    }

    /// Replaces the gradients with the weighted mean of all ranks', and of what they have accumulated. Returns the
    /// total weight.
    ///
    /// They are those of a mean over `weight` rows or tokens. With weight 0 they do not count, and need not exist.
    /// A missing one counts as zeros, and every parameter has one afterwards. An error discards what was accumulated.
    pub fn average_gradients(&mut self, weight: f64) -> Result<f64> {
        let (packed, own) = (self.pack(weight), std::mem::take(&mut self.weight));
        let finish = self.schedule.finish(packed.map(|()| own), vec![true; self.parameters.len()])?;
        let (_no_grad, factor) = (tch::no_grad_guard(), self.unit / finish.total);
        let scale = |Compact { tensor, .. }: &mut Compact| {
            if own > 0.0 { tensor.f_mul_scalar_(factor) } else { tensor.f_zero_() }.map(drop)
        };
        self.group.agree(AVERAGING, self.buckets.iter_mut().try_for_each(scale))?;
        for bucket in self.buckets.iter_mut().filter(|_| finish.tasks.contains(&Task::Send)) {
            match &self.gpus {
                // SAFETY: the bucket lives as long as the replica, and torch's work on it is on the same stream.
                Some(gpus) => unsafe { gpus.all_reduce(bucket.on_gpu()?, Reduce::Sum, 0) },
                None => self.schedule.sum(bucket.lend()?),
            }?;
        }
        let unpacked = self.unpack();
        self.group.agree(AVERAGING, unpacked).map(|()| finish.total)
    }

    fn pack(&mut self, weight: f64) -> Result<()> {
        check_weight(weight)?;
        if let Some((name, _)) = self.frozen.iter().chain(&self.buffers).find(|(_, tensor)| tensor.requires_grad()) {
            return Err(Error::invalid(format!("{name:?} has been unfrozen; make the replica again")));
        }
        let gradients = self.parameters.iter().map(|Parameter { name, tensor, .. }| match tensor.f_grad()? {
            gradient if gradient.defined() && gradient.is_sparse() => {
                Err(Error::invalid(format!("the gradient of {name:?} is sparse")))
            }
            gradient => Ok(gradient.defined().then_some(gradient)),
        });
        let gradients = gradients.collect::<Result<Vec<_>>>()?;
        if weight == 0.0 {
            return Ok(());
        }
        let (_no_grad, is_first) = (tch::no_grad_guard(), self.weight == 0.0);
        // Rescaling the buckets is one kernel; scaling each gradient would be one a parameter.
        for bucket in self.buckets.iter_mut().filter(|_| !is_first && self.unit != weight) {
            drop(bucket.tensor.f_mul_scalar_(self.unit / weight)?);
        }
        for (Parameter { slot, .. }, gradient) in self.parameters.iter_mut().zip(gradients) {
            match (gradient, is_first) {
                (Some(gradient), true) => slot.f_copy_(&gradient)?,
                (Some(gradient), false) => drop(slot.f_add_(&gradient)?),
                (None, true) => drop(slot.f_zero_()?),
                (None, false) => {}
            }
        }
        (self.weight, self.unit) = (self.weight + weight, weight);
        Ok(())
    }

    fn unpack(&mut self) -> Result<()> {
        for Parameter { tensor, slot, .. } in
            self.parameters.iter().filter(|parameter| parameter.tensor.requires_grad())
        {
            // tch can neither set a gradient nor unset one. Making all keeps optimizers alike on every rank, and after a resume.
            if !tensor.f_grad()?.defined() {
                tch::with_grad(|| tensor.f_sum(None)?.f_backward())?;
            }
            tensor.f_grad()?.f_copy_(slot)?;
        }
        Ok(())
    }

    /// The [`model_hash`] of the parameters, frozen ones too, in the order of their names.
    pub fn model_hash(&self) -> Result<String> {
        model_hash(self.all_parameters().into_values())
    }

    /// Fails on every rank, naming the first parameter that differs, unless all have the same bits.
    pub fn expect_in_step(&self) -> Result<()> {
        let describe =
            |(name, tensor): (&String, &Tensor)| Ok((name.clone(), checksum(Compact::on_host(tensor)?.borrow()?)));
        expect_same_list(&self.group, "parameter", self.all_parameters().into_iter().map(describe).collect())
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Replica");
        fields.field("parameters", &self.parameters.len()).field("gpus", &self.gpus).finish_non_exhaustive()
    }
}
