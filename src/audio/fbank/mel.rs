//! Kaldi's and Slaney's triangular mel filters, and the logarithm of what they let through.

use super::fft::POWER_GAIN;
use crate::error::{Error, Result};
use crate::simd::{F32x8, Lanes, splat};

const LOWEST_HERTZ: f32 = 20.0;

#[derive(Clone)]
pub(super) struct MelFilters {
    /// Each filter's first bin and its weights.
    filters: Vec<(usize, Vec<f32>)>,
    least_energy: f32,
}

/// In `f32` like Kaldi's, whose rounding decides the weights at a filter's edges.
fn mel(hertz: f32) -> f32 {
    1127.0 * (1.0 + hertz / 700.0).ln()
}

/// Slaney's scale is linear up to here, and then rises by 27 for each factor of 6.4.
const KNEE_HERTZ: f64 = 1000.0;
const KNEE_MEL: f64 = 15.0;

fn slaney_mel(hertz: f64) -> f64 {
    match hertz / KNEE_HERTZ {
        ratio @ ..1.0 => KNEE_MEL * ratio,
        ratio => KNEE_MEL + 27.0 * ratio.log(6.4),
    }
}

fn slaney_hertz(mel: f64) -> f64 {
    KNEE_HERTZ * if mel < KNEE_MEL { mel / KNEE_MEL } else { 6.4f64.powf((mel - KNEE_MEL) / 27.0) }
}

impl MelFilters {
    /// Triangles of height 1 on the mel scale, which end `margin` hertz below Nyquist.
    pub(super) fn kaldi(count: usize, sample_rate: u32, fft_size: usize, margin: f32) -> Result<Self> {
        let refused = |cause| Error::invalid(format!("{count} mel bins are too {cause} at {sample_rate} Hz"));
        if !(3..=fft_size / 2).contains(&count) {
            return Err(refused(if count < 3 { "few" } else { "many" }));
        }
        let (low, bin_width) = (mel(LOWEST_HERTZ), sample_rate as f32 / fft_size as f32);
        let spacing = (mel(sample_rate as f32 / 2.0 - margin) - low) / (count as f32 + 1.0);
        let bins: Vec<f32> = (0..fft_size / 2).map(|bin| mel(bin_width * bin as f32)).collect();
        let filter = |number: usize| {
            let [left, centre, right] = [0, 1, 2].map(|edge| low + (number + edge) as f32 * spacing);
            let first = bins.partition_point(|&mel| mel <= left);
            let weight = |&mel: &f32| match mel <= centre {
                true => (mel - left) / (centre - left) / POWER_GAIN,
                false => (right - mel) / (right - centre) / POWER_GAIN,
            };
            // Of 128 filters at 16 kHz, one covers no bin. Its feature is constant, as in fairseq2.
            (first, bins[first..].iter().take_while(|&&mel| mel < right).map(weight).collect())
        };
        Ok(Self { filters: (0..count).map(filter).collect(), least_energy: f32::EPSILON })
    }

    /// Triangles of area 1 in hertz, from 0 to Nyquist.
    pub(super) fn slaney(count: usize, sample_rate: u32, fft_size: usize, least_energy: f32) -> Self {
        let spacing = slaney_mel(f64::from(sample_rate) / 2.0) / (count + 1) as f64;
        let bins: Vec<f64> =
            (0..fft_size / 2).map(|bin| f64::from(sample_rate) * bin as f64 / fft_size as f64).collect();
        let filter = |number: usize| {
            let [left, centre, right] = [0, 1, 2].map(|edge| slaney_hertz((number + edge) as f64 * spacing));
            let first = bins.partition_point(|&hertz| hertz <= left);
            let height = 2.0 / (right - left) / f64::from(POWER_GAIN);
            let weight = |hertz: &f64| {
                (height * ((hertz - left) / (centre - left)).min((right - hertz) / (right - centre))) as f32
            };
            (first, bins[first..].iter().take_while(|&&hertz| hertz < right).map(weight).collect())
        };
        Self { filters: (0..count).map(filter).collect(), least_energy }
    }

    pub(super) fn count(&self) -> usize {
        self.filters.len()
    }

    #[inline(always)]
    pub(super) fn log_energies(&self, s: impl Lanes, power: &[F32x8], out: &mut [F32x8]) {
        for ((first, weights), out) in self.filters.iter().zip(&mut *out) {
            let mut energy = splat(0.0);
            for (&weight, &power) in weights.iter().zip(&power[*first..]) {
                energy = s.mul_add(splat(weight), power, energy);
            }
            *out = energy;
        }
        for out in out {
            *out = log(s, s.max(*out, splat(self.least_energy)));
        }
    }
}

/// `ln m = 2 atanh z`, with `z = (m - 1) / (m + 1)`. As `|z| < 0.172`, four terms of the series leave 3e-8.
#[inline(always)]
fn log(s: impl Lanes, x: F32x8) -> F32x8 {
    let (mantissa, exponent) = s.split_exponent(x);
    let z = s.div(s.sub(mantissa, splat(1.0)), s.add(mantissa, splat(1.0)));
    let (square, mut series) = (s.mul(z, z), splat(2.0 / 7.0));
    for coefficient in [2.0 / 5.0, 2.0 / 3.0, 2.0] {
        series = s.mul_add(series, square, splat(coefficient));
    }
    s.mul_add(exponent, splat(std::f32::consts::LN_2), s.mul(series, z))
}
