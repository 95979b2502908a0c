//! A SentencePiece model with a token for each language.

use std::path::Path;

use sentencepiece_rust::{ModelType, PieceType, SentencePieceProcessor};

use super::{Vocabulary, number_languages};
use crate::error::{Error, IoContext, Result};
use crate::format::digest;
use crate::workers::catch;

/// NLLB's tags for mined and back-translated data, which follow the languages.
const NLLB_TAGS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TextLayout {
    /// The model's ids, then the languages in sorted order, then a pad if the model has none.
    Plain,
    /// A pad, the model's ids moved up by one, the languages in the order given, and three tags.
    Nllb,
}

pub(crate) struct TextTokenizer {
    model: SentencePieceProcessor,
    shift: i64,
    /// A BPE model's user symbols, which Google's library keeps whole and this one may not.
    user_symbols: Vec<String>,
    pub(crate) vocabulary: Vocabulary,
    pub(crate) model_digest: [u8; 16],
}

impl TextTokenizer {
    pub(crate) fn open(path: &Path, languages: &[String], layout: TextLayout) -> Result<Self> {
        let bytes = std::fs::read(path).at("read", path)?;
        let model = catch(|| SentencePieceProcessor::from_bytes(&bytes).map_err(Error::invalid))
            .map_err(|cause| Error::file(path, format!("this is no SentencePiece model that can be used: {cause}")))?;
        let (pieces, own) = (model.piece_size(), model.vocab());
        let of_kind = |kind| (0..pieces as i32).filter(move |&id| own.kind(id) == Some(kind));
        let user_symbols = match model.model_type() {
            ModelType::Unigram => Vec::new(),
            ModelType::Bpe if of_kind(PieceType::Unused).next().is_none() => {
                of_kind(PieceType::UserDefined).filter_map(|id| own.id_to_piece(id).map(String::from)).collect()
            }
            _ => return Err(Error::file(path, "only unigram models, and BPE models with no unused pieces, are read")),
        };
        let shift = i64::from(layout == TextLayout::Nllb);
        let special = |id: i32| own.kind(id).map(|_| i64::from(id) + shift);
        let (Some(eos_idx), Some(unk_idx)) = (special(own.eos_id), special(own.unk_id)) else {
            return Err(Error::file(path, "the model needs both </s> and <unk>"));
        };
        let (mut languages, first) = (languages.to_vec(), pieces + shift as usize);
        let end = first + languages.len();
        let (size, pad_idx) = match layout {
            TextLayout::Nllb => (end + NLLB_TAGS, 0),
            TextLayout::Plain => {
                languages.sort();
                special(own.pad_id).map_or((end + 1, end as i64), |pad| (end, pad))
            }
        };
        let langs = number_languages(&languages, first)?;
        let vocabulary = Vocabulary { size, pad_idx, unk_idx, bos_idx: special(own.bos_id), eos_idx, langs };
        Ok(Self { model, shift, user_symbols, vocabulary, model_digest: digest([bytes]) })
    }

    pub(crate) fn prefix(&self, language: &str) -> Result<Vec<i64>> {
        self.vocabulary.prefix("text", language)
    }

    /// Appends the ids of `text`, and eos.
    pub(crate) fn encode(&self, text: &str, ids: &mut Vec<i64>) -> Result<()> {
        let pieces = catch(|| self.model.encode(text).map_err(Error::invalid))?;
        if !self.user_symbols.is_empty() {
            // Normalisation can make a symbol out of other characters, so the pieces are searched as well as the text.
            let spelt: String = pieces.iter().filter_map(|&id| self.model.id_to_piece(id)).collect();
            let occurs = |symbol: &str| text.contains(symbol) || spelt.contains(symbol);
            if let Some(symbol) = self.user_symbols.iter().find(|symbol| occurs(symbol)) {
                return Err(Error::invalid(format!("the text holds {symbol:?}, a user symbol of a BPE model")));
            }
        }
        if let Some(&id) = pieces.iter().find(|&&id| self.model.vocab().kind(id) == Some(PieceType::Control)) {
            let piece = self.model.id_to_piece(id).unwrap_or_default();
            return Err(Error::invalid(format!("the text holds the control symbol {piece:?}")));
        }
        ids.extend(pieces.iter().map(|&id| i64::from(id) + self.shift).chain([self.vocabulary.eos_idx]));
        Ok(())
    }
}
