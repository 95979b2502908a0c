//! The tokens that are drawn, and how often. `gpu` runs the first two bodies on the emulated GPU.

use std::collections::BTreeSet;

use half::f16;
use rankwise::rng::Stream;
use rankwise::sample::{
    Randomness, Sampler, multinomial, sample_top_k, sample_top_p, vae_sample, vae_sample_with_noise,
};
use rankwise::{Result, Tensor, Value, run_threads};

use crate::support::{assert_fails, python, temporary};

/// Takes a sampler, its input, its number of draws, and its randomness.
type Draw<'a> = &'a dyn Fn(&Sampler, &Tensor, usize, &Randomness) -> Result<Vec<i64>>;

const INF: f32 = f32::INFINITY;

fn on_cpu(sampler: &Sampler, input: &Tensor, _: usize, randomness: &Randomness) -> Result<Vec<i64>> {
    Ok(sampler.sample(input, randomness)?.as_slice()?.to_vec())
}

fn rows(row: &[f32], count: usize) -> Tensor {
    Tensor::from_vec(row.repeat(count), &[count, row.len()]).unwrap()
}

/// Pearson's test, at about five deviations. Outcomes with no share must not occur.
#[track_caller]
fn assert_distributed(outcomes: impl IntoIterator<Item = i64>, weights: &[f64]) {
    let mut counts = vec![0.0; weights.len()];
    outcomes.into_iter().for_each(|outcome| counts[outcome as usize] += 1.0);
    let scale = counts.iter().sum::<f64>() / weights.iter().sum::<f64>();
    let cells = counts.iter().zip(weights).filter(|(count, weight)| **count > 0.0 || **weight > 0.0);
    let statistic: f64 = cells.clone().map(|(count, weight)| (count - weight * scale).powi(2) / (weight * scale)).sum();
    let freedom = cells.count() as f64 - 1.0;
    assert!(statistic <= freedom + 5.0 * (2.0 * freedom).sqrt() + 8.0, "{statistic}: {counts:?} against {weights:?}");
}

/// A slow path takes fewer draws, by `thrift`.
pub fn field_cases(draw: Draw, thrift: usize) {
    let (randomness, weights, many) = (Randomness::new(1), Sampler::weights(), 4000 / thrift);
    let tokens = |sampler: Sampler, input: &Tensor| draw(&sampler.draws(many, true), input, many, &randomness).unwrap();
    let seen = |sampler: Sampler, input: &Tensor| Vec::from_iter(BTreeSet::from_iter(tokens(sampler, input)));
    for batch in [1, 5] {
        assert_eq!(seen(weights.top_k(2), &rows(&[0.4, 0.2, 0.2, 0.2], batch)), [0, 1, 2, 3]);
    }
    assert_eq!(seen(weights.top_p(0.0), &rows(&[0.2, 0.5, 0.3], 1)), [1]);
    let halves = Tensor::from_vec([0.25, 0.5, 0.25].map(f16::from_f32).into(), &[3]).unwrap();
    assert_eq!(seen(weights.top_p(1e-4), &halves), [1]);
    assert_eq!(seen(weights.top_p(0.75), &rows(&[0.5, 0.25, 0.125, 0.125], 1)), [0, 1, 2]);
    assert_eq!(seen(weights.top_p(1.0), &rows(&[0.5, 0.25, 0.125, 0.125], 1)), [0, 1, 2, 3]);
    assert_eq!(seen(weights.top_p(0.3), &rows(&[0.25; 4], 1)), [0, 1]);
    assert_eq!(seen(Sampler::logits(1.0), &rows(&[&[-INF; 4096][..], &[-3.0]].concat(), 1)), [4096]);
    assert_eq!(seen(Sampler::logits(0.0), &rows(&[1.0, 7.0, 7.0], 1)), [1]);
    let masked = tokens(Sampler::logits(1.0).top_k(3), &rows(&[-INF, 1.0, -INF, 0.0], 1));
    assert_distributed(masked, &[0.0, 0.731, 0.0, 0.269]);

    let spread = draw(&weights.draws(3, false), &rows(&[1.0, 1e-20, 1e-30], 1), 3, &randomness);
    assert_eq!(spread.unwrap(), [0, 1, 2]);
    assert_fails(draw(&weights.draws(3, false), &rows(&[1.0, 0.0, 1.0], 1), 3, &randomness), &["fewer positive"]);
    for (bad, cause) in
        [([1.0, f32::NAN], "NaN"), ([1.0, INF], "+inf"), ([1.0, -1.0], "negative"), ([0.0, -0.0], "no mass")]
    {
        let input = Tensor::from_vec([[0.5, 0.5], bad].concat(), &[2, 2]).unwrap();
        assert_fails(draw(&weights, &input, 1, &randomness), &["row 1", cause]);
    }
    for (sampler, name) in
        [(weights.top_p(f32::NAN), "top_p"), (Sampler::logits(f32::NAN), "temperature"), (weights.top_k(0), "top_k")]
    {
        assert_fails(draw(&sampler, &rows(&[1.0], 1), 1, &randomness), &[name]);
    }
}

/// These never change. `tests/reference/sampling_rule.py` derives them from `docs/sampling-rule.md` alone.
pub fn frozen_vectors(draw: Draw) {
    let vectors: serde_json::Value = serde_json::from_str(include_str!("../stored/sampling-vectors.json")).unwrap();
    let input = rows(&(0..1000).map(|place| (place * 7919 % 251) as f32 / 32.0).collect::<Vec<_>>(), 2);
    let randomness = Randomness::new(0x0123_4567_89ab_cdef).step(1 << 40 | 5).first_row_id(u32::MAX.into());
    for (name, sampler) in [
        ("multinomial", Sampler::weights().draws(8, true)),
        ("distinct", Sampler::weights().draws(8, false)),
        ("top_k", Sampler::weights().top_k(10).draws(8, true)),
        ("top_p", Sampler::weights().top_p(0.1).draws(8, true)),
        ("logits", Sampler::logits(0.7).top_k(300).top_p(0.8).draws(8, true)),
    ] {
        assert_eq!(serde_json::json!(draw(&sampler, &input, 8, &randomness).unwrap()), vectors[name], "{name}");
    }
}

#[test]
fn the_field_cases_and_the_frozen_vectors_hold() {
    field_cases(&on_cpu, 1);
    frozen_vectors(&on_cpu);
    let randomness = Randomness::new(0x0123_4567_89ab_cdef).step(1 << 40 | 5).first_row_id(u32::MAX.into());
    let latents = vae_sample(&rows(&[0.5; 6], 1), &rows(&[-9.0, -1.0, -0.5, 0.0, 2.0, 30.0], 1), &randomness).unwrap();
    let vectors: serde_json::Value = serde_json::from_str(include_str!("../stored/sampling-vectors.json")).unwrap();
    let bits: Vec<u32> = latents.as_slice::<f32>().unwrap().iter().map(|latent| latent.to_bits()).collect();
    assert_eq!(serde_json::json!(bits), vectors["vae"]);
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn the_documented_rule_gives_the_frozen_vectors() {
    python(temporary().path(), "sampling_rule.check");
}

#[test]
fn a_long_tail_keeps_its_mass() {
    let (logits, draws) = (rows(&[&[0.0][..], &[-20.5; 262_144]].concat(), 1), 3_000_000);
    let tokens = on_cpu(&Sampler::logits(1.0).draws(draws, true), &logits, draws, &Randomness::new(2)).unwrap();
    assert_distributed(tokens.into_iter().map(|token| token.min(1)), &[1.0 - 3.28e-4, 3.28e-4]);
}

#[test]
fn tokens_follow_the_exact_distributions() {
    let values: Vec<f32> = (0..40).map(|place| 1.0 + (place * 17 % 40) as f32).collect();
    let (input, randomness) = (rows(&values, 100_000), Randomness::new(3));
    let exact = |least: f32, weigh: fn(f64) -> f64| -> Vec<f64> {
        values.iter().map(|&value| if value >= least { weigh(value.into()) } else { 0.0 }).collect()
    };
    let check = |tokens: Result<Tensor>, weights: Vec<f64>| {
        assert_distributed(tokens.unwrap().as_slice().unwrap().to_vec(), &weights)
    };
    check(multinomial(&input, 1, false, &randomness), exact(0.0, |x| x));
    check(sample_top_k(&input, 7, &randomness), exact(34.0, |x| x));
    // Of 820, 729 are ahead of 13, and 742 of 12. At p = 0.1 most rows need the last draw.
    check(sample_top_p(&input, 0.9, &randomness), exact(13.0, |x| x));
    check(sample_top_p(&input, 0.1, &randomness), exact(38.0, |x| x));
    check(Sampler::logits(8.0).top_k(30).sample(&input, &randomness), exact(11.0, |x| (x / 8.0).exp()));

    let pairs = multinomial(&rows(&[1.0, 2.0, 5.0], 50_000), 2, false, &randomness).unwrap();
    let pairs = pairs.as_slice::<i64>().unwrap().chunks(2).map(|pair| 3 * pair[0] + pair[1]);
    assert_distributed(pairs, &[0.0, 2.0 / 7.0, 5.0 / 7.0, 2.0 / 6.0, 0.0, 10.0 / 6.0, 5.0 / 3.0, 10.0 / 3.0, 0.0]);
    let steps =
        (0..20_000).map(|step| on_cpu(&Sampler::weights(), &rows(&values, 1), 1, &randomness.step(step)).unwrap()[0]);
    assert_distributed(steps, &exact(0.0, |x| x));
}

#[test]
fn a_rows_token_is_the_same_in_any_batch_slot_thread_count_and_rank_count() {
    let (mut random, sampler, randomness) =
        (Stream::new(0, &[]), Sampler::logits(2.0).top_k(250).top_p(0.9), Randomness::new(4));
    let values: Vec<f32> = (0..120 * 2048).map(|_| random.below(1000) as f32 / 100.0).collect();
    let part =
        |first: usize, count: usize| Tensor::from_vec(values[first * 2048..][..count * 2048].into(), &[count, 2048]);
    let all = Tensor::from_vec(values.clone(), &[30, 4, 2048]).unwrap();
    let whole = sampler.threads(1).sample(&all, &randomness).unwrap();
    assert_eq!((whole.shape(), &whole), (&[30, 4, 1][..], &sampler.threads(3).sample(&all, &randomness).unwrap()));
    let whole = whole.as_slice::<i64>().unwrap();
    for ranks in [2, 3, 120] {
        let slices = run_threads(ranks, |group| {
            let (first, count) = (group.rank() * 120 / ranks, 120 / ranks);
            Ok(on_cpu(&sampler, &part(first, count)?, 1, &randomness.first_row_id(first as u64))?)
        });
        assert_eq!(slices.unwrap().concat(), whole);
    }
    let swapped = Tensor::from_vec([&values[7 * 2048..8 * 2048], &values[..2048]].concat(), &[2, 2048]).unwrap();
    assert_eq!(on_cpu(&sampler, &swapped, 1, &randomness.row_ids(&[7, 0][..])).unwrap(), [whole[7], whole[0]]);
}

#[test]
fn bad_arguments_are_refused() {
    let (weights, randomness) = (rows(&[1.0, 2.0], 3), Randomness::new(0));
    let sample = |sampler: Sampler| sampler.sample(&weights, &randomness);
    assert_fails(sample(Sampler::weights().top_k(&[1, 2][..])), &["each of 3 rows"]);
    assert_fails(sample(Sampler::weights().top_p(&[0.5, 0.5, f32::NAN][..])), &["row 2", "top_p"]);
    assert_fails(sample_top_k(&weights, 1, &randomness.row_ids(5)), &["first_row_id"]);
    assert_fails(sample(Sampler::weights().draws(0, true)), &["draws"]);
    assert_fails(sample(Sampler::logits(1.0).draws(2, false)), &["without replacement"]);
    assert_fails(sample_top_k(&rows(&[], 2), 1, &randomness), &["[2, 0]"]);
    assert_fails(sample_top_k(&Tensor::from_vec(vec![1i32], &[1]).unwrap(), 1, &randomness), &["int32"]);
    assert_fails(vae_sample(&weights, &rows(&[1.0], 3), &randomness), &["float32[3, 1]"]);
    assert_eq!(sample_top_k(&rows(&[1.0], 0), 1, &randomness).unwrap().shape(), [0, 1]);
}

#[test]
fn vae_noise_is_standard_normal_and_gives_the_latents() {
    let scales: Vec<f32> = (0..999).map(|place| place as f32 / 20.0 - 25.0).collect();
    let (mean, scale) = (rows(&[3.0; 999], 400), rows(&scales, 400));
    let (latents, noise) = vae_sample_with_noise(&mean, &scale, &Randomness::new(5)).unwrap();
    let (row_7, alone) = (latents.row(7).unwrap(), Randomness::new(5).first_row_id(7));
    assert_eq!(vae_sample(&rows(&[3.0; 999], 1), &rows(&scales, 1), &alone).unwrap().row(0).unwrap(), row_7);
    let noise = noise.as_slice::<f32>().unwrap();
    for ((&latent, &noise), &scale) in latents.as_slice::<f32>().unwrap().iter().zip(noise).zip(scales.iter().cycle()) {
        let offset = f64::from(noise) * (f64::from(scale).exp().ln_1p() + 1e-4);
        assert!((f64::from(latent) - 3.0 - offset).abs() <= 1e-6 * (1.0 + offset.abs()));
    }
    let shares = [0.001_35, 0.021_40, 0.135_905, 0.341_345, 0.341_345, 0.135_905, 0.021_40, 0.001_35];
    assert_distributed(noise.iter().map(|noise| (noise.floor() as i64 + 4).clamp(0, 7)), &shares);
    // Neighbours are independent, in sign and in size.
    let quarter = |noise: f32| i64::from(noise > 0.0) + 2 * i64::from(noise.abs() > 0.674_49);
    assert_distributed(noise.chunks(2).map(|pair| 4 * quarter(pair[0]) + quarter(pair[1])), &[1.0; 16]);
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn the_kept_sets_are_audiocrafts() {
    let folder = temporary();
    python(folder.path(), "helpers.write_kept_sets");
    let cases = rankwise::load(folder.path().join("kept.pt")).unwrap();
    for case in cases.as_slice().unwrap() {
        let (sampler, probs, kept) = match case.as_slice().unwrap() {
            [Value::Int(k), probs, kept] => (Sampler::weights().top_k(*k as u32), probs, kept),
            [Value::Float(p), probs, kept] => (Sampler::weights().top_p(*p as f32), probs, kept),
            other => panic!("{other:?}"),
        };
        let drawn = on_cpu(&sampler.draws(20_000, true), probs.as_tensor().unwrap(), 0, &Randomness::new(6)).unwrap();
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(drawn)), kept.as_tensor().unwrap().as_slice::<i64>().unwrap());
    }
}
