//! The kernels' arguments, field for field as in jobs.cuh.

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, Result};
use crate::sample::randomness::Purpose;
use crate::sample::{PerRow, Randomness};
use crate::tensor::DType;

/// Where the first row's value is, or else 0 and the bits of all rows' value.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RowValues {
    first: u64,
    stride_bytes: u64,
    all: u64,
}

impl RowValues {
    pub(super) fn new<T: Pod>(name: &str, values: PerRow<T>) -> Result<Self> {
        let (first, stride) = match values {
            PerRow::All(value) => {
                let mut all = 0u64;
                bytemuck::bytes_of_mut(&mut all)[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
                return Ok(Self { first: 0, stride_bytes: 0, all });
            }
            PerRow::Each(_) => return Err(Error::invalid(format!("{name} is on the host, and the input is on a GPU"))),
            PerRow::OnDevice(address) => (address, 1),
            PerRow::StridedOnDevice(address, stride) => (address, stride as u64),
        };
        let size = size_of::<T>() as u64;
        if first == 0 || !first.is_multiple_of(size) {
            return Err(Error::invalid(format!("the address of {name} is null or not aligned")));
        }
        Ok(Self { first, stride_bytes: stride.wrapping_mul(size), all: 0 })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ids {
    ids: RowValues,
    steps: RowValues,
    id_stride: u64,
    seed: u64,
    purpose: u64,
}

impl Ids {
    pub(super) fn new(randomness: &Randomness, purpose: Purpose) -> Result<Self> {
        randomness.check_ids()?;
        Ok(Self {
            ids: RowValues::new("row_ids", randomness.ids)?,
            steps: RowValues::new("the step", randomness.steps)?,
            id_stride: randomness.id_stride,
            seed: randomness.seed,
            purpose: purpose as u64,
        })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SampleJob {
    pub(super) ids: Ids,
    pub(super) temperature: RowValues,
    pub(super) top_k: RowValues,
    pub(super) top_p: RowValues,
    pub(super) input: u64,
    pub(super) row_stride_bytes: u64,
    pub(super) tokens: u64,
    pub(super) teams: u64,
    pub(super) tables: u64,
    pub(super) taken: u64,
    pub(super) vocabulary: u32,
    pub(super) draws: u32,
    pub(super) dtype: u32,
    pub(super) logits: u32,
    pub(super) asserts: u32,
    pub(super) parts: u32,
    pub(super) warp_span: u32,
    pub(super) keys_on_chip: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct VaeJob {
    pub(super) ids: Ids,
    pub(super) mean: u64,
    pub(super) scale: u64,
    pub(super) latents: u64,
    pub(super) noise: u64,
    pub(super) rows: u64,
    pub(super) width: u64,
    pub(super) dtype: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ReadJob {
    pub(super) vectors: u64,
    pub(super) out: u64,
    pub(super) count: u64,
}

pub(super) fn dtype_code(dtype: DType) -> u32 {
    match dtype {
        DType::F16 => 1,
        DType::BF16 => 2,
        _ => 0,
    }
}
