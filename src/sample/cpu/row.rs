//! One row, in a few passes and with no sort.

use std::cmp::Reverse;

use super::masses::{LEAST_TOP, PrefixSums, UNIT_TOP, is_within, sum_above};
use super::passes::{collect_from, count_above, extremes, fold_maxima, threshold};
use crate::sample::fault::RowFault;
use crate::sample::rule::{FULL_SCALE, Settings, Softener, TRIES, exponent, key, mass, pick, value};
use crate::simd::{Kernel, LANES, Lanes};

const LEAST_GROUPS: usize = 256;

/// A few rows' worth, which a thread keeps from call to call.
#[derive(Default)]
pub(in crate::sample) struct Scratch {
    maxima: Vec<i32>,
    keys: Vec<i32>,
    places: Vec<i32>,
    weights: Vec<f32>,
    sums: PrefixSums,
    nucleus: Nucleus,
}

pub(in crate::sample) struct Row<'a> {
    pub(in crate::sample) values: &'a [f32],
    pub(in crate::sample) settings: Settings,
    /// The random bits of a draw and an attempt.
    pub(in crate::sample) bits: &'a dyn Fn(usize, u32) -> u64,
    pub(in crate::sample) scratch: &'a mut Scratch,
    pub(in crate::sample) tokens: &'a mut [i64],
}

/// The first `len` of `scratch`, with unspecified content.
fn room<T: Copy + Default>(scratch: &mut Vec<T>, len: usize) -> &mut [T] {
    scratch.resize(len.max(scratch.len()), T::default());
    &mut scratch[..len]
}

impl Kernel for Row<'_> {
    type Output = Result<(), RowFault>;

    #[inline(always)]
    fn run(self, lanes: impl Lanes) -> Self::Output {
        let Self { values, settings, bits, scratch, tokens } = self;
        let (len, k) = (values.len(), settings.top_k as usize);
        let groups = if k < len { (2 * k).next_multiple_of(LEAST_GROUPS / 4) } else { 0 };
        let maxima = room(&mut scratch.maxima, groups.max(LEAST_GROUPS).min(len));
        let least = fold_maxima(values, maxima);
        let (least_maximum, most) = extremes(maxima);
        settings.check(least, most)?;
        if settings.is_greedy() {
            tokens.fill(values.iter().take_while(|&&value| key(value) != most).count() as i64);
            return Ok(());
        }
        if settings.distinct {
            return without_replacement(values, bits, scratch, tokens);
        }

        // The bits of a weight serve as its key: -0 is then out of order, but has no mass.
        let (mut keys, mut places, mut least_kept) = (bytemuck::cast_slice(values), None, least);
        if k < len {
            // The k-th greatest of the groups' maxima is a close bound from below, so little more than k pass it.
            let bound = threshold(maxima, k, k / 8, least_maximum, most);
            let (found, at) = (room(&mut scratch.keys, len + LANES), room(&mut scratch.places, len + LANES));
            let count = collect_from(lanes, values, bound, found, at);
            (keys, places) = (&found[..count], Some(&at[..count]));
            least_kept = if count == k { bound } else { threshold(keys, k, 0, bound, most) };
        } else if settings.temperature.is_some() {
            let all = room(&mut scratch.keys, len);
            for (slot, &value) in all.iter_mut().zip(values) {
                *slot = key(value);
            }
            keys = all;
        }

        let (top, store) = (exponent(value(most)), &mut scratch.weights);
        let (weights, top) = match settings.temperature.map(|temperature| Softener::new(most, temperature)) {
            Some(softener) => {
                let weights = room(store, keys.len());
                for (weight, &key) in weights.iter_mut().zip(keys) {
                    *weight =
                        f32::from_bits(softener.weight(key).to_bits() & u32::from(key >= least_kept).wrapping_neg());
                }
                (&*weights, Softener::TOP)
            }
            None if places.is_none() && top >= LEAST_TOP => (values, top),
            None => {
                let weights = room(store, keys.len());
                for (weight, &key) in weights.iter_mut().zip(keys) {
                    *weight = f32::from_bits(if key >= least_kept { key as u32 } else { 0 });
                }
                let top = enlarge_if_tiny(weights, top);
                (&*weights, top)
            }
        };
        scratch.sums.fill(weights, top);

        let candidates = Candidates { keys, weights, top, most, limit: settings.limit(scratch.sums.total()) };
        for (number, token) in tokens.iter_mut().enumerate() {
            let drawn = candidates.draw(&scratch.sums, &mut scratch.nucleus, &|attempt| bits(number, attempt));
            *token = places.map_or(drawn as i64, |places| places[drawn].into());
        }
        Ok(())
    }
}

/// Replaces weights that are too small for the SIMD sums with their masses, which an `f32` holds exactly.
fn enlarge_if_tiny(weights: &mut [f32], top: i32) -> i32 {
    if top >= LEAST_TOP {
        return top;
    }
    weights.iter_mut().for_each(|weight| *weight = mass(*weight, top) as f32);
    UNIT_TOP
}

/// What top-k left, in the order of the tokens.
struct Candidates<'a> {
    keys: &'a [i32],
    weights: &'a [f32],
    top: i32,
    most: i32,
    limit: u64,
}

/// The candidates that top-p may keep.
#[derive(Default)]
struct Nucleus {
    keys: Vec<i32>,
    weights: Vec<f32>,
}

impl Candidates<'_> {
    #[inline(always)]
    fn draw(&self, sums: &PrefixSums, nucleus: &mut Nucleus, bits: &dyn Fn(u32) -> u64) -> usize {
        let Self { keys, weights, top, limit, .. } = *self;
        let mut best_refused = (i32::MIN, Reverse(0));
        for attempt in 0..TRIES {
            let drawn = sums.draw(weights, bits(attempt));
            if limit == sums.total() {
                return drawn;
            }
            // Whatever stands behind a refused token is refused too.
            if (keys[drawn], Reverse(drawn)) > best_refused {
                if is_within(keys, weights, top, drawn, limit) {
                    return drawn;
                }
                best_refused = (keys[drawn], Reverse(drawn));
            }
        }
        self.draw_from_kept(best_refused.0, nucleus, bits(TRIES))
    }

    /// No key below `low` is kept.
    #[inline(always)]
    fn draw_from_kept(&self, mut low: i32, nucleus: &mut Nucleus, bits: u64) -> usize {
        let Self { keys, weights, top, most: mut high, limit } = *self;
        nucleus.keys.clear();
        nucleus.weights.clear();
        for (&key, &weight) in keys.iter().zip(weights).filter(|(key, _)| **key >= low) {
            nucleus.keys.push(key);
            nucleus.weights.push(weight);
        }
        // The least key with no more than the limit above it. Its first ties are the last tokens kept.
        let mut above = 0;
        while low < high {
            let middle = ((i64::from(low) + i64::from(high)) >> 1) as i32;
            match sum_above(&nucleus.keys, &nucleus.weights, top, middle) {
                found if found <= limit => (high, above) = (middle, found),
                _ => low = middle + 1,
            }
        }
        let each = mass(nucleus.weights[nucleus.keys.iter().take_while(|&&key| key != low).count()], top);
        let mut ties = (limit - above) / each + 1;
        let mut left = pick(bits, above + ties * each);
        for (place, &key) in keys.iter().enumerate() {
            if key > low || (key == low && ties > 0) {
                ties -= u64::from(key == low);
                match left.checked_sub(mass(weights[place], top)) {
                    Some(after) => left = after,
                    None => return place,
                }
            }
        }
        unreachable!("a pick is below its total")
    }
}

#[inline(always)]
fn without_replacement(
    values: &[f32],
    bits: &dyn Fn(usize, u32) -> u64,
    scratch: &mut Scratch,
    tokens: &mut [i64],
) -> Result<(), RowFault> {
    let (left, weights) = (room(&mut scratch.keys, values.len()), room(&mut scratch.weights, values.len()));
    left.copy_from_slice(bytemuck::cast_slice(values));
    if count_above(left, 0) < tokens.len() {
        return Err(RowFault::TooFewTokens);
    }
    let mut top = 0;
    for (number, token) in tokens.iter_mut().enumerate() {
        // At an exponent of 1 the masses are exact, so scaling again would change nothing.
        if number == 0 || (scratch.sums.total() < FULL_SCALE && top > 1) {
            top = exponent(value(extremes(left).1));
            weights.copy_from_slice(bytemuck::cast_slice(left));
            let scaled_top = enlarge_if_tiny(weights, top);
            scratch.sums.fill(weights, scaled_top);
        }
        let drawn = scratch.sums.draw(weights, bits(number, 0));
        scratch.sums.remove(weights, drawn);
        (left[drawn], *token) = (0, drawn as i64);
    }
    Ok(())
}
