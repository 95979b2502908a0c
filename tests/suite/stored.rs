//! Files that each released format version wrote. They are never regenerated: a new version gets a new folder.

use std::collections::BTreeMap;
use std::path::Path;

use rankwise::cache::CachedBatchLoader;
use rankwise::speech::{LoaderState, Recipe, SpeechBatch, SpeechLoader};
use rankwise::{DType, Group, run_threads};

use crate::loader::global_steps;
use crate::support::{Outcome, epoch, ids, in_tests, rankwise_on, temporary};

/// What 6f2fe2d made of one section of `speech-plans-1/recipe.yaml`.
#[derive(serde::Deserialize)]
struct Released {
    /// The ids in each step of epochs 1 and 2.
    epochs: [Vec<String>; 2],
    /// Saved in the middle of epoch 2.
    state: LoaderState,
    /// That of a cache of `f32` features.
    cache_fingerprint: String,
    /// Those that are not 0.
    row_counts: BTreeMap<String, u64>,
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn released_sections() -> BTreeMap<String, Released> {
    let sections: BTreeMap<_, _> = read_json(&in_tests("stored/speech-plans-1/released.json"));
    assert_eq!(sections.len(), 20);
    sections
}

fn released_recipe(section: &str, index: &Path) -> Recipe {
    let mut recipe = Recipe::load(in_tests("stored/speech-plans-1/recipe.yaml"), section).unwrap();
    recipe.index_dir = Some(index.into());
    recipe
}

/// The steps from where `start` leaves each rank's loader to the end of that epoch.
fn steps_on(
    ranks: usize,
    recipe: &Recipe,
    start: impl Fn(&mut SpeechLoader) -> rankwise::Result<()> + Sync,
) -> Vec<String> {
    let batches = run_threads(ranks, |group| {
        let mut loader = SpeechLoader::new(recipe, group, DType::F32)?;
        start(&mut loader)?;
        Ok(epoch(&mut loader))
    });
    global_steps(&batches.unwrap()).iter().map(|ids| ids.join(" ")).collect()
}

#[test]
fn every_rank_count_slices_the_same_steps() {
    let index = temporary();
    for (section, released) in released_sections() {
        let recipe = released_recipe(&section, index.path());
        for (ranks, number) in [(1, 1), (2, 2), (3, 1), (7, 2)] {
            let steps = steps_on(ranks, &recipe, |loader| loader.set_epoch(number));
            assert_eq!(steps, released.epochs[number as usize - 1], "{section}, epoch {number}, on {ranks} ranks");
        }
    }
}

#[test]
fn released_states_go_on_where_they_were_saved() {
    let index = temporary();
    for (section, Released { epochs, state, .. }) in released_sections() {
        let steps = steps_on(3, &released_recipe(&section, index.path()), |loader| loader.restore(&state));
        assert_eq!(steps, epochs[1][state.step as usize..], "{section}");
    }
}

#[test]
fn fingerprints_are_the_released_ones_whatever_order_serde_json_keeps() {
    // Any crate in a user's program can turn `preserve_order` on, so the tests do.
    assert_eq!(serde_json::json!({"b": 0, "a": 0}).to_string(), r#"{"b":0,"a":0}"#);
    let folder = temporary();
    for (section, released) in released_sections() {
        let mut warm =
            rankwise_on(1, folder.path(), &format!("warm --section {section} --cache {section} --dtype f32"));
        Outcome::of(warm.arg(in_tests("stored/speech-plans-1/recipe.yaml"))).succeeded();
        let side: serde_json::Value = read_json(&folder.path().join(&section).join("00001/rankwise.json"));
        let advice = "users' states and caches hold these digests, so undo the change; see src/speech/fingerprint.rs";
        assert_eq!(side["fingerprint"], released.cache_fingerprint, "{section}: {advice}");

        let recipe = released_recipe(&section, &folder.path().join("user-cache/rankwise/index"));
        let counts = SpeechLoader::new(&recipe, &Group::solo().unwrap(), DType::F32).unwrap().row_counts();
        let mut counts: BTreeMap<String, u64> = serde_json::from_value(serde_json::to_value(counts).unwrap()).unwrap();
        counts.retain(|_, count| *count > 0);
        assert_eq!(counts, released.row_counts, "{section}");
    }
}

#[test]
fn a_released_cache_replays_from_its_index_copies_what_is_computed_today() {
    let (index, empty) = (temporary(), temporary());
    let load = |recipe: &Recipe| epoch(&mut SpeechLoader::new(recipe, &Group::solo().unwrap(), DType::F32).unwrap());
    let mut with_no_audio = released_recipe("warmed", empty.path());
    with_no_audio.audio.audio_root_dir = empty.path().into();
    with_no_audio.cache_dir = Some(in_tests("stored/speech-plans-1/cache"));
    let (replayed, computed) = (load(&with_no_audio), load(&released_recipe("warmed", index.path())));
    assert_eq!(replayed.len(), released_sections()["warmed"].epochs[0].len());
    assert_eq!(replayed.len(), computed.len());
    for (mut replayed, mut computed) in replayed.into_iter().zip(computed) {
        // The last bits of a feature depend on the processor.
        let features = |batch: &mut SpeechBatch| batch.speech_to_text.src_tokens.take().unwrap().to_f32_vec().unwrap();
        let (then, now) = (features(&mut replayed), features(&mut computed));
        assert!(then.len() == now.len() && then.iter().zip(&now).all(|(then, now)| (then - now).abs() < 1e-3));
        assert_eq!(replayed, computed);
    }
}

#[test]
fn a_speech_cache_and_a_state_of_version_1_open() {
    let (folder, index, group) = (in_tests("stored/speech-1"), temporary(), Group::solo().unwrap());
    let mut recipe = Recipe::load(folder.join("recipe.yaml"), "train_data").unwrap();
    recipe.index_dir = Some(index.path().into());
    // There is no audio, so every feature comes from the cache.
    let mut loader = SpeechLoader::new(&recipe, &group, DType::F16).unwrap();
    let all = epoch(&mut loader);
    assert_eq!(ids(&all), ["three", "two", "zero", "one", "four", "five"]);
    assert_eq!(all[0].speech_to_text.src_tokens.as_ref().unwrap().shape(), [2, 3, 8]);
    loader.restore(&serde_json::from_slice(&std::fs::read(folder.join("state.json")).unwrap()).unwrap()).unwrap();
    assert_eq!(epoch(&mut loader), all[1..]);

    let mut plain = CachedBatchLoader::new(folder.join("cache"), &group, &Default::default()).unwrap();
    plain.start_epoch(1).unwrap();
    let items = plain.iter().unwrap().flat_map(|batch| batch.unwrap().columns[0].to_values().unwrap());
    assert_eq!(items.map(|item| item.get("id").unwrap().as_str().unwrap().to_owned()).collect::<Vec<_>>(), ids(&all));
}

#[test]
fn a_store_with_a_side_file_of_version_1_opens() {
    let store = rankwise::store::RecordStore::open(in_tests("stored/records-1/store.bin"), None).unwrap();
    let last = store.get(1).unwrap();
    assert_eq!((store.len(), last["id"].as_slice::<i16>().unwrap()), (2, &[-2][..]));
    assert_eq!(last["pair"].to_f32_vec().unwrap(), [3.0, 4.0]);
    assert!(store.damage().is_none());
}

#[test]
fn a_checkpoint_of_version_1_opens() {
    let path = in_tests("stored/checkpoint-1/checkpoint.pt");
    let checkpoint = rankwise::train::load_checkpoint(&Group::solo().unwrap(), path).unwrap().unwrap();
    let cursor = std::fs::read(in_tests("stored/speech-1/state.json")).unwrap();
    assert_eq!(checkpoint.loader, serde_json::from_slice(&cursor).unwrap());
    assert_eq!(checkpoint.state, crate::checkpoints::state(7, 3));
}
