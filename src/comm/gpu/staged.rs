//! Collectives on GPU memory without NCCL: down to the host, over the group, and up again, a piece at a time.

use super::Collective;
use crate::comm::{Exchange, Group, Reduce};
use crate::device::Device;
use crate::error::Result;
use crate::tensor::{Buffer, DType, Tensor, TensorRef};

const PIECE: usize = 16 << 20;

/// It waits for the stream.
///
/// # Safety
///
/// The tensors and the stream must be valid.
pub(super) unsafe fn run(
    group: &Group,
    device: &Device,
    operation: &str,
    collective: Collective,
    stream: usize,
) -> Result<()> {
    let (Collective::AllReduce(own, _) | Collective::Broadcast(own, _) | Collective::AllGather(own, _)) = collective;
    let mut written = Ok(());
    for offset in (0..own.byte_len()).step_by(PIECE) {
        let read = written.and_then(|()| {
            let mut piece = Buffer::for_overwrite(PIECE.min(own.byte_len() - offset))?;
            // SAFETY: the piece is within the tensor.
            unsafe { device.read(own.address + offset as u64, &mut piece, stream) }.map(|()| piece)
        });
        let (mut exchange, mut piece) = group.enter_with(operation, read, |piece| piece.len())?;
        // SAFETY: each piece is within its tensor, as was checked of `all`.
        let write = |start: u64, bytes: &[u8]| unsafe { device.write(start + offset as u64, bytes, stream) };
        written = match collective {
            Collective::AllReduce(_, reduce) => {
                all_reduce(&mut exchange, &mut piece, own.dtype, reduce)?;
                write(own.address, &piece)
            }
            Collective::Broadcast(_, root) => {
                exchange.broadcast(&mut piece, root)?;
                write(own.address, &piece)
            }
            Collective::AllGather(_, all) => {
                let mut parts = exchange.all_gather(&piece)?.into_iter().zip((all.address..).step_by(own.byte_len()));
                parts.try_for_each(|(part, start)| write(start, &part))
            }
        };
    }
    group.agree(operation, written)
}

fn all_reduce(exchange: &mut Exchange, piece: &mut Buffer, dtype: DType, reduce: Reduce) -> Result<()> {
    match dtype {
        DType::F32 => exchange.all_reduce::<f32>(piece.elements_mut(), reduce),
        DType::F64 => exchange.all_reduce::<f64>(piece.elements_mut(), reduce),
        DType::I32 => exchange.all_reduce::<i32>(piece.elements_mut(), reduce),
        DType::I64 => exchange.all_reduce::<i64>(piece.elements_mut(), reduce),
        DType::U32 => exchange.all_reduce::<u32>(piece.elements_mut(), reduce),
        DType::U64 => exchange.all_reduce::<u64>(piece.elements_mut(), reduce),
        _ => {
            let (len, mut wide) = (piece.len() / dtype.size(), Vec::new());
            TensorRef::from_bytes(dtype, &[len], piece)?.widened(0..len, &mut wide);
            exchange.all_reduce(&mut wide, reduce)?;
            Tensor::from_f32(&wide, dtype, vec![len]).map(|narrow| piece.copy_from_slice(narrow.as_bytes()))
        }
    }
}
