//! From a manifest's line to its lengths, and to its tensors.

use std::path::PathBuf;

use super::fingerprint;
use super::item::Item;
use super::manifest::{Cells, Columns};
use super::recipe::{AudioRecipe, Recipe, TextRecipe, UnitRecipe};
use crate::audio::{AudioReader, Fbank, FbankOptions};
use crate::comm::Progress;
use crate::error::{Error, IoContext, Result};
use crate::format::OpenFiles;
use crate::tensor::{DType, Tensor};
use crate::text::{Card, TextLayout, TextTokenizer, UnitLayout, UnitTokenizer};
use crate::timing::{Stage, in_stage};

/// What a worker thread keeps from row to row.
#[derive(Default)]
pub(super) struct Scratch {
    audio: AudioReader,
    pub(super) manifests: OpenFiles,
}

/// The part of a row that is at fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Defect {
    Cells,
    Language,
    Text,
    Units,
    Audio,
}

/// A row's lengths. Those of text and units count the closing eos, and not the prefix.
pub(super) struct Measure {
    /// At the recipe's rate.
    pub(super) samples: u32,
    /// The samples come from a `duration` cell.
    pub(super) stated: bool,
    pub(super) text: u32,
    pub(super) units: u32,
}

pub(super) struct RowReader {
    pub(super) audio: AudioRecipe,
    pub(super) fbank: Fbank,
    pub(super) text: TextTokenizer,
    pub(super) units: Option<UnitTokenizer>,
    /// Everything but the manifest and the audio that a row's tokens and lengths depend on.
    pub(super) token_settings: String,
}

type Checked<T> = Result<T, (Defect, Error)>;

fn blame(defect: Defect) -> impl Fn(Error) -> (Defect, Error) {
    move |error| (defect, error)
}

impl RowReader {
    pub(super) fn new(recipe: &Recipe, progress: &Progress) -> Result<Self> {
        let root = &recipe.audio.audio_root_dir;
        let audio_root_dir: PathBuf = std::path::absolute(PathBuf::from(".").join(root)).at("read", root)?;
        let audio = AudioRecipe { audio_root_dir, ..recipe.audio.clone() };
        let fbank = Fbank::new(&FbankOptions {
            sample_rate: audio.sample_rate,
            num_mel_bins: audio.fbanks_num_mel_bins,
            waveform_scale: audio.fbanks_waveform_scale,
            standardize: audio.fbanks_standardize_audio,
        })?;
        let units = unit_tokenizer(&recipe.unit_tokenization)?;
        let text = text_tokenizer(&recipe.text_tokenization, progress)?;
        let token_settings = fingerprint::of_rows(
            &text,
            units.as_ref().map(|units| &units.vocabulary),
            audio.sample_rate,
            &recipe.columns,
            recipe.default_lang.as_deref(),
        );
        Ok(Self { audio, fbank, text, units, token_settings })
    }

    /// Each sequence is eos, language, tokens, eos.
    fn tokenize(&self, cells: &Cells) -> Checked<(Vec<i64>, Option<Vec<i64>>)> {
        let mut text = self.text.prefix(&cells.language).map_err(blame(Defect::Language))?;
        self.text.encode(&cells.text, &mut text).map_err(blame(Defect::Text))?;
        let Some(tokenizer) = &self.units else { return Ok((text, None)) };
        let mut units = tokenizer.prefix(&cells.language).map_err(blame(Defect::Language))?;
        tokenizer.encode(&cells.units, &mut units).map_err(blame(Defect::Units))?;
        Ok((text, Some(units)))
    }

    pub(super) fn measure(&self, columns: &Columns, line: &[u8], scratch: &mut Scratch) -> Checked<Measure> {
        let cells = columns.split(line).map_err(blame(Defect::Cells))?;
        let (text, units) = self.tokenize(&cells)?;
        let AudioRecipe { audio_root_dir, sample_rate, .. } = &self.audio;
        let samples = match (&*cells.duration, cells.duration.parse::<f64>()) {
            ("", _) => {
                scratch.audio.measure(audio_root_dir, &cells.audio, *sample_rate).map_err(blame(Defect::Audio))?
            }
            (_, Ok(seconds @ 0.0..f64::INFINITY)) => (seconds * f64::from(*sample_rate)).round() as u64,
            (cell, _) => return Err((Defect::Cells, Error::mismatch("the duration", "seconds", format!("{cell:?}")))),
        };
        let length = |sequence: Vec<i64>| sequence.len() as u32 - 2;
        Ok(Measure {
            samples: samples.try_into().unwrap_or(u32::MAX),
            stated: !cells.duration.is_empty(),
            text: length(text),
            units: units.map_or(0, length),
        })
    }

    /// A clip of more than `most_samples` is refused.
    pub(super) fn load(
        &self,
        id: String,
        cells: &Cells,
        most_samples: u64,
        dtype: DType,
        scratch: &mut Scratch,
    ) -> Result<Item> {
        let (text, units) = self.tokenize(cells).map_err(|(_, error)| error)?;
        let AudioRecipe { audio_root_dir, sample_rate, channels, .. } = &self.audio;
        // A hair more, so that rounding cannot refuse a clip of just that length.
        let most_seconds = (most_samples as f64 + 1e-6) / f64::from(*sample_rate);
        let samples = scratch.audio.read(audio_root_dir, &cells.audio, *sample_rate, *channels, most_seconds)?;
        let in_clip = |cause| Error::invalid(format!("{}: {cause}", cells.audio.trim()));
        if self.fbank.frames(samples.len()) == 0 {
            return Err(in_clip(Error::invalid("it is shorter than one frame")));
        }
        let fbank = in_stage(Stage::Features, || self.fbank.compute(samples, dtype)).map_err(in_clip)?;
        Ok(Item { id, fbank, text: Tensor::vector(text), units: units.map(Tensor::vector) })
    }
}

fn text_tokenizer(recipe: &TextRecipe, progress: &Progress) -> Result<TextTokenizer> {
    match recipe {
        TextRecipe { from_model: Some(model), model_dir, .. } => {
            Card::resolve(model)?.text_tokenizer(model_dir.as_deref(), progress)
        }
        TextRecipe { spm_path: Some(path), langtoks: Some(languages), .. } => {
            TextTokenizer::open(path, languages, TextLayout::Plain)
        }
        _ => Err(Error::invalid("text_tokenization needs from_model, or both spm_path and langtoks")),
    }
}

fn unit_tokenizer(recipe: &UnitRecipe) -> Result<Option<UnitTokenizer>> {
    match recipe {
        UnitRecipe { from_model: Some(model), .. } => Card::resolve(model)?.unit_tokenizer().map(Some),
        UnitRecipe { num_units: Some(count), langtoks: Some(languages), .. } => {
            UnitTokenizer::new(*count, languages, UnitLayout::Autoregressive).map(Some)
        }
        UnitRecipe { num_units: None, langtoks: None, .. } => Ok(None),
        _ => Err(Error::invalid("unit_tokenization needs from_model, or both num_units and langtoks")),
    }
}
