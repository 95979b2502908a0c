//! The pieces of the sampling rule that every path shares. `reference.rs` puts them together in scalar code.

use super::fault::RowFault;
use super::math::exp2;

pub(super) const MOST_TOKENS: usize = 1 << 23;
/// Top-p tries so many draws from all that top-k left, before it works out the set that it keeps.
pub(super) const TRIES: u32 = 8;
/// The mass of a row's greatest weight is at least this, unless that weight is subnormal.
pub(super) const FULL_SCALE: u64 = 1 << 39;
const INFINITY_KEY: i32 = 0x7f80_0000;
const EXPONENT_OF_ONE: i32 = 127;

/// An integer that orders as `value` does, with -0 as 0.
#[inline(always)]
pub(super) fn key(value: f32) -> i32 {
    mirror(value.to_bits() as i32)
}

#[inline(always)]
pub(super) fn value(key: i32) -> f32 {
    f32::from_bits(mirror(key) as u32)
}

#[inline(always)]
fn mirror(bits: i32) -> i32 {
    if bits < 0 { i32::MIN.wrapping_sub(bits) } else { bits }
}

/// The biased exponent of a weight, which is 1 for subnormal ones.
pub(super) fn exponent(weight: f32) -> i32 {
    (weight.abs().to_bits() as i32 >> 23).max(1)
}

/// `weight * 2^(166 - top)`, to the nearest integer with ties to even; `top` is the greatest weight's exponent.
pub(super) fn mass(weight: f32, top: i32) -> u64 {
    let own = exponent(weight);
    let scaled = u64::from(weight.abs().to_bits() - ((own as u32 - 1) << 23)) << 17;
    let shift = (top - own + 1).min(63);
    (scaled + (1 << (shift - 1)) - 1 + (scaled >> shift & 1)) >> shift
}

/// A number below `total`, from 64 random bits.
pub(super) fn pick(bits: u64, total: u64) -> u64 {
    ((u128::from(bits) * u128::from(total)) >> 64) as u64
}

/// One row's parameters.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    /// `None` where the input is weights.
    pub(super) temperature: Option<f32>,
    pub(super) top_k: u32,
    pub(super) top_p: f32,
    /// Several draws without replacement.
    pub(super) distinct: bool,
}

pub(super) fn is_temperature(temperature: f32) -> bool {
    (0..INFINITY_KEY).contains(&key(temperature))
}

pub(super) fn is_share(p: f32) -> bool {
    (0..=key(1.0)).contains(&key(p))
}

impl Settings {
    /// Judges a row by its least and greatest keys.
    pub(super) fn check(&self, least: i32, most: i32) -> Result<(), RowFault> {
        let logits = self.temperature.is_some();
        match () {
            () if !self.temperature.is_none_or(is_temperature) || self.top_k == 0 || !is_share(self.top_p) => {
                Err(RowFault::Parameter)
            }
            () if most > INFINITY_KEY || least < -INFINITY_KEY => Err(RowFault::NotANumber),
            () if most == INFINITY_KEY => Err(RowFault::Infinite),
            () if !logits && least < 0 => Err(RowFault::Negative),
            () if most == if logits { -INFINITY_KEY } else { 0 } => Err(RowFault::NoMass),
            () => Ok(()),
        }
    }

    pub(super) fn is_greedy(&self) -> bool {
        self.temperature.is_some_and(|temperature| key(temperature) == 0)
    }

    /// The most mass that may be ahead of a token that top-p keeps.
    pub(super) fn limit(&self, total: u64) -> u64 {
        pick((self.top_p * (1u64 << 63) as f32) as u64, 2 * total)
    }
}

/// Turns logits into weights, of which the greatest is 1.
#[derive(Clone, Copy)]
pub(super) struct Softener {
    most: f32,
    scale: f32,
}

impl Softener {
    pub(super) const TOP: i32 = EXPONENT_OF_ONE;

    pub(super) fn new(most: i32, temperature: f32) -> Self {
        // Within these bounds no subnormal number can affect a weight.
        let (coldest, hottest) = (1.0 / (1u64 << 60) as f32, (1u64 << 60) as f32);
        Self { most: value(most), scale: std::f32::consts::LOG2_E / temperature.clamp(coldest, hottest) }
    }

    #[inline(always)]
    pub(super) fn weight(self, key: i32) -> f32 {
        exp2((value(key) - self.most) * self.scale)
    }
}
