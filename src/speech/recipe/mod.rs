//! One section of a SeamlessM4T recipe.

mod columns;
mod file;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::columns::ColumnNames;
use crate::audio::Channels;
use crate::error::{Error, Result};

/// What a [`SpeechLoader`](super::SpeechLoader) loads, and how. The fields are the keys of a recipe's section, which
/// `docs/recipes.md` describes; the default is a section with no keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Recipe {
    /// Manifest names, separated by commas.
    pub manifest_list: Option<String>,
    /// A file of manifest names, one a line.
    pub manifest_list_path: Option<PathBuf>,
    /// The folder that manifest names are relative to.
    pub manifest_path_prefix: Option<PathBuf>,
    /// What the manifests' columns are called.
    #[serde(deserialize_with = "null_as_default")]
    pub columns: ColumnNames,
    /// The language of rows that have none.
    pub default_lang: Option<String>,
    /// From audio to features.
    #[serde(deserialize_with = "null_as_default")]
    pub audio: AudioRecipe,
    /// From text to tokens.
    #[serde(deserialize_with = "null_as_default")]
    pub text_tokenization: TextRecipe,
    /// From units to tokens. With none of its keys set, batches have no units.
    #[serde(deserialize_with = "null_as_default")]
    pub unit_tokenization: UnitRecipe,
    /// Accepted and ignored, as upstream.
    unit_tokenizer_name: Option<String>,
    /// Accepted and ignored, as upstream.
    prepend_tgt_lang_tag: Option<bool>,
    /// The value that features are padded with.
    #[serde(deserialize_with = "null_as_default")]
    pub fbank_feats_pad_idx: f32,
    /// Rows for each rank. It wins over both budgets.
    pub fixed_batch_size: Option<usize>,
    /// Padded audio frames for each rank. It wins over the token budget.
    pub max_frames_per_batch: Option<usize>,
    /// Padded text tokens for each rank.
    pub max_tgt_text_tokens_per_batch: Option<usize>,
    /// Longer clips are left out.
    pub max_seconds_per_input_audio: Option<f64>,
    /// Longer texts are left out. The closing eos counts.
    pub max_tgt_text_tokens_per_sample: Option<u32>,
    /// Longer unit sequences are left out. The closing eos counts.
    pub max_units_per_sample: Option<u32>,
    /// Rows shuffled together; 0 shuffles whole manifests.
    pub shuffle_window: Option<usize>,
    /// With the epoch's number, it decides the order.
    #[serde(deserialize_with = "null_as_default")]
    pub seed: u64,
    /// How manifests are mixed.
    #[serde(deserialize_with = "null_as_default")]
    pub mix: Mix,
    /// For [`Mix::Weights`]: a weight for each manifest, in the order listed.
    pub mix_weights: Option<Vec<f64>>,
    /// For [`Mix::Temperature`].
    pub mix_temperature: Option<f64>,
    /// The rank count that batch sizes are stated for. The default is the resume state's, the cache's or the real one.
    pub batch_ranks: Option<usize>,
    /// Batches for each rank and step.
    #[serde(deserialize_with = "micro_batches")]
    pub micro_batches: usize,
    /// What a row that cannot be used does.
    #[serde(deserialize_with = "null_as_default")]
    pub on_bad_row: OnBadRow,
    /// The job ends once more than this share of the rows, and more than 10, are bad.
    #[serde(deserialize_with = "max_bad_fraction")]
    pub max_bad_fraction: f64,
    /// Worker threads. The default is this rank's cores.
    pub num_threads: Option<usize>,
    /// Batches made ahead of the one in use. A recipe may spell it `prefech_batches`, as upstream does.
    #[serde(rename = "prefech_batches", alias = "prefetch_batches")]
    pub prefetch_batches: Option<usize>,
    /// Where indexes are kept. The default is in the user's cache folder.
    pub index_dir: Option<PathBuf>,
    /// A cache that `rankwise warm` wrote, to replay.
    pub cache_dir: Option<PathBuf>,
}

/// A recipe's `audio` keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AudioRecipe {
    /// The folder that audio paths are relative to.
    #[serde(deserialize_with = "audio_root_dir")]
    pub audio_root_dir: PathBuf,
    /// Whether each bin is standardised over its clip.
    #[serde(deserialize_with = "fbanks_standardize_audio")]
    pub fbanks_standardize_audio: bool,
    /// Features in a frame.
    #[serde(deserialize_with = "fbanks_num_mel_bins")]
    pub fbanks_num_mel_bins: usize,
    /// What samples are multiplied by.
    #[serde(deserialize_with = "fbanks_waveform_scale")]
    pub fbanks_waveform_scale: f32,
    /// Clips at other rates are resampled to this one.
    #[serde(deserialize_with = "sample_rate")]
    pub sample_rate: u32,
    /// How several channels become one.
    #[serde(deserialize_with = "channels")]
    pub channels: Channels,
}

/// A recipe's `text_tokenization` keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TextRecipe {
    /// A published model's name or a card's path. It wins over `spm_path`.
    pub from_model: Option<String>,
    /// A folder that holds the model's tokenizer file, in place of a download.
    pub model_dir: Option<PathBuf>,
    /// A SentencePiece model.
    pub spm_path: Option<PathBuf>,
    /// The languages that go with `spm_path`.
    pub langtoks: Option<Vec<String>>,
}

/// A recipe's `unit_tokenization` keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct UnitRecipe {
    /// A published model's name or a card's path. It wins over `num_units`.
    pub from_model: Option<String>,
    /// Units run from 0 to one below this.
    pub num_units: Option<u32>,
    /// The languages that go with `num_units`, in the order of their ids.
    pub langtoks: Option<Vec<String>>,
}

/// How the rows of several manifests make an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mix {
    /// A row from each in turn. Short manifests repeat until the longest ends.
    #[default]
    RoundRobin,
    /// A row from each in turn, and each row once.
    Once,
    /// In proportion to `mix_weights`.
    Weights,
    /// In proportion to each manifest's kept rows, raised to `1 / mix_temperature`.
    Temperature,
}

/// What a row that cannot be used does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnBadRow {
    /// It is counted, reported and left out, up to `max_bad_fraction`.
    #[default]
    Skip,
    /// It ends the job.
    Fail,
}

fn null_as_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(value: D) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}

/// The same for keys whose default is not their type's.
macro_rules! null_as_default_of {
    ($section:ty: $($key:ident: $type:ty),*) => {$(
        fn $key<'de, D: serde::Deserializer<'de>>(value: D) -> Result<$type, D::Error> {
            Ok(Option::deserialize(value)?.unwrap_or_else(|| <$section>::default().$key))
        }
    )*};
}

null_as_default_of!(Recipe: micro_batches: usize, max_bad_fraction: f64);
null_as_default_of!(AudioRecipe: audio_root_dir: PathBuf, sample_rate: u32, channels: Channels);
null_as_default_of!(AudioRecipe: fbanks_standardize_audio: bool, fbanks_num_mel_bins: usize, fbanks_waveform_scale: f32);

impl Default for Recipe {
    fn default() -> Self {
        Self {
            manifest_list: None,
            manifest_list_path: None,
            manifest_path_prefix: None,
            columns: ColumnNames::default(),
            default_lang: None,
            audio: AudioRecipe::default(),
            text_tokenization: TextRecipe::default(),
            unit_tokenization: UnitRecipe::default(),
            unit_tokenizer_name: None,
            prepend_tgt_lang_tag: None,
            fbank_feats_pad_idx: 0.0,
            fixed_batch_size: None,
            max_frames_per_batch: None,
            max_tgt_text_tokens_per_batch: None,
            max_seconds_per_input_audio: Some(15.0),
            max_tgt_text_tokens_per_sample: Some(300),
            max_units_per_sample: Some(1500),
            shuffle_window: None,
            seed: 0,
            mix: Mix::default(),
            mix_weights: None,
            mix_temperature: None,
            batch_ranks: None,
            micro_batches: 1,
            on_bad_row: OnBadRow::default(),
            max_bad_fraction: 0.01,
            num_threads: None,
            prefetch_batches: None,
            index_dir: None,
            cache_dir: None,
        }
    }
}

impl Default for AudioRecipe {
    fn default() -> Self {
        Self {
            audio_root_dir: "/".into(),
            fbanks_standardize_audio: true,
            fbanks_num_mel_bins: 80,
            fbanks_waveform_scale: 32_768.0,
            sample_rate: 16_000,
            channels: Channels::default(),
        }
    }
}

impl Recipe {
    /// Checks what can be checked without opening a file.
    pub(super) fn validate(&self) -> Result<()> {
        let counts = [
            ("fixed_batch_size", self.fixed_batch_size, usize::MAX),
            ("max_frames_per_batch", self.max_frames_per_batch, usize::MAX),
            ("max_tgt_text_tokens_per_batch", self.max_tgt_text_tokens_per_batch, usize::MAX),
            ("batch_ranks", self.batch_ranks, usize::MAX),
            ("micro_batches", Some(self.micro_batches), 1 << 16),
            ("num_threads", self.num_threads, 1 << 12),
        ];
        for (key, count, most) in counts {
            match count {
                Some(0) => return Err(Error::mismatch(key, "at least 1", 0)),
                Some(count) if count > most => return Err(Error::mismatch(key, format!("at most {most}"), count)),
                _ => {}
            }
        }
        for (key, value) in [
            ("max_seconds_per_input_audio", self.max_seconds_per_input_audio),
            ("mix_temperature", self.mix_temperature),
        ] {
            if let Some(value) = value.filter(|value| value.is_nan() || *value <= 0.0) {
                return Err(Error::mismatch(key, "a number above 0", value));
            }
        }
        if !(0.0..=1.0).contains(&self.max_bad_fraction) {
            return Err(Error::mismatch("max_bad_fraction", "0 to 1", self.max_bad_fraction));
        }
        if let Some(weight) = self.mix_weights.iter().flatten().find(|weight| !(0.0..f64::INFINITY).contains(*weight)) {
            return Err(Error::mismatch("mix_weights", "finite numbers from 0 up", weight));
        }
        for (mix, name, given) in [
            (Mix::Weights, "weights", self.mix_weights.is_some()),
            (Mix::Temperature, "temperature", self.mix_temperature.is_some()),
        ] {
            if given != (self.mix == mix) {
                return Err(Error::invalid(format!("`mix: {name}` and `mix_{name}` go together, and only one is set")));
            }
        }
        Ok(())
    }
}
