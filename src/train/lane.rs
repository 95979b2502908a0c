//! The buckets on the host that are summed in one type.
//!
//! Without overlap they pass through one small window, which stays in the processor's cache while it is filled, summed
//! and emptied.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::buckets::Bucket;
use super::gradient::Gradient;
use super::scaling::{Sum, add_scaled, set_scaled};
use super::schedule::Schedule;
use crate::comm::{Exchange, Group, RING_CHUNK, Reduce};
use crate::error::Result;
use crate::tensor::TensorRef;
use crate::workers::{Pending, Workers};

const LARGEST_WINDOW: usize = 64 << 20;
/// How long a step that is given up waits for each of its sums.
const GRACE: Duration = Duration::from_secs(5);

/// What this rank's gradients, and its weighted sum of earlier micro-batches, are multiplied by.
#[derive(Clone, Copy)]
pub(super) struct Factors {
    pub(super) own: f64,
    pub(super) accumulated: f64,
}

/// A thread that sums buckets during the backward pass, over a group that carries nothing else.
pub(super) struct Courier {
    group: Group,
    /// Each unfinished sum holds it too. Dropping it would discard those, and the other ranks may wait for them.
    thread: Arc<Workers>,
}

impl Courier {
    /// All ranks call it.
    pub(super) fn new(group: &Group) -> Result<Self> {
        Ok(Self { thread: Arc::new(group.agree("overlapping gradients", Workers::new(1))?), group: group.split(0)? })
    }

    /// Waits for the sums for as long as they advance. If this rank alone has failed, the others may be in a collective
    /// that waits for it, and start theirs only once it has gone on and told them.
    pub(super) fn drain(&self) {
        let unfinished = || Arc::strong_count(&self.thread) - 1;
        let mut left = unfinished();
        if left > 0 {
            let (sender, idle) = channel();
            self.thread.submit(move |()| Ok(sender.send(())));
            while idle.recv_timeout(GRACE) == Err(RecvTimeoutError::Timeout) && unfinished() < left {
                left = unfinished();
            }
        }
    }
}

/// Its maps are by the bucket's number.
#[derive(Default)]
pub(super) struct Lane<T> {
    /// The weighted sum of the micro-batches so far; empty if there were none.
    accumulated: HashMap<usize, Vec<T>>,
    /// The copies that overlap needs, unless they are away with the courier.
    copies: HashMap<usize, Vec<T>>,
    away: HashMap<usize, Pending<Vec<T>>>,
    window: Vec<T>,
    scratch: Vec<T>,
}

fn window_len<T>(group: &Group) -> usize {
    (RING_CHUNK * group.size()).min(LARGEST_WINDOW) / size_of::<T>()
}

fn windows(elements: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    elements.clone().step_by(len).map(move |start| start..elements.end.min(start + len))
}

/// The gradients in `window`: each one's number, its bytes there, and their place in the bucket.
fn pieces<'a>(
    schedule: &'a Schedule,
    bucket: &'a Bucket,
    window: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> + 'a {
    let first = bucket.members.partition_point(|&(_, start)| start <= window.start).saturating_sub(1);
    bucket.members[first..].iter().take_while(move |&&(_, start)| start < window.end).map(move |&(number, start)| {
        let slot = &schedule.slots()[number];
        let (place, size) = (start.max(window.start)..window.end.min(start + slot.len()), slot.dtype.size());
        (number, (place.start - start) * size..(place.end - start) * size, place)
    })
}

impl<T: Sum> Lane<T> {
    pub(super) fn accumulate(&mut self, schedule: &Schedule, number: usize, gradients: &[Gradient], weight: f64) {
        let (bucket, sums) = (&schedule.buckets()[number], self.accumulated.entry(number).or_default());
        sums.resize(bucket.len, T::default());
        for window in windows(0..bucket.len, RING_CHUNK / size_of::<T>()) {
            for (slot, bytes, place) in pieces(schedule, bucket, window) {
                if let Some(tensor) = gradients[slot].values() {
                    add_scaled(
                        &mut sums[place],
                        T::widen(tensor.dtype, &tensor.bytes[bytes], &mut self.scratch),
                        weight,
                    );
                }
            }
        }
    }

    pub(super) fn discard_accumulated(&mut self) {
        self.accumulated.values_mut().for_each(Vec::clear);
    }

    /// Sets `out` to this rank's share of a `window` on a bucket.
    fn fill<'a>(
        &mut self,
        out: &mut [T],
        (schedule, number, window): (&Schedule, usize, Range<usize>),
        values: impl Fn(usize) -> Option<TensorRef<'a>>,
        factors: Factors,
    ) {
        for (slot, bytes, place) in pieces(schedule, &schedule.buckets()[number], window.clone()) {
            let out = &mut out[place.start - window.start..place.end - window.start];
            match values(slot).filter(|_| factors.own > 0.0) {
                Some(tensor) => {
                    set_scaled(out, T::widen(tensor.dtype, &tensor.bytes[bytes], &mut self.scratch), factors.own)
                }
                None => out.fill(T::default()),
            }
        }
        if let Some(sums) = self.accumulated.get(&number).and_then(|sums| sums.get(window)) {
            add_scaled(out, sums, factors.accumulated);
        }
    }

    fn empty(sums: &[T], (schedule, number, window): (&Schedule, usize, Range<usize>), gradients: &mut [Gradient]) {
        for (slot, bytes, place) in pieces(schedule, &schedule.buckets()[number], window.clone()) {
            let (tensor, sums) =
                (&mut gradients[slot].tensor, &sums[place.start - window.start..place.end - window.start]);
            T::narrow(sums, tensor.dtype, &mut tensor.bytes[bytes]);
        }
    }

    /// Sums a bucket now, in place.
    pub(super) fn send(
        &mut self,
        exchange: &mut Exchange,
        (schedule, number): (&Schedule, usize),
        gradients: &mut [Gradient],
        factors: Factors,
    ) -> Result<()> {
        let mut room = std::mem::take(&mut self.window);
        for window in windows(0..schedule.buckets()[number].len, window_len::<T>(schedule.group())) {
            room.resize(room.len().max(window.len()), T::default());
            let sums = &mut room[..window.len()];
            self.fill(sums, (schedule, number, window.clone()), |slot| gradients[slot].values(), factors);
            exchange.all_reduce(sums, Reduce::Sum)?;
            Self::empty(sums, (schedule, number, window), gradients);
        }
        self.window = room;
        Ok(())
    }

    /// Copies this rank's share of a gradient, unless its bucket has left.
    pub(super) fn keep(&mut self, schedule: &Schedule, slot: usize, values: Option<TensorRef>, factors: Factors) {
        let number = schedule.bucket_of(slot);
        let bucket = &schedule.buckets()[number];
        // A bucket's members are in falling order.
        let (_, start) = bucket.members[bucket.members.partition_point(|&(member, _)| member > slot)];
        if self.away.contains_key(&number) {
            return;
        }
        let mut copy = self.copies.remove(&number).unwrap_or_else(|| vec![T::default(); bucket.len]);
        for window in windows(start..start + schedule.slots()[slot].len(), RING_CHUNK / size_of::<T>()) {
            self.fill(&mut copy[window.clone()], (schedule, number, window), |_| values, factors);
        }
        self.copies.insert(number, copy);
    }

    /// Starts the sum of a bucket, all of whose gradients have been kept.
    pub(super) fn start(&mut self, courier: &Courier, number: usize) {
        let (group, mut copy) = (courier.group.clone(), self.copies.remove(&number).unwrap_or_default());
        let thread = Arc::clone(&courier.thread);
        let sum = move |(): &mut ()| {
            let _alive = thread;
            let operation = format!("summing bucket {number} of the gradients");
            let mut exchange = group.enter(&operation, Ok(0))?;
            // The windows of `send`, for the same bits.
            copy.chunks_mut(window_len::<T>(&group)).try_for_each(|window| exchange.all_reduce(window, Reduce::Sum))?;
            Ok(copy)
        };
        self.away.insert(number, courier.thread.submit(sum));
    }

    /// Waits for a bucket, if it is away.
    pub(super) fn wait(&mut self, number: usize) -> Result<()> {
        self.away.remove(&number).map_or(Ok(()), |sum| sum.wait().map(|copy| drop(self.copies.insert(number, copy))))
    }

    pub(super) fn take(&mut self, schedule: &Schedule, number: usize, gradients: &mut [Gradient]) -> Result<()> {
        self.wait(number)?;
        let sums = &self.copies[&number];
        Self::empty(sums, (schedule, number, 0..sums.len()), gradients);
        Ok(())
    }
}
