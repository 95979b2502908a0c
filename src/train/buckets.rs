//! Which tensors travel together.
//!
//! That depends on the list of tensors alone. So the order of every sum, and with it every bit of the result, is the
//! same whether or not a step overlaps its backward pass, and after a resume.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::error::{Error, Result};
use crate::tensor::DType;

/// The backward pass cannot hide the first bucket's wait or the last one's sum, so a bucket is a small share.
const BUCKETS_WANTED: usize = 64;
const LEAST_BYTES: usize = 1 << 20;
const MOST_BYTES: usize = 32 << 20;

/// What becomes of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Its mean by the ranks' weights. A rank may lack it.
    Gradient,
    /// Its plain mean.
    Mean,
    /// One rank's value.
    Copy,
}

/// A tensor, as the ranks describe it to each other.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Slot {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub role: Role,
    /// The caller's number for the device that it travels from.
    pub place: usize,
}

impl Slot {
    pub(crate) fn gradient(name: String, dtype: DType, shape: Vec<usize>) -> Self {
        Self { name, dtype, shape, role: Role::Gradient, place: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().fold(1, |len, &size| len.saturating_mul(size))
    }

    /// Its name, and all that the ranks must agree on.
    pub(super) fn describe(&self) -> Result<(String, String)> {
        let suffix = match self.role {
            Role::Gradient => "",
            Role::Mean => " to average",
            Role::Copy => " to copy",
        };
        (self.role != Role::Copy).then(|| check_gradient_dtype(&self.name, self.dtype)).transpose()?;
        Ok((self.name.clone(), format!("{}{:?}{suffix}", self.dtype, self.shape)))
    }

    fn travels_as(&self) -> DType {
        match (self.role, self.dtype) {
            (Role::Gradient | Role::Mean, DType::F16 | DType::BF16) => DType::F32,
            (_, dtype) => dtype,
        }
    }
}

pub(crate) fn check_gradient_dtype(name: &str, dtype: DType) -> Result<()> {
    if matches!(dtype, DType::F16 | DType::BF16 | DType::F32 | DType::F64) {
        return Ok(());
    }
    Err(Error::mismatch(format!("the dtype of {name:?}"), "float16, bfloat16, float32 or float64", dtype))
}

/// Whole tensors, end to end in one flat buffer.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Bucket {
    pub role: Role,
    pub dtype: DType,
    pub place: usize,
    /// Each tensor's number, and its first element's place.
    pub members: Vec<(usize, usize)>,
    pub len: usize,
}

/// The last tensors come first, as their gradients tend to.
pub(super) fn lay_out(slots: &[Slot]) -> Vec<Bucket> {
    let bytes = slots.iter().map(|slot| slot.len().saturating_mul(slot.travels_as().size()));
    let gradients = bytes.zip(slots).filter(|(_, slot)| slot.role == Role::Gradient).map(|(bytes, _)| bytes);
    let most_bytes = match gradients.fold(0, usize::saturating_add) {
        0 => MOST_BYTES,
        total => (total / BUCKETS_WANTED).clamp(LEAST_BYTES, MOST_BYTES),
    };
    let (mut buckets, mut open) = (Vec::<Bucket>::new(), HashMap::new());
    for (number, slot) in slots.iter().enumerate().rev() {
        let (role, dtype, place) = (slot.role, slot.travels_as(), slot.place);
        let most = most_bytes / dtype.size();
        // Biases and norms have buckets of their own, since a weight that shared one would often wait for them.
        let kind = (role, dtype, place, slot.len() < most / 16);
        if open.get(&kind).is_none_or(|&open: &usize| buckets[open].len.saturating_add(slot.len()) > most) {
            open.insert(kind, buckets.len());
            buckets.push(Bucket { role, dtype, place, members: Vec::new(), len: 0 });
        }
        let bucket = &mut buckets[open[&kind]];
        bucket.members.push((number, bucket.len));
        bucket.len = bucket.len.saturating_add(slot.len());
    }
    buckets.sort_by_key(|bucket| Reverse(bucket.members.last().copied()));
    buckets
}
