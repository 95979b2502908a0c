//! Each thread's own generator. Ranks may be threads, so there is no global one.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use super::Generator;

thread_local! {
    static CURRENT: Cell<Option<Generator>> = const { Cell::new(None) };
}

/// Makes its generator the thread's when it is dropped, so also in a panic.
struct PutBack(Option<Generator>);

impl Drop for PutBack {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

/// Seeds this thread's generator. Until then its seed is arbitrary.
pub fn manual_seed(seed: u64) {
    CURRENT.set(Some(Generator::manual_seed(seed)));
}

/// Lends this thread's generator to `draw`, which must draw from its argument and not from the thread again.
pub fn with_generator<T>(draw: impl FnOnce(&mut Generator) -> T) -> T {
    let mut lent = PutBack(CURRENT.take());
    draw(lent.0.get_or_insert_with(|| Generator::manual_seed(RandomState::new().hash_one(0))))
}

/// Runs `scope` with this thread's generator seeded `base_seed ^ rank`, and then restores the earlier one, however
/// `scope` ends. Scopes nest.
///
/// ```
/// use rankwise::rng::{Generator, with_generator, with_rank_rng};
///
/// let order = with_rank_rng(1234, 3, || with_generator(|generator| generator.randperm(5)));
/// assert_eq!(order, Generator::manual_seed(1234 ^ 3).randperm(5));
/// ```
pub fn with_rank_rng<T>(base_seed: u64, rank: usize, scope: impl FnOnce() -> T) -> T {
    let _earlier = PutBack(CURRENT.replace(Some(Generator::manual_seed(base_seed ^ rank as u64))));
    scope()
}
