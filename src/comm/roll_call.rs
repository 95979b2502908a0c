//! Naming the ranks that a late collective waits for.
//!
//! Ranks that are waiting answer a call from their polling loop, so whoever stays silent is missing.

use std::time::{Duration, Instant};

use super::transport::{Alarm, Watch};

/// Enough for a first TCP connection between two busy hosts.
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);

/// How a transport carries a roll call. None of these waits for another rank.
pub trait Roll {
    /// Asks the other ranks to answer.
    fn call(&mut self);
    /// Shows that this rank is waiting, and says whether another has called.
    fn answer(&mut self) -> bool;
    /// The ranks that have not answered this rank's call.
    fn absent(&mut self) -> Vec<usize>;
}

pub(super) struct RollCall {
    /// Ranks take turns by number and give way to a caller, so that one of them reports, not a thousand.
    turn: Duration,
    /// When another rank last called.
    called: Option<Instant>,
}

impl RollCall {
    pub(super) fn new(rank: usize) -> Self {
        Self { turn: Duration::from_millis(20) * (rank + 1).ilog2(), called: None }
    }

    /// Answers any calls, and gives the alarm for which this rank should call the roll itself.
    pub(super) fn alarm(&mut self, roll: &mut (impl Roll + ?Sized), watch: &mut Watch) -> Option<Alarm> {
        self.answer(roll);
        let gives_way = self.called.is_some_and(|time| time.elapsed() < 3 * TIME_TO_ANSWER);
        let delay = if gives_way { self.turn + 2 * TIME_TO_ANSWER } else { self.turn };
        let alarm = watch.alarm(watch.waited().saturating_sub(delay));
        alarm.filter(|alarm| !gives_way || matches!(alarm, Alarm::Deadline))
    }

    /// The ranks that do not answer, or `None` if the collective completes meanwhile.
    pub(super) fn call<R: Roll + ?Sized>(
        &mut self,
        roll: &mut R,
        mut is_done: impl FnMut(&mut R) -> bool,
    ) -> Option<Vec<usize>> {
        roll.call();
        let start = Instant::now();
        while start.elapsed() < TIME_TO_ANSWER {
            if is_done(roll) {
                return None;
            }
            self.answer(roll);
            std::thread::sleep(Duration::from_millis(1));
        }
        Some(roll.absent())
    }

    fn answer(&mut self, roll: &mut (impl Roll + ?Sized)) {
        if roll.answer() {
            self.called = Some(Instant::now());
        }
    }
}
