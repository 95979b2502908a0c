//! Names for this host and this process.

use std::hash::{BuildHasher, RandomState};

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// A name that no other call gives, on any host. Containers can share a host name and a process id, hence the chance part.
pub(crate) fn unique_name() -> String {
    let host = host_name().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    format!("{host}-{}-{:016x}", std::process::id(), RandomState::new().hash_one(std::time::SystemTime::now()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_host_and_process_id_still_give_different_names() {
        assert_ne!(unique_name(), unique_name());
    }
}
