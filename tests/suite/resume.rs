//! The loader's cursor: epochs, and state saved and restored.

use rankwise::speech::{LoaderState, SpeechBatch, SpeechLoader};
use rankwise::{DType, run_threads};

use crate::loader::global_steps;
use crate::support::{Corpus, assert_fails, epoch, ids};

const TEN_STEPS: &str = "fixed_batch_size: 2; shuffle_window: 0";

fn take(loader: &mut SpeechLoader, batches: usize) -> Vec<SpeechBatch> {
    loader.iterate_batches().take(batches).map(Result::unwrap).collect()
}

#[test]
fn every_saved_state_continues_as_the_unbroken_run() {
    let corpus = Corpus::of(&[11, 4]);
    let keys = "max_tgt_text_tokens_per_batch: 24; shuffle_window: 5; prefech_batches: 8";
    let recipe = corpus.recipe(&format!("{keys}; num_threads: 2"));
    // Each state, as JSON, with the steps taken before it.
    let unbroken = run_threads(2, |group| {
        let (mut loader, mut states, mut batches) = (SpeechLoader::new(&recipe, group, DType::F32)?, vec![], vec![]);
        while loader.epoch() <= 3 {
            states.push((serde_json::to_string(&loader.state()?)?, batches.len()));
            match loader.next_batch()? {
                Some(batch) => batches.push(ids([&batch])),
                None => loader.reset(),
            }
        }
        Ok((states, batches))
    });
    let [(states, first), (other_states, second)] = &unbroken.unwrap()[..] else { panic!("two ranks") };
    assert_eq!(states, other_states);
    let steps: Vec<Vec<String>> = first.iter().zip(second).map(|(a, b)| [&a[..], b].concat()).collect();
    assert!(steps.len() >= 12);

    for (number, (state, taken)) in states.iter().enumerate() {
        let recipe = corpus.recipe(&format!("{keys}; num_threads: {}", 1 + number % 2 * 2));
        let ranks = run_threads([1, 3, 5][number % 3], |group| {
            let mut loader = SpeechLoader::new(&recipe, group, DType::F32)?;
            loader.restore(&serde_json::from_str(state)?)?;
            let rest = (loader.epoch()..=3).map(|number| loader.set_epoch(number).map(|()| epoch(&mut loader)));
            Ok(rest.collect::<Result<Vec<_>, _>>()?)
        });
        let ranks = ranks.unwrap();
        let epoch_steps =
            |epoch: usize| global_steps(&ranks.iter().map(|rank| rank[epoch].clone()).collect::<Vec<_>>());
        assert_eq!((0..ranks[0].len()).flat_map(epoch_steps).collect::<Vec<_>>(), steps[*taken..], "{state}");
    }
}

#[test]
fn the_epoch_after_a_restore_is_whole_and_in_a_new_order() {
    let corpus = Corpus::of(&[20]);
    let (mut saved, mut restored) = (corpus.loader(TEN_STEPS).unwrap(), corpus.loader(TEN_STEPS).unwrap());
    let start = take(&mut saved, 3);
    restored.restore(&saved.state().unwrap()).unwrap();
    let rest = epoch(&mut restored);
    assert_eq!(rest, epoch(&mut saved));
    assert!(epoch(&mut restored).is_empty());

    restored.reset();
    restored.reset();
    assert_eq!((restored.epoch(), restored.steps()), (2, 10));
    let (mut first, mut second) = (ids(start.iter().chain(&rest)), ids(&epoch(&mut restored)));
    assert_ne!(first, second);
    first.sort();
    second.sort();
    assert_eq!(first, second);
}

#[test]
fn a_dropped_iterator_loses_and_repeats_nothing() {
    let corpus = Corpus::of(&[20]);
    let mut loader = corpus.loader(&format!("{TEN_STEPS}; prefech_batches: 8")).unwrap();
    let taken: Vec<_> = (0..3).flat_map(|_| take(&mut loader, 2)).collect();
    assert_eq!(taken, corpus.batches(TEN_STEPS).unwrap()[..6]);
}

#[test]
fn a_restore_needs_none_of_the_audio_already_used() {
    let (corpus, keys) = (Corpus::of(&[100]), "fixed_batch_size: 1; shuffle_window: 0; on_bad_row: fail");
    let mut saved = corpus.loader(keys).unwrap();
    for id in ids(&take(&mut saved, 99)) {
        std::fs::remove_file(corpus.path(&format!("{id}.wav"))).unwrap();
    }
    let mut restored = corpus.loader(keys).unwrap();
    restored.restore(&saved.state().unwrap()).unwrap();
    let last = epoch(&mut restored);
    assert_eq!((last.len(), &last), (1, &epoch(&mut saved)));
}

#[test]
fn a_state_for_other_data_or_settings_is_refused() {
    let corpus = Corpus::of(&[20]);
    let state = corpus.loader(TEN_STEPS).unwrap().state().unwrap();
    let restore = |keys: &str, state: &LoaderState| corpus.loader(&format!("{TEN_STEPS}; {keys}"))?.restore(state);
    assert_fails(restore("seed: 1", &state), &["for order", "micro_batches", "expected seed: 0, found seed: 1"]);
    assert_fails(restore("batch_ranks: 2", &state), &["batch_ranks", "the recipe's 2"]);
    let mut newer = serde_json::to_value(&state).unwrap();
    newer["format_version"] = 99.into();
    assert_fails(restore("seed: 0", &serde_json::from_value(newer).unwrap()), &["version is 99"]);
    corpus.edit("a.tsv", "a7\t", "b7\t");
    assert_fails(restore("seed: 0", &state), &["the manifests", "rows of a.tsv", "strict=False"]);

    let mut changed = corpus.loader(TEN_STEPS).unwrap();
    take(&mut changed, 3);
    let state = changed.state().unwrap();
    for (keys, place) in [("seed: 0", (1, 3)), ("seed: 1", (2, 0))] {
        let mut loader = corpus.loader(&format!("{TEN_STEPS}; {keys}")).unwrap();
        loader.restore_next_epoch(&state).unwrap();
        assert_eq!((loader.epoch(), loader.state().unwrap().step), place);
    }
}

#[test]
fn state_is_saved_between_steps_only() {
    let corpus = Corpus::of(&[8]);
    let mut loader = corpus.loader("fixed_batch_size: 4; micro_batches: 2").unwrap();
    take(&mut loader, 1);
    assert_fails(loader.state(), &["1 of 2 micro-batches"]);
    assert_eq!(take(&mut loader, 1)[0].micro_batch, 1);
    assert_eq!(loader.state().unwrap().step, 1);
}
