//! Worker threads that start jobs in the order given.
//!
//! Loaders want the oldest batch first, and a job may wait for jobs submitted before it. A work-stealing pool
//! promises neither.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::interrupt;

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

type Job<S> = Box<dyn FnOnce(&mut S) + Send>;

struct Queue<S> {
    /// `None` once the pool is dropped.
    jobs: Mutex<Option<VecDeque<Job<S>>>>,
    changed: Condvar,
}

impl<S> Queue<S> {
    fn next(&self) -> Option<Job<S>> {
        let idle = |jobs: &mut Option<VecDeque<_>>| jobs.as_ref().is_some_and(VecDeque::is_empty);
        self.changed.wait_while(lock(&self.jobs), idle).unwrap_or_else(PoisonError::into_inner).as_mut()?.pop_front()
    }
}

/// A pool whose threads each keep scratch state `S`. Dropping it discards queued jobs and joins the threads.
pub(crate) struct Workers<S = ()> {
    queue: Arc<Queue<S>>,
    threads: Vec<JoinHandle<()>>,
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
        let queue = Arc::new(Queue { jobs: Mutex::new(Some(VecDeque::new())), changed: Condvar::new() });
        let (runs, running) = sync_channel(0);
        let mut pool = Self { queue, threads: Vec::new(), running: running.into(), process: std::process::id() };
        for number in 0..threads.max(1) {
            let (queue, runs) = (Arc::clone(&pool.queue), runs.clone());
            let thread = std::thread::Builder::new().name(format!("rankwise-{number}")).spawn(move || {
                let (_runs, mut scratch) = (runs, S::default());
                while let Some(job) = queue.next() {
                    job(&mut scratch);
                }
            });
            pool.threads
                .push(thread.map_err(|cause| Error::invalid(format!("cannot start {threads} threads: {cause}")))?);
        }
        Ok(pool)
    }

    pub(crate) fn submit<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut S) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (sender, receiver) = sync_channel(1);
        if let Some(jobs) = lock(&self.queue.jobs).as_mut() {
            // A failed send means that nobody wants the result any more.
            jobs.push_back(Box::new(move |scratch| drop(sender.send(catch(|| job(scratch))))));
        }
        self.queue.changed.notify_one();
        Pending(receiver)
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
        let (mut jobs, mut started) = (jobs.into_iter().fuse(), VecDeque::new());
        std::iter::from_fn(move || {
            let room = ahead.max(1) - started.len();
            started.extend(jobs.by_ref().take(room).map(|job| self.submit(job)));
            started.pop_front().map(Pending::wait)
        })
    }
}

impl<S> Drop for Workers<S> {
    fn drop(&mut self) {
        if self.is_inherited() {
            return std::mem::forget(std::mem::take(&mut self.threads));
        }
        let discarded = lock(&self.queue.jobs).take();
        drop(discarded);
        self.queue.changed.notify_all();
        if lock(&self.running).recv_timeout(TIME_TO_STOP) == Err(RecvTimeoutError::Disconnected) {
            self.threads.drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}

/// The result of a submitted job.
pub(crate) struct Pending<T>(Receiver<Result<T>>);

impl<T> Pending<T> {
    pub(crate) fn wait(self) -> Result<T> {
        loop {
            match self.0.recv_timeout(interrupt::TICK) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => interrupt::check()?,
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
    let (items, failure) = (Mutex::new(items), std::sync::OnceLock::new());
    let drain = || {
        let (mut scratch, mut next) =
            (S::default(), std::iter::from_fn(|| failure.get().is_none().then(|| lock(&items).next())?));
        if let Err(error) =
            catch(|| next.try_for_each(|item| interrupt::check().and_then(|()| work(&mut scratch, item))))
        {
            let _ = failure.set(error);
        }
    };
    std::thread::scope(|scope| {
        // If a thread cannot start, the others do its share.
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, drain)));
        drain();
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// What `work` makes of each number below `len`, on at most so many `threads`; or the error of the lowest that fails.
pub(crate) fn try_map<T: Send>(threads: usize, len: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let mut slots: Vec<Option<Result<T>>> = std::iter::repeat_with(|| None).take(len).collect();
    let ended = try_each(threads.min(len), slots.iter_mut().enumerate(), |(): &mut (), (number, slot)| {
        slot.insert(work(number)).as_ref().map(drop).map_err(|_| Error::Interrupted)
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
    fn a_panic_is_an_error_and_the_thread_lives_on() {
        let workers = Workers::<()>::new(1).unwrap();
        let error = workers.submit::<()>(|_| panic!("boom")).wait().unwrap_err();
        assert_eq!(error.to_string(), "panicked: boom");
        assert_eq!(workers.submit(|_| Ok(7)).wait().unwrap(), 7);
    }
}
