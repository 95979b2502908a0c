//! Guessing, during a backward pass, when a bucket's gradients are final.
//!
//! A gradient is taken to be final once it has been reported as often as in the last step that used it. A wrong guess
//! costs time and nothing else: a bucket that changes after it has left is summed again.

use super::buckets::{Bucket, Role};

pub(super) struct Forecast {
    /// The order in which the buckets of gradients leave, which is the same on all ranks.
    pub(super) order: Vec<usize>,
    /// Whether that is the order in which rank 0 has seen them become ready.
    pub(super) is_learnt: bool,
    bucket_of: Vec<usize>,
    /// How often each gradient was reported when it was last used; 0 if it has never been, and `None` at first.
    reports: Vec<Option<u32>>,
}

/// One backward pass.
pub(super) struct Pass {
    reports: Vec<u32>,
    clock: u64,
    buckets: Vec<Progress>,
    /// How many buckets have left.
    left: usize,
}

#[derive(Clone, Default)]
struct Progress {
    awaited: usize,
    last_report: Option<u64>,
    has_left: bool,
    changed_since: bool,
}

impl Forecast {
    pub(super) fn new(slots: usize, buckets: &[Bucket]) -> Self {
        let mut bucket_of = vec![0; slots];
        for (number, bucket) in buckets.iter().enumerate() {
            bucket.members.iter().for_each(|&(slot, _)| bucket_of[slot] = number);
        }
        let order = (0..buckets.len()).filter(|&number| buckets[number].role == Role::Gradient).collect();
        Self { order, is_learnt: false, bucket_of, reports: vec![None; slots] }
    }

    pub(super) fn bucket_of(&self, slot: usize) -> usize {
        self.bucket_of[slot]
    }

    fn expected(&self, slot: usize) -> u32 {
        self.reports[slot].unwrap_or(1)
    }

    pub(super) fn begin(&self, buckets: &[Bucket]) -> Pass {
        let awaited = |bucket: &Bucket| bucket.members.iter().filter(|&&(slot, _)| self.expected(slot) > 0).count();
        let buckets = buckets.iter().map(|bucket| Progress { awaited: awaited(bucket), ..Progress::default() });
        Pass { reports: vec![0; self.reports.len()], clock: 0, buckets: buckets.collect(), left: 0 }
    }

    /// The buckets that leave now that `slot` has changed.
    pub(super) fn report(&self, pass: &mut Pass, slot: usize) -> Vec<usize> {
        (pass.reports[slot], pass.clock) = (pass.reports[slot].saturating_add(1), pass.clock + 1);
        let bucket = &mut pass.buckets[self.bucket_of[slot]];
        (bucket.last_report, bucket.changed_since) = (Some(pass.clock), bucket.has_left);
        bucket.awaited -= usize::from(pass.reports[slot] == self.expected(slot));
        self.release(pass, |bucket| bucket.awaited == 0)
    }

    /// The buckets that have not left yet, which now do.
    pub(super) fn rest(&self, pass: &mut Pass) -> Vec<usize> {
        self.release(pass, |_| true)
    }

    fn release(&self, pass: &mut Pass, may_leave: impl Fn(&Progress) -> bool) -> Vec<usize> {
        let waiting = self.order[pass.left..].iter().copied();
        let leaving: Vec<usize> = waiting.take_while(|&bucket| may_leave(&pass.buckets[bucket])).collect();
        leaving.iter().for_each(|&bucket| pass.buckets[bucket].has_left = true);
        pass.left += leaving.len();
        leaving
    }

    /// The order in which the buckets became ready. Those that never did come last.
    pub(super) fn order_seen(&self, pass: &Pass) -> Vec<usize> {
        let mut order = self.order.clone();
        order.sort_by_key(|&bucket| pass.buckets[bucket].last_report.unwrap_or(u64::MAX));
        order
    }

    pub(super) fn learn(&mut self, pass: &Pass) {
        // A rank that had no rows has seen nothing.
        for (known, &seen) in self.reports.iter_mut().zip(&pass.reports).filter(|_| pass.clock > 0) {
            *known = Some(if seen > 0 { seen } else { known.unwrap_or(0) });
        }
    }

    pub(super) fn forget_order(&mut self) {
        self.order.sort_unstable();
        self.is_learnt = false;
    }
}

impl Pass {
    /// Whether the bucket left with what its gradients hold now.
    pub(super) fn is_current(&self, bucket: usize) -> bool {
        self.buckets[bucket].has_left && !self.buckets[bucket].changed_since
    }
}
