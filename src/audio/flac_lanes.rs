//! FLAC's subframes (RFC 9639), eight at a time.
//!
//! Each sample is predicted from those before it, so one subframe is a single chain of multiplications. Subframes do
//! not depend on each other, so eight of them run side by side in the lanes of a vector.

use super::flac_bits::Bits;
use crate::simd::{LANES, Lanes};

const MOST_ORDER: usize = 32;
/// The fixed predictors' weights, from the latest sample back.
const FIXED: [&[i32]; 5] = [&[], &[1], &[2, -1], &[3, -3, 1], &[4, -6, 4, -1]];

type Lane<T> = [T; LANES];

#[derive(Default)]
pub(super) struct Subframes {
    /// Each one's residuals, until they are restored to samples.
    planes: Lane<Vec<i32>>,
    /// The same, side by side.
    values: Vec<Lane<i32>>,
    weights: [Lane<i32>; MOST_ORDER],
    shifts: Lane<u32>,
    orders: Lane<usize>,
    /// The low bits that are zero in every sample, and are not stored.
    wasted: Lane<u32>,
    /// The subframes that have been read, and the samples of the longest.
    pub(super) used: usize,
    longest: usize,
    /// A prediction may not fit 32 bits.
    is_wide: bool,
}

impl Subframes {
    pub(super) fn clear(&mut self) {
        let (planes, values) = (std::mem::take(&mut self.planes), std::mem::take(&mut self.values));
        *self = Self { planes, values, ..Self::default() };
    }

    /// Reads a subframe of `len` samples, each of up to 25 bits, into the next lane. `None` if it is malformed.
    #[inline(always)]
    pub(super) fn read(&mut self, bits: &mut Bits, len: usize, sample_bits: u32) -> Option<()> {
        let lane = self.used % LANES;
        (self.used, self.longest) = (self.used + 1, self.longest.max(len));
        if self.values.len() < len {
            self.values.resize(len.next_multiple_of(LANES), [0; LANES]);
            self.planes.iter_mut().for_each(|plane| plane.resize(len.next_multiple_of(LANES), 0));
        }
        let (kind, values) = (bits.unsigned(7) as usize, &mut self.planes[lane][..len]);
        self.wasted[lane] = if bits.unsigned(1) == 1 { bits.unary()? + 1 } else { 0 };
        let sample_bits = sample_bits.checked_sub(self.wasted[lane]).filter(|&bits| bits > 0)?;
        let order = match kind {
            0 => {
                values.fill(bits.signed(sample_bits));
                return Some(());
            }
            1 => len,
            8..=12 => kind - 8,
            32..=63 => kind - 31,
            _ => return None,
        };
        values.get_mut(..order)?.iter_mut().for_each(|value| *value = bits.signed(sample_bits));
        match kind {
            1 => return Some(()),
            8..=12 => self.weights.iter_mut().zip(FIXED[order]).for_each(|(weight, &fixed)| weight[lane] = fixed),
            _ => {
                let precision = Some(bits.unsigned(4) + 1).filter(|&precision| precision < 16)?;
                self.shifts[lane] = bits.signed(5).try_into().ok()?;
                self.weights[..order].iter_mut().for_each(|weight| weight[lane] = bits.signed(precision));
            }
        }
        let reach: u64 = self.weights[..order].iter().map(|weight| u64::from(weight[lane].unsigned_abs())).sum();
        self.is_wide |= reach << (sample_bits - 1) >= 1 << 31;
        self.orders[lane] = order;
        read_residuals(bits, values, order)
    }

    /// Turns every lane's residuals into samples.
    #[inline(always)]
    pub(super) fn restore(&mut self, simd: impl Lanes) {
        let tiles = self.longest.div_ceil(LANES);
        let planes = self.planes.each_ref().map(|plane| &plane.as_chunks::<LANES>().0[..tiles]);
        for (number, tile) in self.values.as_chunks_mut::<LANES>().0[..tiles].iter_mut().enumerate() {
            let mut rows = [[0; LANES]; LANES];
            rows.iter_mut().zip(planes).for_each(|(row, plane)| *row = plane[number]);
            *tile = bytemuck::cast(simd.transpose(bytemuck::cast(rows)));
        }
        match (self.orders.into_iter().max().unwrap_or(0), self.is_wide) {
            (..=8, false) => self.restore_up_to::<8, false>(),
            (..=12, false) => self.restore_up_to::<12, false>(),
            (_, false) => self.restore_up_to::<MOST_ORDER, false>(),
            (..=12, true) => self.restore_up_to::<12, true>(),
            (_, true) => self.restore_up_to::<MOST_ORDER, true>(),
        }
        let mut planes = self.planes.each_mut().map(|plane| &mut plane.as_chunks_mut::<LANES>().0[..tiles]);
        for (number, tile) in self.values.as_chunks::<LANES>().0[..tiles].iter().enumerate() {
            let rows: Lane<Lane<i32>> = bytemuck::cast(simd.transpose(bytemuck::cast(*tile)));
            planes.iter_mut().zip(rows).for_each(|(plane, row)| plane[number] = row);
        }
        for (plane, &wasted) in self.planes.iter_mut().zip(&self.wasted).filter(|(_, wasted)| **wasted > 0) {
            plane[..self.longest].iter_mut().for_each(|sample| *sample <<= wasted);
        }
    }

    /// A lane that is unused, or is past its subframe's end, holds nonsense; so all arithmetic wraps.
    #[inline(always)]
    fn restore_up_to<const ORDER: usize, const WIDE: bool>(&mut self) {
        let (values, weights, shifts) = (&mut self.values[..self.longest], &self.weights, self.shifts);
        for (lane, &order) in self.orders.iter().enumerate() {
            for place in order..values.len().min(ORDER) {
                let terms = (0..order).map(|back| wide(weights[back][lane], values[place - 1 - back][lane]));
                values[place][lane] = values[place][lane].wrapping_add((terms.sum::<i64>() >> shifts[lane]) as i32);
            }
        }
        for place in ORDER..values.len() {
            let (mut sums, mut wide_sums) = ([0i32; LANES], [0i64; LANES]);
            let (mut value, before) = (values[place], &values[place - ORDER..][..ORDER]);
            for (weight, earlier) in weights[..ORDER].iter().rev().zip(before) {
                for lane in 0..LANES {
                    match WIDE {
                        true => wide_sums[lane] += wide(weight[lane], earlier[lane]),
                        false => sums[lane] = sums[lane].wrapping_add(weight[lane].wrapping_mul(earlier[lane])),
                    }
                }
            }
            for lane in 0..LANES {
                let predicted =
                    if WIDE { (wide_sums[lane] >> shifts[lane]) as i32 } else { sums[lane] >> shifts[lane] };
                value[lane] = value[lane].wrapping_add(predicted);
            }
            values[place] = value;
        }
    }

    /// Each lane's samples, once they are restored, and nonsense after those.
    pub(super) fn planes(&self) -> &[Vec<i32>] {
        &self.planes
    }
}

#[inline(always)]
fn wide(weight: i32, sample: i32) -> i64 {
    i64::from(weight) * i64::from(sample)
}

#[inline(always)]
fn read_residuals(bits: &mut Bits, values: &mut [i32], order: usize) -> Option<()> {
    let code_bits = Some(bits.unsigned(2) + 4).filter(|&bits| bits <= 5)?;
    let partitions = 1 << bits.unsigned(4);
    let len = Some(values.len() / partitions).filter(|&len| len * partitions == values.len() && len >= order)?;
    for (number, partition) in values.chunks_exact_mut(len).enumerate() {
        let partition = &mut partition[if number == 0 { order } else { 0 }..];
        match bits.unsigned(code_bits) {
            escape if escape == (1 << code_bits) - 1 => {
                let width = bits.unsigned(5);
                partition.iter_mut().for_each(|value| *value = bits.signed(width));
            }
            low_bits => bits.rice(low_bits, partition)?,
        }
    }
    Some(())
}
