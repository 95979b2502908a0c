//! Starting work ahead of its use. Every reader that runs ahead does so with this loop.

use std::collections::VecDeque;

/// Work that has been started and not yet taken, oldest first.
pub(crate) struct Prefetch<T>(VecDeque<T>);

impl<T> Default for Prefetch<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Prefetch<T> {
    /// Starts more until `start`, which sees what is under way, gives `None`. Then takes the oldest.
    pub(crate) fn next(&mut self, mut start: impl FnMut(&VecDeque<T>) -> Option<T>) -> Option<T> {
        while let Some(started) = start(&self.0) {
            self.0.push_back(started);
        }
        self.0.pop_front()
    }
}
