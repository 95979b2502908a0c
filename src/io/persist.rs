//! Outages are not bad data: a read that fails is tried again, until it works or the deadline has passed.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::storage::Storage;
use super::under_way::GivenUp;
use crate::error::{Error, warn};
use crate::secrets::{hidden, hidden_path};
use crate::timing::{Stage, in_stage};
use crate::workers::lending_core;
use crate::{interrupt, scope};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// An answer that may be a server's slip is believed once it has come so often.
const TIMES_TO_BELIEVE: u32 = 4;
const FILES_WARNED_OF: u64 = 3;
/// A read from the page cache takes less than this for each byte; the rest is latency.
const NANOSECONDS_PER_BYTE: u64 = 2;

#[cfg_attr(not(feature = "remote"), expect(dead_code))]
pub(super) enum Failure {
    /// Another try would end in the same way.
    Settled(io::Error),
    /// So would most, but servers do give such answers in error: that an object is missing, or forbidden.
    Doubtful(io::Error),
    /// With the time that the server asks to be left alone.
    Outage(io::Error, Duration),
}

#[cfg(feature = "remote")]
pub(super) fn outage(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Failure {
    Failure::Outage(io::Error::other(cause), Duration::ZERO)
}

/// One go at a read.
#[derive(Clone, Copy)]
pub(super) struct Try {
    /// How many have failed before it.
    pub(super) number: u32,
    /// Until the deadline.
    #[cfg_attr(not(feature = "remote"), expect(dead_code))]
    pub(super) left: Duration,
}

impl From<io::Error> for Failure {
    /// Of a file system.
    fn from(error: io::Error) -> Self {
        use libc::{EACCES, EINVAL, EISDIR, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, ENXIO, EPERM, ESPIPE};
        match error.raw_os_error() {
            None
            | Some(ENOENT | ENOTDIR | EISDIR | ELOOP | ENAMETOOLONG | EACCES | EPERM | EINVAL | ENXIO | ESPIPE) => {
                Self::Settled(error)
            }
            Some(_) => Self::Outage(error, Duration::ZERO),
        }
    }
}

/// Whether `error` is that of a read which has been tried enough.
pub(crate) fn was_given_up(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<GivenUp>())
}

/// Makes the job end with this error, whatever its caller does with it.
pub(super) fn give_up(path: &Path, kind: io::ErrorKind, cause: &str) -> io::Error {
    let error = || io::Error::new(kind, GivenUp(hidden(cause).into()));
    scope::fail(Error::io("read", path, error()));
    error()
}

/// A call to a file system that gives about `bytes`. Outside a loader it is made once.
pub(super) fn on_disk<T>(path: &Arc<Path>, bytes: u64, mut call: impl FnMut(u32) -> io::Result<T>) -> io::Result<T> {
    let Some(storage) = Storage::current() else { return in_stage(Stage::Read, || call(0)) };
    let outcome = persist(&storage, path, storage.is_slow(), &mut |attempt| {
        let start = Instant::now();
        let outcome = call(attempt.number)?;
        storage.note_latency(start.elapsed().saturating_sub(Duration::from_nanos(bytes * NANOSECONDS_PER_BYTE)));
        Ok(outcome)
    })?;
    (bytes > 0).then(|| storage.count_request(bytes as usize));
    Ok(outcome)
}

struct Begun<'a>(&'a Storage, u64);

impl Drop for Begun<'_> {
    fn drop(&mut self) {
        self.0.under_way().end(self.1);
    }
}

pub(super) fn persist<T>(
    storage: &Storage,
    path: &Arc<Path>,
    is_slow: bool,
    attempt: &mut dyn FnMut(Try) -> Result<T, Failure>,
) -> io::Result<T> {
    // After one outage, a job does not sit out another.
    stop_if_unwanted()?;
    let mut all_tries = || {
        let began = Instant::now();
        let _begun = Begun(storage, storage.under_way().begin(path, began));
        let mut tries = Tries { storage, path, began, failed: 0, doubts: 0, has_had_outage: false };
        loop {
            match attempt(Try { number: tries.failed, left: tries.left() }) {
                Ok(outcome) => return Ok(outcome),
                Err(failure) => tries.prepare_next(failure)?,
            }
        }
    };
    in_stage(Stage::Read, || if is_slow { lending_core(all_tries) } else { all_tries() })
}

fn stop_if_unwanted() -> io::Result<()> {
    scope::check().map_err(|error| {
        let cause = io::Error::other(GivenUp(error.to_string()));
        scope::fail(error);
        cause
    })
}

struct Tries<'a> {
    storage: &'a Storage,
    path: &'a Arc<Path>,
    began: Instant,
    failed: u32,
    doubts: u32,
    has_had_outage: bool,
}

impl Tries<'_> {
    fn left(&self) -> Duration {
        self.storage.deadline.saturating_sub(self.began.elapsed())
    }

    /// Waits until the next try is due; or fails, if there is to be none.
    fn prepare_next(&mut self, failure: Failure) -> io::Result<()> {
        let longest = FIRST_PAUSE.saturating_mul(1 << self.failed.min(16)).min(LONGEST_PAUSE);
        // Ranks that failed together do not come back together.
        let pause = longest.mul_f64(0.5 + (RandomState::new().hash_one(()) % 512) as f64 / 1024.0);
        self.failed += 1;
        let (cause, asked) = match failure {
            Failure::Settled(cause) => return Err(cause),
            Failure::Doubtful(cause) if self.doubts + 1 == TIMES_TO_BELIEVE => return Err(cause),
            Failure::Doubtful(_) => {
                self.doubts += 1;
                return self.sleep(pause);
            }
            Failure::Outage(cause, asked) => (cause, asked),
        };
        if self.left().is_zero() {
            let cause =
                format!("it still failed at the deadline, after {:.1} s: {cause}", self.began.elapsed().as_secs_f64());
            self.storage.under_way().time_out(self.path, &hidden(&cause));
            return Err(give_up(self.path, io::ErrorKind::TimedOut, &cause));
        }
        // A straggler is nothing to worry about.
        let is_straggler = self.failed == 1 && cause.kind() == io::ErrorKind::TimedOut;
        if !is_straggler && !std::mem::replace(&mut self.has_had_outage, true) {
            self.report(&cause);
        }
        self.storage.retries.fetch_add(1, Relaxed);
        self.sleep(pause.max(asked).min(self.left()))
    }

    fn report(&self, cause: &io::Error) {
        let number = self.storage.troubles.fetch_add(1, Relaxed) + 1;
        let trouble = format!("cannot read {}, and will try again: {cause}", hidden_path(self.path).display());
        if number <= FILES_WARNED_OF {
            warn(trouble);
        } else if number == 10_u64.pow(number.ilog10()) {
            warn(format_args!("{trouble}; that makes {number} such reads"));
        }
    }

    fn sleep(&self, pause: Duration) -> io::Result<()> {
        let start = Instant::now();
        lending_core(|| {
            while let Some(left) = pause.checked_sub(start.elapsed()) {
                std::thread::sleep(left.min(interrupt::TICK));
                interrupt::check().unwrap_or_else(scope::fail);
                stop_if_unwanted()?;
            }
            Ok(())
        })
    }
}
