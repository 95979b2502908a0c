//! A communicator, and the calls on it.

use std::ffi::{c_int, c_void};

use cudarc::nccl::sys::{ncclDataType_t, ncclRedOp_t, ncclUniqueId};

use super::Collective;
use super::library::{Nccl, Status};
use crate::comm::{Group, Reduce};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::tensor::DType;

const IN_PROGRESS: Status = 7;

pub(super) struct Communicator {
    nccl: &'static Nccl,
    device: Device,
    /// An `ncclComm_t`. Collectives on it are made under the group's lock; asking for its error is allowed meanwhile.
    handle: usize,
}

/// NCCL's name for a dtype that can be reduced.
pub(super) fn reducible(dtype: DType) -> Result<ncclDataType_t> {
    Ok(match dtype {
        DType::F16 => ncclDataType_t::ncclFloat16,
        DType::BF16 => ncclDataType_t::ncclBfloat16,
        DType::F32 => ncclDataType_t::ncclFloat32,
        DType::F64 => ncclDataType_t::ncclFloat64,
        DType::I32 => ncclDataType_t::ncclInt32,
        DType::I64 => ncclDataType_t::ncclInt64,
        DType::U32 => ncclDataType_t::ncclUint32,
        DType::U64 => ncclDataType_t::ncclUint64,
        _ => return Err(Error::mismatch("the dtype to reduce", "a float, or an integer of 32 or 64 bits", dtype)),
    })
}

impl Communicator {
    pub(super) fn connect(nccl: &'static Nccl, device: &Device, group: &Group) -> Result<Self> {
        const TASK: &str = "starting NCCL";
        let id: Vec<u8> = group.on_root(TASK, || {
            let mut id = ncclUniqueId { internal: [0; 128] };
            // SAFETY: it writes only to `id`.
            nccl.checked("make an id", device.status(|| unsafe { (nccl.unique_id)(&mut id) })?)?;
            Ok(bytemuck::cast_slice(&id.internal).to_vec())
        })?;
        let (id, device) = (ncclUniqueId { internal: bytemuck::pod_read_unaligned(&id) }, device.clone());
        let (rank, size) = (group.rank() as c_int, group.size() as c_int);
        // It blocks until all ranks have joined, even if one has failed.
        group.supervise(crate::comm::Status::new(TASK, 0), move |_| {
            let mut handle = std::ptr::null_mut();
            // SAFETY: it writes only to `handle`, and takes its GPU from the current context.
            let status = device.status(|| unsafe { (nccl.init_rank)(&mut handle, size, id, rank) })?;
            nccl.checked("connect the ranks", status)?;
            Ok(Self { nccl, device, handle: handle as usize })
        })
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn version(&self) -> String {
        let version = self.nccl.version;
        format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100)
    }

    /// Fails if a collective has, since its call returned.
    pub(super) fn check(&self, operation: &str) -> Result<()> {
        let mut state = 0;
        // SAFETY: the communicator is live, and it writes only to `state`.
        self.nccl.checked("report its state", unsafe { (self.nccl.async_error)(self.handle as _, &mut state) })?;
        if state == IN_PROGRESS { Ok(()) } else { self.nccl.checked(&format!("finish {operation}"), state) }
    }

    /// # Safety
    ///
    /// The tensors and the stream must be valid until the work is done, and all ranks must queue the same.
    pub(super) unsafe fn queue(&self, collective: Collective, stream: usize) -> Result<()> {
        let (nccl, handle, stream, bytes) = (self.nccl, self.handle as _, stream as _, ncclDataType_t::ncclUint8);
        let at = |address: u64| address as *mut c_void;
        // SAFETY: each count is its tensor's, and NCCL works in place where both addresses are one; the caller vouches
        // for the rest.
        let call = || unsafe {
            Ok::<_, Error>(match collective {
                Collective::AllReduce(tensor, reduce) => {
                    let reduce = match reduce {
                        Reduce::Sum => ncclRedOp_t::ncclSum,
                        Reduce::Min => ncclRedOp_t::ncclMin,
                        Reduce::Max => ncclRedOp_t::ncclMax,
                    };
                    let (data, count) = (at(tensor.address), tensor.shape.iter().product());
                    (nccl.all_reduce)(data, data, count, reducible(tensor.dtype)?, reduce, handle, stream)
                }
                Collective::Broadcast(tensor, root) => {
                    let data = at(tensor.address);
                    (nccl.broadcast)(data, data, tensor.byte_len(), bytes, root as c_int, handle, stream)
                }
                Collective::AllGather(own, all) => {
                    (nccl.all_gather)(at(own.address), at(all.address), own.byte_len(), bytes, handle, stream)
                }
            })
        };
        nccl.checked("queue a collective", self.device.status(call)??)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: the communicator is ours, and is not used again.
        let _ = self.device.status(|| unsafe { (self.nccl.destroy)(self.handle as _) });
    }
}
