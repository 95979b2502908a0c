//! Text and speech units as token ids, laid out as SeamlessM4T lays them out.

mod card;
mod card_fields;
mod hub;
mod pieces;
mod published;
mod tokenizer;
mod units;

use serde::Serialize;

pub(crate) use self::card_fields::Card;
pub(crate) use self::pieces::{Former, Pieces};
pub(crate) use self::tokenizer::{TextLayout, TextTokenizer};
pub(crate) use self::units::{UnitLayout, UnitTokenizer};
use crate::error::{Error, Result};
use crate::io::text::suggest;

/// A vocabulary's size and its special ids.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Vocabulary {
    /// Every id is below this.
    pub size: usize,
    /// The id that batches are padded with.
    pub pad_idx: i64,
    /// The id of what the vocabulary cannot spell.
    pub unk_idx: i64,
    /// The id that begins a sentence, where there is one. Batches do not use it.
    pub bos_idx: Option<i64>,
    /// The id that opens and closes each sequence.
    pub eos_idx: i64,
    /// Each language with its id, in the order of the ids.
    pub langs: Vec<(String, i64)>,
}

impl Vocabulary {
    /// The start of a sequence in `language`: eos, and the language's id. `kind` names this vocabulary in an error.
    fn prefix(&self, kind: &str, language: &str) -> Result<Vec<i64>> {
        match self.langs.iter().find(|(known, _)| known == language) {
            Some(&(_, id)) => Ok(vec![self.eos_idx, id]),
            None => {
                let nearest = suggest(language, self.langs.iter().map(|(known, _)| known.as_str()));
                Err(Error::invalid(format!("the {kind} vocabulary has no language {language:?}{nearest}")))
            }
        }
    }
}

/// Numbers `languages` from `first`.
fn number_languages(languages: &[String], first: usize) -> Result<Vec<(String, i64)>> {
    if languages.is_empty() {
        return Err(Error::invalid("the list of languages is empty"));
    }
    if let Some(place) = (0..languages.len()).find(|&place| languages[..place].contains(&languages[place])) {
        return Err(Error::invalid(format!("the language {:?} is listed twice", languages[place])));
    }
    Ok(languages.iter().cloned().zip(first as i64..).collect())
}
