//! The weighted mean of all ranks' gradients.
//!
//! They pass through one small bucket, which stays in the processor's cache while it is filled, summed and emptied.

use std::fmt;
use std::ops::Range;

use super::replicas::expect_same_list;
use super::scaling::{Sum, add_scaled, set_scaled};
use crate::comm::{Exchange, Group, RING_CHUNK, Reduce};
use crate::error::{Error, Result};
use crate::tensor::{DType, TensorMut};

const OPERATION: &str = "averaging gradients";
const LARGEST_BUCKET: usize = 64 << 20;

/// One parameter's gradient on this rank, or the room for it.
#[derive(Debug)]
pub struct Gradient<'a> {
    tensor: TensorMut<'a>,
    present: bool,
}

impl<'a> Gradient<'a> {
    /// A gradient that this rank computed.
    pub fn new(tensor: TensorMut<'a>) -> Self {
        Self { tensor, present: true }
    }

    /// For a parameter that took no part here. It counts as zeros, whatever `room` holds.
    pub fn absent(room: TensorMut<'a>) -> Self {
        Self { tensor: room, present: false }
    }

    /// After [`GradientSync::average`], whether any rank had this gradient. If none did, it holds zeros, and an
    /// optimizer should pass over its parameter as it would on one rank.
    pub fn is_present(&self) -> bool {
        self.present
    }
}

/// Averages gradients over the ranks, and over micro-batches.
///
/// `f16` and `bf16` are summed in `f32`. Every rank gets the same bits. It holds no copy of the gradients, unless
/// [`accumulate`](Self::accumulate) is used.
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
    group: Group,
    parameters: Vec<Parameter>,
    singles: Lane<f32>,
    doubles: Lane<f64>,
    /// The weight of the micro-batches so far, and which gradients they had.
    weight: f64,
    present: Vec<bool>,
}

struct Parameter {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
}

pub(crate) fn check_weight(weight: f64) -> Result<()> {
    if weight >= 0.0 && weight.is_finite() {
        return Ok(());
    }
    Err(Error::mismatch("the weight", "a finite number from 0 up", weight))
}

pub(crate) fn check_gradient_dtype(name: &str, dtype: DType) -> Result<()> {
    if f32::takes(dtype) || f64::takes(dtype) {
        return Ok(());
    }
    Err(Error::mismatch(format!("the dtype of {name:?}"), "float16, bfloat16, float32 or float64", dtype))
}

/// All ranks' weight. Each of `present` becomes whether any rank has that gradient.
pub(crate) fn sum_weights(exchange: &mut Exchange, weight: f64, present: &mut [bool]) -> Result<f64> {
    let mut sums: Vec<f64> = [weight].into_iter().chain(present.iter().map(|&has| f64::from(has))).collect();
    exchange.all_reduce(&mut sums, Reduce::Sum)?;
    present.iter_mut().zip(&sums[1..]).for_each(|(present, &ranks)| *present = ranks > 0.0);
    Ok(sums[0])
}

impl GradientSync {
    /// From each parameter's name, dtype and shape. If the ranks' lists differ, all get an error that names the parameter.
    pub fn new(
        group: &Group,
        parameters: impl IntoIterator<Item = (impl Into<String>, DType, impl Into<Vec<usize>>)>,
    ) -> Result<Self> {
        let parameters: Vec<Parameter> = parameters
            .into_iter()
            .map(|(name, dtype, shape)| Parameter { name: name.into(), dtype, shape: shape.into() })
            .collect();
        let describe = |Parameter { name, dtype, shape }: &Parameter| {
            check_gradient_dtype(name, *dtype).map(|()| (name.clone(), format!("{dtype}{shape:?}")))
        };
        expect_same_list(group, "parameter", parameters.iter().map(describe).collect())?;
        let (present, singles, doubles) = (vec![false; parameters.len()], Lane::default(), Lane::default());
        Ok(Self { group: group.clone(), parameters, singles, doubles, weight: 0.0, present })
    }

    /// Keeps a micro-batch's `gradients` for the next [`average`](Self::average). It does not communicate.
    pub fn accumulate(&mut self, gradients: &[Gradient], weight: f64) -> Result<()> {
        self.check(gradients, weight)?;
        if weight > 0.0 {
            self.singles.accumulate(gradients, weight);
            self.doubles.accumulate(gradients, weight);
            self.count(gradients, weight);
        }
        Ok(())
    }

    /// Replaces `gradients` with the weighted mean of all ranks', and of what they have accumulated. Returns the total weight.
    ///
    /// `gradients` are in the order of the parameters, and are those of a mean over `weight` rows or tokens. With
    /// weight 0 they do not count, even if they are NaN. An error discards what was accumulated.
    pub fn average(&mut self, gradients: &mut [Gradient], weight: f64) -> Result<f64> {
        let group = self.group.clone();
        // The sizes are in the name, so that ranks that use different syncs do not go on.
        let bytes: usize = gradients.iter().map(|gradient| gradient.tensor.bytes.len()).sum();
        let operation = format!("{OPERATION} ({} tensors, {bytes} bytes)", gradients.len());
        let entered = group.enter(&operation, self.check(gradients, weight).map(|()| 0));
        let mut exchange = entered.inspect_err(|_| self.discard())?;
        self.count(gradients, weight);
        let total = sum_weights(&mut exchange, std::mem::take(&mut self.weight), &mut self.present)?;
        let bucket_bytes = (RING_CHUNK * group.size()).min(LARGEST_BUCKET);
        self.singles.average(&mut exchange, bucket_bytes, gradients, weight, total)?;
        self.doubles.average(&mut exchange, bucket_bytes, gradients, weight, total)?;
        gradients.iter_mut().zip(&mut self.present).for_each(|(gradient, any)| gradient.present = std::mem::take(any));
        Ok(total)
    }

    fn discard(&mut self) {
        self.weight = 0.0;
        self.present.fill(false);
        self.singles.accumulated.clear();
        self.doubles.accumulated.clear();
    }

    fn count(&mut self, gradients: &[Gradient], weight: f64) {
        self.weight += weight;
        self.present.iter_mut().zip(gradients).for_each(|(any, gradient)| *any |= gradient.present && weight > 0.0);
    }

    fn check(&self, gradients: &[Gradient], weight: f64) -> Result<()> {
        check_weight(weight)?;
        if gradients.len() != self.parameters.len() {
            return Err(Error::mismatch("the number of gradients", self.parameters.len(), gradients.len()));
        }
        for (Parameter { name, dtype, shape }, Gradient { tensor, .. }) in self.parameters.iter().zip(gradients) {
            if (*dtype, shape) != (tensor.dtype, &tensor.shape) {
                let (expected, found) = (format!("{dtype}{shape:?}"), format!("{tensor:?}"));
                return Err(Error::mismatch(format!("the gradient of {name:?}"), expected, found));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for GradientSync {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("GradientSync").field("parameters", &self.parameters.len()).finish_non_exhaustive()
    }
}

/// The gradients that are summed in `T`, as one flat sequence.
#[derive(Default)]
struct Lane<T> {
    /// The weighted sum of the micro-batches so far; empty if there were none.
    accumulated: Vec<T>,
    bucket: Vec<T>,
    scratch: Vec<T>,
}

/// Some of one gradient's bytes, and their place in a window on the flat sequence.
struct Piece {
    gradient: usize,
    bytes: Range<usize>,
    place: Range<usize>,
}

impl<T: Sum> Lane<T> {
    /// The flat sequence in windows of `len` elements, of which the last may be short.
    fn windows(gradients: &[Gradient], len: usize) -> Vec<Vec<Piece>> {
        let (mut windows, mut filled) = (Vec::<Vec<Piece>>::new(), len);
        for (gradient, Gradient { tensor, .. }) in
            gradients.iter().enumerate().filter(|(_, g)| T::takes(g.tensor.dtype))
        {
            let (size, mut done) = (tensor.dtype.size(), 0);
            while done < tensor.bytes.len() {
                if filled == len {
                    windows.push(Vec::new());
                    filled = 0;
                }
                let count = ((tensor.bytes.len() - done) / size).min(len - filled);
                let piece = Piece { gradient, bytes: done..done + count * size, place: filled..filled + count };
                (done, filled) = (piece.bytes.end, piece.place.end);
                windows.last_mut().expect("a window was opened").push(piece);
            }
        }
        windows
    }

    fn accumulate(&mut self, gradients: &[Gradient], weight: f64) {
        let len = RING_CHUNK / size_of::<T>();
        for (window, start) in Self::windows(gradients, len).iter().zip((0..).step_by(len)) {
            for Piece { gradient, bytes, place } in window {
                self.accumulated.resize(self.accumulated.len().max(start + place.end), T::default());
                if let Gradient { tensor, present: true } = &gradients[*gradient] {
                    let values = T::widen(tensor.dtype, &tensor.bytes[bytes.clone()], &mut self.scratch);
                    add_scaled(&mut self.accumulated[start..][place.clone()], values, weight);
                }
            }
        }
    }

    fn average(
        &mut self,
        exchange: &mut Exchange,
        bucket_bytes: usize,
        gradients: &mut [Gradient],
        weight: f64,
        total: f64,
    ) -> Result<()> {
        let len = bucket_bytes / size_of::<T>();
        for (window, start) in Self::windows(gradients, len).iter().zip((0..).step_by(len)) {
            let filled = window.last().map_or(0, |piece| piece.place.end);
            self.bucket.resize(self.bucket.len().max(filled), T::default());
            let bucket = &mut self.bucket[..filled];
            for Piece { gradient, bytes, place } in window {
                match &gradients[*gradient] {
                    Gradient { tensor, present: true } if weight > 0.0 => {
                        let values = T::widen(tensor.dtype, &tensor.bytes[bytes.clone()], &mut self.scratch);
                        set_scaled(&mut bucket[place.clone()], values, weight / total);
                    }
                    _ => bucket[place.clone()].fill(T::default()),
                }
            }
            add_scaled(bucket, self.accumulated.get(start..).unwrap_or_default(), 1.0 / total);
            exchange.all_reduce(bucket, Reduce::Sum)?;
            for Piece { gradient, bytes, place } in window {
                let tensor = &mut gradients[*gradient].tensor;
                T::narrow(&bucket[place.clone()], tensor.dtype, &mut tensor.bytes[bytes.clone()]);
            }
        }
        self.accumulated.clear();
        Ok(())
    }
}
