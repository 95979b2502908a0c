use proptest::prelude::*;

use super::cases::{Path, compare, tokens_by_rule};
use super::cpu::{Row, Scratch};
use super::rule::{MOST_TOKENS, exponent, mass};
use super::*;
use crate::simd::InstructionSet;

#[test]
fn every_instruction_set_gives_the_rules_bits() {
    let sets = InstructionSet::available();
    let paths: Vec<(&str, &dyn Path)> = sets.iter().map(|set| (set.name(), set as _)).collect();
    assert!(compare(&paths, &|| Ok(())).unwrap() > 250);
}

#[test]
fn the_extreme_random_bits_never_pick_a_zero_weight() {
    for bits in [0, u64::MAX] {
        let (values, settings, mut tokens) = (&[0.0, 1.0, 0.0], Sampler::weights().settings(0), [[9]; 2]);
        reference::sample_row(values, &settings, |_, _| bits, &mut tokens[0]).unwrap();
        let row =
            Row { values, settings, bits: &|_, _| bits, scratch: &mut Scratch::default(), tokens: &mut tokens[1] };
        InstructionSet::best().run(row).unwrap();
        assert_eq!(tokens, [[1], [1]]);
    }
}

#[test]
fn the_largest_vocabulary_does_not_overflow() {
    let input = Tensor::from_vec(vec![f32::MAX; MOST_TOKENS], &[MOST_TOKENS]).unwrap();
    let (sampler, randomness) = (Sampler::weights().top_p(0.5), Randomness::new(3));
    assert_eq!(sampler.sample(&input, &randomness).unwrap(), tokens_by_rule(&sampler, &input, &randomness).unwrap());
}

/// Few distinct values, at any scale, so that ties and roundings are common.
fn close_values() -> impl Strategy<Value = Vec<f32>> {
    (0u32..=212, prop::collection::vec((0u32..43, 0u32..4), 1..400)).prop_map(|(base, parts)| {
        parts
            .into_iter()
            .map(|(twos, quarters)| f32::from_bits((base + twos) << 23 | quarters << 21 | twos & 1))
            .collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: proptest::test_runner::RngSeed::Fixed(0), ..Default::default() })]

    #[test]
    fn a_mass_is_the_rounded_scaled_weight(bits in 0u32..0x7f80_0000, gap in 0i32..50) {
        let weight = f32::from_bits(bits >> (bits % 24) << (bits % 24));
        let top = exponent(weight) + gap;
        prop_assert_eq!(mass(weight, top), (f64::from(weight) * 2f64.powi(166 - top)).round_ties_even() as u64);
    }

    #[test]
    fn any_row_follows_the_rule(values in close_values(), k in 1u32..450, p in 0f32..1.0, kind in 0..4, seed: u64) {
        let sampler = match kind {
            0 => Sampler::weights().draws(values.len(), false),
            1 => Sampler::weights().top_k(k).top_p(p * p).draws(8, true),
            2 => Sampler::logits(values[0]).top_k(k).top_p(p).draws(8, true),
            _ => Sampler::weights().top_k(k).draws(8, true),
        };
        let (input, randomness) = (Tensor::vector(values), Randomness::new(seed));
        let expected = tokens_by_rule(&sampler, &input, &randomness).unwrap();
        for set in InstructionSet::available() {
            prop_assert_eq!(&set.tokens(&sampler, &input, &randomness).unwrap(), &expected);
        }
    }
}
