//! The fuzz targets that need a recipe.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::{LoaderState, Recipe, SpeechBlueprint, SpeechLoader};
use crate::comm::Group;
use crate::loader::fuzzing::{index_of, read_index};
use crate::tensor::DType;

pub(crate) fn written(folder: &Path, name: &str, bytes: &[u8]) -> std::path::PathBuf {
    let path = folder.join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

/// Its manifest states durations, and it has no audio.
fn recipe(folder: &Path) -> Recipe {
    static RECIPE: OnceLock<Recipe> = OnceLock::new();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/speech-1/recipe.yaml");
    let mut recipe = RECIPE.get_or_init(|| Recipe::load(path, "train_data").unwrap()).clone();
    (recipe.index_dir, recipe.num_threads) = (Some(folder.join("index")), Some(1));
    (recipe.cache_dir, recipe.batch_ranks) = (None, None);
    recipe
}

/// The checksum is mended, so that all else is met.
pub(crate) fn index(bytes: &[u8], folder: &Path) {
    let body = &bytes[..bytes.len().saturating_sub(4)];
    let _ = std::fs::remove_file(folder.join("mapped"));
    let path = written(folder, "mapped", &[body, &crc32fast::hash(body).to_le_bytes()].concat());
    read_index(&SpeechBlueprint(recipe(folder), DType::F16), &path);
}

pub(crate) fn indexes() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    vec![index_of(Arc::new(SpeechBlueprint(recipe(folder.path()), DType::F16)))]
}

pub(crate) fn resume(state: &LoaderState, folder: &Path) {
    let mut loader = SpeechLoader::new(&recipe(folder), &Group::solo().unwrap(), DType::F16).unwrap();
    if loader.restore(state).is_ok() {
        let _ = (loader.next_batch(), loader.steps());
        loader.reset();
        let _ = loader.next_batch();
    }
}
