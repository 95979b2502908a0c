use std::f64::consts::TAU;

use super::*;
use crate::rng::Stream;

fn noise(len: usize) -> Vec<f32> {
    let mut stream = Stream::new(1, &[]);
    (0..len).map(|index| (stream.below(2000) as f32 - 900.0) / 9000.0 + (index as f32 * 0.3).sin() / 4.0).collect()
}

/// The bins from 0 to Nyquist of a plain discrete Fourier transform.
fn plain_power(signal: &[f64], size: usize) -> Vec<f64> {
    let power = |bin: usize| {
        let part = |wave: fn(f64) -> f64| -> f64 {
            signal.iter().enumerate().map(|(index, x)| x * wave(TAU * (bin * index) as f64 / size as f64)).sum()
        };
        part(f64::cos).powi(2) + part(f64::sin).powi(2)
    };
    (0..=size / 2).map(power).collect()
}

/// The recipe in `f64`.
fn by_definition(frame: &[f32], rate: f64, bins: usize) -> Vec<f64> {
    let (len, size) = (frame.len(), frame.len().next_power_of_two());
    let mean = frame.iter().map(|&sample| f64::from(sample)).sum::<f64>() / len as f64;
    let centred = |index: usize| (f64::from(frame[index]) - mean) * 32_768.0;
    let window = |index: usize| (0.5 - 0.5 * (TAU * index as f64 / (len - 1) as f64).cos()).powf(0.85);
    let signal: Vec<f64> = (0..len).map(|i| (centred(i) - 0.97 * centred(i.saturating_sub(1))) * window(i)).collect();
    let power = plain_power(&signal, size);
    let mel = |hertz: f64| 1127.0 * (hertz / 700.0).ln_1p();
    let place = |bin: usize| {
        (mel(rate * bin as f64 / size as f64) - mel(20.0)) / (mel(rate / 2.0) - mel(20.0)) * (bins + 1) as f64
    };
    let weight = |filter: usize, bin: usize| (1.0 - (place(bin) - (filter + 1) as f64).abs()).max(0.0);
    (0..bins).map(|filter| (0..size / 2).map(|bin| weight(filter, bin) * power[bin]).sum::<f64>().ln()).collect()
}

#[test]
fn every_instruction_set_follows_the_definition() {
    for (sample_rate, num_mel_bins, len, shift) in
        [(16_000, 80, 400, 160), (8_000, 23, 200, 80), (22_050, 40, 551, 220)]
    {
        let samples = noise(len + 10 * shift + 7);
        let options = FbankOptions { sample_rate, num_mel_bins, standardize: false, ..Default::default() };
        for instructions in InstructionSet::available() {
            let fbank = Fbank { instructions, ..Fbank::new(&options).unwrap() };
            let features = fbank.compute(&samples, DType::F32).unwrap();
            assert_eq!(features.shape(), [11, num_mel_bins]);
            for frame in [0, 7, 10] {
                let expected = by_definition(&samples[frame * shift..][..len], sample_rate.into(), num_mel_bins);
                for (&found, expected) in features.row(frame).unwrap().as_slice::<f32>().unwrap().iter().zip(expected) {
                    assert!((f64::from(found) - expected).abs() < 1e-3, "{instructions:?}: {found} for {expected}");
                }
            }
        }
    }
}

#[test]
fn short_silent_and_constant_clips_stay_finite() {
    let fbank = Fbank::new(&Default::default()).unwrap();
    let short = [(0, 0), (399, 0), (400, 1), (559, 1), (560, 2)].map(|(len, frames)| (noise(len), frames));
    for (samples, frames) in short.into_iter().chain([(vec![0.0; 16_000], 98), (vec![0.3; 16_000], 98)]) {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let features = fbank.compute(&samples, dtype).unwrap();
            assert_eq!((features.dtype(), features.shape()), (dtype, &[frames, 80][..]));
            assert!(features.to_f32_vec().unwrap().iter().all(|value| value.abs() < 0.75));
        }
    }
}

#[test]
fn bins_get_mean_0_and_unbiased_deviation_1() {
    let features = Fbank::new(&Default::default()).unwrap().compute(&noise(2000), DType::F32).unwrap();
    let view = features.view::<f32>().unwrap();
    assert!(view.mean_axis(ndarray::Axis(0)).unwrap().iter().all(|mean| mean.abs() < 1e-3));
    assert!(view.std_axis(ndarray::Axis(0), 1.0).iter().all(|deviation| (deviation - 1.0).abs() < 1e-4));
}

#[test]
fn bad_samples_and_options_are_refused() {
    let fbank = Fbank::new(&Default::default()).unwrap();
    for bad in [f32::NAN, f32::NEG_INFINITY, 1e30] {
        assert!(fbank.compute(&[vec![0.0; 500], vec![bad]].concat(), DType::F32).is_err());
    }
    assert!(fbank.compute(&[0.0; 500], DType::I64).is_err());
    for num_mel_bins in [0, 2, 257, usize::MAX] {
        assert!(Fbank::new(&FbankOptions { num_mel_bins, ..Default::default() }).is_err());
    }
    assert!(Fbank::new(&FbankOptions { sample_rate: 0, ..Default::default() }).is_err());
}

#[test]
fn the_transform_is_fouriers_in_each_lane() {
    struct Power<'a>(&'a Fft, Vec<F32x8>);
    impl Kernel for Power<'_> {
        type Output = Vec<F32x8>;

        #[inline(always)]
        fn run(mut self, s: impl Lanes) -> Vec<F32x8> {
            let mut power = vec![splat(f32::NAN); self.1.len() / 2 + 1];
            self.0.power(s, self.1.as_chunks_mut().0, &mut power);
            power
        }
    }
    for size in [8, 16, 40, 200, 400] {
        let signal: Vec<F32x8> = noise(size * LANES).as_chunks().0.iter().map(|&lanes| F32x8(lanes)).collect();
        for instructions in InstructionSet::available() {
            let power = instructions.run(Power(&Fft::new(size), signal.clone()));
            for lane in 0..LANES {
                let own: Vec<f64> = signal.iter().map(|sample| sample.0[lane].into()).collect();
                for (found, expected) in power.iter().zip(plain_power(&own, size)) {
                    let found = f64::from(found.0[lane] / fft::POWER_GAIN);
                    assert!((found.sqrt() - expected.sqrt()).abs() < 2e-5, "{size}: {found} for {expected}");
                }
            }
        }
    }
}

#[test]
fn lhotses_frames_are_those_of_the_mirrored_clip() {
    let lhotse = Fbank::lhotse(16_000, 80).unwrap();
    let within = Fbank { style: Style::Fairseq2, ..lhotse.clone() };
    for len in [400, 559, 560, 1199, 1200, 1359, 1360, 1400, 4000] {
        let (samples, frames) = (noise(len), (len + 80) / 160);
        let mirrored = samples[..120].iter().rev().chain(&samples).chain(samples.iter().rev());
        let mirrored: Vec<f32> = mirrored.take(240 + 160 * frames).copied().collect();
        assert_eq!(lhotse.compute(&samples, DType::F32).unwrap(), within.compute(&mirrored, DType::F32).unwrap());
    }
    assert_eq!([1, 3, 4].map(|frames| lhotse.least_samples(frames)), [400, 400, 560]);
    assert_eq!(lhotse.compute(&noise(399), DType::F32).unwrap().shape(), [0, 80]);
}

#[test]
fn whispers_short_spectrogram_is_the_start_of_the_whole() {
    let whisper = WhisperMel::new(80).unwrap();
    for len in [0, 1, 200, 201, 920, 921, 922, 1080, 1081, 1082, 478_600] {
        let mut samples = noise(len);
        let start = whisper.compute(&samples, DType::F32).unwrap();
        samples.resize(WhisperMel::SAMPLES, 0.0);
        let (whole, frames) = (whisper.compute(&samples, DType::F32).unwrap(), start.shape()[1]);
        assert!(frames <= len / 160 + 11 && whole.shape() == [80, 3000]);
        let bins = start.as_slice::<f32>().unwrap().chunks(frames).zip(whole.as_slice::<f32>().unwrap().chunks(3000));
        for (start, whole) in bins {
            assert_eq!(start, &whole[..frames], "{len}");
            assert!(whole[frames..].iter().all(|&value| value == start[frames - 1]), "{len}");
        }
    }
}

#[test]
fn instruction_sets_agree_on_every_recipe() {
    let samples = noise(3001);
    let features = |instructions| {
        let kaldi = [Fbank::lhotse(16_000, 80), Fbank::w2v_bert(80)]
            .map(|fbank| Fbank { instructions, ..fbank.unwrap() }.compute(&samples, DType::F32));
        let whisper = [80, 128].map(|bins| {
            let mut whisper = WhisperMel::new(bins).unwrap();
            whisper.instructions = instructions;
            whisper.compute(&samples, DType::F32)
        });
        kaldi.into_iter().chain(whisper).flat_map(|tensor| tensor.unwrap().to_f32_vec().unwrap()).collect::<Vec<_>>()
    };
    for (best, portable) in features(InstructionSet::available()[0]).iter().zip(features(InstructionSet::Portable)) {
        assert!((best - portable).abs() < 1e-3, "{best} and {portable}");
    }
}

#[test]
fn whisper_refuses_bad_samples_long_clips_and_other_bins() {
    let whisper = WhisperMel::new(128).unwrap();
    for bad in [f32::NAN, f32::INFINITY, -1e30] {
        assert!(whisper.compute(&[0.0, bad], DType::F32).is_err());
    }
    assert!(whisper.compute(&vec![0.0; WhisperMel::SAMPLES + 1], DType::F32).is_err());
    assert!([0, 81, usize::MAX].into_iter().all(|bins| WhisperMel::new(bins).is_err()));
}
