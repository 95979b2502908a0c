//! What a [`Group`](super::Group) needs from whatever moves its bytes.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::reduce::Reduce;
use crate::error::{Error, Result, name_ranks, warn};
use crate::tensor::DType;

/// The "operation" of a rank that failed outside any collective.
pub(super) const OWN_CODE: &str = "its own code";

/// The group has already made sure that all ranks make matching calls, with matching sizes within the message limit.
///
/// A call that has to wait consults its [`Watch`]. After an error the transport is not used again.
pub(super) trait Transport: Send {
    fn name(&self) -> &'static str;

    /// Fills `all` with every rank's `own`, in rank order.
    fn all_gather(&mut self, own: &[u8], all: &mut [u8], watch: &mut Watch) -> Result<()>;

    fn broadcast(&mut self, bytes: &mut [u8], root: usize, watch: &mut Watch) -> Result<()>;

    /// `bytes` are aligned for `dtype`, which is a [`Number`](super::Number)'s.
    fn all_reduce(&mut self, bytes: &mut [u8], dtype: DType, reduce: Reduce, watch: &mut Watch) -> Result<()>;

    fn send(&mut self, bytes: &[u8], to: usize, watch: &mut Watch) -> Result<()>;

    fn receive(&mut self, bytes: &mut [u8], from: usize, watch: &mut Watch) -> Result<()>;

    /// A transport of its own for this rank's `part`.
    fn split(&mut self, part: Part, watch: &mut Watch) -> Result<Box<dyn Transport>>;

    /// Whether a thread other than the one that made it may use it.
    fn allows_threads(&self) -> bool {
        true
    }

    /// Leaves the group after a failure, so that no rank waits for this one. It may print `message` and end the job.
    fn abandon(&mut self, message: &str);
}

/// Some of a group's ranks.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    /// In rising order.
    pub(super) members: &'a [usize],
    /// This rank's place among them.
    pub(super) rank: usize,
}

/// How long one wait may last.
#[derive(Clone, Copy)]
pub(super) enum Patience<'a> {
    /// Warn now and then, and give up at the deadline, if there is one.
    Deadline(Option<Duration>),
    /// This rank has failed: wait a moment for the others, and if they do not come, print this message.
    Grace(Duration, &'a str),
}

pub(super) enum Alarm {
    Warning,
    Deadline,
}

/// The clock of one wait.
pub(super) struct Watch<'a> {
    operation: &'a (dyn Display + Sync),
    start: Instant,
    next_warning: Duration,
    deadline: Duration,
    /// The ranks have all arrived, and bytes are flowing.
    #[cfg_attr(not(feature = "mpi"), allow(dead_code))]
    pub(super) transferring: bool,
    /// What to print at the deadline, in place of the missing ranks.
    #[cfg_attr(not(feature = "mpi"), allow(dead_code))]
    pub(super) last_words: Option<&'a str>,
}

impl<'a> Watch<'a> {
    const FIRST_WARNING: Duration = Duration::from_secs(60);

    pub(super) fn new(operation: &'a (dyn Display + Sync), patience: Patience<'a>, transferring: bool) -> Self {
        let (deadline, next_warning, last_words) = match patience {
            Patience::Deadline(deadline) => {
                let deadline = deadline.unwrap_or(Duration::MAX);
                (deadline, Self::FIRST_WARNING.min(deadline / 2), None)
            }
            Patience::Grace(grace, words) => (grace, Duration::MAX, Some(words)),
        };
        Self { operation, start: Instant::now(), next_warning, deadline, transferring, last_words }
    }

    /// For a step that shows progress.
    #[cfg(feature = "mpi")]
    pub(super) fn restart(&mut self) {
        self.start = Instant::now();
    }

    pub(super) fn operation(&self) -> String {
        self.operation.to_string()
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        (self.deadline != Duration::MAX).then_some(self.deadline)
    }

    pub(super) fn waited(&self) -> Duration {
        self.start.elapsed()
    }

    pub(super) fn until_alarm(&self) -> Duration {
        self.next_warning.min(self.deadline).saturating_sub(self.waited())
    }

    /// The alarm that is due once the wait has lasted `waited`. Warnings come at doubling intervals.
    pub(super) fn alarm(&mut self, waited: Duration) -> Option<Alarm> {
        if waited >= self.deadline {
            Some(Alarm::Deadline)
        } else if waited >= self.next_warning {
            self.next_warning = waited.saturating_mul(2);
            Some(Alarm::Warning)
        } else {
            None
        }
    }

    pub(super) fn warn(&self, missing: &[usize]) {
        warn(format_args!(
            "{} has waited {:.1} s for {}",
            self.operation,
            self.waited().as_secs_f64(),
            name_ranks(missing)
        ));
    }

    pub(super) fn stalled(&self, ranks: Vec<usize>) -> Error {
        Error::Stalled { operation: self.operation.to_string(), seconds: self.waited().as_secs_f64(), ranks }
    }
}
