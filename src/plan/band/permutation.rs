//! A keyed permutation that can be read at any place, in no memory.

use crate::rng::Stream;

/// Up to here a Feistel network's halves are too narrow to mix well, and a whole shuffle is as quick.
const MOST_SHUFFLED: u64 = 64;
const ROUNDS: u64 = 12;

/// A permutation of `0..len`, for any `len` up to 2^32.
#[derive(Clone, Copy, Debug)]
pub(super) struct Permutation {
    key: u64,
    len: u64,
}

impl Permutation {
    /// `seed` and `path` name it, as they do a [`Stream`].
    pub(super) fn new(seed: u64, path: &[u64], len: u64) -> Self {
        Self { key: Stream::new(seed, path).next_u64(), len }
    }

    /// `place` must be under `len`.
    pub(super) fn at(self, place: u64) -> u64 {
        if self.len <= MOST_SHUFFLED {
            return self.through_swaps(place);
        }
        // The network permutes a power of two. Going round again until the value is in range permutes the range.
        let mut value = self.through_network(place);
        while value >= self.len {
            value = self.through_network(value);
        }
        value
    }

    /// Follows one item through a Fisher-Yates shuffle.
    fn through_swaps(self, place: u64) -> u64 {
        (1..self.len).fold(place, |place, last| match ((self.random(last) >> 32) * (last + 1)) >> 32 {
            other if place == last => other,
            other if place == other => last,
            _ => place,
        })
    }

    fn through_network(self, value: u64) -> u64 {
        let bits = (self.len - 1).ilog2() + 1;
        let low_bits = bits / 2;
        let (low_mask, high_mask) = ((1 << low_bits) - 1, (1 << (bits - low_bits)) - 1);
        let (mut low, mut high) = (value & low_mask, value >> low_bits);
        for round in (0..ROUNDS).step_by(2) {
            low ^= self.random((round << 32) | high) & low_mask;
            high ^= self.random(((round + 1) << 32) | low) & high_mask;
        }
        (high << low_bits) | low
    }

    /// Number `index` of SplitMix64 (Steele, Lea and Flood, 2014). A row needs dozens, and Philox's cost far more.
    fn random(self, index: u64) -> u64 {
        let state = self.key.wrapping_add(index.wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let state = (state ^ (state >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let state = (state ^ (state >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        state ^ (state >> 31)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// Fails unless all `kinds` of outcome are as likely, by Pearson's test at five standard deviations.
    fn assert_even(kinds: u64, outcome: &dyn Fn(u64) -> u64) {
        const EACH: u64 = 20;
        let mut counts = HashMap::<u64, f64>::new();
        (0..kinds * EACH).for_each(|seed| *counts.entry(outcome(seed)).or_default() += 1.0);
        let statistic = counts.values().map(|count| count * count / EACH as f64).sum::<f64>() - (kinds * EACH) as f64;
        let freedom = (kinds - 1) as f64;
        assert!(statistic < freedom + 5.0 * (2.0 * freedom).sqrt(), "{statistic} for {kinds} kinds");
    }

    #[test]
    fn every_place_comes_once() {
        for len in (0..300).chain([1023, 1024, 1025, 70_001]) {
            let permutation = Permutation::new(len, &[], len);
            let mut all: Vec<u64> = (0..len).map(|place| permutation.at(place)).collect();
            all.sort_unstable();
            assert!(all.into_iter().eq(0..len));
        }
    }

    #[test]
    fn every_order_of_a_few_is_as_likely() {
        for len in 2..=6 {
            assert_even((1..=len).product(), &|seed| {
                (0..len).fold(0, |order, place| order * len + Permutation::new(seed, &[], len).at(place))
            });
        }
    }

    #[test]
    fn two_places_go_their_own_ways() {
        for (len, other) in [(64, 1), (65, 1), (65, 64), (128, 1), (128, 8), (129, 16)] {
            assert_even(len * (len - 1), &|seed| {
                let permutation = Permutation::new(seed, &[], len);
                permutation.at(0) * len + permutation.at(other)
            });
        }
    }
}
