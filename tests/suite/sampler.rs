//! `BatchSampler`. What a step holds is tested beside the plan.

use rankwise::sampler::{Batch, Settings, State};
use rankwise::{BatchSampler, Group, Result, run_threads};
use serde_json::{Value, json};

use crate::support::in_tests;

fn lengths() -> Vec<u32> {
    (0..101).map(|row| 40 + row * 37 % 23).collect()
}

fn sampler_of(lengths: &[u32], settings: Value, group: &Group) -> Result<BatchSampler> {
    BatchSampler::new(lengths, &serde_json::from_value::<Settings>(settings).unwrap(), group)
}

fn sampler(settings: Value, rank: usize, ranks: usize) -> BatchSampler {
    sampler_of(&lengths(), settings, &Group::detached(rank, ranks).unwrap()).unwrap()
}

fn budget() -> Value {
    json!({"batch_tokens": 200, "seed": 5})
}

/// The rest of the epoch's steps, put together from what `ranks` ranks get.
fn steps(state: &State, ranks: usize) -> Vec<Vec<usize>> {
    let batches = |rank| {
        let mut sampler = sampler(budget(), rank, ranks);
        sampler.restore(state).unwrap();
        sampler.iter().collect()
    };
    let all: Vec<Vec<Batch>> = (0..ranks).map(batches).collect();
    assert!(all.iter().all(|own| own.len() == all[0].len()));
    assert!(
        all.iter().flatten().all(|batch| !batch.indices.is_empty() && (!batch.is_filler || batch.indices.len() == 1))
    );
    let real = |step: usize| all.iter().map(move |own| &own[step]).filter(|batch| !batch.is_filler);
    (0..all[0].len()).map(|step| real(step).flat_map(|batch| batch.indices.clone()).collect()).collect()
}

#[test]
fn a_state_holds_on_any_rank_count() {
    let mut first = sampler(budget(), 1, 2);
    let whole = steps(&first.state(), 2);
    let mut rows = whole.concat();
    rows.sort_unstable();
    assert!(rows.into_iter().eq(0..101) && whole.len() == first.len());
    assert_eq!(first.iter().take(3).count(), 3);
    for ranks in [1, 2, 3, 16] {
        assert_eq!(steps(&first.state(), ranks), whole[3..]);
    }
}

#[test]
fn an_epoch_starts_from_its_top_and_moves_on_with_its_last_batch() {
    let mut sampler = sampler(budget(), 0, 1);
    let (len, peeked) = (sampler.len(), sampler.iter().next());
    let state = sampler.state();
    let first: Vec<_> = sampler.iter().take(len).collect();
    assert_eq!((peeked.as_ref(), sampler.epoch(), sampler.state().step), (first.first(), 1, 0));
    let second: Vec<_> = sampler.iter().collect();
    assert!(second != first && second.len() == len && sampler.epoch() == 2);

    sampler.restore(&state).unwrap();
    sampler.set_epoch(0);
    assert_eq!(sampler.iter().next().as_ref(), first.get(1));
    assert_eq!(sampler.iter().collect::<Vec<_>>(), first[1..]);
    sampler.restore(&state).unwrap();
    sampler.set_epoch(1);
    assert_eq!(sampler.iter().collect::<Vec<_>>(), second);
}

#[test]
fn a_state_that_does_not_fit_names_what_changed() {
    let (state, alone) = (sampler(budget(), 0, 2).state(), Group::solo().unwrap());
    let refusal = |lengths: &[u32], settings, state: &State| {
        sampler_of(lengths, settings, &alone).unwrap().restore(state).unwrap_err().to_string()
    };
    for (key, value, message) in [
        ("batch_tokens", json!(9), "batch_tokens has changed since the state was saved: expected 200, found 9"),
        ("seed", json!(6), "seed has changed"),
        ("shuffle", json!(false), "shuffle has changed"),
        ("batch_ranks", json!(3), "batch_ranks has changed"),
    ] {
        let mut settings = budget();
        settings[key] = value;
        assert!(refusal(&lengths(), settings, &state).starts_with(message));
    }
    assert!(refusal(&lengths(), json!({"batch_size": 200}), &state).starts_with("batch_size has changed"));
    assert!(refusal(&lengths()[1..], budget(), &state).starts_with("the number of lengths has changed"));
    assert!(refusal(&[7; 101], budget(), &state).starts_with("the digest of the lengths has changed"));
    for (key, value, message) in
        [("format_version", 2, "version is 2"), ("step", 99, "damaged"), ("batch_ranks", 0, "damaged")]
    {
        let mut damaged = json!(state);
        damaged[key] = json!(value);
        assert!(refusal(&lengths(), budget(), &serde_json::from_value(damaged).unwrap()).contains(message));
    }
}

#[test]
fn connected_ranks_all_fail_if_one_differs() {
    let errors = run_threads(2, |group| {
        let (mut own, rank) = (lengths(), group.rank());
        own[0] += rank as u32;
        let mut sampler = sampler_of(&lengths(), budget(), group)?;
        let mut state = sampler.state();
        state.step = rank as u64;
        let errors = [
            sampler_of(&own, budget(), group).unwrap_err(),
            sampler_of(&lengths(), json!({"batch_size": 1 - rank}), group).unwrap_err(),
            sampler.restore(&state).unwrap_err(),
        ];
        Ok(errors.map(|error| error.to_string()))
    });
    for [lengths, settings, state] in errors.unwrap() {
        assert!(lengths.starts_with("the digest of the lengths on rank 1"), "{lengths}");
        assert!(settings.ends_with("batch_size must be at least 1"), "{settings}");
        assert!(state.starts_with("the state to restore on rank 1"), "{state}");
    }
}

/// The file is never regenerated: a new version gets a new folder.
#[test]
fn a_state_of_version_1_opens() {
    let state = serde_json::from_slice(&std::fs::read(in_tests("stored/sampler-1/state.json")).unwrap()).unwrap();
    let rest = steps(&state, 3);
    assert_eq!((rest.len(), &rest[0][..]), (12, &[64, 82, 59, 41, 36, 87][..]));
}
