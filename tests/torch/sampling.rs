//! The samplers on tch tensors, and rank scopes.

use rankwise::sample::{PerRow, Randomness, Sampler, vae_sample_with_noise};
use rankwise::tch::{self, Device, Kind, Tensor};
use rankwise::torch::{from_tch, sample, to_tch, vae_sample, with_rank_rng};

use crate::devices;
use crate::support::{Job, assert_fails, temporary};

fn waves(shape: &[i64], device: Device) -> Tensor {
    (Tensor::arange(shape.iter().product::<i64>(), (Kind::Float, device)).sin() * 3.0).view(shape)
}

#[test]
fn tokens_are_those_of_the_plain_sampler() {
    let (ks, ids) = ([1, 5, 50, 500], [9, 8, 7, 6]);
    let (sampler, randomness) =
        (Sampler::logits(0.8).top_k(&ks[..]).draws(3, true), Randomness::new(4).row_ids(&ids[..]));
    for device in devices() {
        for (kind, vocabulary) in [(Kind::Float, 300), (Kind::Half, 2048), (Kind::BFloat16, 140_000)] {
            let logits = waves(&[vocabulary, 2, 2], device).to_kind(kind).transpose(0, 2);
            let tokens = sample(&sampler, &logits, &randomness).unwrap();
            assert_eq!(tokens.device(), device);
            assert_eq!(from_tch(&tokens).unwrap(), sampler.sample(&from_tch(&logits).unwrap(), &randomness).unwrap());
        }
        let wild = Sampler::weights().top_k(PerRow::OnDevice(4));
        assert_fails(sample(&wild, &waves(&[3], device), &Randomness::new(0)), &["top_k is on a GPU"]);
    }
}

#[test]
fn a_vae_sample_has_gradients() {
    for device in devices() {
        let (mean, scale) =
            (waves(&[3, 5], device).set_requires_grad(true), waves(&[3, 5], device).cos().set_requires_grad(true));
        let (randomness, [means, scales]) =
            (Randomness::new(2), [&mean, &scale].map(|tensor| from_tch(tensor).unwrap()));
        let (expected, noise) = vae_sample_with_noise(&means, &scales, &randomness).unwrap();
        let latents = vae_sample(&mean, &scale, &randomness).unwrap();
        assert_eq!(from_tch(&latents).unwrap(), expected);
        (latents * 2.0).sum(None).backward();
        assert!(mean.grad().equal(&mean.full_like(2.0)));
        assert!(scale.grad().allclose(&(to_tch(&noise, device).unwrap() * scale.sigmoid() * 2.0), 1e-5, 1e-6, false));
    }
}

#[test]
fn a_rank_scope_seeds_tch_and_leaves_it_in_a_state_that_is_the_same_on_all_ranks() {
    // In a process of its own, since tch's generator is the whole process's.
    let job = Job::new(|_| {
        let next = || Tensor::rand([1], (Kind::Float, Device::Cpu)).double_value(&[0]);
        let around = |seed, rank, draws| {
            tch::manual_seed(seed);
            let inside = with_rank_rng(1234, rank, || (0..draws).map(|_| next()).collect::<Vec<_>>());
            (inside[0], next())
        };
        let (inside, after) = around(1, 3, 1);
        assert_eq!(inside, f64::from(rankwise::rng::Generator::manual_seed(1234 ^ 3).rand(1)[0]));
        assert_eq!(around(1, 5, 9).1, after);
        assert_ne!(around(2, 3, 1).1, after);
        tch::manual_seed(1);
        assert!(std::panic::catch_unwind(|| with_rank_rng(1, 1, || panic!("inside"))).is_err());
        assert_eq!(next(), after);
        Ok(())
    });
    job.run(1, temporary().path(), "").succeeded();
}
