//! Sampling on an NVIDIA GPU.

mod check;
mod launch;

use std::fmt;

pub(crate) use self::check::check_gpu;
use self::launch::{Ids, Layout, MOST_SHARED_BYTES, SampleJob, THREADS, VaeJob, dtype_code};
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
    draw_distinct: Function,
    vae: Function,
    module: Module,
    multiprocessors: usize,
    /// The sampling blocks that can wait for each other.
    resident: usize,
}

impl GpuSampler {
    /// Loads the kernels on the GPU numbered `ordinal`. With no driver or no such GPU, that is an [`Error::Gpu`].
    pub fn new(ordinal: usize) -> Result<Self> {
        let module = Module::load(Device::open(ordinal)?, PTX)?;
        let (draw, draw_distinct) = (module.function(c"draw")?, module.function(c"draw_distinct")?);
        let resident = |function| module.resident_blocks(function, THREADS, MOST_SHARED_BYTES);
        Ok(Self {
            resident: resident(draw)?.min(resident(draw_distinct)?),
            multiprocessors: module.device().multiprocessors()?,
            draw,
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
    /// or 0 for the default stream.
    ///
    /// # Safety
    ///
    /// The stream, the tensors and any [`PerRow::OnDevice`] address must be valid on this GPU until the work is done,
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
        let batch = sampler.batch(input.dtype, input.shape)?;
        tokens.expect("the tokens", DType::I64, &batch.tokens_shape)?;
        let (temperatures, temperature) =
            sampler.temperature.unwrap_or(PerRow::All(1.0)).for_device("the temperature")?;
        let ((top_ks, top_k), (top_ps, top_p)) =
            (sampler.top_k.for_device("top_k")?, sampler.top_p.for_device("top_p")?);
        let ids = Ids::new(randomness, Purpose::Tokens)?;
        let (scratch, scratch_bytes) = workspace.map_or((0, 0), |workspace| (workspace.address, workspace.byte_len()));
        let launch = |resident| {
            let layout = Layout::new(&batch, sampler.is_distinct(), resident);
            if scratch_bytes < layout.workspace_bytes || !scratch.is_multiple_of(8) {
                let expected = format!("{} bytes, aligned to 8", layout.workspace_bytes);
                return Err(Error::mismatch("the workspace", expected, format!("{scratch_bytes} at {scratch:#x}")));
            }
            let job = SampleJob {
                ids,
                input: input.address,
                tokens: tokens.address,
                arrivals: scratch,
                tables: scratch + layout.tables_offset as u64,
                taken: scratch + layout.taken_offset as u64,
                temperatures,
                top_ks,
                top_ps,
                temperature,
                top_k,
                top_p,
                vocabulary: batch.vocabulary as u32,
                draws: sampler.draws as u32,
                dtype: dtype_code(input.dtype),
                logits: sampler.temperature.is_some().into(),
                parts: layout.parts as u32,
                warp_span: layout.warp_span as u32,
                keys_on_chip: layout.keys_on_chip.into(),
            };
            let grid =
                Grid { blocks: batch.rows * layout.parts, threads: THREADS, shared_bytes: layout.shared_bytes() };
            let function = if sampler.is_distinct() { self.draw_distinct } else { self.draw };
            // SAFETY: both kernels take a `SampleJob`, and keep within the sizes checked above; the caller vouches for
            // the addresses and the stream.
            unsafe {
                if layout.parts == 1 {
                    return self.module.launch(function, grid, &job, stream).map(|()| true);
                }
                self.module.device().zero(scratch, layout.tables_offset, stream)?;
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
