//! Threads for calls of under a millisecond, for which starting threads, or even waiting for one to wake, costs too much.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, TryLockError};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::workers::lock;

const MOST_HELPERS: usize = 15;
/// A helper's last piece is usually done sooner than a sleeping caller would wake.
const LONGEST_SPIN: Duration = Duration::from_micros(200);

/// A framework's threads spin for milliseconds after its last operation. From Linux 6.12 on, a thread that asks for
/// short turns gets a core as soon as it wakes, and no larger share of it. Elsewhere this does nothing.
fn ask_for_short_turns() {
    // SAFETY: all zeros are valid attributes, and the calls touch only as many bytes as those have.
    #[cfg(target_os = "linux")]
    unsafe {
        let mut own: libc::sched_attr = std::mem::zeroed();
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut own, size_of_val(&own), 0) == 0;
        if is_known && own.sched_policy == libc::SCHED_OTHER as u32 {
            own.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const own, 0);
        }
    }
}

fn helpers() -> Option<&'static ThreadPool> {
    static HELPERS: OnceLock<(u32, Option<ThreadPool>)> = OnceLock::new();
    let (process, pool) = HELPERS.get_or_init(|| {
        let count = std::thread::available_parallelism().map_or(1, |cores| cores.get() - 1).clamp(1, MOST_HELPERS);
        let pool = ThreadPoolBuilder::new().num_threads(count).thread_name(|_| "rankwise-helper".into());
        (std::process::id(), pool.start_handler(|_| ask_for_short_turns()).build().ok())
    });
    // A forked child has the pool, but not its threads.
    pool.as_ref().filter(|_| *process == std::process::id())
}

/// Work that helpers may join while this lives. One that wakes later finds none, so nobody waits for it.
struct Offer(Arc<RwLock<Option<&'static (dyn Fn() + Sync)>>>);

impl Drop for Offer {
    fn drop(&mut self) {
        let start = Instant::now();
        while matches!(self.0.try_write(), Err(TryLockError::WouldBlock)) && start.elapsed() < LONGEST_SPIN {
            std::hint::spin_loop();
        }
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Gives each of `pieces` to `work`, on the caller's thread and on up to `threads - 1` others.
pub(in crate::sample) fn share_out<T>(threads: usize, pieces: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let Some(pool) = (threads > 1).then(helpers).flatten() else { return pieces.for_each(work) };
    let (pieces, panic) = (Mutex::new(pieces), Mutex::new(None));
    let drain = || std::iter::from_fn(|| lock(&pieces).next()).for_each(&work);
    let help = || {
        if let Err(caught) = catch_unwind(AssertUnwindSafe(&drain)) {
            *lock(&panic) = Some(caught);
        }
    };
    // SAFETY: helpers use it only under the read lock. `offer` is dropped before `help`, in a panic too, and takes it
    // back under the write lock.
    let lent = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(&help) };
    let offer = Offer(Arc::new(RwLock::new(Some(lent))));
    for _ in 0..pool.current_num_threads().min(threads - 1) {
        let offered = Arc::clone(&offer.0);
        pool.spawn(move || {
            let held = offered.read().unwrap_or_else(PoisonError::into_inner);
            held.iter().for_each(|help| help());
        });
    }
    drain();
    drop(offer);
    if let Some(caught) = lock(&panic).take() {
        resume_unwind(caught);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_piece_is_done_on_return_and_a_panic_reaches_the_caller() {
        for _ in 0..200 {
            let mut done = [0; 8];
            share_out(4, done.iter_mut(), |count| {
                std::thread::sleep(Duration::from_micros(50));
                *count += 1;
            });
            assert_eq!(done, [1; 8]);
            assert!(
                catch_unwind(|| share_out(4, 0..8, |piece| if piece == 7 {
                    resume_unwind(Box::new(()))
                }))
                .is_err()
            );
        }
    }
}
