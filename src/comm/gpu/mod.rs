//! Collectives on GPU memory.
//!
//! Each starts with the group's exchange of headers on the host. So NCCL, which would hang or corrupt memory, only
//! ever sees calls that all ranks have entered alike.

mod check;
mod library;
mod nccl;
mod staged;
mod watchdog;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

pub(crate) use self::check::{CollectiveCheck, check_collectives};
use self::library::Nccl;
use self::nccl::{Communicator, reducible};
use self::watchdog::Watchdog;
use super::{Group, Reduce};
use crate::device::{Device, DeviceTensor, Event};
use crate::error::{Error, Result, warn};
use crate::workers::lock;

/// A [`Group`]'s ranks, each with a GPU.
///
/// With NCCL, a collective is queued on the caller's stream, and waits only for the other ranks to call it. One that
/// then fails, or is not done by the group's deadline, prints that and ends the process. A graph that
/// captured it replays it with neither check.
///
/// Without NCCL, or where ranks share a GPU, data passes through the host: a warning says so, and a collective waits
/// for the stream.
pub struct GpuGroup {
    group: Group,
    device: Device,
    ordinal: usize,
    /// The communicator comes first, so that the watchdog is the last to hold it and destroys it when its work is done.
    nccl: Option<(Arc<Communicator>, Mutex<Watchdog>)>,
}

#[derive(Clone, Copy)]
enum Collective<'a> {
    AllReduce(DeviceTensor<'a>, Reduce),
    Broadcast(DeviceTensor<'a>, usize),
    AllGather(DeviceTensor<'a>, DeviceTensor<'a>),
}

impl GpuGroup {
    /// Gives each rank the GPU of its [local rank](Group::local_rank), among those that it sees. All ranks call it.
    pub fn new(group: &Group) -> Result<Self> {
        Self::connect(group, Device::ordinal_for(group.local_rank()))
    }

    /// Gives this rank the GPU numbered `ordinal`. All ranks call it.
    pub fn on(group: &Group, ordinal: usize) -> Result<Self> {
        Self::connect(group, Ok(ordinal))
    }

    fn connect(group: &Group, ordinal: Result<usize>) -> Result<Self> {
        const TASK: &str = "opening the GPUs";
        let opened = ordinal.and_then(|ordinal| {
            let device = Device::open(ordinal)?;
            Ok((ordinal, device.bus_id()?, device, Nccl::find()?))
        });
        let (ordinal, bus_id, device, found) = group.agree(TASK, opened)?;
        let own = (group.placement().host.clone(), bus_id, found.err().map(String::from));
        let mut owners = HashMap::new();
        let obstacle =
            group.all_gather_as(TASK, Ok(&own))?.into_iter().enumerate().find_map(|(rank, (host, bus_id, absence))| {
                let shared =
                    owners.insert((host, bus_id), rank).map(|other| format!("it shares a GPU with rank {other}"));
                Some(format!("rank {rank} cannot use NCCL: {}", absence.or(shared)?))
            });
        let nccl = match (found, obstacle) {
            (Ok(nccl), None) => {
                let communicator = Arc::new(Communicator::connect(nccl, &device, group)?);
                let watchdog = group.agree(TASK, Watchdog::start(Arc::clone(&communicator), group.rank()))?;
                Some((communicator, Mutex::new(watchdog)))
            }
            (_, obstacle) => {
                if let Some(obstacle) = obstacle.filter(|_| group.rank() == 0 && group.size() > 1) {
                    warn(format_args!("GPU buffers are staged through the host, which is slow; {obstacle}"));
                }
                None
            }
        };
        Ok(Self { group: group.clone(), device, ordinal, nccl })
    }

    /// The number of this rank's GPU.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Whether the collectives go through NCCL, and not through the host.
    pub fn uses_nccl(&self) -> bool {
        self.nccl.is_some()
    }

    /// Replaces each element of `tensor` with its reduction over the ranks. It holds floats, or integers of 32 or 64 bits.
    ///
    /// `stream` is a `CUstream`, or 0 for the default stream.
    ///
    /// # Safety
    ///
    /// The stream and the tensor must be valid on this rank's GPU until the work is done, and nothing else may use
    /// the tensor meanwhile.
    pub unsafe fn all_reduce(&self, tensor: DeviceTensor, reduce: Reduce, stream: usize) -> Result<()> {
        let operation = format!("all_reduce on GPUs ({reduce:?} of {})", tensor.size());
        // SAFETY: the caller vouches for it.
        unsafe { self.run(&operation, reducible(tensor.dtype).map(|_| Collective::AllReduce(tensor, reduce)), stream) }
    }

    /// Replaces `tensor` with `root`'s.
    ///
    /// # Safety
    ///
    /// As for [`all_reduce`](Self::all_reduce).
    pub unsafe fn broadcast(&self, tensor: DeviceTensor, root: usize, stream: usize) -> Result<()> {
        let operation = format!("broadcast on GPUs ({} from rank {root})", tensor.size());
        // SAFETY: the caller vouches for it.
        unsafe {
            self.run(&operation, self.group.check_root(root).map(|()| Collective::Broadcast(tensor, root)), stream)
        }
    }

    /// Fills `all`, whose shape is the rank count and then `own`'s, with every rank's `own`.
    ///
    /// # Safety
    ///
    /// As for [`all_reduce`](Self::all_reduce). `own` is this rank's part of `all`, or lies outside it.
    pub unsafe fn all_gather(&self, own: DeviceTensor, all: DeviceTensor, stream: usize) -> Result<()> {
        let operation = format!("all_gather on GPUs ({})", own.size());
        let checked = all.expect("the gathered tensor", own.dtype, &[&[self.group.size()], own.shape].concat());
        // SAFETY: the caller vouches for it.
        unsafe { self.run(&operation, checked.map(|()| Collective::AllGather(own, all)), stream) }
    }

    /// # Safety
    ///
    /// As for [`all_reduce`](Self::all_reduce).
    unsafe fn run(&self, operation: &str, collective: Result<Collective>, stream: usize) -> Result<()> {
        let (mut exchange, collective) = self.group.enter_with(operation, collective, |_| 0)?;
        let Some((communicator, watchdog)) = &self.nccl else {
            drop(exchange);
            // SAFETY: the caller vouches for it.
            return unsafe { staged::run(&self.group, &self.device, operation, collective, stream) };
        };
        // SAFETY: all ranks have entered the same collective; the caller vouches for the rest.
        let queue =
            || unsafe { communicator.queue(collective, stream).and_then(|()| Event::record(&self.device, stream)) };
        // The others have queued theirs, and would wait for this rank on their GPUs.
        lock(watchdog).guard(operation, exchange.deadline(), queue).map_err(|cause| {
            let error = Error::Rank { rank: self.group.rank(), operation: operation.into(), cause: Box::new(cause) };
            exchange.abandon(error.to_string());
            error
        })
    }
}

impl fmt::Debug for GpuGroup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("GpuGroup");
        fields.field("ordinal", &self.ordinal).field("uses_nccl", &self.uses_nccl()).finish_non_exhaustive()
    }
}
