//! Worker threads that start jobs in the order given.
//!
//! Loaders want the oldest batch first, and a job may wait for jobs submitted before it. A work-stealing pool
//! promises neither.

mod handover;
mod prefetch;
mod queue;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use self::handover::Taker;
pub(crate) use self::handover::handover;
pub(crate) use self::prefetch::Prefetch;
use self::queue::Queue;
pub(crate) use self::queue::lending_core;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::progress::Progress;
use crate::scope::{self, Scope};

/// A thread that takes longer is stuck, on a dead file server say, and is left behind.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

/// Locks a mutex whose data stays sound if a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `job`, turning a panic into an error.
pub(crate) fn catch<T>(job: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}

/// A quarter of the descriptors that the process may have, but no more than `most`.
pub(crate) fn share_of_descriptors(most: usize) -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.map_or(most, |limit| most.min(limit as usize / 4))
}

/// The most reads that one loader has under way. Each has a thread, and a file or a connection.
pub(crate) fn most_waiting() -> usize {
    share_of_descriptors(256).max(1)
}

/// A pool whose threads each keep scratch state `S`. Dropping it discards queued jobs and joins the threads.
pub(crate) struct Workers<S = ()> {
    queue: Arc<Queue<S>>,
    wanted: Progress,
    /// Closes when all the threads have ended.
    running: Mutex<Receiver<()>>,
    process: u32,
}

impl<S> Workers<S> {
    /// Whether this is a forked child, which has the pool but not its threads.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl<S: Default + 'static> Workers<S> {
    pub(crate) fn new(threads: usize) -> Result<Self> {
        let (runs, running) = sync_channel(0);
        let (queue, process) = (Queue::new(threads.max(1), runs), std::process::id());
        let pool = Self { queue, wanted: Progress::default(), running: running.into(), process };
        for _ in 0..threads.max(1) {
            pool.queue
                .add_thread()
                .map_err(|cause| Error::invalid(format!("cannot start {threads} threads: {cause}")))?;
        }
        Ok(pool)
    }

    pub(crate) fn submit<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut S) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (giver, taker) = handover();
        let scope = Scope::current().until_cancelled(&self.wanted);
        self.queue.push(Box::new(move |scratch| giver.give(scope.run(|| catch(|| job(scratch))))));
        Pending(taker)
    }

    /// The results of `jobs` in order, with at most `ahead` of them started and not yet taken.
    pub(crate) fn in_order<T, F>(
        &self,
        ahead: usize,
        jobs: impl IntoIterator<Item = F>,
    ) -> impl Iterator<Item = Result<T>>
    where
        T: Send + 'static,
        F: FnOnce(&mut S) -> Result<T> + Send + 'static,
    {
        self.in_growing_order(move || ahead, jobs)
    }

    /// The same, where that number changes.
    pub(crate) fn in_growing_order<T, F>(
        &self,
        ahead: impl Fn() -> usize,
        jobs: impl IntoIterator<Item = F>,
    ) -> impl Iterator<Item = Result<T>>
    where
        T: Send + 'static,
        F: FnOnce(&mut S) -> Result<T> + Send + 'static,
    {
        let (mut jobs, mut prefetch) = (jobs.into_iter().fuse(), Prefetch::default());
        std::iter::from_fn(move || {
            let most = ahead().max(1);
            prefetch
                .next(|started| (started.len() < most).then(|| jobs.next())?.map(|job| self.submit(job)))
                .map(Pending::wait)
        })
    }
}

impl<S> Drop for Workers<S> {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        self.wanted.cancel();
        let threads = self.queue.close();
        if lock(&self.running).recv_timeout(TIME_TO_STOP) == Err(RecvTimeoutError::Disconnected) {
            threads.into_iter().for_each(|thread| drop(thread.join()));
        }
    }
}

/// The result of a submitted job.
pub(crate) struct Pending<T>(Taker<Result<T>>);

impl<T: 'static> Pending<T> {
    pub(crate) fn wait(self) -> Result<T> {
        loop {
            match self.0.take_within(interrupt::TICK) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => {
                    interrupt::check().and_then(|()| scope::check())?;
                    scope::watch_reads()?;
                }
                Err(RecvTimeoutError::Disconnected) => return Err(Error::invalid("the worker threads were stopped")),
            }
        }
    }
}

/// Gives each of `items` to `work` on `threads` new threads, which each keep an `S`, and stops at the first error.
pub(crate) fn try_each<T, S: Default>(
    threads: usize,
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut S, T) -> Result<()> + Sync,
) -> Result<()> {
    let (items, failure, scope) = (Mutex::new(items), std::sync::OnceLock::new(), Scope::current());
    let drain = || {
        let (mut scratch, mut next) =
            (S::default(), std::iter::from_fn(|| failure.get().is_none().then(|| lock(&items).next())?));
        let all = || next.try_for_each(|item| interrupt::check().and_then(|()| work(&mut scratch, item)));
        if let Err(error) = scope.clone().run(|| catch(all)) {
            let _ = failure.set(error);
        }
    };
    on_threads(threads, &drain);
    failure.into_inner().map_or(Ok(()), Err)
}

/// The caller's thread is one of them. If another cannot start, the rest do its share.
fn on_threads(threads: usize, drain: &(dyn Fn() + Sync)) {
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, drain)));
        drain();
    });
}

/// What `work` makes of each number below `len`, on at most so many `threads`; or the error of the lowest that fails.
pub(crate) fn try_map<T: Send>(threads: usize, len: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let mut slots: Vec<Option<Result<T>>> = std::iter::repeat_with(|| None).take(len).collect();
    let ended = try_each(threads.min(len), slots.iter_mut().enumerate(), |(): &mut (), (number, slot)| {
        slot.insert(Scope::current().run(|| work(number))).as_ref().map(drop).map_err(|_| Error::Interrupted)
    });
    let made = slots.into_iter().flatten().collect::<Result<_>>()?;
    ended.map(|()| made)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn results_keep_their_order_and_work_stays_bounded() {
        let workers = Workers::<()>::new(3).unwrap();
        let made = AtomicUsize::new(0);
        let jobs = (0..100).map(|number| {
            made.fetch_add(1, Ordering::Relaxed);
            move |_: &mut ()| Ok(number)
        });
        for (expected, found) in workers.in_order(4, jobs).enumerate() {
            assert_eq!(found.unwrap(), expected);
            assert!(made.load(Ordering::Relaxed) <= expected + 4);
        }
    }

    #[test]
    fn jobs_that_wait_all_run_at_once_and_compute_one_by_one() {
        const JOBS: usize = 20;
        let (workers, meeting) = (Workers::<()>::new(1).unwrap(), Arc::new(std::sync::Barrier::new(JOBS)));
        let computing = Arc::new(AtomicUsize::new(0));
        let jobs = (0..JOBS).map(|_| {
            let (meeting, computing) = (Arc::clone(&meeting), Arc::clone(&computing));
            move |_: &mut ()| {
                lending_core(|| meeting.wait());
                let others = computing.fetch_add(1, Ordering::SeqCst);
                std::thread::sleep(Duration::from_millis(2));
                computing.fetch_sub(1, Ordering::SeqCst);
                Ok(others)
            }
        });
        let alone = workers.in_order(JOBS, jobs).filter(|others| matches!(others, Ok(0))).count();
        // A host that stands still lets a waiting thread go on without a core.
        assert!(alone > JOBS / 2, "{alone}");
    }

    #[test]
    fn a_panic_is_an_error_and_the_thread_lives_on() {
        let workers = Workers::<()>::new(1).unwrap();
        let error = workers.submit::<()>(|_| panic!("boom")).wait().unwrap_err();
        assert_eq!(error.to_string(), "panicked: boom");
        assert_eq!(workers.submit(|_| Ok(7)).wait().unwrap(), 7);
    }
}
