//! `doctor --gpu`: every kernel against the scalar rule, and timed against a plain read.

use std::time::{Duration, Instant};

use super::GpuSampler;
use super::jobs::ReadJob;
use crate::device::{DeviceBuffer, DeviceStream, DeviceTensor};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::sample::cases::{self, Path};
use crate::sample::{PerRow, Randomness, Sampler, vae_sample_with_noise};
use crate::simd::InstructionSet;
use crate::tensor::{DType, Tensor};

const TIME_PER_TIMING: Duration = Duration::from_millis(50);

/// Takes the name of some work, its microseconds, and those of a plain read of its input.
type Timed<'a> = &'a mut dyn FnMut(String, f64, f64);

/// Returns the GPU's name, and the number of cases that it got right, which is all.
pub(crate) fn check_gpu(ordinal: usize, progress: &Progress, timed: Timed) -> Result<(String, u64)> {
    let (split, whole) = (Rig::new(GpuSampler::new(ordinal)?)?, GpuSampler::new(ordinal)?);
    let whole = Rig::new(GpuSampler { resident: 0, ..whole })?;
    let paths: [(&str, &dyn Path); 3] =
        [("the GPU", &split), ("the GPU, with a block for each row", &whole), ("the CPU", &InstructionSet::best())];
    let cases = cases::compare(&paths, &|| progress.advance(0))?;
    split.time_all(progress, timed)?;
    Ok((split.gpu.module.device().name()?, cases))
}

/// A sampler, with the stream and the copies that a caller would bring.
struct Rig {
    gpu: GpuSampler,
    stream: DeviceStream,
}

fn like<'a>(buffer: &DeviceBuffer, tensor: &'a Tensor) -> Result<DeviceTensor<'a>> {
    DeviceTensor::new(buffer.address(), tensor.dtype(), tensor.shape())
}

impl Rig {
    fn new(gpu: GpuSampler) -> Result<Self> {
        Ok(Self { stream: DeviceStream::new(gpu.module.device())?, gpu })
    }

    fn moved<'a, T: bytemuck::Pod>(
        &self,
        values: PerRow<'a, T>,
        held: &mut Vec<DeviceBuffer>,
    ) -> Result<PerRow<'a, T>> {
        let PerRow::Each(values) = values else { return Ok(values) };
        held.push(self.stream.upload(bytemuck::cast_slice(values))?);
        Ok(PerRow::OnDevice(held[held.len() - 1].address()))
    }

    /// `drive` gets a function that queues one call.
    fn run_sampler(
        &self,
        sampler: &Sampler,
        input: &Tensor,
        randomness: &Randomness,
        drive: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<()>,
    ) -> Result<Tensor> {
        let (mut sampler, mut randomness, held) = (*sampler, *randomness, &mut Vec::new());
        sampler.temperature = sampler.temperature.map(|values| self.moved(values, held)).transpose()?;
        (sampler.top_k, sampler.top_p) = (self.moved(sampler.top_k, held)?, self.moved(sampler.top_p, held)?);
        (randomness.ids, randomness.steps) = (self.moved(randomness.ids, held)?, self.moved(randomness.steps, held)?);
        let shape = sampler.batch(input.dtype(), input.shape())?.tokens_shape;
        let words = [self.gpu.workspace_bytes(&sampler, input.shape())?.div_ceil(8)];
        let (values, workspace) = (self.stream.upload(input.as_bytes())?, self.stream.allocate(8 * words[0])?);
        let tokens = self.stream.allocate(8 * shape.iter().product::<usize>())?;
        let (from, into) = (like(&values, input)?, DeviceTensor::new(tokens.address(), DType::I64, &shape)?);
        let scratch = Some(DeviceTensor::new(workspace.address(), DType::U64, &words)?);
        // SAFETY: the buffers have these sizes, and freeing one waits for the device.
        drive(&|| unsafe { self.gpu.sample(&sampler, from, &randomness, into, scratch, self.stream.handle()) })?;
        self.stream.download(&tokens, DType::I64, &shape)
    }

    fn run_vae(
        &self,
        [mean, scale]: [&Tensor; 2],
        randomness: &Randomness,
        drive: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<()>,
    ) -> Result<(Tensor, Tensor)> {
        let (mut randomness, held, stream) = (*randomness, &mut Vec::new(), &self.stream);
        (randomness.ids, randomness.steps) = (self.moved(randomness.ids, held)?, self.moved(randomness.steps, held)?);
        let (means, scales, shape) = (stream.upload(mean.as_bytes())?, stream.upload(scale.as_bytes())?, mean.shape());
        let latents = stream.allocate(mean.as_bytes().len())?;
        let noise = stream.allocate(4 * shape.iter().product::<usize>())?;
        let (from, by, into) = (like(&means, mean)?, like(&scales, scale)?, like(&latents, mean)?);
        let noise_into = Some(DeviceTensor::new(noise.address(), DType::F32, shape)?);
        // SAFETY: the buffers have these sizes, and freeing one waits for the device.
        drive(&|| unsafe { self.gpu.vae_sample(from, by, &randomness, into, noise_into, stream.handle()) })?;
        Ok((stream.download(&latents, mean.dtype(), shape)?, stream.download(&noise, DType::F32, shape)?))
    }

    /// Microseconds a call, over ever longer runs of calls queued back to back.
    fn time(&self, call: &dyn Fn() -> Result<()>) -> Result<f64> {
        let mut calls = 1;
        loop {
            self.stream.wait()?;
            let start = Instant::now();
            (0..calls).try_for_each(|_| call()).and_then(|()| self.stream.wait())?;
            if start.elapsed() >= TIME_PER_TIMING {
                return Ok(1e6 * start.elapsed().as_secs_f64() / f64::from(calls));
            }
            calls *= 2;
        }
    }

    fn time_plain_read(&self, bytes: &[u8]) -> Result<f64> {
        let (words, out, module) = (self.stream.upload(bytes)?, self.stream.allocate(8)?, &self.gpu.module);
        let job = ReadJob { vectors: words.address(), out: out.address(), count: bytes.len() as u64 / 16 };
        let (function, grid) = (module.function(c"read_all")?, self.gpu.striding_grid(bytes.len() / 64));
        // SAFETY: the kernel takes a `ReadJob`, and keeps within these buffers.
        self.time(&|| unsafe { module.launch(function, grid, &job, self.stream.handle()) })
    }

    fn time_all(&self, progress: &Progress, timed: Timed) -> Result<()> {
        let randomness = Randomness::new(0);
        for (rows, len, k) in [(256, 2048, 250), (1, 131_072, 50), (32, 131_072, 50)] {
            let [weights, logits] = [false, true].map(|logits| cases::input(rows, len, DType::F32, logits, 1));
            let (weights, logits) = (weights?, logits?);
            let read = self.time_plain_read(weights.as_bytes())?;
            let same = |name: &str, equal: bool| match equal {
                true => Ok(()),
                false => Err(Error::gpu(format!("{name} of [{rows}, {len}] differs from the CPU's"))),
            };
            let mut note = |name: &str, inputs: f64, call: &dyn Fn() -> Result<()>| {
                timed(format!("{name} [{rows}, {len}]"), self.time(call)?, inputs * read);
                progress.advance(0)
            };
            for (name, sampler, input) in [
                ("multinomial", Sampler::weights(), &weights),
                ("4 distinct draws", Sampler::weights().draws(4, false), &weights),
                ("top-k", Sampler::weights().top_k(k), &weights),
                ("top-p", Sampler::weights().top_p(0.9), &weights),
                ("logits, top-k and top-p", Sampler::logits(0.8).top_k(k).top_p(0.9), &logits),
            ] {
                // A full GPU and calls back to back are where a race would show.
                let tokens = self.run_sampler(&sampler, input, &randomness, |call| note(name, 1.0, call))?;
                same(name, tokens == sampler.sample(input, &randomness)?)?;
            }
            let drawn = self.run_vae([&weights, &logits], &randomness, |call| note("vae_sample", 2.0, call))?;
            same("vae_sample", drawn == vae_sample_with_noise(&weights, &logits, &randomness)?)?;
        }
        Ok(())
    }
}

impl Path for Rig {
    fn tokens(&self, sampler: &Sampler, input: &Tensor, randomness: &Randomness) -> Result<Tensor> {
        self.run_sampler(sampler, input, randomness, |call| call())
    }

    fn latents_and_noise(&self, mean: &Tensor, scale: &Tensor, randomness: &Randomness) -> Result<(Tensor, Tensor)> {
        self.run_vae([mean, scale], randomness, |call| call())
    }
}
