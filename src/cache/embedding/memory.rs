//! The embeddings that were used last, within a budget of bytes.

use lru::LruCache;

use super::key::Name;
use crate::tensor::Tensor;

/// About what an entry costs beside its data.
const OVERHEAD: usize = 256;

pub(super) struct Memory {
    entries: LruCache<Name, (Tensor, usize)>,
    bytes: usize,
    budget: usize,
}

impl Memory {
    pub(super) fn new(budget: usize) -> Self {
        Self { entries: LruCache::unbounded(), bytes: 0, budget }
    }

    pub(super) fn get(&mut self, name: Name) -> Option<Tensor> {
        self.entries.get(&name).map(|(tensor, _)| tensor.clone())
    }

    pub(super) fn insert(&mut self, name: Name, tensor: Tensor, bytes: usize) {
        self.bytes -= self.entries.pop(&name).map_or(0, |(_, bytes)| bytes);
        if bytes + OVERHEAD <= self.budget {
            self.entries.put(name, (tensor, bytes + OVERHEAD));
            self.bytes += bytes + OVERHEAD;
        }
        while self.bytes > self.budget
            && let Some((_, (_, bytes))) = self.entries.pop_lru()
        {
            self.bytes -= bytes;
        }
    }
}
