//! A large all-reduce as a ring. MPI's non-blocking one copies the whole buffer several times, and cannot work in place.

use super::Mpi;
use crate::comm::reduce::{RING_CHUNK, Reduce, fold};
use crate::comm::transport::Watch;
use crate::error::Result;
use crate::tensor::{Buffer, DType};

/// Below this many bytes for each rank, a ring's many steps cost more than they save.
pub(super) const LEAST_CHUNK: usize = 16 << 10;

impl Mpi {
    /// Each chunk is summed in one order and then copied, so all ranks get the same bits.
    pub(super) fn ring(&mut self, bytes: &mut [u8], dtype: DType, reduce: Reduce, watch: &mut Watch) -> Result<()> {
        let (rank, size) = (self.rank, self.size);
        let mut incoming = Buffer::for_overwrite(RING_CHUNK)?;
        for round in bytes.chunks_mut(size * RING_CHUNK) {
            let chunk_len = (round.len() / dtype.size()).div_ceil(size) * dtype.size();
            let mut chunks: Vec<&mut [u8]> = round.chunks_mut(chunk_len).collect();
            chunks.resize_with(size, Default::default);
            // A rank passes on the chunk that it last took in.
            for step in 0..2 * (size - 1) {
                let places = [step, step + 1].map(|back| (rank + 2 * size - back) % size);
                let [sent, taken] = chunks.get_disjoint_mut(places).expect("a ring has several ranks");
                if step >= size - 1 {
                    self.pass_on(sent, taken, watch)?;
                } else if taken.is_empty() {
                    self.pass_on(sent, &mut [], watch)?;
                } else {
                    self.pass_on(sent, &mut incoming[..taken.len()], watch)?;
                    fold(taken, &incoming, dtype, reduce);
                }
                watch.restart();
            }
        }
        Ok(())
    }
}
