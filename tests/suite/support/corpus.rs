//! Small speech corpora, made to order.

use std::fs;
use std::path::{Path, PathBuf};

use rankwise::speech::{Recipe, SpeechBatch, SpeechLoader};
use rankwise::{DType, Group};

use super::{in_tests, temporary};

const WORDS: [&str; 5] = ["one", "two", "three", "four", "five"];

pub struct Corpus {
    folder: tempfile::TempDir,
}

pub fn noise(seed: u64, len: usize) -> Vec<i16> {
    let step =
        |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407));
    std::iter::successors(Some(seed), step).skip(2).take(len).map(|state| (state >> 48) as i16 / 4).collect()
}

pub fn wav(rate: u32, channels: u32, interleaved: &[i16]) -> Vec<u8> {
    let len = 2 * interleaved.len() as u32;
    let format = [16, 1 | channels << 16, rate, 2 * rate * channels, (2 * channels) | 16 << 16].map(u32::to_le_bytes);
    let header = [b"RIFF", &(36 + len).to_le_bytes()[..], b"WAVEfmt ", &format.concat(), b"data", &len.to_le_bytes()];
    header.concat().into_iter().chain(interleaved.iter().flat_map(|sample| sample.to_le_bytes())).collect()
}

impl Corpus {
    pub const HEADER: &str = "id\taudio\traw_tgt_text\ttgt_text\ttgt_lang";

    pub fn empty() -> Self {
        let folder = temporary();
        fs::copy(in_tests("stored/speech-1/spm.model"), folder.path().join("spm.model")).unwrap();
        Self { folder }
    }

    /// Manifests `a`, `b`, … of so many rows. Row `a3` has the clip `a3.wav`; lengths vary from row to row.
    pub fn of(rows: &[usize]) -> Self {
        let corpus = Self::empty();
        for (name, &rows) in ('a'..).zip(rows) {
            let line = |row: usize| {
                let samples = noise(name as u64 * 1000 + row as u64, 800 + row * 7 % 13 * 400);
                corpus.write(&format!("{name}{row}.wav"), wav(16_000, 1, &samples));
                let text = WORDS.iter().cycle().skip(row).take(1 + row * 5 % 12).copied().collect::<Vec<_>>().join(" ");
                let units = vec![(row % 30).to_string(); 1 + row % 4].join(" ");
                format!("{name}{row}\t{name}{row}.wav\t{text}\t{units}\teng")
            };
            corpus.manifest(&name.to_string(), (0..rows).map(line));
        }
        corpus
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = fs::read_to_string(self.path(name)).unwrap();
        assert!(text.contains(from), "{from:?} is not in {name}");
        self.write(name, text.replacen(from, to, 1));
    }

    pub fn manifest(&self, name: &str, lines: impl IntoIterator<Item = String>) {
        let lines: Vec<_> = std::iter::once(Self::HEADER.into()).chain(lines).collect();
        self.write(&format!("{name}.tsv"), lines.join("\n") + "\n");
    }

    /// Manifest `a`, with a row for each audio cell, which is also its id.
    pub fn list_clips(&self, cells: impl IntoIterator<Item = impl std::fmt::Display>) {
        self.manifest("a", cells.into_iter().map(|cell| format!("{cell}\t{cell}\tone\t1\teng")));
    }

    /// Writes `recipe.yaml`. `keys` are lines of YAML, separated by `; `, which replace these defaults.
    pub fn write_recipe(&self, keys: &str) -> PathBuf {
        let manifests: Vec<_> =
            ('a'..='z').map(String::from).filter(|name| self.path(&format!("{name}.tsv")).exists()).collect();
        let defaults = [
            &format!("manifest_list: {}", manifests.join(",")),
            "audio: {audio_root_dir: .}",
            "text_tokenization: {spm_path: spm.model, langtoks: [fra, eng]}",
            "unit_tokenization: {num_units: 32, langtoks: [fra, eng]}",
            "index_dir: index",
        ];
        let given: Vec<&str> = keys.split("; ").collect();
        let is_absent = |line: &&str| given.iter().all(|other| other.split(':').next() != line.split(':').next());
        let lines: Vec<_> = given.iter().copied().chain(defaults.into_iter().filter(is_absent)).collect();
        self.write("recipe.yaml", format!("train_data:\n  {}\n", lines.join("\n  ")));
        self.path("recipe.yaml")
    }

    pub fn recipe(&self, keys: &str) -> Recipe {
        Recipe::load(self.write_recipe(keys), "train_data").unwrap()
    }

    /// One rank's loader of `f32` features.
    pub fn loader(&self, keys: &str) -> rankwise::Result<SpeechLoader> {
        SpeechLoader::new(&Recipe::load(self.write_recipe(keys), "train_data")?, &Group::solo()?, DType::F32)
    }

    pub fn batches(&self, keys: &str) -> rankwise::Result<Vec<SpeechBatch>> {
        self.loader(keys)?.iterate_batches().collect()
    }
}

/// The rest of the loader's epoch.
pub fn epoch(loader: &mut SpeechLoader) -> Vec<SpeechBatch> {
    loader.iterate_batches().map(Result::unwrap).collect()
}

/// The ids of the rows that are not filler.
pub fn ids<'a>(batches: impl IntoIterator<Item = &'a SpeechBatch>) -> Vec<String> {
    let rows = batches.into_iter().flat_map(|batch| batch.row_ids.iter().zip(&batch.is_filler));
    rows.filter(|(_, is_filler)| !**is_filler).map(|(id, _)| id.clone()).collect()
}
