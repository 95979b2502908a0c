//! torch's CPU generator: MT19937 (Matsumoto and Nishimura, 1998), and torch's ways of drawing from it.

use std::fmt;

const WORDS: usize = 624;
const MIDDLE: usize = 397;

/// The numbers of a `torch.Generator` on the CPU, bit for bit.
///
/// ```
/// let mut generator = rankwise::rng::Generator::manual_seed(42);
/// assert_eq!(generator.randperm(10), [2, 6, 1, 8, 4, 5, 0, 9, 3, 7]);
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Generator {
    state: Box<[u32; WORDS]>,
    next: usize,
}

impl Generator {
    /// As in torch, only the low 32 bits of `seed` count.
    pub fn manual_seed(seed: u64) -> Self {
        let mut state = Box::new([seed as u32; WORDS]);
        for place in 1..WORDS {
            let previous = state[place - 1];
            state[place] = (previous ^ previous >> 30).wrapping_mul(1_812_433_253).wrapping_add(place as u32);
        }
        Self { state, next: 0 }
    }

    fn next_u32(&mut self) -> u32 {
        let (place, state) = (self.next, &mut self.state);
        self.next = (place + 1) % WORDS;
        let joined = state[place] & 0x8000_0000 | state[self.next] & 0x7fff_ffff;
        state[place] = state[(place + MIDDLE) % WORDS] ^ joined >> 1 ^ ((joined & 1) * 0x9908_b0df);
        let mut word = state[place] ^ state[place] >> 11;
        word ^= word << 7 & 0x9d2c_5680;
        word ^= word << 15 & 0xefc6_0000;
        word ^ word >> 18
    }

    /// Two draws, of which the first is the high half.
    pub fn next_u64(&mut self) -> u64 {
        u64::from(self.next_u32()) << 32 | u64::from(self.next_u32())
    }

    /// `torch.rand(len)`.
    pub fn rand(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| (self.next_u32() & 0xff_ffff) as f32 / 16_777_216.0).collect()
    }

    /// `torch.randperm(len)`.
    pub fn randperm(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..len).collect();
        if len < (u32::MAX / 20) as usize {
            for place in 0..len.saturating_sub(1) {
                order.swap(place, place + self.next_u32() as usize % (len - place));
            }
        } else {
            // Here 32 bits would show their bias, so torch shuffles another way.
            for place in 0..len {
                order.swap(place, (self.next_u64() % (place as u64 + 1)) as usize);
            }
        }
        order
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Generator").finish_non_exhaustive()
    }
}
