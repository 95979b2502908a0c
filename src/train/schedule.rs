//! The one algorithm behind every way of averaging gradients. It decides and agrees; its callers move the numbers.
//!
//! A step that overlaps the backward pass calls [`begin`](Schedule::begin), then [`ready`](Schedule::ready) for each
//! gradient, [`rest`](Schedule::rest) and [`finish`](Schedule::finish). It starts the sum of each bucket that those name,
//! in that order and *even if the step fails*, over a link that carries nothing else. Any other step only finishes.
//!
//! Ranks that have the same gradients meet once to begin and once to finish.

use bytemuck::{Pod, Zeroable};

use super::buckets::{Bucket, Role, Slot, lay_out};
use super::forecast::{Forecast, Pass};
use super::replicas::expect_same_list;
use super::weights::check_weight;
use crate::comm::{Exchange, Group, Reduce};
use crate::digest::digest;
use crate::error::{Error, Result, warn};
use crate::tensor::{DType, TensorMut};

/// The buckets of a list of tensors, and when each travels.
pub struct Schedule {
    group: Group,
    operation: String,
    slots: Vec<Slot>,
    buckets: Vec<Bucket>,
    /// The digest of the list; `None` if it holds what cannot be averaged.
    list: Option<u64>,
    places: u32,
    forecast: Forecast,
    /// The step that has begun.
    pass: Option<Pass>,
    /// The group's link, while it is held.
    held: Option<Group>,
}

/// What is left to do in a step.
pub struct Finish {
    /// All ranks' weight. A rank's gradients are scaled by its share of that, and then summed.
    pub total: f64,
    /// For each tensor, whether any rank that counts has it.
    pub present: Vec<bool>,
    /// What to do with each bucket, in their order.
    pub tasks: Vec<Task>,
    /// If not, the ranks' buckets differ, and none may travel.
    pub placed_alike: bool,
}

/// What a bucket needs at the end of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// No rank has any of its gradients.
    Skip,
    /// The sum that has been started holds.
    Take,
    /// It travels now.
    Send,
}

/// What a rank tells the others when they meet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Note {
    list: u64,
    weight: f64,
    /// A digest: to begin, of the buckets' order; to finish, of which gradients there are and which sums hold.
    state: u64,
    places: u32,
    begins: u16,
    wants_details: u16,
}

fn short_digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> u64 {
    u128::from_le_bytes(digest(parts)) as u64
}

fn all_same<T: PartialEq>(notes: &[Note], field: impl Fn(&Note) -> T) -> bool {
    notes.iter().all(|note| field(note) == field(&notes[0]))
}

fn total_weight(notes: &[Note]) -> f64 {
    notes.iter().map(|note| note.weight).sum()
}

impl Schedule {
    /// It does not communicate. `operation` is the name under which the ranks meet.
    pub fn new(group: &Group, operation: &str, slots: Vec<Slot>) -> Self {
        let described = slots.iter().map(Slot::describe).collect::<Result<Vec<_>>>();
        let list = described.ok().map(|list| short_digest(list.into_iter().flat_map(<[String; 2]>::from)));
        let places = short_digest(slots.iter().map(|slot| slot.place.to_le_bytes())) as u32;
        let (group, buckets) = (group.clone(), lay_out(&slots));
        let forecast = Forecast::new(slots.len(), &buckets);
        Self { group, operation: operation.into(), slots, buckets, list, places, forecast, pass: None, held: None }
    }

    /// The same on all ranks that have the same tensors in the same places.
    pub fn buckets(&self) -> &[Bucket] {
        &self.buckets
    }

    pub(crate) fn slots(&self) -> &[Slot] {
        &self.slots
    }

    pub(crate) fn group(&self) -> &Group {
        &self.group
    }

    pub(super) fn bucket_of(&self, slot: usize) -> usize {
        self.forecast.bucket_of(slot)
    }

    /// For the buckets that [`finish`](Self::finish) says to send.
    pub(super) fn transfers(&self) -> Exchange<'_> {
        self.held.as_ref().unwrap_or(&self.group).resume(&self.operation)
    }

    /// Keeps the group for such buckets alone, until [`release`](Self::release).
    pub fn hold(&mut self) {
        self.held = Some(self.group.lend());
    }

    /// Frees the group if it is held; or leaves it, if a `failure` came before the last bucket.
    pub fn release(&mut self, failure: Option<String>) {
        if let Some(held) = self.held.take() {
            let (operation, rank) = (&self.operation, self.group.rank());
            let cause = failure.map(|failure| format!("rank {rank} broke off {operation}: {failure}"));
            self.group.take_back(&held, cause.as_deref());
        }
    }

    /// Sums such a bucket on the host.
    pub fn sum(&self, bucket: TensorMut) -> Result<()> {
        match bucket.dtype {
            _ if bucket.bytes.is_empty() => Ok(()),
            DType::F32 => self.transfers().all_reduce::<f32>(bytemuck::cast_slice_mut(bucket.bytes), Reduce::Sum),
            DType::F64 => self.transfers().all_reduce::<f64>(bytemuck::cast_slice_mut(bucket.bytes), Reduce::Sum),
            other => Err(Error::mismatch("a bucket's dtype", "float32 or float64", other)),
        }
    }

    /// Gives every rank `root`'s bytes of such a bucket. The operation's name has to hold `root`.
    pub fn copy(&self, bucket: &mut [u8], root: usize) -> Result<()> {
        self.group.check_root(root).and_then(|()| self.transfers().broadcast(bucket, root))
    }

    /// Fails on every rank, naming the tensor, unless all have the same list.
    pub(super) fn compare(&self) -> Result<()> {
        let only_copies = !self.slots.is_empty() && self.slots.iter().all(|slot| slot.role == Role::Copy);
        let kinds = self.group.all_gather_as(&self.operation, Ok(&only_copies))?;
        let kind = if kinds.contains(&true) { "tensor" } else { "parameter" };
        expect_same_list(&self.group, kind, self.slots.iter().map(Slot::describe).collect())
    }

    fn meet(&self, weight: Result<f64>, state: u64, begins: bool, wants_details: bool) -> Result<Vec<Note>> {
        let own = weight.and_then(|weight| check_weight(weight).map(|()| weight)).map(|weight| Note {
            list: self.list.unwrap_or(0),
            weight,
            state,
            places: self.places,
            begins: begins.into(),
            wants_details: wants_details.into(),
        });
        self.group.compare_notes(&self.operation, own).map(|(_, notes)| notes)
    }

    /// Returns all ranks' weight if this step overlaps, as it does on all of them or on none.
    ///
    /// Lists that differ are no error yet, since they may change before the step finishes.
    pub fn begin(&mut self, weight: Result<f64>) -> Result<Option<f64>> {
        let was_cut_short = self.pass.take().is_some();
        let order = short_digest(self.forecast.order.iter().map(|bucket| bucket.to_le_bytes()));
        let notes = self.meet(weight, order, true, false)?;
        // It is no error, since this rank may be trying that step again.
        if was_cut_short && !all_same(&notes, |note| note.begins) {
            warn(format_args!(
                "rank {} broke off a step while {}, and other ranks still wait to finish it. They will average that \
                 step with the one that this rank now begins. To skip a batch, finish its step without gradients",
                self.group.rank(),
                self.operation
            ));
        }
        if !all_same(&notes, |note| (note.begins, note.list, note.places)) || self.list.is_none() {
            return Ok(None);
        }
        if !all_same(&notes, |note| note.state) {
            self.forecast.forget_order();
        }
        self.pass = Some(self.forecast.begin(&self.buckets));
        Ok(Some(total_weight(&notes)))
    }

    /// Hears that a gradient has changed, and returns the buckets to start now.
    pub fn ready(&mut self, slot: usize) -> Vec<usize> {
        let pass = self.pass.as_mut().filter(|_| slot < self.slots.len());
        pass.map(|pass| self.forecast.report(pass, slot)).unwrap_or_default()
    }

    /// The buckets that are still to start.
    pub fn rest(&mut self) -> Vec<usize> {
        self.pass.as_mut().map(|pass| self.forecast.rest(pass)).unwrap_or_default()
    }

    /// Forgets a step that began and never finished.
    pub(super) fn call_off(&mut self) {
        self.pass = None;
    }

    /// Ends the step, or fails on every rank. `present` says which tensors this rank has; `weight` is what it began with.
    pub fn finish(&mut self, weight: Result<f64>, mut present: Vec<bool>) -> Result<Finish> {
        let pass = self.pass.take();
        let weight = weight.and_then(|weight| match present.len() == self.slots.len() {
            true => Ok(weight),
            false => Err(Error::mismatch("the number of gradients", self.slots.len(), present.len())),
        });
        let own_weight = weight.as_ref().map_or(0.0, |&weight| weight);
        for (has, slot) in present.iter_mut().zip(&self.slots) {
            *has = slot.role != Role::Gradient || (*has && own_weight > 0.0);
        }
        let is_due = |bucket| !pass.as_ref().is_some_and(|pass| pass.is_current(bucket));
        let mut due: Vec<bool> = (0..self.buckets.len()).map(is_due).collect();
        let state = short_digest([&present, &due].map(|flags| bytemuck::cast_slice::<_, u8>(flags)));
        let wants_order = pass.is_some() && !self.forecast.is_learnt;

        let mut notes = self.meet(weight, state, false, wants_order)?;
        // Those that came to begin have seen that this rank does not overlap, and come again to finish.
        while notes.iter().any(|note| note.begins != 0) {
            notes = self.meet(Ok(own_weight), state, false, wants_order)?;
        }
        if !all_same(&notes, |note| note.list) || self.list.is_none() {
            self.compare()?;
        }
        let placed_alike = all_same(&notes, |note| note.places);
        let learns_order = notes.iter().any(|note| note.wants_details != 0);
        if placed_alike && (learns_order || !all_same(&notes, |note| note.state)) {
            self.share_details(&mut present, &mut due, pass.as_ref(), learns_order)?;
        }
        pass.inspect(|pass| self.forecast.learn(pass));
        let task = |(bucket, due): (&Bucket, bool)| match bucket.members.iter().any(|&(slot, _)| present[slot]) {
            false => Task::Skip,
            true if due => Task::Send,
            true => Task::Take,
        };
        let tasks = self.buckets.iter().zip(due).map(task).collect();
        Ok(Finish { total: total_weight(&notes), present, tasks, placed_alike })
    }

    /// Each flag becomes whether any rank has set it. With `learns_order`, all take the order that rank 0 has seen.
    fn share_details(
        &mut self,
        present: &mut [bool],
        due: &mut [bool],
        pass: Option<&Pass>,
        learns_order: bool,
    ) -> Result<()> {
        let order = pass.map_or_else(|| self.forecast.order.clone(), |pass| self.forecast.order_seen(pass));
        let order = order.into_iter().map(|bucket| if self.group.rank() == 0 { bucket as i32 } else { 0 });
        let mut sums: Vec<i32> = present.iter().chain(&*due).map(|&flag| flag.into()).chain(order).collect();
        self.transfers().all_reduce(&mut sums, Reduce::Sum)?;
        let (flags, order) = sums.split_at(present.len() + due.len());
        present.iter_mut().chain(due).zip(flags).for_each(|(flag, &ranks)| *flag = ranks > 0);
        if learns_order {
            self.forecast.order = order.iter().map(|&bucket| bucket as usize).collect();
            self.forecast.is_learnt = true;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::comm::run_threads;

    /// Four gradients, each of which fills a bucket. Bucket 0 holds the last.
    fn schedule(group: &Group) -> Schedule {
        let slots = (0..4).map(|number| Slot::gradient(number.to_string(), DType::F32, vec![1 << 20]));
        Schedule::new(group, "a test", slots.collect())
    }

    /// The buckets that each report lets go, and those that are summed again.
    fn step(schedule: &mut Schedule, reports: &[usize]) -> Result<(Vec<Vec<usize>>, Vec<usize>)> {
        assert_eq!(schedule.begin(Ok(1.0))?, Some(2.0));
        let left = reports.iter().map(|&slot| schedule.ready(slot)).collect();
        schedule.rest();
        let tasks = schedule.finish(Ok(1.0), (0..4).map(|slot| reports.contains(&slot)).collect())?.tasks;
        Ok((left, (0..4).filter(|&bucket| tasks[bucket] == Task::Send).collect()))
    }

    #[test]
    fn after_one_step_buckets_leave_as_their_gradients_become_final() {
        let on_rank = |group: &Group| {
            // Out of order, with one gradient that comes twice and one that never does.
            let (mut schedule, reports) = (schedule(group), [2, 0, 1, 0]);
            assert_eq!(step(&mut schedule, &reports)?, (vec![vec![]; 4], vec![]));
            assert_eq!(step(&mut schedule, &reports)?, (vec![vec![1], vec![], vec![2], vec![3, 0]], vec![]));
            // One rank's surprises are summed again on both.
            let surprises: &[usize] = if group.rank() == 1 { &[2, 0, 1, 0, 3, 2] } else { &reports };
            assert_eq!(step(&mut schedule, surprises)?.1, [0, 1]);
            assert_eq!(step(&mut schedule, surprises)?.1, [] as [usize; 0]);
            // A rank that starts afresh has another order, which both give up.
            if group.rank() == 0 {
                schedule = self::schedule(group);
            }
            assert_eq!(step(&mut schedule, &[3])?.0, [[0]]);
            Ok(())
        };
        run_threads(2, on_rank).unwrap();
    }
}
