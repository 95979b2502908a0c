//! One thread in MPI at a time, which is all that `Threading::Serialized` allows, whatever their groups.

use std::sync::Mutex;

use mpi::environment::Universe;

use crate::workers::lock;

static IS_FINALISED: Mutex<bool> = Mutex::new(false);

/// Makes `calls` while no other thread of ours is in MPI. The others wait meanwhile, so a request is polled turn by turn.
pub(super) fn in_turn<T>(calls: impl FnOnce() -> T) -> T {
    let is_finalised = lock(&IS_FINALISED);
    if *is_finalised {
        // A thread that was left behind in a collective. It may neither poll its request nor free the buffers.
        drop(is_finalised);
        loop {
            std::thread::park();
        }
    }
    calls()
}

/// Finalises MPI when it is dropped.
pub(in crate::comm) struct Started(pub(super) Option<Universe>);

impl Drop for Started {
    fn drop(&mut self) {
        let mut is_finalised = lock(&IS_FINALISED);
        drop(self.0.take());
        *is_finalised = true;
    }
}
