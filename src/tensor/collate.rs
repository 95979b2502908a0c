//! From separate tensors to a batch.

use super::Tensor;
use crate::error::{Error, Result};

/// Pads `tensors` with zeros to the longest along `dim`, and stacks them along a new first dimension.
///
/// Returns the batch and each tensor's own length (`i64`). A negative `dim` counts from the inputs' last dimension.
///
/// ```
/// use rankwise::{Tensor, collate};
///
/// let rows = [Tensor::from_vec(vec![1i64, 2, 3], &[3])?, Tensor::from_vec(vec![4i64], &[1])?];
/// let (batch, lengths) = collate(&rows, 0)?;
/// assert_eq!(batch.as_slice::<i64>()?, [1, 2, 3, 4, 0, 0]);
/// assert_eq!(lengths.as_slice::<i64>()?, [3, 1]);
/// # Ok::<(), rankwise::Error>(())
/// ```
pub fn collate(tensors: &[Tensor], dim: isize) -> Result<(Tensor, Tensor)> {
    let first = tensors.first().ok_or_else(nothing_to_collate)?;
    let dimensions = first.shape.len();
    let axis = if dim < 0 { dimensions.checked_add_signed(dim) } else { Some(dim as usize) }
        .filter(|&axis| axis < dimensions)
        .ok_or_else(|| Error::invalid(format!("cannot collate along dimension {dim} of {first:?}")))?;
    pad_and_stack(&tensors.iter().collect::<Vec<_>>(), axis, &vec![0; first.dtype.size()])
}

/// [`collate`] along an `axis` that exists, padding with the element whose bytes are `pad`.
pub(crate) fn pad_and_stack(tensors: &[&Tensor], axis: usize, pad: &[u8]) -> Result<(Tensor, Tensor)> {
    let first = tensors.first().ok_or_else(nothing_to_collate)?;
    let (outer, inner) = (&first.shape[..axis], &first.shape[axis + 1..]);
    for (index, tensor) in tensors.iter().enumerate() {
        let same_kind = tensor.dtype == first.dtype && tensor.shape.len() == first.shape.len();
        if !(same_kind && tensor.shape.starts_with(outer) && tensor.shape.ends_with(inner)) {
            let expected = format!("{first:?} but for dimension {axis}");
            return Err(Error::mismatch(format!("tensor {index} to collate"), expected, format!("{tensor:?}")));
        }
    }
    let longest = tensors.iter().map(|tensor| tensor.shape[axis]).max().unwrap_or(0);
    let shape = [&[tensors.len()], outer, &[longest], inner].concat();
    let step = inner.iter().product::<usize>() * first.dtype.size();
    let batch = Tensor::build(first.dtype, shape, |out| {
        let slot = out.len() / tensors.len();
        for (tensor, slot) in tensors.iter().zip(out.chunks_exact_mut(slot)) {
            let used = tensor.shape[axis] * step;
            for (index, run) in slot.chunks_exact_mut(longest * step).enumerate() {
                let (data, padding) = run.split_at_mut(used);
                data.copy_from_slice(&tensor.bytes[index * used..][..used]);
                fill_with(padding, pad);
            }
        }
    })?;
    Ok((batch, Tensor::vector(tensors.iter().map(|tensor| tensor.shape[axis] as i64).collect())))
}

fn fill_with(bytes: &mut [u8], element: &[u8]) {
    if element.iter().all(|&byte| byte == 0) {
        bytes.fill(0);
    } else {
        bytes.chunks_exact_mut(element.len()).for_each(|slot| slot.copy_from_slice(element));
    }
}

fn nothing_to_collate() -> Error {
    Error::invalid("there are no tensors to collate")
}

/// Stacks tensors along a new first dimension; `None` unless there are some, all of one dtype and shape.
pub(crate) fn stack(tensors: &[&Tensor]) -> Result<Option<Tensor>> {
    let alike = |first: &&&Tensor| tensors.iter().all(|other| other.dtype == first.dtype && other.shape == first.shape);
    let Some(first) = tensors.first().filter(alike) else { return Ok(None) };
    let stacked = Tensor::build(first.dtype, [&[tensors.len()], first.shape()].concat(), |out| {
        for (tensor, slot) in tensors.iter().zip(out.chunks_exact_mut(first.bytes.len())) {
            slot.copy_from_slice(&tensor.bytes);
        }
    });
    stacked.map(Some)
}

/// A `bool` mask of shape `[lengths.len(), max_len]` that is true within each length.
///
/// `max_len` defaults to the greatest length, and then is at least 1. A length past `max_len` is an error.
///
/// ```
/// let mask = rankwise::length_to_mask(&[1, 2], None)?;
/// assert_eq!(mask.as_slice::<bool>()?, [true, false, true, true]);
/// # Ok::<(), rankwise::Error>(())
/// ```
pub fn length_to_mask(lengths: &[i64], max_len: Option<usize>) -> Result<Tensor> {
    let width = max_len.unwrap_or_else(|| lengths.iter().copied().fold(1, i64::max) as usize);
    if let Some(index) = lengths.iter().position(|&length| length < 0 || length as usize > width) {
        return Err(Error::mismatch(format!("length {index} of the mask"), format!("0 to {width}"), lengths[index]));
    }
    Tensor::build(super::DType::Bool, vec![lengths.len(), width], |out| {
        for (row, &length) in out.chunks_exact_mut(width).zip(lengths) {
            let (inside, outside) = row.split_at_mut(length as usize);
            inside.fill(1);
            outside.fill(0);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tensor(values: &[i16], shape: &[usize]) -> Tensor {
        Tensor::from_vec(values.to_vec(), shape).unwrap()
    }

    #[test]
    fn the_batch_stays_first_whichever_dimension_is_padded() {
        let rows = [tensor(&[1, 2, 3, 4], &[2, 2]), tensor(&[5, 6], &[2, 1]), tensor(&[], &[2, 0])];
        for dim in [1, -1] {
            let (batch, lengths) = collate(&rows, dim).unwrap();
            assert_eq!(batch, tensor(&[1, 2, 3, 4, 5, 0, 6, 0, 0, 0, 0, 0], &[3, 2, 2]));
            assert_eq!(lengths.as_slice::<i64>().unwrap(), [2, 1, 0]);
        }
        assert!(collate(&rows, 0).unwrap_err().to_string().contains("tensor 1"));
        assert!(collate(&rows, 2).is_err() && collate(&rows, -3).is_err() && collate(&[], 0).is_err());
        assert_eq!(collate(&rows[2..], 1).unwrap().0.shape(), [1, 2, 0]);
    }

    #[test]
    fn a_mask_never_cuts_a_length() {
        assert_eq!(length_to_mask(&[0, 0], None).unwrap().as_slice::<bool>().unwrap(), [false, false]);
        assert_eq!(length_to_mask(&[], None).unwrap().shape(), [0, 1]);
        assert_eq!(length_to_mask(&[0], Some(0)).unwrap().shape(), [1, 0]);
        assert_eq!(length_to_mask(&[1], Some(3)).unwrap().as_slice::<bool>().unwrap(), [true, false, false]);
        assert!(length_to_mask(&[4], Some(3)).is_err() && length_to_mask(&[-1], None).is_err());
        assert!(length_to_mask(&[i64::MAX; 4], None).is_err());
    }
}
