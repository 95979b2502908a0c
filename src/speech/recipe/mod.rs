//! One section of a SeamlessM4T recipe.

mod file;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::audio::Channels;
use crate::error::{Error, Result};
use crate::io::keys::{self, null_as_default, null_as_default_of};
use crate::loader::{OnBadRow, Policy, check_counts};
use crate::table::ColumnNames;

/// What a [`SpeechLoader`](super::SpeechLoader) loads, and how. The fields are the keys of a recipe's section, which
/// `docs/recipes.md` describes; the default is a section with no keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Recipe {
    /// Manifest names, separated by commas. A recipe may also give them as a list.
    #[serde(deserialize_with = "names")]
    pub manifest_list: Option<String>,
    /// A file of manifest names, one a line.
    pub manifest_list_path: Option<PathBuf>,
    /// The folder that manifest names are relative to.
    pub manifest_path_prefix: Option<PathBuf>,
    /// `tsv`, `quoted_tsv`, `csv` or `jsonl`, where the manifests' content does not tell.
    pub format: Option<String>,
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
    #[serde(deserialize_with = "keys::flag")]
    prepend_tgt_lang_tag: Option<bool>,
    /// The value that features are padded with.
    #[serde(deserialize_with = "null_as_default")]
    pub fbank_feats_pad_idx: f32,
    /// Rows for each rank. It wins over both budgets.
    #[serde(deserialize_with = "keys::count")]
    pub fixed_batch_size: Option<usize>,
    /// Padded audio frames for each rank. It wins over the token budget.
    #[serde(deserialize_with = "keys::count")]
    pub max_frames_per_batch: Option<usize>,
    /// Padded text tokens for each rank.
    #[serde(deserialize_with = "keys::count")]
    pub max_tgt_text_tokens_per_batch: Option<usize>,
    /// The most rows for each rank under either budget.
    #[serde(deserialize_with = "keys::count")]
    pub max_batch_size: Option<usize>,
    /// Longer clips are left out.
    pub max_seconds_per_input_audio: Option<f64>,
    /// Longer texts are left out. The closing eos counts.
    #[serde(deserialize_with = "keys::count")]
    pub max_tgt_text_tokens_per_sample: Option<u32>,
    /// Longer unit sequences are left out. The closing eos counts.
    #[serde(deserialize_with = "keys::count")]
    pub max_units_per_sample: Option<u32>,
    /// Rows shuffled together; 0 shuffles whole manifests.
    #[serde(deserialize_with = "keys::count")]
    pub shuffle_window: Option<usize>,
    /// With the epoch's number, it decides the order.
    #[serde(deserialize_with = "seed")]
    pub seed: u64,
    /// How manifests are mixed.
    #[serde(deserialize_with = "null_as_default")]
    pub mix: Mix,
    /// For [`Mix::Weights`]: a weight for each manifest, in the order listed.
    pub mix_weights: Option<Vec<f64>>,
    /// For [`Mix::Temperature`].
    pub mix_temperature: Option<f64>,
    /// The rank count that batch sizes are stated for. The default is the resume state's, the cache's or the real one.
    #[serde(deserialize_with = "keys::count")]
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
    #[serde(deserialize_with = "keys::count")]
    pub num_threads: Option<usize>,
    /// Batches made ahead of the one in use. A recipe may spell it `prefech_batches`, as upstream does.
    #[serde(rename = "prefech_batches", alias = "prefetch_batches", deserialize_with = "keys::count")]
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
    #[serde(deserialize_with = "keys::count")]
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

null_as_default_of!(Recipe:
    seed: u64 = keys::count,
    micro_batches: usize = keys::count,
    max_bad_fraction: f64 = Option::deserialize,
);
null_as_default_of!(AudioRecipe:
    audio_root_dir: PathBuf = Option::deserialize,
    sample_rate: u32 = keys::count,
    channels: Channels = Option::deserialize,
    fbanks_standardize_audio: bool = keys::flag,
    fbanks_num_mel_bins: usize = keys::count,
    fbanks_waveform_scale: f32 = Option::deserialize,
);

fn names<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    use serde_json::Value as Json;

    // A manifest may be named by a number.
    let name = |name: Json| match name {
        Json::String(name) => Ok(name),
        Json::Number(_) | Json::Bool(_) => Ok(name.to_string()),
        _ => Err(serde::de::Error::custom(format!("{name} is not a manifest's name"))),
    };
    match Json::deserialize(value)? {
        Json::Null => Ok(None),
        Json::Array(names) => Ok(Some(names.into_iter().map(name).collect::<Result<Vec<_>, _>>()?.join(","))),
        one => name(one).map(Some),
    }
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            manifest_list: None,
            manifest_list_path: None,
            manifest_path_prefix: None,
            format: None,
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
            max_batch_size: None,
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
    pub(super) fn policy(&self) -> Policy {
        Policy { on_bad_row: self.on_bad_row, max_bad_fraction: self.max_bad_fraction }
    }

    /// Checks what can be checked without opening a file.
    pub(super) fn validate(&self) -> Result<()> {
        check_counts(&[
            ("fixed_batch_size", self.fixed_batch_size),
            ("max_frames_per_batch", self.max_frames_per_batch),
            ("max_tgt_text_tokens_per_batch", self.max_tgt_text_tokens_per_batch),
            ("max_batch_size", self.max_batch_size),
            ("batch_ranks", self.batch_ranks),
            ("micro_batches", Some(self.micro_batches)),
            ("num_threads", self.num_threads),
        ])?;
        for (key, value) in [
            ("max_seconds_per_input_audio", self.max_seconds_per_input_audio),
            ("mix_temperature", self.mix_temperature),
        ] {
            if let Some(value) = value.filter(|value| value.is_nan() || *value <= 0.0) {
                return Err(Error::mismatch(key, "a number above 0", value));
            }
        }
        self.policy().check()?;
        if let Some(weight) = self.mix_weights.iter().flatten().find(|weight| !(0.0..f64::INFINITY).contains(*weight)) {
            return Err(Error::mismatch("mix_weights", "finite numbers from 0 up", weight));
        }
        for (mix, name, given) in [
            (Mix::Weights, "weights", self.mix_weights.is_some()),
            (Mix::Temperature, "temperature", self.mix_temperature.is_some()),
        ] {
            if given != (self.mix == mix) {
                return Err(Error::invalid(format!(
                    "`mix: {name}` and `mix_{name}` go together, and only one is set; set both or neither"
                )));
            }
        }
        Ok(())
    }
}
