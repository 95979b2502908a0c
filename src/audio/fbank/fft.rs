//! The power spectra of eight real signals at once. Even and odd samples are packed as one complex signal of half the
//! length.

use crate::audio::fft::{Complex, Transform, add, place, root, rotate, sub};
use crate::simd::{F32x8, Lanes};

/// The power that [`Fft::power`] gives is this many times too large; the mel weights take it out for nothing.
pub(super) const POWER_GAIN: f32 = 4.0;

#[derive(Clone)]
pub(super) struct Fft {
    transform: Transform,
    /// For bins `k` up to a quarter of the size: where `k` and its mirror are, and the twiddle that parts them.
    unpacking: Vec<([u32; 2], [f32; 2])>,
}

impl Fft {
    /// For real signals of `size` samples: a power of two from 8 up, times any power of five.
    pub(super) fn new(size: usize) -> Self {
        let points = size / 2;
        let places = |bin: usize| [bin, points - bin].map(|bin| place(bin % points, points) as u32);
        let unpacking = (0..=points / 2).map(|bin| (places(bin), root(bin, size))).collect();
        Self { transform: Transform::new(points), unpacking }
    }

    /// Destroys `signal`, and fills `power`, which has one element more, with the bins from 0 to Nyquist.
    #[inline(always)]
    pub(super) fn power(&self, s: impl Lanes, signal: &mut [Complex], power: &mut [F32x8]) {
        self.transform.run(s, signal);
        let points = signal.len();
        for (bin, &([place, mirror], twiddle)) in self.unpacking.iter().enumerate() {
            let ([a_re, a_im], [b_re, b_im]) = (signal[place as usize], signal[mirror as usize]);
            let even = [s.add(a_re, b_re), s.sub(a_im, b_im)];
            let odd = rotate(s, [s.add(a_im, b_im), s.sub(b_re, a_re)], twiddle);
            power[bin] = norm(s, add(s, even, odd));
            power[points - bin] = norm(s, sub(s, even, odd));
        }
    }
}

#[inline(always)]
fn norm(s: impl Lanes, [re, im]: Complex) -> F32x8 {
    s.mul_add(re, re, s.mul(im, im))
}
