//! Moving gradients into the type that they are summed in, and back.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::comm::Number;
use crate::tensor::DType;

/// A type that gradients are summed in. `bytes` hold as many aligned elements of `dtype` as there are `sums`.
pub(super) trait Sum:
    Number + Default + Send + std::ops::Add<Output = Self> + std::ops::Mul<Output = Self>
{
    fn from_f64(value: f64) -> Self;
    /// The elements as this type, converted into `scratch` where they have to be.
    fn widen<'a>(dtype: DType, bytes: &'a [u8], scratch: &'a mut Vec<Self>) -> &'a [Self];
    fn narrow(sums: &[Self], dtype: DType, bytes: &mut [u8]);
}

impl Sum for f32 {
    fn from_f64(value: f64) -> Self {
        value as f32
    }

    fn widen<'a>(dtype: DType, bytes: &'a [u8], scratch: &'a mut Vec<f32>) -> &'a [f32] {
        crate::tensor::TensorRef { dtype, shape: &[], bytes }.widened(0..bytes.len() / dtype.size(), scratch)
    }

    fn narrow(sums: &[f32], dtype: DType, bytes: &mut [u8]) {
        match dtype {
            DType::F16 => bytemuck::cast_slice_mut::<_, f16>(bytes).convert_from_f32_slice(sums),
            DType::BF16 => bytemuck::cast_slice_mut::<_, bf16>(bytes).convert_from_f32_slice(sums),
            _ => bytes.copy_from_slice(bytemuck::cast_slice(sums)),
        }
    }
}

impl Sum for f64 {
    fn from_f64(value: f64) -> Self {
        value
    }

    fn widen<'a>(_: DType, bytes: &'a [u8], _: &'a mut Vec<f64>) -> &'a [f64] {
        bytemuck::cast_slice(bytes)
    }

    fn narrow(sums: &[f64], _: DType, bytes: &mut [u8]) {
        bytes.copy_from_slice(bytemuck::cast_slice(sums));
    }
}

pub(super) fn set_scaled<T: Sum>(sums: &mut [T], values: &[T], factor: f64) {
    let factor = T::from_f64(factor);
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum = value * factor);
}

pub(super) fn add_scaled<T: Sum>(sums: &mut [T], values: &[T], factor: f64) {
    let factor = T::from_f64(factor);
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum = *sum + value * factor);
}
