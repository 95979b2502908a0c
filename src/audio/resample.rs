//! Sample rate conversion, with rubato's FFT resampler.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};

use crate::io::{Fault, Parsed};

const CHUNK: usize = 1024;
const MOST_KEPT: usize = 8;

#[derive(Default)]
pub(super) struct Resamplers {
    by_rates: HashMap<(u32, u32), Fft<f32>>,
    spare: Vec<f32>,
    for_speed: bool,
}

fn refused(cause: impl std::fmt::Display) -> Fault {
    Fault::Malformed(format!("it cannot be resampled: {cause}"))
}

/// The ratio's numerator times a power of two. [`CHUNK`] would give transforms with large prime factors, such as 47 for a
/// speed of 1.1, which take several times as long. Other conversions keep it, since stored caches hold their results.
fn chunk_for_speed(from: u32, to: u32) -> usize {
    let (mut divisor, mut rest) = (from, to);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    let numerator = (from / divisor) as usize;
    numerator * (CHUNK / numerator).max(2).next_power_of_two()
}

fn between(by_rates: &mut HashMap<(u32, u32), Fft<f32>>, from: u32, to: u32, for_speed: bool) -> Parsed<&mut Fft<f32>> {
    if by_rates.len() > MOST_KEPT {
        by_rates.clear();
    }
    Ok(match by_rates.entry((from, to)) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(slot) => {
            let chunk = if for_speed { chunk_for_speed(from, to) } else { CHUNK };
            slot.insert(Fft::new(from as usize, to as usize, chunk, 1, FixedSync::Both).map_err(refused)?)
        }
    })
}

impl Resamplers {
    pub(super) fn for_speed() -> Self {
        Self { for_speed: true, ..Self::default() }
    }

    /// The samples that give `wanted` of a converted recording, and how many they give before that.
    ///
    /// They are whole blocks of the transform, so the result is that of the whole recording, bit for bit.
    pub(super) fn source_of(&mut self, wanted: Range<u64>, from: u32, to: u32) -> Parsed<(Range<u64>, usize)> {
        if from == to {
            return Ok((wanted, 0));
        }
        let resampler = between(&mut self.by_rates, from, to, self.for_speed)?;
        let [block_in, block_out, delay] =
            [resampler.fft_size_in(), resampler.fft_size_out(), resampler.output_delay()].map(|len| len as u64);
        // Each block rings on into the next.
        let first = ((wanted.start + delay) / block_out).saturating_sub(1);
        let end = (wanted.end + delay).div_ceil(block_out);
        Ok((first * block_in..end * block_in, (wanted.start - first * block_out) as usize))
    }

    /// Replaces `samples` with `len` samples at the rate `to`.
    pub(super) fn convert(&mut self, samples: &mut Vec<f32>, from: u32, to: u32, len: usize) -> Parsed<()> {
        if from == to || samples.is_empty() {
            return Ok(());
        }
        // The transform panics on what is not finite, and its sums must not overflow.
        if !samples.iter().fold(true, |sound, sample| sound & (sample.abs() < 1e20)) {
            return Err(refused("a sample is not finite or far past full scale"));
        }
        let resampler = between(&mut self.by_rates, from, to, self.for_speed)?;
        resampler.reset();
        let room = resampler.process_all_needed_output_len(samples.len()).max(len);
        self.spare.clear();
        self.spare.resize(room, 0.0);
        let input = InterleavedSlice::new(samples, 1, samples.len()).map_err(refused)?;
        let mut output = InterleavedSlice::new_mut(&mut self.spare, 1, room).map_err(refused)?;
        resampler.process_all_into_buffer(&input, &mut output, samples.len(), None).map_err(refused)?;
        self.spare.truncate(len);
        std::mem::swap(samples, &mut self.spare);
        Ok(())
    }
}
