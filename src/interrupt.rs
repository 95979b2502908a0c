//! Lets an embedding language stop a call that waits, as Python does on Ctrl-C.

use std::cell::Cell;
use std::time::Duration;

use crate::error::{Error, Result};

/// How often a wait asks.
pub(crate) const TICK: Duration = Duration::from_millis(50);

thread_local! {
    static SHOULD_STOP: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

struct Restore(Option<fn() -> bool>);

impl Drop for Restore {
    fn drop(&mut self) {
        SHOULD_STOP.set(self.0);
    }
}

/// Runs `work`, whose waits on this thread end with [`Error::Interrupted`] once `should_stop`.
pub fn interruptible<T>(should_stop: fn() -> bool, work: impl FnOnce() -> T) -> T {
    let _earlier = Restore(SHOULD_STOP.replace(Some(should_stop)));
    work()
}

pub(crate) fn check() -> Result<()> {
    if SHOULD_STOP.get().is_some_and(|should_stop| should_stop()) { Err(Error::Interrupted) } else { Ok(()) }
}
