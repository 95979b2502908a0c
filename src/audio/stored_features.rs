//! Filterbanks that were computed beforehand, as fairseq packs them into zips: a `.npy` matrix in place of a clip.

use half::f16;

use super::extent::{Extent, check_len, reserve};
use super::span::Span;
use crate::format::npy;
use crate::io::{Parsed, malformed};

/// A `[frames, bins]` matrix.
pub(crate) struct StoredFeatures {
    pub(crate) values: Vec<f32>,
    pub(crate) bins: usize,
    /// The length of the audio that they stand for.
    pub(crate) seconds: f64,
}

pub(super) struct Matrix {
    header: npy::Header,
    frames: usize,
    bins: usize,
}

impl Matrix {
    pub(super) fn new(span: Span) -> Parsed<Self> {
        let header = npy::Header::parse(&span.read_up_to(0, 1024)?)?;
        let (&[frames @ (1..), bins @ (1..)], "<f2" | "<f4" | "<f8") = (&header.shape[..], &*header.descr) else {
            return malformed(format!(
                "it is a .npy array of {:?} in {}, and features are [frames, bins] in little-endian floats",
                header.shape, header.descr
            ));
        };
        check_len(frames.saturating_mul(bins))?;
        let matrix = Self { header, frames, bins };
        super::pcm::check_whole(span, matrix.header.len as u64, (frames * bins * matrix.width()) as u64)?;
        Ok(matrix)
    }

    fn width(&self) -> usize {
        usize::from(self.header.descr.as_bytes()[2] - b'0')
    }

    /// The least audio that gives so many windows of 25 ms, one every 10 ms.
    pub(super) fn extent(&self) -> Extent {
        Extent { rate: 16_000, samples: 400 + 160 * (self.frames as u64 - 1) }
    }

    pub(super) fn read(&self, span: Span) -> Parsed<StoredFeatures> {
        let (&Self { frames, bins, .. }, width, mut values) = (self, self.width(), Vec::new());
        let bytes = span.read_up_to(self.header.len as u64, (frames * bins * width) as u64)?;
        reserve(&mut values, frames * bins)?;
        values.extend((0..frames * bins).map(|place| {
            let place = if self.header.by_columns { place % bins * frames + place / bins } else { place };
            match bytes[place * width..][..width] {
                [a, b] => f16::from_le_bytes([a, b]).to_f32(),
                [a, b, c, d] => f32::from_le_bytes([a, b, c, d]),
                ref eight => bytemuck::pod_read_unaligned::<f64>(eight) as f32,
            }
        }));
        if !values.iter().all(|value| value.is_finite()) {
            return malformed("one of its features is not finite");
        }
        Ok(StoredFeatures { values, bins, seconds: self.extent().samples as f64 / 16_000.0 })
    }
}
