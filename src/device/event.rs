//! A mark in a stream, by which another thread sees that the work before it is done.

use cudarc::driver::sys::{self, CUevent_flags, CUresult, CUstreamCaptureMode, CUstreamCaptureStatus};

use super::{Device, checked};
use crate::error::Result;

pub(crate) struct Event {
    device: Device,
    handle: usize,
}

impl Event {
    /// Marks the end of what is now on `stream`; unless that is being captured into a graph, and so does not run yet.
    ///
    /// # Safety
    ///
    /// The stream must be valid.
    pub(crate) unsafe fn record(device: &Device, stream: usize) -> Result<Option<Self>> {
        let (mut capture, mut handle) = (CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, std::ptr::null_mut());
        // SAFETY: the calls write only to those variables; the caller vouches for the stream.
        unsafe {
            device.call("query a stream", || sys::cuStreamIsCapturing(stream as _, &mut capture))?;
            if capture != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
                return Ok(None);
            }
            let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
            device.call("create an event", || sys::cuEventCreate(&mut handle, flags))?;
            let event = Self { device: device.clone(), handle: handle as usize };
            device.call("record an event", || sys::cuEventRecord(handle, stream as _)).map(|()| Some(event))
        }
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is live.
        match self.device.status(|| unsafe { sys::cuEventQuery(self.handle as _) })? {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => checked("finish the GPU's work", status).map(|()| true),
        }
    }

    /// Lets this thread ask about events while another captures a graph, which that would otherwise spoil.
    pub(crate) fn allow_queries(device: &Device) -> Result<()> {
        device.swap_capture_mode(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).map(drop)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours; the driver frees it once it has been reached.
        let _ = self.device.status(|| unsafe { sys::cuEventDestroy_v2(self.handle as _) });
    }
}
