//! Which device a rank trains on.

use std::sync::OnceLock;

use tch::{Cuda, Device};

use crate::comm::Group;
use crate::error::warn;

/// The GPU of this rank's [local rank](Group::local_rank), or the CPU where there is none. It also gives torch this
/// rank's share of the cores.
///
/// Call it before anything else in tch: it loads `libtorch_cuda`, which the linker drops and torch looks for only once.
pub fn device_for(group: &Group) -> Device {
    static GPUS: OnceLock<usize> = OnceLock::new();
    let gpus = *GPUS.get_or_init(|| {
        let broken = |error: &_| warn(format_args!("torch will use the CPU: {error}"));
        if crate::device::Device::count().inspect_err(broken).unwrap_or(0) == 0 {
            return 0;
        }
        // SAFETY: its initialisers only register it with the libtorch that is linked; it is never unloaded.
        let loaded = unsafe { libloading::Library::new("libtorch_cuda.so") }.map(std::mem::forget);
        if !Cuda::is_available() {
            let cause =
                loaded.map_or_else(|error| format!("{:#}", anyhow::Error::new(error)), |()| "it finds none".into());
            warn(format_args!("there is a GPU, but torch will use the CPU: {cause}"));
        }
        Cuda::device_count() as usize
    });
    tch::set_num_threads(group.cores() as i32);
    if gpus == 0 { Device::Cpu } else { Device::Cuda(group.local_rank() % gpus) }
}
