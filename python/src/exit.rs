//! What is left to do when the process succeeds. Python's `atexit` cannot tell that from `sys.exit(1)`, which is how
//! Hydra ends a run that raised.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use rankwise::binding;

/// The steps of each open epoch, by the process that writes it, its cache and its number. A fork inherits them.
static OPEN_EPOCHS: Mutex<BTreeMap<(u32, PathBuf, u64), u64>> = Mutex::new(BTreeMap::new());

/// Has an epoch of so many `steps` finished if the process exits with status 0. With no steps, takes that back.
#[pyfunction]
pub(crate) fn finish_at_exit(cache: PathBuf, epoch: u64, steps: u64) {
    static HOOKED: std::sync::Once = std::sync::Once::new();
    HOOKED.call_once(hook);
    let key = (std::process::id(), cache, epoch);
    if let Ok(mut epochs) = OPEN_EPOCHS.lock() {
        _ = if steps == 0 { epochs.remove(&key) } else { epochs.insert(key, steps) };
    }
}

#[cfg_attr(not(target_env = "gnu"), expect(dead_code))]
extern "C" fn finish_open_epochs(status: std::ffi::c_int, _: *mut std::ffi::c_void) {
    let (0, Ok(epochs)) = (status, OPEN_EPOCHS.try_lock()) else { return };
    for ((_, cache, epoch), &steps) in epochs.iter().filter(|((writer, ..), _)| *writer == std::process::id()) {
        if let Err(error) = binding::finish_last_epoch(cache, *epoch, steps) {
            _ = writeln!(std::io::stderr(), "rankwise: warning: epoch {epoch} is left unfinished: {error}");
        }
    }
}

#[cfg(target_env = "gnu")]
fn hook() {
    use std::ffi::{c_int, c_void};
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: this is glibc's declaration; Python never unloads an extension, and the handler does not call Python.
    unsafe { on_exit(finish_open_epochs, std::ptr::null_mut()) };
}

/// Other C libraries do not tell a handler the status.
#[cfg(not(target_env = "gnu"))]
fn hook() {}
