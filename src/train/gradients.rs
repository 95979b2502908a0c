//! The weighted mean of all ranks' gradients.

use std::fmt;
use std::sync::Mutex;

use super::buckets::Slot;
use super::gradient::Gradient;
use super::lane::{Courier, Factors, Lane};
use super::schedule::{Schedule, Task};
use super::weights::{check_weight, share};
use crate::comm::Group;
use crate::error::{Error, Result};
use crate::tensor::{DType, TensorRef};
use crate::workers::lock;

/// Averages gradients over the ranks, and over micro-batches.
///
/// `f16` and `bf16` are summed in `f32`. Every rank gets the same bits. It holds no copy of the gradients, unless
/// [`accumulate`](Self::accumulate) or [`begin`](Self::begin) is used; each of those keeps one.
///
/// ```
/// use rankwise::train::{Gradient, GradientSync};
/// use rankwise::{DType, TensorMut};
///
/// let means = rankwise::run_threads(2, |group| {
///     let mut sync = GradientSync::new(group, [("bias", DType::F32, [1])])?;
///     let (mut gradient, rows) = [([1f32], 3.0), ([5.0], 1.0)][group.rank()];
///     sync.average(&mut [Gradient::new(TensorMut::new(&mut gradient, &[1])?)], rows)?;
///     Ok(gradient)
/// })?;
/// assert_eq!(means, [[2.0], [2.0]]);
/// # Ok::<(), rankwise::Error>(())
/// ```
pub struct GradientSync {
    schedule: Schedule,
    /// The mutex is never contended. It keeps this type `Sync` and `UnwindSafe`, though it holds a thread.
    lanes: Mutex<Lanes>,
    /// The weight of the micro-batches so far, and which gradients they had.
    weight: f64,
    present: Vec<bool>,
}

#[derive(Default)]
struct Lanes {
    singles: Lane<f32>,
    doubles: Lane<f64>,
    courier: Option<Courier>,
}

/// Evaluates `$body` with the lane of a bucket.
macro_rules! in_lane {
    ($lanes:expr, $schedule:expr, $bucket:expr, |$lane:ident| $body:expr) => {
        match ($schedule.buckets()[$bucket].dtype, &mut $lanes.singles, &mut $lanes.doubles) {
            (DType::F64, _, $lane) => $body,
            (_, $lane, _) => $body,
        }
    };
}

impl GradientSync {
    /// From each parameter's name, dtype and shape. If the ranks' lists differ, all get an error that names the parameter.
    pub fn new(
        group: &Group,
        parameters: impl IntoIterator<Item = (impl Into<String>, DType, impl Into<Vec<usize>>)>,
    ) -> Result<Self> {
        let slots = parameters.into_iter().map(|(name, dtype, shape)| Slot::gradient(name.into(), dtype, shape.into()));
        let schedule = Schedule::new(group, "averaging gradients", slots.collect());
        schedule.compare()?;
        Ok(Self { present: vec![false; schedule.slots().len()], schedule, lanes: Mutex::default(), weight: 0.0 })
    }

    /// Keeps a micro-batch's `gradients` for the next [`average`](Self::average). It does not communicate.
    pub fn accumulate(&mut self, gradients: &[Gradient], weight: f64) -> Result<()> {
        self.check(gradients, weight)?;
        if weight > 0.0 {
            let (schedule, lanes) = (&self.schedule, &mut *lock(&self.lanes));
            for bucket in 0..schedule.buckets().len() {
                in_lane!(lanes, schedule, bucket, |lane| lane.accumulate(schedule, bucket, gradients, weight));
            }
            self.weight += weight;
            self.present.iter_mut().zip(gradients).for_each(|(any, gradient)| *any |= gradient.present);
        }
        Ok(())
    }

    /// Replaces `gradients` with the weighted mean of all ranks', and of what they have accumulated. Returns the total weight.
    ///
    /// `gradients` are in the order of the parameters, and are those of a mean over `weight` rows or tokens. With
    /// weight 0 they do not count, even if they are NaN. An error discards what was accumulated.
    pub fn average(&mut self, gradients: &mut [Gradient], weight: f64) -> Result<f64> {
        self.schedule.call_off();
        GradientStep { sync: self, weight, overlap: None }.finish(gradients)
    }

    /// Starts an [`average`](Self::average) that overlaps the backward pass, and gives the same bits. All ranks call it.
    ///
    /// A thread of its own communicates until the step ends. So unless MPI was initialised with `Threading::Multiple`,
    /// the application must not call MPI itself meanwhile. It may use any [`Group`].
    ///
    /// ```
    /// use rankwise::train::{Gradient, GradientSync};
    /// use rankwise::{DType, TensorMut, TensorRef};
    ///
    /// let means = rankwise::run_threads(2, |group| {
    ///     let mut sync = GradientSync::new(group, [("first", DType::F32, [1]), ("last", DType::F32, [1])])?;
    ///     let (mut step, mut gradients) = (sync.begin(1.0)?, [[0f32]; 2]);
    ///     for layer in [1, 0] {
    ///         gradients[layer] = [(layer + group.rank()) as f32]; // the backward pass
    ///         step.ready(layer, TensorRef::new(&gradients[layer], &[1])?)?;
    ///     }
    ///     let lent = gradients.iter_mut().map(|gradient| TensorMut::new(gradient, &[1]).map(Gradient::new));
    ///     step.finish(&mut lent.collect::<Result<Vec<_>, _>>()?)?;
    ///     Ok(gradients)
    /// })?;
    /// assert_eq!(means, [[[0.5], [1.5]]; 2]);
    /// # Ok::<(), rankwise::Error>(())
    /// ```
    pub fn begin(&mut self, weight: f64) -> Result<GradientStep<'_>> {
        let mut step = GradientStep { sync: self, weight, overlap: None };
        let Self { schedule, lanes, weight: earlier, present } = &mut *step.sync;
        let group = schedule.group().clone();
        if group.size() > 1
            && group.allows_threads()
            && let Some(total) = schedule.begin(check_weight(weight).map(|()| *earlier + weight))?
        {
            let lanes = &mut *lock(lanes);
            if lanes.courier.is_none() {
                lanes.courier = Some(Courier::new(&group)?);
            }
            // A step that failed has left its copies with the courier.
            (0..schedule.buckets().len())
                .try_for_each(|bucket| in_lane!(lanes, schedule, bucket, |lane| lane.wait(bucket)))?;
            step.overlap = Some(Overlap { factors: factors(weight, total), kept: vec![None; present.len()] });
        }
        Ok(step)
    }

    fn check(&self, gradients: &[Gradient], weight: f64) -> Result<()> {
        check_weight(weight)?;
        if gradients.len() != self.present.len() {
            return Err(Error::mismatch("the number of gradients", self.present.len(), gradients.len()));
        }
        gradients.iter().enumerate().try_for_each(|(slot, gradient)| self.check_one(slot, (&gradient.tensor).into()))
    }

    fn check_one(&self, slot: usize, tensor: TensorRef) -> Result<()> {
        let Some(Slot { name, dtype, shape, .. }) = self.schedule.slots().get(slot) else {
            return Err(Error::invalid(format!("there is no parameter {slot} among {}", self.present.len())));
        };
        if (*dtype, &shape[..]) != (tensor.dtype, tensor.shape) {
            let (expected, found) = (format!("{dtype}{shape:?}"), format!("{tensor:?}"));
            return Err(Error::mismatch(format!("the gradient of {name:?}"), expected, found));
        }
        Ok(())
    }
}

fn factors(weight: f64, total: f64) -> Factors {
    Factors { own: share(weight, total), accumulated: 1.0 / total }
}

impl fmt::Debug for GradientSync {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("GradientSync").field("parameters", &self.present.len()).finish_non_exhaustive()
    }
}

/// A backward pass whose gradients are averaged as they come. [`GradientSync::begin`] makes it.
///
/// Dropping it gives the step up, and discards what was accumulated. The ranks stay in step if all of them do so.
/// That waits for the sums under way, as a failed `finish` does, unless none ends for five seconds.
#[must_use = "the gradients are averaged by `finish`"]
pub struct GradientStep<'a> {
    sync: &'a mut GradientSync,
    weight: f64,
    overlap: Option<Overlap>,
}

struct Overlap {
    factors: Factors,
    /// For each parameter that has been copied, whether it had a gradient.
    kept: Vec<Option<bool>>,
}

impl GradientStep<'_> {
    /// Copies the gradient of the parameter in place `parameter`, which may then start to travel. It never waits.
    ///
    /// Gradients may come in any order, and differently on each rank. **Call it again if the gradient changes.**
    pub fn ready<'t>(&mut self, parameter: usize, gradient: impl Into<TensorRef<'t>>) -> Result<()> {
        let gradient = gradient.into();
        self.sync.check_one(parameter, gradient).map(|()| self.report(parameter, Some(gradient)))
    }

    /// Does what [`GradientSync::average`] does. `gradients` may hold some that were never [`ready`](Self::ready).
    pub fn finish(mut self, gradients: &mut [Gradient]) -> Result<f64> {
        let (weight, checked) = (self.weight, self.sync.check(gradients, self.weight));
        for (slot, gradient) in gradients.iter().enumerate().filter(|_| checked.is_ok()) {
            if self.overlap.as_ref().is_some_and(|overlap| overlap.kept[slot].unwrap_or(false) != gradient.present) {
                self.report(slot, gradient.values());
            }
        }
        self.start_the_rest();
        let GradientSync { schedule, lanes, weight: earlier, present } = &mut *self.sync;
        let present = present.iter().zip(&*gradients).map(|(&had, gradient)| had || (gradient.present && weight > 0.0));
        let finish = schedule.finish(checked.map(|()| *earlier + weight), present.collect())?;

        let (schedule, lanes, factors) = (&*schedule, &mut *lock(lanes), factors(weight, finish.total));
        let mut exchange = schedule.transfers();
        for (bucket, task) in finish.tasks.into_iter().enumerate() {
            in_lane!(lanes, schedule, bucket, |lane| match task {
                Task::Skip => Ok(()),
                Task::Take => lane.take(schedule, bucket, gradients),
                Task::Send => lane.send(&mut exchange, (schedule, bucket), gradients, factors),
            })?;
        }
        if self.overlap.is_some() {
            // The courier must be out of MPI when this returns.
            (0..schedule.buckets().len())
                .try_for_each(|bucket| in_lane!(lanes, schedule, bucket, |lane| lane.wait(bucket)))?;
        }
        for (gradient, present) in gradients.iter_mut().zip(finish.present) {
            gradient.present = present;
            if !present {
                gradient.tensor.bytes.fill(0);
            }
        }
        Ok(finish.total)
    }

    fn report(&mut self, slot: usize, values: Option<TensorRef>) {
        self.keep(slot, values);
        let leaving = self.sync.schedule.ready(slot);
        self.start(leaving);
    }

    fn keep(&mut self, slot: usize, values: Option<TensorRef>) {
        let Some(Overlap { factors, kept }) = &mut self.overlap else { return };
        let (schedule, lanes) = (&self.sync.schedule, &mut *lock(&self.sync.lanes));
        in_lane!(lanes, schedule, schedule.bucket_of(slot), |lane| lane.keep(schedule, slot, values, *factors));
        kept[slot] = Some(values.is_some());
    }

    fn start(&mut self, buckets: Vec<usize>) {
        for bucket in buckets {
            for (slot, _) in self.sync.schedule.buckets()[bucket].members.clone() {
                if self.overlap.as_ref().is_some_and(|overlap| overlap.kept[slot].is_none()) {
                    self.keep(slot, None);
                }
            }
            let lanes = &mut *lock(&self.sync.lanes);
            if let Some(courier) = &lanes.courier {
                in_lane!(lanes, self.sync.schedule, bucket, |lane| lane.start(courier, bucket));
            }
        }
    }

    fn start_the_rest(&mut self) {
        if self.overlap.is_some() {
            let rest = self.sync.schedule.rest();
            self.start(rest);
        }
    }
}

impl Drop for GradientStep<'_> {
    fn drop(&mut self) {
        self.start_the_rest();
        self.sync.weight = 0.0;
        self.sync.present.fill(false);
        let lanes = &mut *lock(&self.sync.lanes);
        lanes.courier.iter().for_each(Courier::drain);
        lanes.singles.discard_accumulated();
        lanes.doubles.discard_accumulated();
    }
}

impl fmt::Debug for GradientStep<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("GradientStep").field("weight", &self.weight).finish_non_exhaustive()
    }
}
