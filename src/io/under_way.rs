//! The reads that have begun and not ended. One that hangs cannot say so itself, so whoever waits for it looks here.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// The first warning comes after this, or after half the deadline if that is less.
const LONG: Duration = Duration::from_secs(60);
/// A read that keeps failing ends by itself at the deadline, and can then say why.
const GRACE: Duration = Duration::from_millis(500);

/// The cause of an error that no further try will mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct GivenUp(pub(super) String);

struct Read {
    number: u64,
    path: Arc<Path>,
    began: Instant,
}

#[derive(Default)]
pub(super) struct UnderWay {
    /// Oldest first.
    reads: Vec<Read>,
    count: u64,
    /// The read that was last warned of, and how long it had taken then.
    warned: Option<(u64, Duration)>,
    /// A read that failed until its deadline. Others began later, and are not waited for.
    timed_out: Option<(Arc<Path>, String)>,
}

impl UnderWay {
    pub(super) fn begin(&mut self, path: &Arc<Path>, began: Instant) -> u64 {
        self.count += 1;
        self.reads.push(Read { number: self.count, path: Arc::clone(path), began });
        self.count
    }

    pub(super) fn end(&mut self, number: u64) {
        if let Ok(place) = self.reads.binary_search_by_key(&number, |read| read.number) {
            self.reads.remove(place);
        }
    }

    pub(super) fn time_out(&mut self, path: &Arc<Path>, cause: &str) {
        self.timed_out.get_or_insert_with(|| (Arc::clone(path), cause.into()));
    }

    /// Nobody waits for these any more.
    pub(super) fn forget(&mut self) {
        (self.reads, self.timed_out) = Default::default();
    }

    /// Whether there are any; and a warning, if one is due. They come at doubling intervals.
    pub(super) fn look(&mut self, deadline: Duration) -> Result<(bool, Option<String>)> {
        let late = self.reads.first().filter(|oldest| oldest.began.elapsed() > deadline.saturating_add(GRACE));
        let stalled = |read: &Read| {
            let seconds = read.began.elapsed().as_secs_f64();
            let advice = "check the storage, or raise RANKWISE_DEADLINE";
            let cause = format!("the read stalled for {seconds:.1} s, which is past the deadline; {advice}");
            (Arc::clone(&read.path), cause)
        };
        if let Some((path, cause)) = self.timed_out.take().or_else(|| late.map(stalled)) {
            self.forget();
            return Err(Error::io("read", &path, io::Error::new(io::ErrorKind::TimedOut, GivenUp(cause))));
        }
        let Some(oldest) = self.reads.first() else { return Ok((false, None)) };
        let earlier = self.warned.filter(|&(number, _)| number == oldest.number);
        let age = oldest.began.elapsed();
        if age < earlier.map_or(LONG.min(deadline / 2), |(_, then)| 2 * then) {
            return Ok((true, None));
        }
        self.warned = Some((oldest.number, age));
        let path = crate::secrets::hidden_path(&oldest.path);
        Ok((true, Some(format!("reading {} has taken {:.0} s so far", path.display(), age.as_secs_f64()))))
    }
}
