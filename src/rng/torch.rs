//! torch's CPU generator: MT19937 (Matsumoto and Nishimura, 1998), and torch's ways of drawing from it.

use std::fmt;

use crate::error::{Error, Result};
use crate::tensor::Tensor;

const WORDS: usize = 624;
const MIDDLE: usize = 397;
/// torch's state in 64-bit fields: the seed; the words left and a flag; the next word; the words; cached normal draws.
const STATE_FIELDS: usize = 3 + WORDS + 5;

/// The numbers of a `torch.Generator` on the CPU, bit for bit.
///
/// ```
/// let mut generator = rankwise::rng::Generator::manual_seed(42);
/// assert_eq!(generator.randperm(10), [2, 6, 1, 8, 4, 5, 0, 9, 3, 7]);
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Generator {
    seed: u64,
    state: Box<[u32; WORDS]>,
    /// `WORDS` once they are all used.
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
        Self { seed, state, next: WORDS }
    }

    /// The bytes of torch's `get_state`, for a checkpoint.
    pub fn state(&self) -> Tensor {
        let mut fields = vec![self.seed, (WORDS + 1 - self.next) as u64 | 1 << 32, self.next as u64];
        fields.extend(self.state.map(u64::from));
        fields.resize(STATE_FIELDS, 0);
        Tensor::vector(bytemuck::cast_slice::<_, u8>(&fields).to_vec())
    }

    /// From [`state`](Self::state), or from torch's `get_state`.
    pub fn from_state(state: &Tensor) -> Result<Self> {
        let refused = || Error::mismatch("a generator's state", "that of torch's CPU generator", format!("{state:?}"));
        let fields: [u64; STATE_FIELDS] = bytemuck::try_pod_read_unaligned(state.as_bytes()).map_err(|_| refused())?;
        let left @ 1..=WORDS = fields[1] as u32 as usize else { return Err(refused()) };
        let state = Box::new(std::array::from_fn(|place| fields[3 + place] as u32));
        Ok(Self { seed: fields[0], state, next: WORDS + 1 - left })
    }

    fn next_u32(&mut self) -> u32 {
        let state = &mut self.state;
        if self.next == WORDS {
            for place in 0..WORDS {
                let joined = state[place] & 0x8000_0000 | state[(place + 1) % WORDS] & 0x7fff_ffff;
                state[place] = state[(place + MIDDLE) % WORDS] ^ joined >> 1 ^ ((joined & 1) * 0x9908_b0df);
            }
            self.next = 0;
        }
        let mut word = state[self.next] ^ state[self.next] >> 11;
        self.next += 1;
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
        if len >= (u32::MAX / 20) as usize {
            let mut order = vec![0; len];
            self.shuffle_inside_out(&mut order);
            return order;
        }
        let mut order: Vec<usize> = (0..len).collect();
        for place in 0..len.saturating_sub(1) {
            order.swap(place, place + self.next_u32() as usize % (len - place));
        }
        order
    }

    /// torch's way for lengths at which 32 bits would show their bias.
    fn shuffle_inside_out(&mut self, order: &mut [usize]) {
        // Each move misses the processor's caches. With no drawing between them, many misses overlap.
        const AHEAD: usize = 256;
        let mut others = [0; AHEAD];
        for start in (0..order.len()).step_by(AHEAD) {
            let places = start..order.len().min(start + AHEAD);
            for place in places.clone() {
                others[place - start] = (self.next_u64() % (place as u64 + 1)) as usize;
            }
            for place in places {
                order[place] = order[others[place - start]];
                order[others[place - start]] = place;
            }
        }
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Generator").finish_non_exhaustive()
    }
}
