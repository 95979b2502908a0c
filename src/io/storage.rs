//! One loader's way to its files and servers: its deadline, its connections, and how its reads have gone.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, RwLock};
use std::time::Duration;

use super::disk_cache::DiskCache;
use super::known::{Answers, Known};
use super::secrets::Secrets;
use super::under_way::UnderWay;
use crate::error::{Result, warn};
use crate::per_process::PerProcess;
use crate::scope::{self, Reads, Scope};
use crate::timing::Timings;
use crate::workers::{Workers, lock, most_waiting, try_map};

/// From this latency on, a wait costs more than giving its core to another thread does.
const SLOW: Duration = Duration::from_micros(500);
/// So many rows ahead keep about this many a second coming: 10,000.
const LATENCY_PER_ROW: Duration = Duration::from_micros(100);
/// For a URL that is read outside any loader.
const LONE_DEADLINE: Duration = Duration::from_secs(60);

pub(crate) struct Storage {
    pub(super) deadline: Duration,
    pub(super) disk_cache: Option<DiskCache>,
    requests: AtomicU64,
    pub(super) bytes: AtomicU64,
    pub(super) retries: AtomicU64,
    /// The reads that failed at first, of which only a few are warned of.
    pub(super) troubles: AtomicU64,
    /// A running mean, in nanoseconds.
    latency: AtomicU64,
    has_read_urls: AtomicBool,
    /// Only opening writes here, so a forked child never finds it locked against reading.
    pub(super) secrets: RwLock<Secrets>,
    own: PerProcess<Own>,
}

#[derive(Default)]
struct Own {
    under_way: Mutex<UnderWay>,
    known: Mutex<Known>,
    /// The threads that `map_reads` has added.
    helpers: Mutex<usize>,
    /// Its type is left to `remote`, which may not be built.
    client: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Storage {
    /// A read that has not ended after `deadline` is an error.
    pub(crate) fn new(deadline: Option<Duration>) -> Result<Arc<Self>> {
        Ok(Self::with_cache(deadline.unwrap_or(Duration::MAX), DiskCache::from_environment()?))
    }

    fn with_cache(deadline: Duration, disk_cache: Option<DiskCache>) -> Arc<Self> {
        let ([requests, bytes, retries, troubles, latency], has_read_urls) = Default::default();
        let (secrets, own) = (RwLock::default(), PerProcess::new());
        Arc::new(Self {
            deadline,
            disk_cache,
            requests,
            bytes,
            retries,
            troubles,
            latency,
            has_read_urls,
            secrets,
            own,
        })
    }

    /// All that `work` reads goes through this, on whichever thread.
    pub(crate) fn run<T>(self: &Arc<Self>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        Scope::current().with_reads(Arc::clone(self) as _).run(work)
    }

    /// The same on a thread of its own, so that this one can tell if a read hangs.
    pub(crate) fn run_watched<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let aside = Workers::<()>::new(1)?;
        self.run(|| aside.submit(move |()| work()).wait())
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        (scope::reads()? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// The current one, or else one for this call alone.
    pub(super) fn with<T>(work: impl FnOnce(&Self) -> T) -> T {
        work(&Self::current().unwrap_or_else(|| Self::with_cache(LONE_DEADLINE, None)))
    }

    /// Within `work`, what a server has said of an object or a folder is not asked again.
    pub(crate) fn remembering_answers<T>(&self, work: impl FnOnce() -> T) -> T {
        self.known().answers = Some(Answers::default());
        let outcome = work();
        self.known().answers = None;
        outcome
    }

    /// For a fresh start after an error.
    pub(crate) fn forget_reads(&self) {
        self.under_way().forget();
    }

    pub(crate) fn is_slow(&self) -> bool {
        self.latency() >= SLOW
    }

    pub(crate) fn has_read_urls(&self) -> bool {
        self.has_read_urls.load(Relaxed)
    }

    /// How many rows to have started, to hide the latency. It is 0 on a fast disk.
    pub(crate) fn rows_ahead(&self) -> usize {
        match self.is_slow() {
            true => most_waiting().min(self.latency().div_duration_f32(LATENCY_PER_ROW) as usize),
            false => 0,
        }
    }

    /// `timings`, with the counts of its reads.
    pub(crate) fn counted(&self, timings: Timings) -> Timings {
        let [requests, bytes, retries] = [&self.requests, &self.bytes, &self.retries].map(|count| count.load(Relaxed));
        Timings { requests, bytes, retries, ..timings }
    }

    fn latency(&self) -> Duration {
        Duration::from_nanos(self.latency.load(Relaxed))
    }

    pub(super) fn count_request(&self, bytes: usize) {
        self.requests.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn note_latency(&self, taken: Duration) {
        // A thread that was put aside once says nothing of the disk.
        let mean = self.latency();
        self.latency.store(((7 * mean + taken.min(4 * (mean + SLOW))) / 8).as_nanos() as u64, Relaxed);
    }

    fn own(&self) -> &Own {
        self.own.get(|parents| {
            let known = parents.and_then(|parents| Some(parents.known.try_lock().ok()?.for_forked_child()));
            Own { known: known.unwrap_or_default().into(), ..Own::default() }
        })
    }

    pub(super) fn under_way(&self) -> MutexGuard<'_, UnderWay> {
        lock(&self.own().under_way)
    }

    pub(super) fn known(&self) -> MutexGuard<'_, Known> {
        lock(&self.own().known)
    }

    #[cfg_attr(not(feature = "remote"), expect(dead_code))]
    pub(super) fn client<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Option<&T> {
        self.has_read_urls.store(true, Relaxed);
        self.own().client.get_or_init(|| Box::new(make())).downcast_ref()
    }
}

// A panic leaves its counts, caches and connections as usable as they were.
impl std::panic::RefUnwindSafe for Storage {}

impl std::fmt::Debug for Storage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Storage").finish_non_exhaustive()
    }
}

impl Reads for Storage {
    fn watch(&self) -> Result<bool> {
        let (is_reading, warning) = self.under_way().look(self.deadline)?;
        warning.into_iter().for_each(warn);
        Ok(is_reading)
    }
}

/// A share of the threads that one loader may add. Calls nest, and would otherwise multiply them.
struct Helpers<'a> {
    in_use: &'a Mutex<usize>,
    count: usize,
}

impl<'a> Helpers<'a> {
    fn take(in_use: &'a Mutex<usize>, wanted: usize) -> Self {
        let mut all = lock(in_use);
        let count = wanted.min(most_waiting().saturating_sub(*all));
        *all += count;
        Self { in_use, count }
    }
}

impl Drop for Helpers<'_> {
    fn drop(&mut self) {
        *lock(self.in_use) -= self.count;
    }
}

/// As [`try_map`], for work that is mostly reads. Where those turn out to be slow, it takes more threads.
///
/// `callers` is how many threads may be doing this at once.
pub(crate) fn map_reads<T: Send>(
    (threads, callers): (usize, usize),
    len: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    const MOST_THREADS: usize = 64;
    let (storage, mut made) = (Storage::current(), Vec::with_capacity(len));
    while made.len() < len {
        let slow = storage.as_deref().filter(|storage| storage.is_slow() || storage.has_read_urls());
        let (first, rest) = (made.len(), len - made.len());
        let wanted = MOST_THREADS.min(most_waiting() / callers).min(rest).saturating_sub(threads);
        let helpers = slow.map(|storage| Helpers::take(&storage.own().helpers, wanted));
        // Each round is as long as all before it, so that few threads idle at their ends.
        let count = if slow.is_some() { rest } else { rest.min(first.max(4 * threads)) };
        let threads = threads + helpers.as_ref().map_or(0, |helpers| helpers.count);
        made.extend(try_map(threads, count, |number| work(first + number))?);
    }
    Ok(made)
}
