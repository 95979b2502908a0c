//! A SentencePiece model, with its own ids.

use std::path::Path;

use sentencepiece_rust::{ModelType, PieceType, SentencePieceProcessor};

use crate::digest::digest;
use crate::error::{Error, Result};
use crate::workers::catch;

pub(crate) struct Pieces {
    model: SentencePieceProcessor,
    /// A BPE model's user symbols, which Google's library keeps whole and this one may not.
    user_symbols: Vec<String>,
    pub(crate) len: usize,
    pub(crate) unk: Option<i64>,
    pub(crate) bos: Option<i64>,
    pub(crate) eos: Option<i64>,
    pub(crate) pad: Option<i64>,
    pub(crate) digest: [u8; 16],
}

impl Pieces {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let bytes = crate::io::read(path)?;
        let model = catch(|| SentencePieceProcessor::from_bytes(&bytes).map_err(Error::invalid))
            .map_err(|cause| Error::file(path, format!("this is no SentencePiece model that can be used: {cause}")))?;
        let (len, own) = (model.piece_size(), model.vocab());
        let of_kind = |kind| (0..len as i32).filter(move |&id| own.kind(id) == Some(kind));
        let user_symbols = match model.model_type() {
            ModelType::Unigram => Vec::new(),
            ModelType::Bpe if of_kind(PieceType::Unused).next().is_none() => {
                of_kind(PieceType::UserDefined).filter_map(|id| own.id_to_piece(id).map(String::from)).collect()
            }
            _ => return Err(Error::file(path, "only unigram models, and BPE models with no unused pieces, are read")),
        };
        let [unk, bos, eos, pad] =
            [own.unk_id, own.bos_id, own.eos_id, own.pad_id].map(|id| own.kind(id).map(|_| i64::from(id)));
        Ok(Self { model, user_symbols, len, unk, bos, eos, pad, digest: digest([bytes]) })
    }

    pub(crate) fn encode(&self, text: &str) -> Result<Vec<i32>> {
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
        Ok(pieces)
    }
}
