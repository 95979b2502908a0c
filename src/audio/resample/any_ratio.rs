//! Resampling by a ratio with large prime factors, through rubato.

use std::ops::Range;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};

use super::{LEAST_TAPS, lowest_terms, refused};
use crate::io::Parsed;

pub(super) struct AnyRatio(Fft<f32>);

impl AnyRatio {
    pub(super) fn new(from: u32, to: u32) -> Parsed<Self> {
        // It takes out a delay of half a block, rounded down, so a block of odd length would shift the result.
        let chunk = LEAST_TAPS.next_multiple_of(2 * lowest_terms(from, to)[0]);
        Fft::new(from as usize, to as usize, chunk, 1, FixedSync::Both).map(Self).map_err(refused)
    }

    /// The first block that `sample` depends on. Each rings on into the next.
    fn first_block(&self, sample: u64) -> u64 {
        ((sample + self.0.output_delay() as u64) / self.0.fft_size_out() as u64).saturating_sub(1)
    }

    pub(super) fn source_of(&self, wanted: Range<u64>) -> Range<u64> {
        let end = (wanted.end + self.0.output_delay() as u64).div_ceil(self.0.fft_size_out() as u64);
        self.first_block(wanted.start) * self.0.fft_size_in() as u64..end * self.0.fft_size_in() as u64
    }

    pub(super) fn convert(&mut self, samples: &[f32], wanted: Range<u64>, out: &mut Vec<f32>) -> Parsed<()> {
        let skipped = (wanted.start - self.first_block(wanted.start) * self.0.fft_size_out() as u64) as usize;
        let end = skipped + (wanted.end - wanted.start) as usize;
        let room = self.0.process_all_needed_output_len(samples.len()).max(end);
        crate::audio::extent::reserve(out, room)?;
        out.resize(room, 0.0);
        let input = InterleavedSlice::new(samples, 1, samples.len()).map_err(refused)?;
        let mut output = InterleavedSlice::new_mut(out, 1, room).map_err(refused)?;
        self.0.reset();
        self.0.process_all_into_buffer(&input, &mut output, samples.len(), None).map_err(refused)?;
        out.truncate(end);
        out.drain(..skipped);
        Ok(())
    }
}
