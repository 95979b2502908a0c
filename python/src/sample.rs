//! Sampling. The package makes each per-row value a tensor of one dimension and the right type, on the input's device.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};
use rankwise::binding::{self, GpuCall};
use rankwise::sample::{self as core, PerRow, Randomness, Sampler};
use rankwise::{DType, DeviceTensor, Element, Tensor};

use crate::call::{call, invalid, raise};
use crate::tensor::{Memory, from_torch, to_torch};

/// One value, or a tensor with one for each row.
enum Given<T> {
    All(T),
    OnHost(Tensor),
    /// With the elements from each value to the next.
    OnGpu(Memory, usize),
}

impl<T: Element + for<'py> FromPyObjectOwned<'py>> Given<T> {
    fn new(name: &str, value: &Bound<PyAny>, on_gpu: Option<usize>) -> PyResult<Self> {
        let is_number = value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>();
        if is_number || !value.hasattr(pyo3::intern!(value.py(), "data_ptr"))? {
            let expected = || match T::DTYPE {
                DType::F32 => "a number".into(),
                _ => format!("an integer that is not negative, and is below 2**{}", 8 * size_of::<T>()),
            };
            return value
                .extract()
                .map(Self::All)
                .map_err(|_| invalid(format!("{name}: expected {}, found {value}", expected())));
        }
        let (memory, strides) = Memory::with_strides(value)?;
        match on_gpu {
            _ if memory.dtype.size() != size_of::<T>() => Err(invalid("a per-row value has the wrong dtype")),
            Some(rows) if memory.shape != [rows] => {
                Err(invalid(format!("{name}: expected a value for each of {rows} rows")))
            }
            Some(_) => Ok(Self::OnGpu(memory, strides[0])),
            // torch's integers are signed, and their bits are what counts.
            None => Tensor::from_bytes(T::DTYPE, &memory.shape, from_torch(value)?.as_bytes())
                .map(Self::OnHost)
                .map_err(raise),
        }
    }

    fn per_row(&self) -> rankwise::Result<PerRow<'_, T>> {
        Ok(match self {
            Self::All(value) => PerRow::All(*value),
            Self::OnHost(tensor) => PerRow::Each(tensor.as_slice()?),
            // A tensor with no values has no address.
            Self::OnGpu(memory, _) if memory.shape == [0] => PerRow::OnDevice(size_of::<T>() as u64),
            Self::OnGpu(memory, stride) => PerRow::StridedOnDevice(memory.address as u64, *stride),
        })
    }
}

/// The seed, the step, and the rows' ids or the first of them.
type Random<'py> = (u64, Bound<'py, PyAny>, Bound<'py, PyAny>);
/// The temperature, top-k, top-p, the draws, and whether they are with replacement.
type Settings<'py> = (Option<Bound<'py, PyAny>>, Bound<'py, PyAny>, Bound<'py, PyAny>, usize, bool);

struct Numbers(u64, Given<u64>, Given<u64>);

impl Numbers {
    fn new((seed, step, ids): Random, on_gpu: Option<usize>) -> PyResult<Self> {
        Ok(Self(seed, Given::new("step", &step, on_gpu)?, Given::new("row_ids", &ids, on_gpu)?))
    }

    fn randomness(&self) -> rankwise::Result<Randomness<'_>> {
        let randomness = Randomness::new(self.0).step(self.1.per_row()?);
        Ok(if let Given::All(first) = self.2 {
            randomness.first_row_id(first)
        } else {
            randomness.row_ids(self.2.per_row()?)
        })
    }
}

struct Rule(Option<Given<f32>>, Given<u32>, Given<f32>, usize, bool);

impl Rule {
    fn new((temperature, k, p, draws, replacement): Settings, on_gpu: Option<usize>) -> PyResult<Self> {
        let temperature = temperature.map(|temperature| Given::new("temperature", &temperature, on_gpu)).transpose()?;
        Ok(Self(temperature, Given::new("top_k", &k, on_gpu)?, Given::new("top_p", &p, on_gpu)?, draws, replacement))
    }

    fn sampler(&self) -> rankwise::Result<Sampler<'_>> {
        let plain = self.0.as_ref().map(Given::per_row).transpose()?.map_or_else(Sampler::weights, Sampler::logits);
        Ok(plain.top_k(self.1.per_row()?).top_p(self.2.per_row()?).draws(self.3, self.4))
    }
}

#[pyfunction]
pub(crate) fn sample<'py>(
    input: &Bound<'py, PyAny>,
    settings: Settings,
    random: Random,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, input, rule, numbers) =
        (input.py(), from_torch(input)?, Rule::new(settings, None)?, Numbers::new(random, None)?);
    to_torch(py, call(py, || rule.sampler()?.sample(&input, &numbers.randomness()?))?)
}

#[pyfunction]
pub(crate) fn vae_sample<'py>(
    mean: &Bound<'py, PyAny>,
    scale: &Bound<PyAny>,
    random: Random,
) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    let (py, mean, scale, numbers) = (mean.py(), from_torch(mean)?, from_torch(scale)?, Numbers::new(random, None)?);
    let (latents, noise) = call(py, || core::vae_sample_with_noise(&mean, &scale, &numbers.randomness()?))?;
    Ok((to_torch(py, latents)?, to_torch(py, noise)?))
}

#[pyfunction]
pub(crate) fn hash_trick(word: &str, vocab_size: u64) -> PyResult<u64> {
    rankwise::rng::hash_trick(word, vocab_size).map_err(raise)
}

/// Every tensor is torch's, on this sampler's GPU, and was made for `stream`: so torch reuses its memory only for
/// work that is queued later.
#[pyclass(frozen, module = "rankwise._native")]
pub(crate) struct GpuSampler(core::GpuSampler);

fn on_gpu(memory: &Memory) -> rankwise::Result<DeviceTensor<'_>> {
    DeviceTensor::new(memory.address as u64, memory.dtype, &memory.shape)
}

#[pymethods]
impl GpuSampler {
    #[new]
    fn new(py: Python, ordinal: usize) -> PyResult<Self> {
        call(py, || core::GpuSampler::new(ordinal)).map(Self)
    }

    /// `input` is compact, or a matrix of compact rows. `empty` makes an int64 tensor of a shape.
    fn sample<'py>(
        &self,
        input: &Bound<PyAny>,
        settings: Settings,
        random: Random,
        empty: &Bound<'py, PyAny>,
        stream: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (input, row_stride) = match Memory::with_strides(input)? {
            (memory, strides) if matches!(strides[..], [_, 1]) => (memory, Some(strides[0])),
            _ => (Memory::of(input)?, None),
        };
        let leading = input.shape.split_last().map_or(&[][..], |(_, leading)| leading);
        let rows = Some(leading.iter().product());
        let (rule, numbers) = (Rule::new(settings, rows)?, Numbers::new(random, rows)?);
        let scratch =
            rule.sampler().and_then(|sampler| self.0.workspace_bytes(&sampler, &input.shape)).map_err(raise)?;
        let tokens = empty.call1(([leading, &[rule.3]].concat(),))?;
        let workspace =
            (scratch > 0).then(|| Memory::of(&empty.call1(([scratch.div_ceil(DType::I64.size())],))?)).transpose()?;
        let out = Memory::of(&tokens)?;
        call(empty.py(), || {
            let workspace = workspace.as_ref().map(on_gpu).transpose()?;
            let (input, tokens) = (on_gpu(&input)?, on_gpu(&out)?);
            let work = GpuCall { input, row_stride, tokens, workspace, stream, asserts: true };
            // SAFETY: see the class; strides are torch's own, and per-row values were checked against the rows.
            unsafe { binding::sample_on_gpu(&self.0, &rule.sampler()?, &numbers.randomness()?, work) }
        })?;
        Ok(tokens)
    }

    /// `tensors` are the mean, the scale, and room for the latents and the noise.
    fn vae_sample(&self, py: Python, tensors: [Bound<PyAny>; 4], random: Random, stream: usize) -> PyResult<()> {
        let [mean, scale, latents, noise] = tensors.each_ref().map(Memory::of);
        let (mean, scale, latents, noise) = (mean?, scale?, latents?, noise?);
        let numbers = Numbers::new(random, Some(mean.shape.first().map_or(1, |&rows| rows)))?;
        call(py, || {
            let (latents, noise) = (on_gpu(&latents)?, Some(on_gpu(&noise)?));
            // SAFETY: as in `sample`.
            unsafe {
                self.0.vae_sample(on_gpu(&mean)?, on_gpu(&scale)?, &numbers.randomness()?, latents, noise, stream)
            }
        })
    }
}
