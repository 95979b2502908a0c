//! Long work on every rank, without it being taken for a stall.
//!
//! The work runs on a thread of its own, while the caller's thread meets the other ranks several times a second to
//! compare progress. So nobody waits long in a collective, a failure stops the others early, and there is a total
//! for a progress bar. A rank whose own count stands still until the deadline has stalled.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::group::Group;
use super::status::Status;
use super::transport::{Alarm, Patience, Watch};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::scope::{self, Scope};
use crate::workers::{catch, handover, lock};

const TICK: Duration = Duration::from_millis(100);

/// Boxed, so that the loop is compiled once.
type Work = Box<dyn FnOnce(&Progress) -> Result<Box<dyn Any + Send>> + Send>;

#[derive(Serialize, Deserialize)]
struct Report {
    done: u64,
    finished: bool,
}

impl Group {
    pub(crate) fn set_observer(&self, observer: impl Fn(&Status) + Send + Sync + 'static) {
        lock(&self.state).observer = Some(Arc::new(observer));
    }

    /// Runs `work` on every rank, and returns when all have finished or one has failed. `work` must not communicate.
    ///
    /// It owns what it uses because stalled work, stuck on a dead file server say, is left behind and not waited for.
    pub(crate) fn supervise<T: Send + 'static>(
        &self,
        start: Status,
        work: impl FnOnce(&Progress) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let value = self.supervise_boxed(start, Box::new(|progress| Ok(Box::new(work(progress)?))))?;
        Ok(*value.downcast().expect("the work returns this type"))
    }

    fn supervise_boxed(&self, start: Status, work: Work) -> Result<Box<dyn Any + Send>> {
        self.barrier_as(start.task)?;
        let (deadline, observer) = {
            let state = lock(&self.state);
            (state.deadline, state.observer.clone().filter(|_| start.total > 0))
        };
        let progress = Progress::default();
        let (giver, taker) = handover();
        let (theirs, scope) = (progress.clone(), Scope::current().until_cancelled(&progress));
        let thread = std::thread::Builder::new()
            .name("rankwise-work".into())
            .spawn(move || giver.give(scope.run(|| catch(|| work(&theirs)))));
        let mut failure = thread.err().map(|cause| Error::invalid(format!("cannot start a thread: {cause}")));
        let (mut value, mut beats) = (None, 0);
        let new_watch = || Watch::new(&start.task, Patience::Deadline(deadline), false);
        let mut watch = new_watch();
        loop {
            let mut running = value.is_none() && failure.is_none();
            if running {
                let outcome = taker.take_within(TICK.min(deadline.unwrap_or(TICK) / 4));
                // A read has the same deadline, and its error can name the file.
                match outcome.map_err(|_| scope::watch_reads()) {
                    Ok(Ok(result)) => (value, running) = (Some(result), false),
                    Ok(Err(error)) => (failure, running) = (Some(error), false),
                    Err(Err(error)) => failure = Some(error),
                    Err(Ok(is_reading)) if is_reading || progress.beats() != beats => {
                        (beats, watch) = (progress.beats(), new_watch());
                    }
                    Err(_) => match watch.alarm(watch.waited()) {
                        Some(Alarm::Deadline) => (failure, running) = (Some(watch.stalled(vec![self.rank()])), false),
                        Some(Alarm::Warning) => watch.warn(&[self.rank()]),
                        None => {}
                    },
                }
            }
            failure = failure.or(crate::interrupt::check().err());
            let own = Report { done: progress.done(), finished: value.is_some() };
            let reports = match self.all_gather_as(start.task, failure.take().map_or(Ok(&own), Err)) {
                Ok(reports) => reports,
                Err(error) => {
                    progress.cancel();
                    if running {
                        // Time to remove its temporary files.
                        let _ = taker.take_within(10 * TICK);
                    }
                    return Err(error);
                }
            };
            if let Some(observer) = &observer {
                observer(&Status { done: start.done + reports.iter().map(|report| report.done).sum::<u64>(), ..start });
            }
            if let Some(value) = value.take_if(|_| reports.iter().all(|report| report.finished)) {
                return Ok(value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread::sleep;

    use super::*;
    use crate::comm::run_threads;

    /// Rank 1 runs `work` under a deadline of 1 s; the others have nothing to do.
    fn with_one_busy_rank(work: fn(&Progress) -> Result<()>) -> Vec<Result<()>> {
        let on_rank = |group: &Group| {
            group.set_deadline(Some(Duration::from_secs(1)));
            let busy = group.rank() == 1;
            Ok(group.supervise(Status::new("work", 30), move |progress| if busy { work(progress) } else { Ok(()) }))
        };
        run_threads(3, on_rank).unwrap()
    }

    #[test]
    fn work_that_advances_outlasts_the_deadline() {
        let results =
            with_one_busy_rank(|progress| (0..30).try_for_each(|_| progress.advance(1).map(|()| sleep(TICK))));
        assert!(results.iter().all(Result::is_ok), "{results:?}");
    }

    #[test]
    fn work_that_stands_still_is_named_on_every_rank() {
        for result in with_one_busy_rank(|progress| progress.advance(1).map(|()| sleep(Duration::from_secs(600)))) {
            assert!(result.unwrap_err().to_string().starts_with("rank 1 failed in work: work stalled for"));
        }
    }

    #[test]
    fn a_failure_stops_the_other_ranks_work() {
        let error = run_threads(2, |group| {
            let fails = group.rank() == 1;
            Ok(group.supervise::<()>(Status::new("work", 0), move |progress| {
                if fails {
                    return Err(Error::invalid("no room"));
                }
                loop {
                    progress.advance(1).map(|()| sleep(TICK / 10))?;
                }
            })?)
        });
        assert_eq!(error.unwrap_err().to_string(), "rank 1 failed in work: no room");
    }
}
