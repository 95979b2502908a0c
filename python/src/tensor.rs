//! Tensors between the core and torch, with no copy.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use rankwise::{DType, Tensor, TensorMut, binding};

use crate::call::{invalid, raise};
use crate::dlpack;

/// The core transposes what fits a CPU's cache faster than torch, which is better with more.
const MOST_TRANSPOSED_BYTES: usize = 256 << 10;

/// Imported when a tensor first crosses, so that the command need not wait for it.
pub(crate) struct Torch {
    module: Py<PyModule>,
    pub(crate) tensor_class: Py<PyAny>,
    from_dlpack: Py<PyAny>,
    /// From each dtype to its name.
    names: Py<PyDict>,
}

impl Torch {
    pub(crate) fn get(py: Python<'_>) -> PyResult<&Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let module = py.import("torch")?;
            Ok(Self {
                tensor_class: module.getattr("Tensor")?.unbind(),
                from_dlpack: module.getattr("_C")?.getattr("_from_dlpack")?.unbind(),
                names: PyDict::new(py).unbind(),
                module: module.unbind(),
            })
        })
    }
}

pub(crate) fn dtype_from(dtype: &Bound<PyAny>) -> PyResult<DType> {
    let names = Torch::get(dtype.py())?.names.bind(dtype.py());
    let name = match names.get_item(dtype)? {
        Some(name) => name,
        None => dtype
            .str()?
            .call_method1("removeprefix", ("torch.",))
            .and_then(|name| names.set_item(dtype, &name).map(|()| name))?,
    };
    name.extract::<&str>()?.parse().map_err(raise)
}

/// The core must not read `tensor` again, unless the Python code is known to leave it unchanged.
pub(crate) fn to_torch(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let (torch, dtype) = (Torch::get(py)?, tensor.dtype());
    let made = torch.from_dlpack.bind(py).call1((dlpack::capsule(py, tensor)?,))?;
    match dlpack::code(dtype) {
        Some(_) => Ok(made),
        None => made.call_method1(intern!(py, "view"), (torch.module.bind(py).getattr(dtype.to_string())?,)),
    }
}

/// A torch tensor on any device, kept alive. It is compact unless it came with its strides.
pub(crate) struct Memory {
    _owner: Py<PyAny>,
    pub(crate) address: usize,
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
}

impl Memory {
    /// `tensor`'s own, which has to be compact.
    pub(crate) fn of(tensor: &Bound<PyAny>) -> PyResult<Self> {
        if !(holds_its_values(tensor)? && is_contiguous(tensor)?) {
            return Err(invalid("the tensor is not compact"));
        }
        Self::unchecked(tensor)
    }

    /// `tensor`'s own, however it is laid out, and its strides in elements.
    pub(crate) fn with_strides(tensor: &Bound<PyAny>) -> PyResult<(Self, Vec<usize>)> {
        if !holds_its_values(tensor)? {
            return Err(invalid("the tensor is a lazy conjugate or negation"));
        }
        Ok((Self::unchecked(tensor)?, tensor.call_method0(intern!(tensor.py(), "stride"))?.extract()?))
    }

    /// A compact copy's, on the host.
    fn of_copy(tensor: &Bound<PyAny>) -> PyResult<Self> {
        let py = tensor.py();
        let steps = [
            intern!(py, "detach"),
            intern!(py, "cpu"),
            intern!(py, "resolve_conj"),
            intern!(py, "resolve_neg"),
            intern!(py, "contiguous"),
        ];
        Self::unchecked(&steps.into_iter().try_fold(tensor.clone(), |tensor, step| tensor.call_method0(step))?)
    }

    fn unchecked(tensor: &Bound<PyAny>) -> PyResult<Self> {
        let py = tensor.py();
        let memory = Self {
            dtype: dtype_from(&tensor.getattr(intern!(py, "dtype"))?)?,
            shape: tensor.getattr(intern!(py, "shape"))?.extract()?,
            address: tensor.call_method0(intern!(py, "data_ptr"))?.extract()?,
            _owner: tensor.clone().unbind(),
        };
        // A wrapper around other tensors, or a view of freed storage, counts its offset from address 0.
        let offset: usize = tensor.call_method0(intern!(py, "storage_offset"))?.extract()?;
        if memory.len() > 0 && memory.address <= offset.saturating_mul(memory.dtype.size()) {
            return Err(invalid(format!("this {} has no data of its own", tensor.get_type().name()?)));
        }
        Ok(memory)
    }

    fn len(&self) -> usize {
        self.shape.iter().fold(self.dtype.size(), |len, &size| len.saturating_mul(size))
    }

    fn bytes(&self) -> *mut [u8] {
        let start = if self.len() == 0 { std::ptr::dangling_mut() } else { self.address as *mut u8 };
        std::ptr::slice_from_raw_parts_mut(start, self.len())
    }
}

fn is(answer: PyResult<Bound<PyAny>>) -> PyResult<bool> {
    answer?.is_truthy()
}

/// False for a lazy conjugate or negation, and an error for what is no dense tensor.
fn holds_its_values(tensor: &Bound<PyAny>) -> PyResult<bool> {
    let (py, torch) = (tensor.py(), Torch::get(tensor.py())?);
    if !tensor.is_instance(torch.tensor_class.bind(py))? {
        return Err(invalid(format!("expected a torch.Tensor, found {}", tensor.get_type().name()?)));
    }
    if !tensor.getattr(intern!(py, "layout"))?.is(torch.module.bind(py).getattr(intern!(py, "strided"))?) {
        return Err(invalid("only dense tensors can be used"));
    }
    Ok(!is(tensor.call_method0(intern!(py, "is_conj")))? && !is(tensor.call_method0(intern!(py, "is_neg")))?)
}

fn is_contiguous(tensor: &Bound<PyAny>) -> PyResult<bool> {
    is(tensor.call_method0(intern!(tensor.py(), "is_contiguous")))
}

/// Memory on the host.
struct Shared(Memory);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the tensor keeps so many bytes alive. As for any torch call, no other thread may change it meanwhile.
        unsafe { &*self.0.bytes() }
    }
}

/// For the length of one call: Python may change the tensor after that.
pub(crate) fn from_torch(tensor: &Bound<PyAny>) -> PyResult<Tensor> {
    let is_readable = holds_its_values(tensor)? && is(tensor.getattr(intern!(tensor.py(), "is_cpu")))?;
    let memory = if is_readable && is_contiguous(tensor)? {
        Memory::unchecked(tensor)?
    } else if is_readable && let Some(copy) = transposed(tensor)? {
        return Ok(copy);
    } else {
        Memory::of_copy(tensor)?
    };
    binding::tensor_over(memory.dtype, memory.shape.clone(), Shared(memory)).map_err(raise)
}

/// A compact copy of a small view on the host that leaves no gaps, as a transposed one does.
fn transposed(view: &Bound<PyAny>) -> PyResult<Option<Tensor>> {
    let py = view.py();
    // A subclass may keep its values elsewhere.
    if !view.get_type().is(&Torch::get(py)?.tensor_class) {
        return Ok(None);
    }
    let (own, strides) = (Memory::unchecked(view)?, view.call_method0(intern!(py, "stride"))?.extract::<Vec<usize>>()?);
    let last: usize = own.shape.iter().zip(&strides).map(|(size, stride)| size.saturating_sub(1) * stride).sum();
    if own.len() > MOST_TRANSPOSED_BYTES || own.len() != (last + 1) * own.dtype.size() {
        return Ok(None);
    }
    binding::compact_copy(own.dtype, own.shape.clone(), &strides, Shared(own).as_ref()).map(Some).map_err(raise)
}

/// A compact tensor on the host, for the core to write to.
pub(crate) struct Writable(Memory);

impl Writable {
    pub(crate) fn new(tensor: &Bound<PyAny>) -> PyResult<Self> {
        let memory = Memory::of(tensor)?;
        if is(tensor.getattr(intern!(tensor.py(), "is_cpu")))? {
            Ok(Self(memory))
        } else {
            Err(invalid("the tensor is not on the CPU"))
        }
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: as for `Shared`; the package passes each tensor once.
        unsafe { &mut *self.0.bytes() }
    }

    pub(crate) fn lend(&mut self) -> rankwise::Result<TensorMut<'_>> {
        let (dtype, shape) = (self.0.dtype, self.0.shape.clone());
        TensorMut::from_bytes(dtype, &shape, self.bytes())
    }
}

/// Holds one parameter at a time, so a model on a GPU need not fit the host.
#[pyfunction]
pub(crate) fn model_hash(parameters: &Bound<PyAny>) -> PyResult<String> {
    let mut hasher = binding::ModelHasher::default();
    for parameter in parameters.try_iter()? {
        let tensor = from_torch(&parameter?)?;
        parameters.py().detach(|| hasher.add(tensor.as_bytes()));
    }
    Ok(hasher.finish())
}
