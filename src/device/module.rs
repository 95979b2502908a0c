//! Kernels: loading them from PTX, and launching them.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};

use super::{Device, checked};
use crate::error::{Error, Result};

pub(crate) struct Module {
    device: Device,
    handle: usize,
}

/// Valid while its module lives.
#[derive(Clone, Copy)]
pub(crate) struct Function(usize);

#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub(crate) blocks: usize,
    pub(crate) threads: usize,
    pub(crate) shared_bytes: usize,
}

impl Grid {
    fn sizes(self) -> Result<[u32; 3]> {
        match i32::try_from(self.blocks) {
            Ok(blocks) => Ok([blocks as u32, self.threads as u32, self.shared_bytes as u32]),
            Err(_) => {
                Err(Error::mismatch("the rows in one call on a GPU", format!("at most {}", i32::MAX), self.blocks))
            }
        }
    }
}

impl Module {
    pub(crate) fn load(device: Device, ptx: &str) -> Result<Self> {
        let (ptx, mut handle) = (CString::new(ptx).map_err(Error::invalid)?, null_mut());
        // SAFETY: `ptx` ends in a zero byte.
        device.call("load the kernels, which need driver 520 and sm_70 or later", || unsafe {
            sys::cuModuleLoadData(&mut handle, ptx.as_ptr().cast())
        })?;
        Ok(Self { device, handle: handle as usize })
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn function(&self, name: &CStr) -> Result<Function> {
        let mut handle = null_mut();
        // SAFETY: the module is loaded.
        self.device.call("find a kernel", || unsafe {
            sys::cuModuleGetFunction(&mut handle, self.handle as _, name.as_ptr())
        })?;
        Ok(Function(handle as usize))
    }

    /// The most blocks that [`launch_together`](Self::launch_together) can start; 0 where the GPU has no such launch.
    pub(crate) fn resident_blocks(&self, function: Function, threads: usize, shared_bytes: usize) -> Result<usize> {
        let mut blocks = 0;
        // SAFETY: the function is this module's.
        self.device.call("query a kernel", || unsafe {
            sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, function.0 as _, threads as i32, shared_bytes)
        })?;
        let cooperates = self.device.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0;
        Ok(if cooperates { blocks as usize * self.device.multiprocessors()? } else { 0 })
    }

    /// Queues a kernel, unless the grid is empty.
    ///
    /// # Safety
    ///
    /// The kernel's one parameter must be a `T`. The stream and all that the kernel touches must be valid until it ends.
    pub(crate) unsafe fn launch<T: bytemuck::Pod>(
        &self,
        function: Function,
        grid: Grid,
        job: &T,
        stream: usize,
    ) -> Result<()> {
        let [blocks @ (1..), threads, shared] = grid.sizes()? else { return Ok(()) };
        let mut parameters = [std::ptr::from_ref(job).cast_mut().cast()];
        // SAFETY: the driver copies the parameter before it returns; the caller vouches for the rest.
        self.device.call("launch a kernel", || unsafe {
            let parameters = parameters.as_mut_ptr();
            sys::cuLaunchKernel(
                function.0 as _,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                stream as _,
                parameters,
                null_mut(),
            )
        })
    }

    /// Queues a kernel whose blocks wait for each other, and so must all be resident. False if they cannot be.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    pub(crate) unsafe fn launch_together<T: bytemuck::Pod>(
        &self,
        function: Function,
        grid: Grid,
        job: &T,
        stream: usize,
    ) -> Result<bool> {
        let ([blocks, threads, shared], mut parameters) = (grid.sizes()?, [std::ptr::from_ref(job).cast_mut().cast()]);
        // SAFETY: as in `launch`.
        let status = self.device.status(|| unsafe {
            let parameters = parameters.as_mut_ptr();
            sys::cuLaunchCooperativeKernel(
                function.0 as _,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                stream as _,
                parameters,
            )
        })?;
        match status {
            CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => Ok(false),
            _ => checked("launch a kernel", status).map(|()| true),
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // Its kernels may still be queued on any stream.
        // SAFETY: it takes no argument.
        let _ = self.device.status(|| unsafe { sys::cuCtxSynchronize() });
        // SAFETY: the module is loaded, and is not used again.
        let _ = self.device.status(|| unsafe { sys::cuModuleUnload(self.handle as _) });
    }
}
