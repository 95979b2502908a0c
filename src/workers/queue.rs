//! A pool's jobs, threads and cores.
//!
//! Only so many jobs compute at once. One that waits for storage lends its core to the next, which gets a new thread if
//! none is idle. So reads have a concurrency of their own, which grows with their latency, and on a fast disk costs nothing.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::{lock, most_waiting};

/// If no core changes hands for so long, their holders may be waiting for a lock of the thread that wants one.
const LONGEST_WAIT_FOR_CORE: Duration = Duration::from_millis(200);

pub(super) type Job<S> = Box<dyn FnOnce(&mut S) + Send>;

pub(super) struct Queue<S> {
    state: Mutex<State<S>>,
    has_job: Condvar,
    has_core: Condvar,
    most_threads: usize,
}

struct State<S> {
    jobs: VecDeque<Job<S>>,
    free_cores: isize,
    /// How often a core has been taken.
    turns: u64,
    /// Threads that have no job.
    idle: usize,
    /// Threads whose wait is over, and that want a core.
    returning: usize,
    threads: Vec<JoinHandle<()>>,
    /// Each thread holds a copy. `None` once the pool is dropped.
    runs: Option<SyncSender<()>>,
}

trait Cores {
    fn lend(self: Arc<Self>);
    fn take_back(self: Arc<Self>);
}

thread_local! {
    /// The pool of which this thread holds a core.
    static HELD: Cell<Option<Arc<dyn Cores>>> = const { Cell::new(None) };
}

struct Lent(Arc<dyn Cores>);

impl Drop for Lent {
    fn drop(&mut self) {
        Arc::clone(&self.0).take_back();
        HELD.set(Some(Arc::clone(&self.0)));
    }
}

/// Runs `wait`, which uses little of a core. On a pool's thread, another job may compute meanwhile.
pub(crate) fn lending_core<T>(wait: impl FnOnce() -> T) -> T {
    let _lent = HELD.take().inspect(|pool| Arc::clone(pool).lend()).map(Lent);
    wait()
}

impl<S> Queue<S> {
    /// Discards the jobs that have not started, and gives the threads.
    pub(super) fn close(&self) -> Vec<JoinHandle<()>> {
        let mut state = lock(&self.state);
        let (discarded, threads) = (std::mem::take(&mut state.jobs), std::mem::take(&mut state.threads));
        state.runs = None;
        drop(state);
        drop(discarded);
        self.has_job.notify_all();
        self.has_core.notify_all();
        threads
    }
}

impl<S: Default + 'static> Queue<S> {
    pub(super) fn new(cores: usize, runs: SyncSender<()>) -> Arc<Self> {
        let (jobs, threads, free_cores) = (VecDeque::new(), Vec::new(), cores as isize);
        let state = State { jobs, free_cores, turns: 0, idle: 0, returning: 0, threads, runs: Some(runs) };
        let (has_job, has_core) = Default::default();
        Arc::new(Self { state: state.into(), has_job, has_core, most_threads: cores.max(most_waiting()) })
    }

    pub(super) fn add_thread(self: &Arc<Self>) -> std::io::Result<()> {
        self.spawn(&mut lock(&self.state))
    }

    pub(super) fn push(self: &Arc<Self>, job: Job<S>) {
        let mut state = lock(&self.state);
        state.jobs.push_back(job);
        self.hand_out(state);
    }

    fn spawn(self: &Arc<Self>, state: &mut State<S>) -> std::io::Result<()> {
        let (queue, runs) = (Arc::clone(self), state.runs.clone());
        let thread =
            std::thread::Builder::new().name(format!("rankwise-{}", state.threads.len())).spawn(move || {
                let (_runs, mut scratch, mut has_core) = (runs, S::default(), false);
                HELD.set(Some(Arc::clone(&queue) as _));
                while let Some(job) = queue.next(std::mem::replace(&mut has_core, true)) {
                    job(&mut scratch);
                }
            })?;
        state.threads.push(thread);
        state.idle += 1;
        Ok(())
    }

    fn next(self: &Arc<Self>, has_core: bool) -> Option<Job<S>> {
        let mut state = lock(&self.state);
        state.free_cores += isize::from(has_core);
        state.idle += usize::from(has_core);
        while state.runs.is_some() && (state.jobs.is_empty() || state.free_cores <= 0) {
            if state.free_cores > 0 && state.returning > 0 {
                self.has_core.notify_one();
            }
            state = self.has_job.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        let job = state.jobs.pop_front();
        state.idle -= 1;
        self.take_core(state);
        job
    }

    fn take_core(self: &Arc<Self>, mut state: MutexGuard<State<S>>) {
        state.free_cores -= 1;
        state.turns += 1;
        self.hand_out(state);
    }

    /// Finds a thread for a free core; that one does the same for the next. New jobs come first, so that their reads start.
    fn hand_out(self: &Arc<Self>, mut state: MutexGuard<State<S>>) {
        if state.free_cores <= 0 {
            return;
        }
        let (has_jobs, may_grow) = (!state.jobs.is_empty(), state.threads.len() < self.most_threads);
        if has_jobs && (state.idle > 0 || (may_grow && self.spawn(&mut state).is_ok())) {
            drop(state);
            self.has_job.notify_one();
        } else if state.returning > 0 {
            drop(state);
            self.has_core.notify_one();
        }
    }
}

impl<S: Default + 'static> Cores for Queue<S> {
    fn lend(self: Arc<Self>) {
        let mut state = lock(&self.state);
        state.free_cores += 1;
        self.hand_out(state);
    }

    fn take_back(self: Arc<Self>) {
        let mut state = lock(&self.state);
        state.returning += 1;
        while state.free_cores <= 0 && state.runs.is_some() {
            let (turns, wait);
            turns = state.turns;
            (state, wait) =
                self.has_core.wait_timeout(state, LONGEST_WAIT_FOR_CORE).unwrap_or_else(PoisonError::into_inner);
            if wait.timed_out() && state.turns == turns {
                break;
            }
        }
        state.returning -= 1;
        self.take_core(state);
    }
}
