//! Resampling by a simple ratio, sixteen overlapping blocks at a time.
//!
//! A block is transformed, filtered, and transformed back at another length; its ends, which wrap around, are dropped.
//! The filter is real, so two neighbours pass as the real and imaginary parts of one lane. Which two is fixed by their
//! place in the recording, so a part of it has the bits of the whole.

use std::f64::consts::{PI, TAU};
use std::ops::Range;

use rubato::{WindowFunction, calculate_cutoff};

use super::mixed_fft::MixedFft;
use super::{LEAST_TAPS, lowest_terms};
use crate::audio::fft::{Complex, scale};
use crate::simd::{F32x8, InstructionSet, Kernel, LANES, Lanes, splat};

/// 4 MiB of lanes.
const MOST_POINTS: usize = 1 << 16;
const BLACKMAN_HARRIS: [f64; 4] = [0.35875, 0.48829, 0.14128, 0.01168];

/// The blocks at one of the two rates.
struct Side {
    fft: MixedFft,
    signal: Vec<Complex>,
    /// From one block to the next.
    hop: usize,
    /// How far before the recording the first block starts.
    lead: usize,
    /// A copy of the samples that pass at once.
    samples: Vec<f32>,
}

pub(super) struct Blocks {
    pub(super) instructions: InstructionSet,
    source: Side,
    result: Side,
    /// The samples that are dropped at the start of a block of the result.
    wrapped: usize,
    /// For each point of the result's spectrum, the source's that it is made of, and the filter's gain.
    moves: Vec<(u32, f32)>,
}

/// rubato's filter, which every other ratio gets: a sinc under the square of a Blackman-Harris window. It is centred on
/// the first point, so that it delays nothing.
fn filter(taps: usize, cutoff: f64, points: usize) -> Vec<f64> {
    let tap = |place: usize| {
        let time = place.min(points - place) as f64;
        let term = |(nth, weight): (usize, &f64)| weight * (TAU * nth as f64 * time / taps as f64).cos();
        match time {
            0.0 => 1.0,
            _ if 2.0 * time >= taps as f64 => 0.0,
            _ => {
                let window: f64 = BLACKMAN_HARRIS.iter().enumerate().map(term).sum();
                window * window * (PI * time * cutoff).sin() / (PI * time * cutoff)
            }
        }
    };
    (0..points).map(tap).collect()
}

impl Blocks {
    /// `None` unless the ratio's terms are small, and have only small factors.
    pub(super) fn new(from: u32, to: u32) -> Option<Self> {
        let [down, up] = lowest_terms(from, to);
        // These count periods of `down` samples of the source, which are `up` of the result.
        let taps = LEAST_TAPS.div_ceil(down);
        let (points, lead) = (((2 * taps).next_power_of_two()).max(LANES), taps.div_ceil(2));
        let side = |period: usize| {
            let fft = MixedFft::new(Some(points * period).filter(|&points| points <= MOST_POINTS)?)?;
            let (hop, lead) = ((points - taps) * period, lead * period);
            Some(Side { fft, signal: vec![Default::default(); points * period], hop, lead, samples: Vec::new() })
        };
        let (mut source, result, instructions) = (side(down)?, side(up)?, InstructionSet::best());
        let (narrower, source_len, result_len) = (down.min(up), source.signal.len(), result.signal.len());
        let cutoff = calculate_cutoff::<f64>(taps * narrower, WindowFunction::BlackmanHarris2);
        let filter = filter(taps * down, cutoff * narrower as f64 / down as f64, source_len);
        let gain = 1.0 / (filter.iter().sum::<f64>() * source_len as f64);
        source.signal = filter.iter().map(|tap| [splat((tap * gain) as f32), splat(0.0)]).collect();
        instructions.run(Forward(&mut source));
        // The forward transform of a mirrored spectrum is the inverse one.
        let mut moves = vec![(0, 0.0); result_len];
        for bin in 0..points * narrower / 2 {
            for (from, to) in [(bin, result_len - bin), (source_len - bin, bin)] {
                let place = source.fft.places[from % source_len];
                moves[to % result_len] = (place, source.signal[place as usize][0].0[0]);
            }
        }
        Some(Self { instructions, source, result, wrapped: (taps * up).div_ceil(2), moves })
    }

    /// The pairs of blocks that give `wanted`.
    fn pairs_of(&self, wanted: &Range<u64>) -> Range<u64> {
        let (early, pair) = ((self.result.lead - self.wrapped) as u64, 2 * self.result.hop as u64);
        (wanted.start + early) / pair..(wanted.end + early).div_ceil(pair)
    }

    pub(super) fn source_of(&self, wanted: Range<u64>) -> Range<u64> {
        let (pairs, overlap) = (self.pairs_of(&wanted), (self.source.signal.len() - self.source.hop) as u64);
        let (pair, lead) = (2 * self.source.hop as u64, self.source.lead as u64);
        (pairs.start * pair).saturating_sub(lead)..(pairs.end * pair + overlap).saturating_sub(lead)
    }

    pub(super) fn convert(&mut self, samples: &[f32], wanted: Range<u64>, out: &mut Vec<f32>) {
        let (pairs, offset) = (self.pairs_of(&wanted), self.source_of(wanted.clone()).start as i64);
        let Self { instructions, source, result, wrapped, moves } = self;
        for pair in pairs.step_by(LANES) {
            let start = |side: &Side| 2 * pair as i64 * side.hop as i64 - side.lead as i64;
            instructions.run(Load { start: start(source) - offset, side: source, samples });
            instructions.run(Forward(source));
            instructions.run(Filter { source: &source.signal, moves, result: &mut result.signal });
            instructions.run(Forward(result));
            instructions.run(Unload { side: result, wrapped: *wrapped });
            for (block, samples) in result.samples.chunks_exact(result.hop.next_multiple_of(LANES)).enumerate() {
                let first = start(result) + (block * result.hop + *wrapped) as i64;
                let within = |edge: u64| (edge as i64 - first).clamp(0, result.hop as i64) as usize;
                out.extend_from_slice(&samples[within(wanted.start)..within(wanted.end)]);
            }
        }
    }
}

/// Puts the blocks from `start` on into the lanes.
struct Load<'a> {
    side: &'a mut Side,
    samples: &'a [f32],
    start: i64,
}

impl Kernel for Load<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, s: impl Lanes) {
        let Side { signal, hop, samples: padded, .. } = self.side;
        let len = (2 * LANES - 1) * *hop + signal.len();
        let within = |edge: i64| edge.clamp(0, self.samples.len() as i64) as usize;
        let mut samples = &self.samples[within(self.start)..within(self.start + len as i64)];
        if samples.len() < len {
            padded.clear();
            padded.resize((-self.start).max(0) as usize, 0.0);
            padded.extend_from_slice(samples);
            padded.resize(len, 0.0);
            samples = padded;
        }
        for (nth, points) in signal.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            for part in 0..2 {
                let mut rows = [F32x8::default(); LANES];
                for (lane, row) in rows.iter_mut().enumerate() {
                    row.0.copy_from_slice(&samples[(2 * lane + part) * *hop + nth * LANES..][..LANES]);
                }
                for (point, column) in points.iter_mut().zip(s.transpose(rows)) {
                    point[part] = column;
                }
            }
        }
    }
}

struct Forward<'a>(&'a mut Side);

impl Kernel for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, s: impl Lanes) {
        self.0.fft.run(s, &mut self.0.signal);
    }
}

struct Filter<'a> {
    source: &'a [Complex],
    moves: &'a [(u32, f32)],
    result: &'a mut [Complex],
}

impl Kernel for Filter<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, s: impl Lanes) {
        for (point, &(place, gain)) in self.result.iter_mut().zip(self.moves) {
            *point = scale(s, self.source[place as usize], gain);
        }
    }
}

/// Takes each block's samples from `wrapped` on out of its lane, and puts the blocks one after another.
struct Unload<'a> {
    side: &'a mut Side,
    wrapped: usize,
}

impl Kernel for Unload<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, s: impl Lanes) {
        let Side { fft, signal, hop, samples, .. } = self.side;
        let stride = hop.next_multiple_of(LANES);
        samples.resize(2 * LANES * stride, 0.0);
        for first in (0..stride).step_by(LANES) {
            for part in 0..2 {
                let mut rows = [F32x8::default(); LANES];
                for (row, &place) in rows.iter_mut().zip(&fft.places[self.wrapped + first..]) {
                    *row = signal[place as usize][part];
                }
                for (lane, column) in s.transpose(rows).iter().enumerate() {
                    samples[(2 * lane + part) * stride + first..][..LANES].copy_from_slice(&column.0);
                }
            }
        }
    }
}
