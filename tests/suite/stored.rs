//! Files that each released format version wrote. They are never regenerated: a new version gets a new folder.

use rankwise::cache::CachedBatchLoader;
use rankwise::speech::{Recipe, SpeechLoader};
use rankwise::{DType, Group};

use crate::support::{epoch, ids, in_tests, temporary};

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
