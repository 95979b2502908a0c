//! Streams and buffers of our own.

use cudarc::driver::sys::{self, CUstream_flags};

use super::Device;
use crate::error::Result;
use crate::tensor::{Buffer, DType, Tensor};

pub(crate) struct DeviceBuffer {
    device: Device,
    address: u64,
    len: usize,
}

impl DeviceBuffer {
    pub(crate) fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: it is our allocation, and its owner has waited for the work that uses it.
        let _ = self.device.status(|| unsafe { sys::cuMemFree_v2(self.address) });
    }
}

/// A stream that does not wait for the default one.
pub(crate) struct DeviceStream {
    device: Device,
    handle: usize,
}

impl DeviceStream {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let (mut handle, flags) = (std::ptr::null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: it writes only to `handle`.
        device.call("create a stream", || unsafe { sys::cuStreamCreate(&mut handle, flags) })?;
        Ok(Self { device: device.clone(), handle: handle as usize })
    }

    pub(crate) fn handle(&self) -> usize {
        self.handle
    }

    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        self.device.call("finish the GPU's work", || unsafe { sys::cuStreamSynchronize(self.handle as _) })
    }

    pub(crate) fn allocate(&self, len: usize) -> Result<DeviceBuffer> {
        let mut address = 0;
        // SAFETY: it writes only to `address`. The driver refuses a length of 0.
        self.device.call("allocate GPU memory", || unsafe {
            sys::cuMemAlloc_v2(&mut address, if len == 0 { 8 } else { len })
        })?;
        Ok(DeviceBuffer { device: self.device.clone(), address, len })
    }

    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<DeviceBuffer> {
        let buffer = self.allocate(bytes.len())?;
        // SAFETY: the buffer has that length, and the stream is live.
        unsafe { self.device.write(buffer.address, bytes, self.handle) }.map(|()| buffer)
    }

    pub(crate) fn download(&self, buffer: &DeviceBuffer, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut bytes = Buffer::for_overwrite(buffer.len)?;
        // SAFETY: both have that length, and the stream is live.
        unsafe { self.device.read(buffer.address, &mut bytes, self.handle) }?;
        Tensor::from_shared(dtype, shape.into(), bytes.freeze())
    }
}

impl Drop for DeviceStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours; the driver lets its queued work finish.
        let _ = self.device.status(|| unsafe { sys::cuStreamDestroy_v2(self.handle as _) });
    }
}
