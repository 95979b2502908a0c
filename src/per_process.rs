//! State that a forked child must not share: it may inherit locks that are held, and its parent's connections.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};

pub(crate) struct PerProcess<T>(AtomicPtr<(u32, T)>, PhantomData<T>);

impl<T> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    /// `make` is shown the parent's, if there is one. That is then left alone, and never dropped.
    pub(crate) fn get(&self, make: impl Fn(Option<&T>) -> T) -> &T {
        loop {
            let known = self.0.load(Ordering::Acquire);
            // SAFETY: it is null or a box from below, which only `drop` frees.
            let inherited = match unsafe { known.as_ref() } {
                Some((process, own)) if *process == std::process::id() => return own,
                other => other.map(|(_, parents)| parents),
            };
            let fresh = Box::into_raw(Box::new((std::process::id(), make(inherited))));
            if self.0.compare_exchange(known, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread was first, so this box was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let known = *self.0.get_mut();
        // SAFETY: it is null or a box from `get`, and nothing borrows it any more.
        unsafe {
            if known.as_ref().is_some_and(|(process, _)| *process == std::process::id()) {
                drop(Box::from_raw(known));
            }
        }
    }
}
