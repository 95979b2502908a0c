//! Philox4x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3", 2011).

const MULTIPLIERS: [u64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];

#[inline(always)]
pub(crate) fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let (low, high) = (MULTIPLIERS[0] * u64::from(counter[0]), MULTIPLIERS[1] * u64::from(counter[2]));
        counter = [
            (high >> 32) as u32 ^ counter[1] ^ key[0],
            high as u32,
            (low >> 32) as u32 ^ counter[3] ^ key[1],
            low as u32,
        ];
        key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
    }
    counter
}

#[inline(always)]
pub(crate) fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

/// An endless run of Philox4x32-10 numbers, named by a seed and a path such as `[purpose, epoch, row]`.
///
/// Streams with different names are independent, and a name gives the same numbers in every release.
#[derive(Clone, Debug)]
pub struct Stream {
    key: [u32; 2],
    block: u64,
    spare: Option<u64>,
}

impl Stream {
    /// The start of the stream with this name.
    pub fn new(seed: u64, path: &[u64]) -> Self {
        // Each part of the path is hashed into the key, so that no two (seed, epoch) pairs meet as `seed + epoch` does.
        let key = path.iter().fold(halves(seed), |key, &part| {
            let [low, high] = halves(part);
            let [first, second, ..] = philox([low, high, 0, u32::MAX], key);
            [first, second]
        });
        Self { key, block: 0, spare: None }
    }

    /// The next 64 bits.
    pub fn next_u64(&mut self) -> u64 {
        self.spare.take().unwrap_or_else(|| {
            let [low, high] = halves(self.block);
            let words = philox([low, high, 0, 0], self.key).map(u64::from);
            self.block += 1;
            self.spare = Some(words[2] | words[3] << 32);
            words[0] | words[1] << 32
        })
    }

    /// Uniform in `0..bound`, to within `bound / 2^64`.
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.next_u64()) * u128::from(bound)) >> 64) as u64
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last as u64 + 1) as usize);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random123_known_answers() {
        assert_eq!(philox([0; 4], [0; 2]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        assert_eq!(philox([!0; 4], [!0; 2]), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
        assert_eq!(
            philox([0x243f_6a88, 0x85a3_08d3, 0x1319_8a2e, 0x0370_7344], [0xa409_3822, 0x299f_31d0]),
            [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1]
        );
    }

    #[test]
    fn seed_and_epoch_do_not_trade_places() {
        assert_ne!(Stream::new(1, &[2]).next_u64(), Stream::new(2, &[1]).next_u64());
    }
}
