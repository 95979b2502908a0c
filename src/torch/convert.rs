//! Tensors between rankwise and tch.

use bytes::Bytes;
use tch::{Device, Kind};

use crate::device::DeviceTensor;
use crate::error::{Error, Result};
use crate::tensor::{DType, Tensor, TensorMut, TensorRef};

const KINDS: [(DType, Kind); 15] = [
    (DType::Bool, Kind::Bool),
    (DType::U8, Kind::Uint8),
    (DType::I8, Kind::Int8),
    (DType::I16, Kind::Int16),
    (DType::I32, Kind::Int),
    (DType::I64, Kind::Int64),
    (DType::F8E4M3, Kind::Float8e4m3fn),
    (DType::F8E5M2, Kind::Float8e5m2),
    (DType::F16, Kind::Half),
    (DType::BF16, Kind::BFloat16),
    (DType::F32, Kind::Float),
    (DType::F64, Kind::Double),
    (DType::Complex32, Kind::ComplexHalf),
    (DType::Complex64, Kind::ComplexFloat),
    (DType::Complex128, Kind::ComplexDouble),
];

pub(super) fn dtype_of(tensor: &tch::Tensor) -> Result<DType> {
    if !tensor.defined() || tensor.is_sparse() || tensor.is_mkldnn() {
        return Err(Error::invalid("the tensor is undefined or not dense"));
    }
    let kind = tensor.f_kind()?;
    let found = KINDS.iter().find(|(_, known)| *known == kind).map(|(dtype, _)| *dtype);
    found.ok_or_else(|| Error::invalid(format!("rankwise has no dtype for {kind:?}")))
}

/// A tch tensor whose memory is its elements in C order. It shares the original's where that is so already.
pub(super) struct Compact {
    pub(super) tensor: tch::Tensor,
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
}

impl Compact {
    pub(super) fn new(tensor: &tch::Tensor) -> Result<Self> {
        let dtype = dtype_of(tensor)?;
        let tensor = tensor.f_detach()?.f_resolve_conj()?.f_resolve_neg()?.f_contiguous()?;
        Ok(Self { dtype, shape: tensor.size().into_iter().map(|size| size as usize).collect(), tensor })
    }

    pub(super) fn on_host(tensor: &tch::Tensor) -> Result<Self> {
        dtype_of(tensor).and_then(|_| Self::new(&tensor.f_to_device(Device::Cpu)?))
    }

    fn memory(&self) -> *mut [u8] {
        assert_eq!(self.tensor.device(), Device::Cpu, "only host memory is a slice");
        let len = self.shape.iter().product::<usize>() * self.dtype.size();
        std::ptr::slice_from_raw_parts_mut(
            if len == 0 { std::ptr::dangling_mut() } else { self.tensor.data_ptr().cast() },
            len,
        )
    }

    /// For a tensor on the host, and for as long as no tch call changes it.
    pub(super) fn borrow(&self) -> Result<TensorRef<'_>> {
        TensorRef::from_bytes(self.dtype, &self.shape, self.as_ref())
    }

    /// For a tensor on the host, and for as long as no tch call uses it.
    pub(super) fn lend(&mut self) -> Result<TensorMut<'_>> {
        // SAFETY: the tensor keeps so many bytes alive, and the caller leaves them alone.
        TensorMut::from_bytes(self.dtype, &self.shape, unsafe { &mut *self.memory() })
    }

    /// For a tensor on a GPU.
    pub(super) fn on_gpu(&self) -> Result<DeviceTensor<'_>> {
        DeviceTensor::new(self.tensor.data_ptr() as u64, self.dtype, &self.shape)
    }
}

impl AsRef<[u8]> for Compact {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the tensor keeps so many bytes alive, and whoever made this does not change them meanwhile.
        unsafe { &*self.memory() }
    }
}

/// A copy of `tensor` on `device`. To a GPU it goes from pinned memory, and the call does not wait for that.
pub fn to_tch<'a>(tensor: impl Into<TensorRef<'a>>, device: Device) -> Result<tch::Tensor> {
    // SAFETY: the view is only read, and ends with this call.
    let view = unsafe { share_with_tch(tensor) }?;
    let source = if device.is_cuda() { view.f_internal_pin_memory(device)? } else { view };
    Ok(source.f_to_device_(device, source.f_kind()?, device.is_cuda(), true)?)
}

/// A copy of `tensor`, from any device.
pub fn from_tch(tensor: &tch::Tensor) -> Result<Tensor> {
    let compact = Compact::on_host(tensor)?;
    Tensor::from_bytes(compact.dtype, &compact.shape, compact.as_ref())
}

/// `tensor`'s own memory as a tch tensor on the CPU.
///
/// # Safety
///
/// tch cannot keep that memory alive. So the result, its views and any autograd graph that saved it must not outlive
/// `tensor`, and none of them may be written to.
pub unsafe fn share_with_tch<'a>(tensor: impl Into<TensorRef<'a>>) -> Result<tch::Tensor> {
    let TensorRef { dtype, shape, bytes } = tensor.into();
    let Some(&(_, kind)) = KINDS.iter().find(|(known, _)| *known == dtype) else {
        return Err(Error::invalid(format!("tch has no kind for {dtype}")));
    };
    let shape: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
    if bytes.is_empty() {
        return Ok(tch::Tensor::f_empty(shape, (kind, Device::Cpu))?);
    }
    // SAFETY: the bytes have that shape, and no strides means C order; the caller vouches for the rest.
    Ok(unsafe { tch::Tensor::f_from_blob(bytes.as_ptr(), &shape, &[], kind, Device::Cpu) }?)
}

/// `tensor` with no copy where it is compact and on the CPU. The result keeps the memory alive.
///
/// # Safety
///
/// `tensor` must not be changed or resized while the result or a clone of it lives.
pub unsafe fn share_from_tch(tensor: &tch::Tensor) -> Result<Tensor> {
    let compact = Compact::on_host(tensor)?;
    Tensor::from_shared(compact.dtype, compact.shape.clone(), Bytes::from_owner(compact))
}
