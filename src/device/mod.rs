//! The CUDA driver, in a thin layer over cudarc's bindings. Its safe types panic where these return errors.

mod event;
mod memory;
mod module;
mod tensor;

use std::sync::Arc;

use cudarc::driver::result::DriverError;
use cudarc::driver::sys::{self, CUdevice_attribute, CUresult, CUstreamCaptureMode};

pub(crate) use self::event::Event;
pub(crate) use self::memory::{DeviceBuffer, DeviceStream};
pub(crate) use self::module::{Function, Grid, Module};
pub use self::tensor::DeviceTensor;
use crate::error::{Error, Result};

/// Names the call in an error.
fn checked(action: &str, status: CUresult) -> Result<()> {
    status.result().map_err(|error: DriverError| {
        let cause = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
        Error::gpu(format!("cannot {action}: {cause} (error {})", status as u32))
    })
}

/// One GPU, with its primary context retained. A clone is another handle on it.
#[derive(Clone)]
pub(crate) struct Device(Arc<Context>);

struct Context {
    device: sys::CUdevice,
    /// A `CUcontext`, which any thread may use.
    handle: usize,
}

impl Device {
    pub(crate) fn open(ordinal: usize) -> Result<Self> {
        let (mut count, mut device, mut context) = (0, 0, std::ptr::null_mut());
        // SAFETY: the driver is called only once it is known to be there, and writes only to these variables.
        unsafe {
            if !sys::is_culib_present() {
                return Err(Error::gpu("there is no NVIDIA driver here: libcuda.so.1 cannot be loaded"));
            }
            checked("start the driver", sys::cuInit(0))?;
            checked("count the GPUs", sys::cuDeviceGetCount(&mut count))?;
            if ordinal >= count as usize {
                return Err(Error::gpu(format!("there is no GPU {ordinal} among the {count} that are visible")));
            }
            checked("open the GPU", sys::cuDeviceGet(&mut device, ordinal as i32))?;
            checked("open the GPU", sys::cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        Ok(Self(Arc::new(Context { device, handle: context as usize })))
    }

    /// The GPU for the rank numbered `local_rank` on its host. A launcher may have left each rank only its own.
    pub(crate) fn ordinal_for(local_rank: usize) -> Result<usize> {
        Ok(local_rank % Self::count()?.max(1))
    }

    /// The visible GPUs; 0 with no driver.
    pub(crate) fn count() -> Result<usize> {
        let mut count = 0;
        // SAFETY: as in `open`.
        unsafe {
            let started = sys::is_culib_present().then(|| sys::cuInit(0));
            if let Some(status) = started.filter(|&status| status != CUresult::CUDA_ERROR_NO_DEVICE) {
                checked("start the driver", status)?;
                checked("count the GPUs", sys::cuDeviceGetCount(&mut count))?;
            }
        }
        Ok(count as usize)
    }

    /// Makes `call` with this GPU's context current, and leaves the thread's context as it was.
    pub(crate) fn status<T>(&self, call: impl FnOnce() -> T) -> Result<T> {
        // SAFETY: the context is retained.
        checked("use the GPU's context", unsafe { sys::cuCtxPushCurrent_v2(self.0.handle as _) })?;
        let status = call();
        // SAFETY: this pops what was just pushed.
        checked("leave the GPU's context", unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) })
            .map(|()| status)
    }

    fn call(&self, action: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        checked(action, self.status(call)?)
    }

    /// Does `work` with calls that would otherwise spoil a graph that is being captured.
    pub(crate) fn outside_capture<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let earlier = self.swap_capture_mode(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let done = work();
        self.swap_capture_mode(earlier).and(done)
    }

    /// Sets this thread's mode, and returns the one before.
    fn swap_capture_mode(&self, mut mode: CUstreamCaptureMode) -> Result<CUstreamCaptureMode> {
        // SAFETY: it writes only to `mode`.
        self.call("set a thread's capture mode", || unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) })?;
        Ok(mode)
    }

    fn attribute(&self, attribute: CUdevice_attribute) -> Result<usize> {
        let mut value = 0;
        // SAFETY: it writes only to `value`.
        checked("query the GPU", unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, self.0.device) })?;
        Ok(value as usize)
    }

    pub(crate) fn multiprocessors(&self) -> Result<usize> {
        self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    }

    pub(crate) fn name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: it writes no more than the length given.
        checked("name the GPU", unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.0.device) })?;
        Ok(String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into())
    }

    /// Tells it from the host's other GPUs, however a process numbers them.
    pub(crate) fn bus_id(&self) -> Result<[u8; 16]> {
        let mut id = [0u8; 16];
        // SAFETY: it writes no more than the length given.
        checked("locate the GPU", unsafe { sys::cuDeviceGetPCIBusId(id.as_mut_ptr().cast(), 16, self.0.device) })?;
        Ok(id)
    }

    /// Copies from the GPU after the work that is on `stream`, and waits for that.
    ///
    /// # Safety
    ///
    /// The stream, and so many bytes at `address`, must be valid.
    pub(crate) unsafe fn read(&self, address: u64, bytes: &mut [u8], stream: usize) -> Result<()> {
        // SAFETY: `bytes` outlive the wait; the caller vouches for the rest.
        unsafe {
            self.call("copy from the GPU", || {
                sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), address, bytes.len(), stream as _)
            })?;
            self.call("finish the GPU's work", || sys::cuStreamSynchronize(stream as _))
        }
    }

    /// Copies to the GPU after the work that is on `stream`, and waits for that.
    ///
    /// # Safety
    ///
    /// As for [`read`](Self::read).
    pub(crate) unsafe fn write(&self, address: u64, bytes: &[u8], stream: usize) -> Result<()> {
        // SAFETY: `bytes` outlive the wait; the caller vouches for the rest.
        unsafe {
            self.call("copy to the GPU", || {
                sys::cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), stream as _)
            })?;
            self.call("finish the GPU's work", || sys::cuStreamSynchronize(stream as _))
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained in `open`. At a process's exit the driver may refuse, which does no harm.
        let _ = unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}
