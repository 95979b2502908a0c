//! Sampling on an NVIDIA GPU.

mod check;
mod jobs;
mod layout;

use std::fmt;

pub(crate) use self::check::check_gpu;
use self::jobs::{Ids, RowValues, SampleJob, VaeJob, dtype_code};
use self::layout::{Layout, MOST_SHARED_BYTES, THREADS};
use super::randomness::Purpose;
use super::vae::rows_of;
use super::{PerRow, Randomness, Sampler};
use crate::device::{Device, DeviceTensor, Function, Grid, Module};
use crate::error::{Error, Result};
use crate::tensor::DType;

const PTX: &str = include_str!("kernels.ptx");

/// The sampling kernels, loaded on one GPU in its primary context, which is the one that torch uses.
///
/// A call queues its work on the caller's stream, and neither allocates nor waits. It needs only the driver, from
/// version 520 on, and a GPU from sm_70 on. Dropping it waits for the GPU.
pub struct GpuSampler {
    draw: Function,
    draw_short: Function,
    draw_distinct: Function,
    vae: Function,
    module: Module,
    multiprocessors: usize,
    /// The sampling blocks that can wait for each other.
    resident: usize,
}

/// Where one call reads and writes, with two choices that only the Python package has.
#[derive(Clone, Copy, Debug)]
pub struct GpuCall<'a> {
    /// Its rows are compact.
    pub input: DeviceTensor<'a>,
    /// The elements from one row's start to the next's, where the rows are sliced from a larger tensor.
    pub row_stride: Option<usize>,
    /// As for [`GpuSampler::sample`].
    pub tokens: DeviceTensor<'a>,
    /// Likewise.
    pub workspace: Option<DeviceTensor<'a>>,
    /// Likewise.
    pub stream: usize,
    /// Whether a row that cannot be sampled from also fails a device assertion, as in `torch.multinomial`.
    pub asserts: bool,
}

impl GpuSampler {
    /// Loads the kernels on the GPU numbered `ordinal`. With no driver or no such GPU, that is an [`Error::Gpu`].
    ///
    /// It may be called while a CUDA graph is being captured.
    pub fn new(ordinal: usize) -> Result<Self> {
        let device = Device::open(ordinal)?;
        device.outside_capture(|| Self::load(Module::load(device.clone(), PTX)?))
    }

    fn load(module: Module) -> Result<Self> {
        let (draw, draw_distinct) = (module.function(c"draw")?, module.function(c"draw_distinct")?);
        let resident = |function| module.resident_blocks(function, THREADS, MOST_SHARED_BYTES);
        Ok(Self {
            resident: resident(draw)?.min(resident(draw_distinct)?),
            multiprocessors: module.device().multiprocessors()?,
            draw,
            draw_short: module.function(c"draw_short")?,
            draw_distinct,
            vae: module.function(c"vae")?,
            module,
        })
    }

    /// The workspace that [`sample`](Self::sample) needs for an input of this shape, or of fewer rows; often none.
    pub fn workspace_bytes(&self, sampler: &Sampler, shape: &[usize]) -> Result<usize> {
        let batch = sampler.batch(DType::F32, shape)?;
        Ok(Layout::most_workspace_bytes(&batch, sampler.is_distinct(), self.resident))
    }

    /// Queues the sampling of `input` into `tokens`, which are `i64` with the draws last.
    ///
    /// A row that cannot be sampled from gets negative tokens, which [`check_tokens`](super::check_tokens) explains.
    /// `workspace` has at least [`workspace_bytes`](Self::workspace_bytes), with any content. `stream` is a `CUstream`,
    /// or 0 for the default stream. The input needs only its dtype's alignment.
    ///
    /// # Safety
    ///
    /// The stream, the tensors and any address in a [`PerRow`] must be valid on this GPU until the work is done,
    /// and the latter must have a value for each row. Nothing else may use `tokens` or `workspace` meanwhile.
    pub unsafe fn sample(
        &self,
        sampler: &Sampler,
        input: DeviceTensor,
        randomness: &Randomness,
        tokens: DeviceTensor,
        workspace: Option<DeviceTensor>,
        stream: usize,
    ) -> Result<()> {
        let call = GpuCall { input, row_stride: None, tokens, workspace, stream, asserts: false };
        // SAFETY: the caller vouches for it all.
        unsafe { self.queue(sampler, randomness, call) }
    }

    /// # Safety
    ///
    /// As for [`sample`](Self::sample), with the input's rows where their stride puts them.
    pub(crate) unsafe fn queue(&self, sampler: &Sampler, randomness: &Randomness, call: GpuCall) -> Result<()> {
        let GpuCall { input, row_stride, tokens, workspace, stream, asserts } = call;
        let batch = sampler.batch(input.dtype, input.shape)?;
        tokens.expect("the tokens", DType::I64, &batch.tokens_shape)?;
        let temperature = RowValues::new("the temperature", sampler.temperature.unwrap_or(PerRow::All(1.0)))?;
        let (top_k, top_p) = (RowValues::new("top_k", sampler.top_k)?, RowValues::new("top_p", sampler.top_p)?);
        let ids = Ids::new(randomness, Purpose::Tokens)?;
        let row_stride_bytes = (row_stride.unwrap_or(batch.vocabulary) * input.dtype.size()) as u64;
        let aligned = input.address.is_multiple_of(16) && (batch.rows == 1 || row_stride_bytes.is_multiple_of(16));
        let (scratch, scratch_bytes) = workspace.map_or((0, 0), |workspace| (workspace.address, workspace.byte_len()));
        let launch = |resident| {
            let layout = Layout::new(&batch, sampler.is_distinct(), aligned, resident);
            if scratch_bytes < layout.workspace_bytes || !scratch.is_multiple_of(8) {
                let expected = format!("{} bytes, aligned to 8", layout.workspace_bytes);
                return Err(Error::mismatch("the workspace", expected, format!("{scratch_bytes} at {scratch:#x}")));
            }
            let job = SampleJob {
                ids,
                temperature,
                top_k,
                top_p,
                input: input.address,
                row_stride_bytes,
                tokens: tokens.address,
                teams: scratch,
                tables: scratch + layout.tables_offset as u64,
                taken: scratch + layout.taken_offset as u64,
                vocabulary: batch.vocabulary as u32,
                draws: sampler.draws as u32,
                dtype: dtype_code(input.dtype),
                logits: sampler.temperature.is_some().into(),
                asserts: asserts.into(),
                parts: layout.parts as u32,
                warp_span: layout.warp_span as u32,
                keys_on_chip: layout.keys_on_chip.into(),
            };
            let (function, grid) = match (sampler.is_distinct(), layout.is_short()) {
                (true, _) => (self.draw_distinct, layout.grid(batch.rows)),
                (false, true) => (self.draw_short, layout.short_grid(batch.rows)),
                (false, false) => (self.draw, layout.grid(batch.rows)),
            };
            // SAFETY: each kernel takes a `SampleJob`, and keeps within the sizes checked above; the caller vouches for
            // the addresses and the stream.
            unsafe {
                if layout.parts == 1 {
                    return self.module.launch(function, grid, &job, stream).map(|()| true);
                }
                self.module.launch_together(function, grid, &job, stream)
            }
        };
        // Under MPS a process may get fewer multiprocessors than the device reports.
        if launch(self.resident)? { Ok(()) } else { launch(0).map(drop) }
    }

    /// Queues [`vae_sample`](super::vae_sample) into `latents`, which are like `mean`; and its `f32` noise into `noise`.
    ///
    /// # Safety
    ///
    /// As for [`sample`](Self::sample). Nothing else may use `latents` or `noise` meanwhile.
    pub unsafe fn vae_sample(
        &self,
        mean: DeviceTensor,
        scale: DeviceTensor,
        randomness: &Randomness,
        latents: DeviceTensor,
        noise: Option<DeviceTensor>,
        stream: usize,
    ) -> Result<()> {
        let (rows, width) = rows_of((mean.dtype, mean.shape), (scale.dtype, scale.shape))?;
        latents.expect("the latents", mean.dtype, mean.shape)?;
        noise.map_or(Ok(()), |noise| noise.expect("the noise", DType::F32, mean.shape))?;
        let job = VaeJob {
            ids: Ids::new(randomness, Purpose::Noise)?,
            mean: mean.address,
            scale: scale.address,
            latents: latents.address,
            noise: noise.map_or(0, |noise| noise.address),
            rows: rows as u64,
            width: width as u64,
            dtype: dtype_code(mean.dtype).into(),
        };
        // SAFETY: the kernel takes a `VaeJob`, and keeps within the shapes checked above; the caller vouches for the rest.
        unsafe { self.module.launch(self.vae, self.striding_grid(rows * width.div_ceil(4)), &job, stream) }
    }

    /// For a kernel whose threads stride over `items`.
    fn striding_grid(&self, items: usize) -> Grid {
        Grid { blocks: items.div_ceil(THREADS).min(8 * self.multiprocessors), threads: THREADS, shared_bytes: 0 }
    }
}

impl fmt::Debug for GpuSampler {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("GpuSampler").field("multiprocessors", &self.multiprocessors).finish_non_exhaustive()
    }
}
