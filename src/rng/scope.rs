//! Each thread's own generator. Ranks may be threads, so there is no global one.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use super::Generator;

thread_local! {
    static CURRENT: Cell<Slot> = const { Cell::new(Slot::Unseeded) };
}

enum Slot {
    Unseeded,
    Lent,
    Holds(Generator),
}

/// Makes its generator the thread's when it is dropped, so also in a panic.
struct PutBack(Slot);

impl Drop for PutBack {
    fn drop(&mut self) {
        CURRENT.set(std::mem::replace(&mut self.0, Slot::Lent));
    }
}

/// Seeds this thread's generator. Until then its seed is arbitrary.
pub fn manual_seed(seed: u64) {
    CURRENT.set(Slot::Holds(Generator::manual_seed(seed)));
}

/// Lends this thread's generator to `draw`.
///
/// # Panics
///
/// If `draw` asks for the thread's generator again, as a `RefCell` would.
pub fn with_generator<T>(draw: impl FnOnce(&mut Generator) -> T) -> T {
    let mut lent = PutBack(match CURRENT.replace(Slot::Lent) {
        Slot::Unseeded => Slot::Holds(Generator::manual_seed(RandomState::new().hash_one(0))),
        slot => slot,
    });
    let Slot::Holds(generator) = &mut lent.0 else { panic!("this thread's generator is already lent") };
    draw(generator)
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
    let _earlier = PutBack(CURRENT.replace(Slot::Holds(Generator::manual_seed(base_seed ^ rank as u64))));
    scope()
}
