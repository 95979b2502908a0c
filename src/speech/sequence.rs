//! SeamlessM4T's token outputs. Each sequence is eos, language, tokens, eos.

use std::sync::Arc;

use super::recipe::{Recipe, TextRecipe, UnitRecipe};
use crate::error::{Error, Result};
use crate::loader::{Checked, Defect};
use crate::output::{Maker, tensors_of};
use crate::progress::Progress;
use crate::table::Cell;
use crate::tensor::{DType, Tensor, Value};
use crate::text::{Card, Former, TextLayout, TextTokenizer, UnitLayout, UnitTokenizer};

/// The places of a row's cells.
const TEXT: usize = 0;
const LANGUAGE: usize = 1;
const UNITS: usize = 2;

pub(super) struct Tokenizers {
    pub(super) text: TextTokenizer,
    pub(super) units: Option<UnitTokenizer>,
}

fn cell<'a>(cells: &'a [Cell], place: usize) -> &'a str {
    cells[place].text().unwrap_or_default()
}

impl Tokenizers {
    pub(super) fn open(recipe: &Recipe, progress: &Progress) -> Result<Self> {
        let units = unit_tokenizer(&recipe.unit_tokenization)?;
        Ok(Self { text: text_tokenizer(&recipe.text_tokenization, progress)?, units })
    }

    pub(super) fn text_of(&self, cells: &[Cell]) -> Checked<Vec<i64>> {
        let mut ids = self.text.prefix(cell(cells, LANGUAGE)).map_err(|error| (Defect::Language, error))?;
        self.text.encode(cell(cells, TEXT), &mut ids).map(|()| ids).map_err(|error| (Defect::Text, error))
    }

    /// The text's tokens with its eos, as plans count them.
    pub(super) fn planned_text(&self, cells: &[Cell], former: &mut Option<Defect>) -> Checked<usize> {
        let len = self.text_of(cells)?.len() - 2;
        match self.text.model.at_first_release(cell(cells, TEXT)) {
            Former::Same => Ok(len),
            Former::Counted(tokens) => Ok(tokens + 1),
            Former::Refused => {
                *former = Some(Defect::Text);
                Ok(len)
            }
        }
    }

    /// Empty where the recipe has no units.
    pub(super) fn units_of(&self, cells: &[Cell]) -> Checked<Vec<i64>> {
        let Some(units) = &self.units else { return Ok(Vec::new()) };
        let mut ids = units.prefix(cell(cells, LANGUAGE)).map_err(|error| (Defect::Language, error))?;
        units.encode(cell(cells, UNITS), &mut ids).map(|()| ids).map_err(|error| (Defect::Units, error))
    }

    /// The outputs, under the names that a cache stores them by.
    pub(super) fn makers(self: &Arc<Self>) -> impl Iterator<Item = (String, Box<dyn Maker>)> {
        let maker = |name: &str, encode, pad| {
            (name.into(), Box::new(Sequence { tokenizers: Arc::clone(self), encode, pad }) as Box<dyn Maker>)
        };
        let units =
            self.units.as_ref().map(|units| maker("unit_tokens", Self::units_of as Encode, units.vocabulary.pad_idx));
        [maker("text_tokens", Self::text_of, self.text.vocabulary.pad_idx)].into_iter().chain(units)
    }
}

type Encode = fn(&Tokenizers, &[Cell]) -> Checked<Vec<i64>>;

struct Sequence {
    tokenizers: Arc<Tokenizers>,
    encode: Encode,
    pad: i64,
}

impl Maker for Sequence {
    /// Version 1's fingerprints are spelt out in `fingerprint.rs`, and do not hold this.
    fn identity(&self) -> String {
        "sequence".into()
    }

    fn needs_audio(&self) -> bool {
        false
    }

    fn make(&self, cells: &[Cell], _: &[f32]) -> Result<Value> {
        (self.encode)(&self.tokenizers, cells).map(|ids| Tensor::vector(ids).into()).map_err(|(_, error)| error)
    }

    /// Only the text's output is asked.
    fn decode(&self, ids: &[i64]) -> Option<Result<String>> {
        Some(self.tokenizers.text.decode(ids))
    }

    fn collate(&self, values: &[&Value]) -> Result<Vec<(&'static str, Value)>> {
        let sequences: Vec<&[i64]> = tensors_of(values, 1)?.into_iter().map(Tensor::as_slice).collect::<Result<_>>()?;
        if sequences.iter().any(|sequence| sequence.len() < 3) {
            return Err(Error::invalid("an item's sequence has fewer than three ids"));
        }
        let rows = |width: usize, part: fn(&[i64]) -> &[i64]| {
            let built = Tensor::build(DType::I64, vec![sequences.len(), width], |out| {
                for (row, sequence) in out.elements_mut().chunks_exact_mut(width).zip(&sequences) {
                    let (ids, padding) = row.split_at_mut(part(sequence).len());
                    ids.copy_from_slice(part(sequence));
                    padding.fill(self.pad);
                }
            });
            built.map(Value::Tensor)
        };
        let width = sequences.iter().map(|sequence| sequence.len() - 1).max().unwrap_or(0);
        Ok(vec![
            ("_target", rows(width, |sequence| &sequence[1..])?),
            ("_previous", rows(width, |sequence| &sequence[..sequence.len() - 1])?),
            ("_lengths", Tensor::vector(sequences.iter().map(|sequence| sequence.len() as i64 - 1).collect()).into()),
            ("_prefix", rows(2, |sequence| &sequence[..2])?),
        ])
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
