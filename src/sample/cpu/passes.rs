//! Passes over a row's keys. The plain loops here are shaped so that the compiler makes them SIMD.

use crate::sample::rule::key;
use crate::simd::{LANES, Lanes, prefetch};

/// Fills `maxima` with the greatest key at each place modulo its length, and returns the row's least key.
#[inline(always)]
pub(super) fn fold_maxima(values: &[f32], maxima: &mut [i32]) -> i32 {
    let mut least = i32::MAX;
    maxima.fill(i32::MIN);
    for run in values.chunks(maxima.len()) {
        for (most, &value) in maxima.iter_mut().zip(run) {
            *most = key(value).max(*most);
            least = least.min(key(value));
        }
    }
    least
}

#[inline(always)]
pub(super) fn extremes(keys: &[i32]) -> (i32, i32) {
    let (mut least, mut most) = (i32::MAX, i32::MIN);
    for &key in keys {
        (least, most) = (least.min(key), most.max(key));
    }
    (least, most)
}

#[inline(always)]
pub(super) fn count_above(keys: &[i32], bound: i32) -> usize {
    let mut count = 0u32;
    for &key in keys {
        count += u32::from(key > bound);
    }
    count as usize
}

/// A key that the `k` greatest reach, and at most `spare` others beside the ties of the `k`-th.
/// All of `keys` are within `low..=high`.
#[inline(always)]
pub(super) fn threshold(keys: &[i32], k: usize, spare: usize, mut low: i32, mut high: i32) -> i32 {
    while low < high {
        let middle = ((i64::from(low) + i64::from(high)) >> 1) as i32;
        let count = count_above(keys, middle);
        if count.wrapping_sub(k) <= spare {
            return middle + 1;
        }
        (low, high) = std::hint::select_unpredictable(count > k, (middle + 1, high), (low, middle));
    }
    low
}

/// Writes the keys from `bound` up, and their places, and returns how many they are. Both outputs are at least
/// `LANES` longer than `values`.
#[inline(always)]
pub(super) fn collect_from(
    lanes: impl Lanes,
    values: &[f32],
    bound: i32,
    keys: &mut [i32],
    places: &mut [i32],
) -> usize {
    const VECTORS: usize = 4;
    let ((runs, rest), mut count) = (values.as_chunks::<{ VECTORS * LANES }>(), 0);
    for (number, run) in runs.iter().enumerate() {
        prefetch(run, values.len()); // the next row
        let (mut found, mut masks) = ([[0; LANES]; VECTORS], [0; VECTORS]);
        for vector in 0..VECTORS {
            for lane in 0..LANES {
                found[vector][lane] = key(run[vector * LANES + lane]);
            }
            masks[vector] = lanes.above(found[vector], bound - 1);
        }
        if masks[0] | masks[1] | masks[2] | masks[3] == 0 {
            continue;
        }
        for vector in 0..VECTORS {
            let mut own = lanes.pack([0, 1, 2, 3, 4, 5, 6, 7], masks[vector]);
            for place in &mut own {
                *place += ((number * VECTORS + vector) * LANES) as i32;
            }
            keys[count..][..LANES].copy_from_slice(&lanes.pack(found[vector], masks[vector]));
            places[count..][..LANES].copy_from_slice(&own);
            count += masks[vector].count_ones() as usize;
        }
    }
    for (place, &value) in (values.len() - rest.len()..).zip(rest) {
        (keys[count], places[count]) = (key(value), place as i32);
        count += usize::from(key(value) >= bound);
    }
    count
}
