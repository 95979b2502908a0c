//! The samplers on tch tensors, and rank scopes for tch's generator.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tch::{Device, Kind, Tensor};

use super::convert::{Compact, to_tch};
use crate::error::{Error, Result};
use crate::sample::{GpuSampler, PerRow, Randomness, Sampler};
use crate::workers::lock;

/// They stay loaded, since unloading waits for the GPU.
fn kernels(ordinal: usize) -> Result<&'static GpuSampler> {
    static LOADED: Mutex<BTreeMap<usize, &'static GpuSampler>> = Mutex::new(BTreeMap::new());
    let mut loaded = lock(&LOADED);
    match loaded.get(&ordinal) {
        Some(kernels) => Ok(kernels),
        None => Ok(*loaded.entry(ordinal).or_insert(Box::leak(Box::new(GpuSampler::new(ordinal)?)))),
    }
}

/// Holds per-row values on the GPU while a call uses their addresses.
struct Uploads(Device, Vec<Tensor>);

impl Uploads {
    fn send<'a, T: crate::Element>(&mut self, name: &str, values: PerRow<T>, rows: usize) -> Result<PerRow<'a, T>> {
        // A safe function cannot trust an address.
        if let PerRow::OnDevice(_) | PerRow::StridedOnDevice(..) = values {
            return Err(Error::invalid(format!("{name} is on a GPU; with tch, give it on the host")));
        }
        values.check_on_host(name, rows)?;
        Ok(match values {
            PerRow::Each([]) => PerRow::OnDevice(size_of::<T>() as u64),
            PerRow::Each(each) => {
                let bytes: &[u8] = bytemuck::cast_slice(each);
                let sent = to_tch(crate::TensorRef::new(bytes, &[bytes.len()])?, self.0)?;
                let address = sent.data_ptr() as u64;
                self.1.push(sent);
                PerRow::OnDevice(address)
            }
            PerRow::All(value) => PerRow::All(value),
            PerRow::OnDevice(_) | PerRow::StridedOnDevice(..) => unreachable!("refused above"),
        })
    }

    fn send_randomness<'a>(&mut self, randomness: &Randomness, rows: usize) -> Result<Randomness<'a>> {
        let (steps, ids) =
            (self.send("the step", randomness.steps, rows)?, self.send("row_ids", randomness.ids, rows)?);
        Ok(Randomness { seed: randomness.seed, steps, ids, id_stride: randomness.id_stride })
    }
}

/// Draws tokens from `input` on its own device, the same ones on the CPU and on a GPU. Per-row values are given on the host.
///
/// On a GPU the call does not wait, so a row that cannot be sampled from is no error: it gets negative tokens, which
/// [`check_tokens`](crate::sample::check_tokens) explains.
pub fn sample(sampler: &Sampler, input: &Tensor, randomness: &Randomness) -> Result<Tensor> {
    let compact = Compact::new(input)?;
    let device @ Device::Cuda(ordinal) = input.device() else {
        return to_tch(&sampler.sample(Compact::on_host(&compact.tensor)?.borrow()?, randomness)?, input.device());
    };
    let (kernels, batch) = (kernels(ordinal)?, sampler.batch(compact.dtype, &compact.shape)?);
    let mut uploads = Uploads(device, Vec::new());
    let sampler = Sampler {
        temperature: sampler.temperature.map(|each| uploads.send("the temperature", each, batch.rows)).transpose()?,
        top_k: uploads.send("top_k", sampler.top_k, batch.rows)?,
        top_p: uploads.send("top_p", sampler.top_p, batch.rows)?,
        ..*sampler
    };
    let randomness = uploads.send_randomness(randomness, batch.rows)?;
    let empty = |shape: &[usize]| {
        let shape: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
        Compact::new(&Tensor::f_empty(shape, (Kind::Int64, device))?)
    };
    let words = kernels.workspace_bytes(&sampler, &compact.shape)?.div_ceil(8);
    let (tokens, workspace) = (empty(&batch.tokens_shape)?, empty(&[words])?);
    // SAFETY: all are torch's tensors on that GPU, and it reuses their memory only for later work on the same stream.
    unsafe {
        kernels.sample(&sampler, compact.on_gpu()?, &randomness, tokens.on_gpu()?, Some(workspace.on_gpu()?), 0)
    }?;
    Ok(tokens.tensor)
}

/// [`vae_sample`](crate::sample::vae_sample) on the inputs' own device, with gradients by both.
pub fn vae_sample(mean: &Tensor, scale: &Tensor, randomness: &Randomness) -> Result<Tensor> {
    let (means, scales, device) = (Compact::new(mean)?, Compact::new(scale)?, mean.device());
    if scale.device() != device {
        return Err(Error::mismatch("the scale's device", format!("{device:?}"), format!("{:?}", scale.device())));
    }
    let (latents, noise) = if let Device::Cuda(ordinal) = device {
        let empty = |kind| Compact::new(&Tensor::f_empty(mean.size(), (kind, device))?);
        let (latents, noise, mut uploads) = (empty(mean.f_kind()?)?, empty(Kind::Float)?, Uploads(device, Vec::new()));
        let randomness = uploads.send_randomness(randomness, means.shape.first().map_or(1, |&rows| rows))?;
        let (means, scales) = (means.on_gpu()?, scales.on_gpu()?);
        // SAFETY: as in `sample`.
        unsafe {
            kernels(ordinal)?.vae_sample(means, scales, &randomness, latents.on_gpu()?, Some(noise.on_gpu()?), 0)
        }?;
        (latents.tensor, noise.tensor)
    } else {
        let (means, scales) = (Compact::on_host(&means.tensor)?, Compact::on_host(&scales.tensor)?);
        let (latents, noise) = crate::sample::vae_sample_with_noise(means.borrow()?, scales.borrow()?, randomness)?;
        (to_tch(&latents, device)?, to_tch(&noise, device)?)
    };
    if !mean.requires_grad() && !scale.requires_grad() {
        return Ok(latents);
    }
    // torch's graph gives the gradients, and the values are ours, which are the same bits on any device.
    let mut tracked = mean.f_add(&noise.f_mul(&scale.f_softplus()?)?.f_to_kind(mean.f_kind()?)?)?;
    tch::no_grad(|| tracked.f_copy_(&latents))?;
    Ok(tracked)
}

struct Reseed(i64);

impl Drop for Reseed {
    fn drop(&mut self) {
        tch::manual_seed(self.0);
    }
}

/// [`rng::with_rank_rng`](crate::rng::with_rank_rng), which also seeds tch's generators with `base_seed ^ rank`.
///
/// tch cannot restore a generator. So however `scope` ends, they are seeded with a number drawn just before it: what
/// follows depends on what came before, and not on the scope or the rank. tch's generators are the whole process's.
pub fn with_rank_rng<T>(base_seed: u64, rank: usize, scope: impl FnOnce() -> T) -> T {
    let _after = Reseed(Tensor::randint(i64::MAX, [1], (Kind::Int64, Device::Cpu)).int64_value(&[0]));
    tch::manual_seed((base_seed ^ rank as u64) as i64);
    crate::rng::with_rank_rng(base_seed, rank, scope)
}
