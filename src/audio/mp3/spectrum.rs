//! From a granule's scale factors and Huffman codes to its frequency lines.

use super::bits::{Bits, top};
use super::frames::Kind;
use super::huffman::{Table, Tables};
use super::side_info::{Block, Granule};
use super::tables::{ESCAPE_BITS, PREEMPHASIS, SCALE_FACTOR_BITS, band_widths};
use super::{GRANULE, SLOTS, SUBBANDS};

/// Each window of a short block counts as a band, which makes 39. A power of two, so that a mask checks the bounds.
const MOST_BANDS: usize = 64;
const LARGEST_VALUE: usize = 15 + (1 << 13) - 1;
const QUARTER_STEPS: [f32; 4] = [1.0, 1.189_207_1, std::f32::consts::SQRT_2, 1.681_792_9];

pub(super) type ScaleFactors = [u8; MOST_BANDS];

/// Where two values go, with the subbands side by side.
#[derive(Clone, Copy)]
struct Pair {
    places: [u16; 2],
    band: u16,
}

/// The order in which a block's values are coded.
#[derive(Default)]
struct Order {
    pairs: Vec<Pair>,
    /// The first pair of each band.
    starts: Vec<usize>,
}

impl Order {
    fn new(widths: &[u8], windows: usize) -> Self {
        let (mut order, mut first, lines) = (Self::default(), 0, SLOTS / windows);
        for &width in widths {
            for window in 0..windows {
                let band = order.starts.len() as u16;
                let place = |line: usize| ((window * lines + line % lines) * SUBBANDS + line / lines) as u16;
                order.starts.push(order.pairs.len());
                let pair = |line| Pair { places: [place(line), place(line + 1)], band };
                order.pairs.extend((first..first + usize::from(width)).step_by(2).map(pair));
            }
            first += usize::from(width);
        }
        order
    }
}

pub(super) struct Spectra {
    tables: Tables,
    /// Each value to the power 4/3.
    magnitudes: Vec<f32>,
    long: Order,
    short: Order,
}

impl Spectra {
    pub(super) fn new() -> Self {
        let magnitudes = (0..=LARGEST_VALUE).map(|value| (value as f64 * (value as f64).cbrt()) as f32).collect();
        Self { tables: Tables::new(), magnitudes, long: Order::default(), short: Order::default() }
    }

    pub(super) fn start(&mut self, rate: u32) {
        let (long, short) = band_widths(rate);
        (self.long, self.short) = (Order::new(&long, 1), Order::new(&short, 3));
    }

    /// Fills `lines`, and says how many subbands may hold more than zeros. `None` if the codes do not end by `end`.
    #[inline(always)]
    pub(super) fn read(
        &self,
        (bits, mut position, end): (&Bits, usize, usize),
        granule: &Granule,
        gains: &[f32; MOST_BANDS],
        lines: &mut [f32; GRANULE],
    ) -> Option<usize> {
        lines.fill(0.0);
        let (order, mut done) = (if granule.block == Block::Short { &self.short } else { &self.long }, 0);
        let [second, third] = granule.region_bands.map(|band| order.starts.get(band).copied().unwrap_or(GRANULE));
        for (number, until) in granule.pair_tables.into_iter().zip([second, third, GRANULE]) {
            let (table, until) = (self.tables.for_pairs(number), until.min(granule.pairs));
            let (pairs, coded) = (&order.pairs[done..until], (bits, position));
            position = match number.checked_sub(16) {
                None if table.is_all_zero() => position,
                None => self.read_pairs(coded, (table, 0), pairs, gains, lines),
                Some(nth) => self.read_pairs(coded, (table, ESCAPE_BITS[nth]), pairs, gains, lines),
            };
            done = until;
        }
        if position > end {
            return None;
        }
        let table = &self.tables.quads[granule.quad_table];
        for pairs in order.pairs[done..].as_chunks::<2>().0 {
            if position == end {
                break;
            }
            let word = bits.at(position);
            let code = table.find(word, word);
            position += usize::from(code.signed_bits);
            if position > end {
                // Some encoders leave part of a code here, which is dropped.
                return (position <= 8 * bits.len()).then(|| subbands_of(granule, done));
            }
            let mut signs = word << code.bits;
            for nth in 0..4 {
                let (pair, value) = (pairs[nth / 2], code.values[1] >> (3 - nth) & 1);
                let magnitude = f32::from(value) * gains[usize::from(pair.band) % MOST_BANDS];
                lines[usize::from(pair.places[nth % 2])] = signed(magnitude, signs);
                signs <<= value;
            }
            done += 2;
        }
        Some(subbands_of(granule, done))
    }

    /// Returns the position after them.
    #[inline(always)]
    fn read_pairs(
        &self,
        (bits, mut position): (&Bits, usize),
        (table, escape_bits): (&Table, u32),
        pairs: &[Pair],
        gains: &[f32; MOST_BANDS],
        lines: &mut [f32; GRANULE],
    ) -> usize {
        let mut early = bits.at(position);
        for pair in pairs {
            let word = bits.at(position);
            let (code, gain) = (table.find(early, word), gains[usize::from(pair.band) % MOST_BANDS]);
            let (mut rest, mut used) = (word << code.bits, u32::from(code.signed_bits));
            for nth in 0..2 {
                let mut value = usize::from(code.values[nth]);
                if escape_bits > 0 {
                    let more = escape_bits * u32::from(value == 15);
                    (value, rest, used) = (value + top(rest, more), rest << more, used + more);
                }
                lines[usize::from(pair.places[nth])] = signed(self.magnitudes[value] * gain, rest);
                rest <<= u32::from(value != 0);
            }
            // A pair has at most 47 bits, which leaves the ten that the next look-up starts with.
            (early, position) = (word << used, position + used as usize);
        }
        position
    }
}

#[inline(always)]
fn signed(magnitude: f32, word: u64) -> f32 {
    f32::from_bits(magnitude.to_bits() | ((word >> 63) as u32) << 31)
}

fn subbands_of(granule: &Granule, pairs: usize) -> usize {
    if granule.block == Block::Short { SUBBANDS } else { (2 * pairs).div_ceil(SLOTS) }
}

/// `factors` holds the first granule's, for the second to reuse.
#[inline(always)]
pub(super) fn read_scale_factors(bits: &mut Bits, kind: Kind, granule: &Granule, factors: &mut ScaleFactors) {
    let (code, short) = (granule.scale_factor_code as u32, granule.block == Block::Short);
    let either = |long_counts, short_counts| if short { short_counts } else { long_counts };
    let (counts, widths) = match (kind.is_mpeg1(), code) {
        (true, _) => (either([6, 5, 5, 5], [9; 4]), [0, 0, 1, 1].map(|half| SCALE_FACTOR_BITS[code as usize][half])),
        (_, ..400) => (either([6, 5, 5, 5], [9; 4]), [(code >> 4) / 5, (code >> 4) % 5, code >> 2 & 3, code & 3]),
        (_, ..500) => (either([6, 5, 7, 3], [9, 9, 12, 6]), [(code - 400) / 20, (code - 400) / 4 % 5, code & 3, 0]),
        _ => (either([11, 10, 0, 0], [18, 18, 0, 0]), [(code - 500) / 3, (code - 500) % 3, 0, 0]),
    };
    let mut band = 0;
    for ((count, width), reused) in counts.into_iter().zip(widths).zip(granule.reused) {
        if short || !reused {
            factors[band..band + count].fill_with(|| bits.read(width) as u8);
        }
        band += count;
    }
    factors[band..].fill(0);
}

/// What each band's values are multiplied by. Mid and side get their 1/√2 here.
#[inline(always)]
pub(super) fn gains(granule: &Granule, factors: &ScaleFactors, mid_side: bool) -> [f32; MOST_BANDS] {
    let (mut gains, step) = ([0.0; MOST_BANDS], if granule.coarse_scale { 4 } else { 2 });
    let (global, short) = (granule.global_gain - if mid_side { 212 } else { 210 }, granule.block == Block::Short);
    for band in 0..if short { 39 } else { 22 } {
        let lowered = match short {
            true => 8 * granule.window_gains[band % 3],
            false => step * i32::from(PREEMPHASIS[band]) * i32::from(granule.preemphasis),
        };
        let quarters = global - step * i32::from(factors[band]) - lowered;
        gains[band] = QUARTER_STEPS[quarters as usize % 4] * f32::from_bits((((quarters >> 2) + 127) as u32) << 23);
    }
    gains
}
