//! A SentencePiece model with a token for each language.

use std::path::Path;

use super::pieces::Pieces;
use super::{Vocabulary, number_languages};
use crate::error::{Error, Result};

/// NLLB's tags for mined and back-translated data, which follow the languages.
const NLLB_TAGS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TextLayout {
    /// The model's ids, then the languages in sorted order, then a pad and an eos if the model lacks them.
    Plain,
    /// A pad, the model's ids moved up by one, the languages in the order given, and three tags.
    Nllb,
}

pub(crate) struct TextTokenizer {
    pub(crate) model: Pieces,
    shift: i64,
    pub(crate) vocabulary: Vocabulary,
}

impl TextTokenizer {
    pub(crate) fn open(path: &Path, languages: &[String], layout: TextLayout) -> Result<Self> {
        let (model, shift) = (Pieces::open(path)?, i64::from(layout == TextLayout::Nllb));
        let special = |id: Option<i64>| id.map(|id| id + shift);
        let Some(unk_idx) = special(model.unk) else { return Err(Error::file(path, "the model has no <unk>")) };
        let (mut languages, first) = (languages.to_vec(), model.len + shift as usize);
        let end = first + languages.len();
        let (size, pad_idx) = match layout {
            TextLayout::Nllb => (end + NLLB_TAGS, 0),
            TextLayout::Plain => {
                languages.sort();
                special(model.pad).map_or((end + 1, end as i64), |pad| (end, pad))
            }
        };
        let (size, eos_idx) = special(model.eos).map_or((size + 1, size as i64), |eos| (size, eos));
        let langs = number_languages(&languages, first)?;
        let vocabulary = Vocabulary { size, pad_idx, unk_idx, bos_idx: special(model.bos), eos_idx, langs };
        Ok(Self { model, shift, vocabulary })
    }

    pub(crate) fn prefix(&self, language: &str) -> Result<Vec<i64>> {
        self.vocabulary.prefix("text", language)
    }

    /// Appends the ids of `text`, and eos.
    pub(crate) fn encode(&self, text: &str, ids: &mut Vec<i64>) -> Result<()> {
        let pieces = self.model.encode(text)?;
        ids.extend(pieces.iter().map(|&id| i64::from(id) + self.shift).chain([self.vocabulary.eos_idx]));
        Ok(())
    }

    /// Languages, tags, eos and pad spell nothing.
    pub(crate) fn decode(&self, ids: &[i64]) -> Result<String> {
        let size = self.vocabulary.size as i64;
        if let Some(id) = ids.iter().find(|id| !(0..size).contains(id)) {
            return Err(Error::invalid(format!("there is no id {id} among the text vocabulary's {size}")));
        }
        self.model.decode(ids.iter().map(|id| id - self.shift).filter(|id| (0..self.model.len as i64).contains(id)))
    }
}
