//! Copying a view with any strides into C order.

use super::DType;
use crate::simd::widely;

/// Where the elements of a view lie, from its first one.
pub(crate) struct Strided {
    /// Sizes, and strides in bytes.
    axes: Vec<(usize, usize)>,
    /// The trailing dimensions that lie in order make one run of this many bytes.
    run: usize,
    span: usize,
}

impl Strided {
    /// `strides` count elements. `None` for a view that is empty, or larger than memory.
    pub(crate) fn new(dtype: DType, shape: &[usize], strides: &[usize]) -> Option<Self> {
        let (mut axes, mut run, mut span) = (Vec::new(), dtype.size(), dtype.size());
        for (&size, stride) in shape.iter().zip(strides).filter(|(size, _)| **size != 1) {
            let stride = stride.checked_mul(dtype.size())?;
            span = span.checked_add(size.checked_sub(1)?.checked_mul(stride)?)?;
            axes.push((size, stride));
        }
        while let Some((size, _)) = axes.pop_if(|(_, stride)| *stride == run) {
            run *= size;
        }
        Some(Self { axes, run, span })
    }

    /// The bytes from the first element to the end of the last.
    pub(crate) fn span(&self) -> usize {
        self.span
    }

    pub(crate) fn is_compact(&self) -> bool {
        self.axes.is_empty()
    }

    /// `source` holds the span, and `out` has room for just the elements.
    pub(crate) fn copy(&self, out: &mut [u8], source: &[u8]) {
        gather(out, source, &self.axes, self.run);
    }
}

/// `source` has groups of `ROWS` elements of `N` bytes, and each row of `out` takes one of every group.
fn deinterleave<const N: usize, const ROWS: usize>(out: &mut [u8], source: &[u8]) {
    let len = out.len() / (N * ROWS);
    let groups = &source.as_chunks::<N>().0.as_chunks::<ROWS>().0[..len];
    let mut rows = out.as_chunks_mut::<N>().0.chunks_exact_mut(len);
    let rows: [_; ROWS] = std::array::from_fn(|_| rows.next().unwrap_or_default());
    widely(
        #[inline(always)]
        move || {
            let mut rows = rows.map(|row| &mut row[..len]);
            for (place, group) in groups.iter().enumerate() {
                for (row, element) in rows.iter_mut().zip(group) {
                    row[place] = *element;
                }
            }
        },
    );
}

/// Copies runs of `run` bytes, at the places that `axes` give.
fn gather(out: &mut [u8], source: &[u8], axes: &[(usize, usize)], run: usize) {
    #[inline(always)]
    fn every<const N: usize>(out: &mut [u8], source: &[u8], stride: usize) {
        let Some((last, others)) = out.as_chunks_mut::<N>().0.split_last_mut() else { return };
        last.copy_from_slice(&source[others.len() * stride..][..N]);
        match stride {
            0 => others.fill(*last),
            _ => {
                others.iter_mut().zip(source.chunks_exact(stride)).for_each(|(slot, at)| slot.copy_from_slice(&at[..N]))
            }
        }
    }
    // Channels and codebooks are often stored interleaved, and a constant stride becomes SIMD.
    fn elements<const N: usize>(out: &mut [u8], source: &[u8], stride: usize) {
        match stride / N {
            2 => every::<N>(out, source, 2 * N),
            4 => every::<N>(out, source, 4 * N),
            8 => every::<N>(out, source, 8 * N),
            _ => every::<N>(out, source, stride),
        }
    }
    match (axes, run) {
        ([], _) => out.copy_from_slice(&source[..run]),
        // MusicGen's tokens.
        (&[(4, 2), (_, 8)], 2) => deinterleave::<2, 4>(out, source),
        (&[(_, stride)], 2) if stride % 2 == 0 => elements::<2>(out, source, stride),
        (&[(_, stride)], 4) if stride % 4 == 0 => elements::<4>(out, source, stride),
        (&[(_, stride)], 8) if stride % 8 == 0 => elements::<8>(out, source, stride),
        (&[(size, stride), ref inner @ ..], _) => {
            let len = out.len() / size;
            for (index, part) in out.chunks_exact_mut(len).enumerate() {
                gather(part, &source[index * stride..], inner, run);
            }
        }
    }
}
