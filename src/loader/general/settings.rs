//! A loader's settings. They are declared here alone: recipes and Python's keywords are read into this.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value as Json, json};

use crate::error::{Error, Result};
use crate::io::keys::{self, null_as_default, null_as_default_of, resolve_path};
use crate::io::section::{advise_on_keys, read_section};
use crate::io::text::suggest;
use crate::loader::policy::{OnBadRow, Policy, check_counts};
use crate::output::{Augment, Crops, Offset, Output};
use crate::table::{Corpus, one_or_several};

const DATALOADERS_KEYS: [(&str, &str); 3] = [
    ("drop_last", "every rank already gets the same number of batches, and `is_filler` marks rows to leave out"),
    ("num_workers", "it loads on threads of its own, so set `num_threads` instead"),
    ("pin_memory", "set `device` instead, which pins each batch and copies it to the GPU"),
];

const SEAMLESS_KEYS: [&str; 4] = ["audio", "manifest_list", "manifest_list_path", "manifest_path_prefix"];
const WRONG_FORM: &str = "a Loader's recipe names its corpus under `data`, and `rankwise init DIR --data CORPUS` \
                          writes one; load a SeamlessM4T recipe with UnityDataLoader (SpeechLoader in Rust)";

/// What a [`Loader`](crate::Loader) loads, and how. The fields are the keys of a recipe's section, which
/// `docs/loader.md` describes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The corpora.
    #[serde(deserialize_with = "one_or_several")]
    pub data: Vec<Corpus>,
    /// What a batch holds, by name. With none, it is `audio`, a waveform; and `text`, where there is text.
    #[serde(deserialize_with = "outputs")]
    pub outputs: BTreeMap<String, Output>,
    /// Clips at other rates are resampled to this one: 16,000.
    #[serde(deserialize_with = "sample_rate")]
    pub sample_rate: u32,
    /// What becomes of a clip's channels.
    #[serde(deserialize_with = "null_as_default")]
    pub channels: Channels,
    /// Rows for each rank. Set either this or `batch_seconds`.
    #[serde(deserialize_with = "keys::count")]
    pub batch_size: Option<usize>,
    /// Padded seconds of audio for each rank.
    pub batch_seconds: Option<f64>,
    /// Shorter clips are left out.
    pub min_seconds: Option<f64>,
    /// Longer clips are left out.
    pub max_seconds: Option<f64>,
    /// A longer clip gives a random window of this length, and batches hold its `offset`.
    pub crop_seconds: Option<f64>,
    /// How many windows a clip gives in an epoch.
    #[serde(deserialize_with = "null_as_default")]
    pub crops: Crops,
    /// Random changes of speed, noise, gain and masks.
    #[serde(deserialize_with = "null_as_default")]
    pub augment: Augment,
    /// Whether each epoch has an order of its own: yes.
    #[serde(deserialize_with = "shuffle")]
    pub shuffle: bool,
    /// With the epoch's number, it decides the order, the crops and the augmentation.
    #[serde(deserialize_with = "seed")]
    pub seed: u64,
    /// Corpora are drawn in proportion to their kept rows, raised to one over this.
    pub mix_temperature: Option<f64>,
    /// The rank count that batch sizes are stated for. The default is the restored state's, the cache's or the real one.
    #[serde(deserialize_with = "keys::count")]
    pub batch_ranks: Option<usize>,
    /// Batches for each rank and step: 1.
    #[serde(deserialize_with = "micro_batches")]
    pub micro_batches: usize,
    /// What a row that cannot be used does.
    #[serde(deserialize_with = "null_as_default")]
    pub on_bad_row: OnBadRow,
    /// The job ends once more than this share of a corpus's rows, and more than 10, are bad: 0.01.
    #[serde(deserialize_with = "max_bad_fraction")]
    pub max_bad_fraction: f64,
    /// Worker threads. The default is this rank's cores.
    #[serde(deserialize_with = "keys::count")]
    pub num_threads: Option<usize>,
    /// Batches made ahead of the one in use: 4.
    #[serde(deserialize_with = "prefetch_batches")]
    pub prefetch_batches: usize,
    /// Where indexes are kept. The default is in the user's cache folder.
    pub index_dir: Option<PathBuf>,
    /// A cache that `rankwise warm` wrote, to replay.
    pub cache_dir: Option<PathBuf>,
}

null_as_default_of!(Settings:
    sample_rate: u32 = keys::count,
    shuffle: bool = keys::flag,
    seed: u64 = keys::count,
    micro_batches: usize = keys::count,
    max_bad_fraction: f64 = Option::deserialize,
    prefetch_batches: usize = keys::count,
);

impl Default for Settings {
    fn default() -> Self {
        Self {
            data: Vec::new(),
            outputs: BTreeMap::new(),
            sample_rate: 16_000,
            channels: Channels::default(),
            batch_size: None,
            batch_seconds: None,
            min_seconds: None,
            max_seconds: None,
            crop_seconds: None,
            crops: Crops::default(),
            augment: Augment::default(),
            shuffle: true,
            seed: 0,
            mix_temperature: None,
            batch_ranks: None,
            micro_batches: 1,
            on_bad_row: OnBadRow::default(),
            max_bad_fraction: 0.01,
            num_threads: None,
            prefetch_batches: 4,
            index_dir: None,
            cache_dir: None,
        }
    }
}

/// What becomes of a clip's channels. A recipe spells these `mean`, `first` and `2`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Channels {
    /// One channel, the mean of all.
    #[default]
    Mean,
    /// The first alone.
    First,
    /// The first two; a mono clip is repeated.
    Stereo,
}

impl Serialize for Channels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Mean => serializer.serialize_str("mean"),
            Self::First => serializer.serialize_str("first"),
            Self::Stereo => serializer.serialize_u8(2),
        }
    }
}

impl<'de> Deserialize<'de> for Channels {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        match Json::deserialize(value)? {
            given if given == "mean" => Ok(Self::Mean),
            given if given == "first" => Ok(Self::First),
            given if given == 2 || given == "2" => Ok(Self::Stereo),
            given => Err(D::Error::custom(format!("channels is mean, first or 2, not {given}; for mono, use mean"))),
        }
    }
}

/// An output with no options may be given by its type alone.
fn outputs<'de, D: Deserializer<'de>>(value: D) -> Result<BTreeMap<String, Output>, D::Error> {
    let parse = |(name, given): (String, Json)| {
        let output = Output::deserialize(if given.is_string() { json!({ "type": given }) } else { given });
        output.map(|output| (name.clone(), output)).map_err(|cause| D::Error::custom(format!("output {name}: {cause}")))
    };
    null_as_default::<_, BTreeMap<String, Json>>(value)?.into_iter().map(parse).collect()
}

impl Settings {
    /// The defaults, for one corpus. `batch_size` or `batch_seconds` has yet to be set.
    pub fn new(corpus: Corpus) -> Self {
        Self { data: vec![corpus], ..Self::default() }
    }

    /// Reads `section` (such as `train_data`) of the YAML file at `path`. Other sections are not looked at.
    ///
    /// Relative paths in it are made absolute against the file's folder.
    pub fn load(path: impl AsRef<Path>, section: &str) -> Result<Self> {
        let (mut settings, folder) = read_section::<Self>(path.as_ref(), section)
            .map_err(|error| advise_on_keys(error, &SEAMLESS_KEYS, WRONG_FORM))?;
        let resolved = settings.resolve_paths(&folder);
        resolved.map(|()| settings).map_err(|cause| Error::file(path.as_ref(), format!("{section}: {cause}")))
    }

    /// From Python's keywords.
    pub(crate) fn from_json(json: &str) -> Result<Self> {
        let given: Map<String, Json> = serde_json::from_str(json).map_err(Error::invalid)?;
        let known = serde_json::to_value(Self::default()).map_err(Error::invalid)?;
        for (key, value) in &given {
            if known["augment"].get(key).is_some() {
                return Err(Error::invalid(format!("{key} belongs in `augment`, as in augment={{\"{key}\": ...}}")));
            }
            if let Some((_, advice)) = DATALOADERS_KEYS.iter().find(|(name, _)| name == key) {
                return Err(Error::invalid(format!(
                    "{key} is an argument of torch's DataLoader, which a Loader does not take; {advice}"
                )));
            }
            if known.get(key).is_none() {
                let names = known.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
                return Err(Error::invalid(format!("unknown key {key:?}{}", suggest(key, names))));
            }
            // Alone, so that an error can name it.
            Self::deserialize(json!({ key: value })).map_err(|cause| Error::invalid(format!("{key}: {cause}")))?;
        }
        let mut settings = Self::deserialize(Json::Object(given)).map_err(Error::invalid)?;
        settings.validate()?;
        // The loader opens at its first use, by when the working folder may be another.
        settings.resolve_paths(&std::env::current_dir().unwrap_or_default()).map(|()| settings)
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) -> Result<()> {
        let noise = self.augment.noise.iter_mut().flat_map(|noise| &mut noise.data);
        self.data
            .iter_mut()
            .chain(noise)
            .try_for_each(|corpus| corpus.map_paths(&mut |path| resolve_path(folder, path)))?;
        let models = self.outputs.values_mut().filter_map(|output| match output {
            Output::Tokens(tokens) if !tokens.model.as_os_str().is_empty() => Some(&mut tokens.model),
            _ => None,
        });
        for path in models.chain(&mut self.index_dir).chain(&mut self.cache_dir) {
            *path = resolve_path(folder, path)?;
        }
        Ok(())
    }

    pub(super) fn policy(&self) -> Policy {
        Policy { on_bad_row: self.on_bad_row, max_bad_fraction: self.max_bad_fraction }
    }

    /// Checks what can be checked without opening a file.
    pub(super) fn validate(&self) -> Result<()> {
        if self.data.is_empty() {
            return Err(Error::invalid("`data` names no corpus; set it to a folder of audio, a manifest or shards"));
        }
        if self.batch_size.is_some() == self.batch_seconds.is_some() {
            let advice = match self.batch_size {
                Some(_) => "; if the recipe sets the one that you do not want, pass None for it",
                None => ", such as batch_size=16 or batch_seconds=200",
            };
            let rule = "set exactly one of batch_size (rows) and batch_seconds (padded seconds)";
            return Err(Error::invalid(format!("{rule}{advice}")));
        }
        self.policy().check()?;
        check_counts(&[
            ("batch_size", self.batch_size),
            ("batch_ranks", self.batch_ranks),
            ("micro_batches", Some(self.micro_batches)),
            ("num_threads", self.num_threads),
        ])?;
        if !(1_000..=768_000).contains(&self.sample_rate) {
            return Err(Error::mismatch("sample_rate", "1,000 to 768,000 Hz", self.sample_rate));
        }
        let positive = [
            ("batch_seconds", self.batch_seconds),
            ("max_seconds", self.max_seconds),
            ("crop_seconds", self.crop_seconds),
            ("mix_temperature", self.mix_temperature),
            ("min_seconds", self.min_seconds.filter(|&seconds| seconds != 0.0)),
        ];
        for (key, value) in positive {
            if let Some(value) = value.filter(|value| value.is_nan() || *value <= 0.0) {
                return Err(Error::mismatch(key, "a number above 0", value));
            }
        }
        if let Some((least, most)) = self.min_seconds.zip(self.max_seconds).filter(|(least, most)| least > most) {
            return Err(Error::mismatch("min_seconds", format!("at most max_seconds, which is {most}"), least));
        }
        self.validate_weights()?;
        self.validate_transforms()?;
        self.validate_outputs()
    }

    fn validate_transforms(&self) -> Result<()> {
        if self.crops == Crops::ByDuration && self.crop_seconds.is_none() {
            return Err(Error::invalid("`crops: by_duration` needs crop_seconds"));
        }
        if self.crop_seconds.is_some() && self.outputs.contains_key(Offset::NAME) {
            return Err(Error::invalid(
                "with crop_seconds, the name \"offset\" is taken by the crop's start; rename that output",
            ));
        }
        let bins = self.outputs.values().filter_map(|output| match output {
            Output::Fbank(features) => Some(features.bins),
            Output::Whisper(features) => Some(features.bins),
            _ => None,
        });
        match (&self.augment.spec_augment, bins.min()) {
            (Some(_), None) => {
                return Err(Error::invalid(
                    "augment.spec_augment masks features, and no output is `fbank` or `whisper`; add such an output, \
                     or turn spec_augment off",
                ));
            }
            (Some(masks), Some(bins)) if masks.num_feature_masks > 0 && masks.features_mask_size as usize > bins => {
                let key = "augment.spec_augment.features_mask_size";
                return Err(Error::mismatch(key, format!("at most the {bins} bins"), masks.features_mask_size));
            }
            _ => {}
        }
        self.augment.validate()
    }

    fn validate_weights(&self) -> Result<()> {
        let weights: Vec<f64> = self.data.iter().filter_map(Corpus::stated_weight).collect();
        match weights.iter().find(|weight| !(0.0..f64::INFINITY).contains(*weight)) {
            Some(weight) => Err(Error::mismatch("a corpus's weight", "a finite number from 0 up", weight)),
            None if weights.is_empty() => Ok(()),
            None if self.mix_temperature.is_some() => Err(Error::invalid("set weights or mix_temperature, not both")),
            None if weights.len() == self.data.len() && weights.iter().all(|&weight| weight == 0.0) => {
                Err(Error::invalid("every corpus has a weight of 0; give at least one a weight above 0"))
            }
            None => Ok(()),
        }
    }

    fn validate_outputs(&self) -> Result<()> {
        for (name, output) in &self.outputs {
            let is_lengths = name.strip_suffix("_lengths").is_some_and(|other| self.outputs.contains_key(other));
            // A cache marks a row that failed with `error`.
            if is_lengths || ["id", "is_filler", "error"].contains(&name.as_str()) {
                return Err(Error::invalid(format!(
                    "the name {name:?} is taken by one of rankwise's own fields; rename that output"
                )));
            }
            if matches!(output, Output::Tokens(tokens) if tokens.model.as_os_str().is_empty()) {
                return Err(Error::invalid(format!(
                    "output {name}: set `model` to a SentencePiece model's path; for any other tokenizer, use a \
                     `transform`"
                )));
            }
        }
        Ok(())
    }
}
