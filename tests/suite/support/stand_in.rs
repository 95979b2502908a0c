//! The stand-in CUDA driver of `tests/cuda`: building it, and memory on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use cudarc::driver::{result, sys};

use super::Outcome;

pub fn kernel_sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/sample/cuda")
}

/// A folder whose driver runs the CUDA source in `kernels`.
pub fn driver_for(kernels: &Path) -> PathBuf {
    static BUILDING: Mutex<()> = Mutex::new(());
    let (_turn, script) = (BUILDING.lock(), Path::new(env!("CARGO_MANIFEST_DIR")).join("launch/stand-in"));
    Outcome::of(Command::new(script).arg(kernels)).succeeded().stdout.trim_end().into()
}

pub fn driver() -> PathBuf {
    driver_for(&kernel_sources())
}

/// An `LD_LIBRARY_PATH` that finds `driver` first.
pub fn library_path(driver: &Path) -> std::ffi::OsString {
    let others = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    std::env::join_paths([driver.into()].into_iter().chain(std::env::split_paths(&others))).unwrap()
}

/// The stand-in NCCL, which is part of the driver's library.
pub fn nccl() -> PathBuf {
    driver().join("libcuda.so")
}

/// What an application brings: a current context, a stream, and memory, which is never freed.
pub struct Application {
    pub stream: usize,
}

impl Application {
    pub fn start(ordinal: usize) -> Self {
        result::init().unwrap();
        // SAFETY: the device exists, and the context stays retained.
        unsafe { sys::cuCtxPushCurrent_v2(result::primary_ctx::retain(ordinal as i32).unwrap()) }.result().unwrap();
        Self { stream: result::stream::create(result::stream::StreamKind::NonBlocking).unwrap() as usize }
    }

    pub fn allocate(&self, len: usize) -> u64 {
        // SAFETY: a context is current.
        unsafe { result::malloc_sync(len.max(8)) }.unwrap()
    }

    pub fn upload(&self, bytes: &[u8]) -> u64 {
        let address = self.allocate(bytes.len());
        // SAFETY: it has that length, and pageable memory is staged before the call returns.
        unsafe { result::memcpy_htod_async(address, bytes, self.stream as _) }.unwrap();
        address
    }

    pub fn download<T: Copy + Default>(&self, address: u64, len: usize) -> Vec<T> {
        let mut values = vec![T::default(); len];
        // SAFETY: the driver checks the length, and `values` outlive the wait.
        unsafe {
            result::memcpy_dtoh_async(&mut values, address, self.stream as _).unwrap();
            result::stream::synchronize(self.stream as _).unwrap();
        }
        values
    }
}
