//! torch's generator, the rows that it picks, and rank scopes.

use rankwise::rng::{
    Generator, evaluation_order, hash_trick, manual_seed, random_subset, training_order, with_generator, with_rank_rng,
};
use serde_json::json;

use crate::support::{Job, assert_fails, python, temporary};

#[test]
#[ignore = "needs Python: run launch/test"]
fn numbers_and_rows_are_those_of_torch_and_audiocraft() {
    let folder = temporary();
    python(folder.path(), "helpers.write_draws");
    let theirs: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("draws.json")).unwrap()).unwrap();
    let draws = [0, 42, (1 << 32) + 42, u64::MAX].map(Generator::manual_seed).map(|mut generator| {
        json!([generator.randperm(0), generator.randperm(1), generator.randperm(700), generator.rand(700)])
    });
    assert_eq!(json!(draws), theirs["draws"]);
    assert_eq!(json!([random_subset(50, 7, 42), random_subset(5, 5, 42)]), theirs["subsets"]);
    let mut orders = Vec::new();
    for (len, most, ranks) in [(50, 10, 3), (2, 9, 5)] {
        let subset = random_subset(len, most, 7);
        let rows = |places: Vec<usize>| places.into_iter().map(|place| subset[place]).collect::<Vec<_>>();
        for rank in 0..ranks {
            orders.push(rows(training_order(subset.len(), rank, ranks, 0, 4).unwrap()));
            orders.push(rows(evaluation_order(subset.len(), rank, ranks).unwrap()));
        }
    }
    assert_eq!(json!(orders), theirs["orders"]);
    let hashes = [("", 1), ("piano", 2048), ("тёплый", u64::MAX)].map(|(word, size)| hash_trick(word, size).unwrap());
    assert_eq!(json!(hashes), theirs["hashes"]);
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn a_generators_state_goes_to_torch_and_back() {
    let (folder, draws) = (temporary(), [0, 1, 623, 624, 625]);
    let after = |draws: usize| {
        let mut generator = Generator::manual_seed(5);
        generator.rand(draws);
        generator
    };
    let states = rankwise::Value::List(draws.map(|draws| after(draws).state().into()).into());
    rankwise::save(folder.path().join("states.pt"), &states).unwrap();
    python(folder.path(), "helpers.advance_states");
    let advanced = rankwise::load(folder.path().join("states.pt")).unwrap();
    for (state, draws) in advanced.as_slice().unwrap().iter().zip(draws) {
        assert_eq!(Generator::from_state(state.as_tensor().unwrap()).unwrap(), after(draws + 623));
    }
    let zeros = rankwise::Tensor::from_vec(vec![0u8; 5056], &[5056]).unwrap();
    assert_fails(Generator::from_state(&zeros), &["a generator's state"]);
}

#[test]
#[ignore = "takes 2 GB of memory: run launch/test"]
fn a_huge_permutation_is_shuffled_in_torchs_other_way() {
    let job = Job::new(|_| {
        // From torch 2.11's randperm.
        let order = Generator::manual_seed(0).randperm(214_748_364);
        assert_eq!([order[0], order[1], order[214_748_363]], [180_140_102, 136_514_640, 79_202_631]);
        Ok(())
    });
    job.with_huge_pages().run(1, temporary().path(), "").succeeded();
}

#[test]
fn a_rank_scope_nests_and_restores_on_return_error_and_panic() {
    let next = || with_generator(Generator::next_u64);
    let (mut outer, mut scoped) = (Generator::manual_seed(9), Generator::manual_seed(1234 ^ 3));
    manual_seed(9);
    assert_eq!(next(), outer.next_u64());
    with_rank_rng(1234, 3, || {
        assert_eq!(next(), scoped.next_u64());
        assert_eq!(with_rank_rng(5, 0, || Err::<(), _>(next())), Err(Generator::manual_seed(5).next_u64()));
        assert_eq!(next(), scoped.next_u64());
    });
    assert_eq!(next(), outer.next_u64());
    assert!(std::panic::catch_unwind(|| with_rank_rng(1, 1, || with_generator(|_| panic!("inside")))).is_err());
    assert_eq!(next(), outer.next_u64());
}

#[test]
fn bad_arguments_are_refused() {
    assert_fails(training_order(5, 2, 2, 0, 0), &["no rank 2"]);
    assert_fails(evaluation_order(5, 0, 0), &["no rank 0"]);
    assert_fails(hash_trick("word", 0), &["vocab_size"]);
    assert!(training_order(0, 0, 2, 0, 0).unwrap().is_empty());
}
