//! This host and this process.

use std::hash::{BuildHasher, RandomState};

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// A name that no other call gives, on any host. Containers can share a host name and a process id, hence the chance part.
pub(crate) fn unique_name() -> String {
    let host = host_name().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    format!("{host}-{}-{:016x}", std::process::id(), RandomState::new().hash_one(std::time::SystemTime::now()))
}

/// Fails at once, with none of the handlers that `exit` runs: they may wait for what is stuck.
#[cfg(any(feature = "cuda", feature = "mpi"))]
pub(crate) fn end_process() -> ! {
    // SAFETY: this is the C library's declaration, and the function has no precondition.
    unsafe extern "C" {
        safe fn _exit(status: std::ffi::c_int) -> !;
    }
    _exit(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_host_and_process_id_still_give_different_names() {
        assert_ne!(unique_name(), unique_name());
    }
}
