use std::f64::consts::TAU;

use super::*;
use crate::simd::InstructionSet;

/// With every radix, up and down; the last two are left to rubato.
const RATES: [(u32, u32); 10] = [
    (44_100, 16_000),
    (44_100, 32_000),
    (48_000, 16_000),
    (8_000, 16_000),
    (16_000, 22_050),
    (17_600, 16_000),
    (14_400, 16_000),
    (16_000, 44_100),
    (15_200, 16_000),
    (22_051, 16_000),
];

fn tone(hertz: f64, rate: u32, len: u64) -> Vec<f32> {
    (0..len).map(|place| (TAU * hertz * place as f64 / f64::from(rate) + 1.0).sin() as f32).collect()
}

fn worst(found: &[f32], expected: &[f32]) -> f32 {
    found.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

#[test]
fn the_usual_rates_take_the_quick_way() {
    for from in [8_000, 22_050, 44_100, 48_000] {
        assert!(matches!(between(&mut Default::default(), from, 16_000), Ok(Resampler::Blocks(_))), "{from}");
    }
}

#[test]
fn a_tone_keeps_its_level_and_its_place_in_time_unless_it_would_alias() {
    for (from, to) in RATES {
        let (mut resamplers, len, narrower) = (Resamplers::default(), u64::from(to), f64::from(from.min(to)));
        for instructions in InstructionSet::available() {
            if let Ok(Resampler::Blocks(blocks)) = between(&mut resamplers.by_rates, from, to) {
                blocks.instructions = instructions;
            }
            let stopped = (from > to).then_some((0.501 * narrower, vec![0.0; len as usize]));
            for (hertz, expected) in [(0.45 * narrower, tone(0.45 * narrower, to, len))].into_iter().chain(stopped) {
                let mut samples = tone(hertz, from, from.into());
                resamplers.convert(&mut samples, from, to, 0..len).unwrap();
                // The longest filter is two seconds long.
                let inner = if from == 22_051 { 7_900..8_100 } else { 3_000..len as usize - 3_000 };
                let error = worst(&samples[inner.clone()], &expected[inner]);
                assert!(error < if from == 22_051 { 1e-3 } else { 5e-6 }, "{hertz} Hz from {from} to {to}: {error}");
            }
        }
    }
}

#[test]
fn a_part_has_the_bits_of_the_whole() {
    for (from, to) in RATES {
        let (mut resamplers, source) = (Resamplers::default(), tone(1234.5, from, 50_001));
        let (mut whole, len) = (source.clone(), (50_001 * u64::from(to)).div_ceil(from.into()));
        resamplers.convert(&mut whole, from, to, 0..len).unwrap();
        for wanted in [0..1, 1..len, len / 3..len / 3 + 2_500, len / 2..len / 2, len - 7..len] {
            let Range { start, end } = resamplers.source_of(wanted.clone(), from, to).unwrap();
            let mut part = source[start as usize..source.len().min(end as usize)].to_vec();
            resamplers.convert(&mut part, from, to, wanted.clone()).unwrap();
            assert!(part == whole[wanted.start as usize..wanted.end as usize], "{from} to {to}: {wanted:?}");
        }
    }
}

#[test]
fn the_filter_is_rubatos() {
    let noise: Vec<f32> = (0..9_000u64).map(|place| (place * place * 7919 % 1009) as f32 / 1009.0 - 0.5).collect();
    for (from, to) in [(48_000, 16_000), (8_000, 16_000), (17_600, 16_000)] {
        let (wanted, mut ours, mut theirs) = (0..9_000 * u64::from(to) / u64::from(from), Vec::new(), Vec::new());
        Blocks::new(from, to).unwrap().convert(&noise, wanted.clone(), &mut ours);
        AnyRatio::new(from, to).unwrap().convert(&noise, wanted, &mut theirs).unwrap();
        assert!(worst(&ours, &theirs) < 5e-5, "{from} to {to}: {}", worst(&ours, &theirs));
    }
}
