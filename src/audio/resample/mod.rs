//! Sample rate conversion.

mod any_ratio;
mod blocks;
mod mixed_fft;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use self::any_ratio::AnyRatio;
use self::blocks::Blocks;
use super::extent::reserve;
use crate::io::{Fault, Parsed};
use crate::simd::loudest;

/// The filter's length is the least multiple of the ratio's numerator that is this many of the source's samples.
const LEAST_TAPS: usize = 1024;
const MOST_KEPT: usize = 8;

enum Resampler {
    Blocks(Box<Blocks>),
    AnyRatio(Box<AnyRatio>),
}

#[derive(Default)]
pub(super) struct Resamplers {
    by_rates: HashMap<(u32, u32), Resampler>,
    spare: Vec<f32>,
}

fn refused(cause: impl std::fmt::Display) -> Fault {
    Fault::Malformed(format!("it cannot be resampled: {cause}"))
}

fn lowest_terms(from: u32, to: u32) -> [usize; 2] {
    let (mut divisor, mut rest) = (from, to);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    [from, to].map(|rate| (rate / divisor) as usize)
}

fn between(by_rates: &mut HashMap<(u32, u32), Resampler>, from: u32, to: u32) -> Parsed<&mut Resampler> {
    if by_rates.len() > MOST_KEPT && !by_rates.contains_key(&(from, to)) {
        by_rates.clear();
    }
    Ok(match by_rates.entry((from, to)) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(slot) => slot.insert(match Blocks::new(from, to) {
            Some(blocks) => Resampler::Blocks(Box::new(blocks)),
            None => Resampler::AnyRatio(Box::new(AnyRatio::new(from, to)?)),
        }),
    })
}

impl Resamplers {
    /// The samples of a recording that give `wanted` of the converted one, with the bits that all of it would.
    pub(super) fn source_of(&mut self, wanted: Range<u64>, from: u32, to: u32) -> Parsed<Range<u64>> {
        if from == to {
            return Ok(wanted);
        }
        Ok(match between(&mut self.by_rates, from, to)? {
            Resampler::Blocks(blocks) => blocks.source_of(wanted),
            Resampler::AnyRatio(any) => any.source_of(wanted),
        })
    }

    /// Replaces `samples`, which start where [`Self::source_of`] says, with `wanted` of the converted recording.
    /// Past their end is silence.
    pub(super) fn convert(&mut self, samples: &mut Vec<f32>, from: u32, to: u32, wanted: Range<u64>) -> Parsed<()> {
        let len = (wanted.end - wanted.start) as usize;
        if from != to && !samples.is_empty() {
            // One that is not finite would spoil its whole block, and the transform's sums must not overflow.
            if !(0.0..1e20).contains(&loudest(samples)) {
                return Err(refused("a sample is not finite or far past full scale"));
            }
            self.spare.clear();
            reserve(&mut self.spare, len)?;
            match between(&mut self.by_rates, from, to)? {
                Resampler::Blocks(blocks) => blocks.convert(samples, wanted, &mut self.spare),
                Resampler::AnyRatio(any) => any.convert(samples, wanted, &mut self.spare)?,
            }
            std::mem::swap(samples, &mut self.spare);
        }
        samples.resize(len, 0.0);
        Ok(())
    }
}
