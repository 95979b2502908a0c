//! The fuzz targets that need the loader's insides.

use std::path::Path;
use std::sync::OnceLock;

use super::filter::Limits;
use super::index::{IndexFile, Sources};
use super::manifest::{Manifest, Wanted};
use super::rows::Scratch;
use super::{LoaderState, Recipe, SpeechLoader};
use crate::comm::{Group, Progress};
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

pub(crate) fn manifest(bytes: &[u8], folder: &Path) {
    let (recipe, copies) = (recipe(folder), folder.join("copies"));
    let listed = (String::new(), written(folder, "manifest", bytes));
    if let Ok(manifest) = Manifest::open(listed, Wanted { recipe: &recipe, units: true }, &copies, &Progress::default())
    {
        for chunk in (0..manifest.chunks()).filter_map(|number| manifest.read_chunk(number).ok()) {
            let rows = chunk.lines().filter(|&(offset, line)| manifest.is_row(offset, line));
            rows.for_each(|(_, line)| drop(manifest.columns.split(line)));
        }
    }
    // Two inputs can have one length and one time.
    let _ = std::fs::remove_dir_all(copies);
}

pub(crate) fn manifests() -> Vec<Vec<u8>> {
    let tabs = "title\r\n\r\naudio\traw_tgt_text\ttgt_text\ttgt_lang\r\na.wav:1:2\t\"one\t1 2\teng\r\n";
    let quoted = "\u{feff}\"Audio\";raw_tgt_text;tgt_text;tgt_lang;duration\na.wav;\"x\n\"\"y\"\"\";1;eng;1,5\n;;;;\n";
    let json =
        r#"{"source": {"id": 1, "audio_local_path": "a"}, "target": {"text": "é", "lang": "eng", "units": [1]}}"#;
    let utf16 = [0xfeff].into_iter().chain(tabs.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let mut gzip = Vec::new();
    std::io::copy(&mut flate2::read::GzEncoder::new(quoted.as_bytes(), Default::default()), &mut gzip).unwrap();
    vec![tabs.into(), quoted.into(), json.into(), utf16, gzip]
}

/// The checksum is mended, so that all else is met.
pub(crate) fn index(bytes: &[u8], folder: &Path) {
    static SOURCES: OnceLock<Sources> = OnceLock::new();
    let sources = SOURCES.get_or_init(|| Sources::open(&recipe(folder), &Progress::default()).unwrap());
    let body = &bytes[..bytes.len().saturating_sub(4)];
    let _ = std::fs::remove_file(folder.join("mapped"));
    let path = written(folder, "mapped", &[body, &crc32fast::hash(body).to_le_bytes()].concat());
    let (limits, mut scratch) = (Limits::new(&recipe(folder), &sources.reader.fbank), Scratch::default());
    for record in IndexFile::open(&path).iter().flat_map(IndexFile::records) {
        limits.judge(record);
        let _ = sources.diagnose(0, record, &mut scratch);
    }
}

pub(crate) fn indexes() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let dataset = super::dataset::Dataset::open(&recipe(folder.path()), &Group::solo().unwrap(), DType::F16);
    vec![std::fs::read(&dataset.unwrap().sources.index_paths[0]).unwrap()]
}

pub(crate) fn resume(state: &LoaderState, folder: &Path) {
    let mut loader = SpeechLoader::new(&recipe(folder), &Group::solo().unwrap(), DType::F16).unwrap();
    if loader.restore(state).is_ok() {
        let _ = (loader.next_batch(), loader.steps());
        loader.reset();
        let _ = loader.next_batch();
    }
}
