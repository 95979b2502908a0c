//! A tensor as a DLPack capsule, which is how torch takes over memory with no copy and no link to libtorch.

use std::ffi::{CStr, c_void};

use pyo3::ffi;
use pyo3::prelude::*;
use rankwise::{DType, Tensor};

/// A consumer renames the capsule once the memory is its own.
const UNUSED: &CStr = c"dltensor";
const CPU: i32 = 1;
const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const COMPLEX: u8 = 5;

/// `DLManagedTensor`, and then what it points to.
#[repr(C)]
struct Managed {
    data: *const u8,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
    sizes: Vec<i64>,
    tensor: Tensor,
}

/// The type code, where every torch from 2.1 on knows it. Other dtypes go as integers of their size.
pub(crate) fn code(dtype: DType) -> Option<u8> {
    match dtype {
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => Some(INT),
        DType::U8 => Some(UINT),
        DType::F16 | DType::F32 | DType::F64 => Some(FLOAT),
        DType::BF16 => Some(BFLOAT),
        DType::Complex64 | DType::Complex128 => Some(COMPLEX),
        _ => None,
    }
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: it came from `Box::into_raw`, and DLPack calls this once.
    drop(unsafe { Box::from_raw(managed) });
}

unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule, which still owns its pointer if it has its first name.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
        }
    }
}

pub(crate) fn capsule(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let sizes: Vec<i64> = tensor.shape().iter().map(|&size| size as i64).collect();
    let managed = Box::into_raw(Box::new(Managed {
        data: if tensor.as_bytes().is_empty() { std::ptr::null() } else { tensor.as_bytes().as_ptr() },
        device: [CPU, 0],
        dimensions: sizes.len() as i32,
        code: code(tensor.dtype()).unwrap_or(INT),
        bits: 8 * tensor.dtype().size() as u8,
        lanes: 1,
        shape: sizes.as_ptr(),
        strides: std::ptr::null(),
        byte_offset: 0,
        context: std::ptr::null_mut(),
        deleter: delete,
        sizes,
        tensor,
    }));
    // SAFETY: the name is static, and the result is a new reference, or null with an exception set.
    unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(managed.cast(), UNUSED.as_ptr(), Some(delete_if_unused)))
    }
}
