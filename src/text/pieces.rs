//! A SentencePiece model, with its own ids.

use std::path::Path;

use sentencepiece_rust::{ModelType, PieceType, SentencePieceProcessor};

use crate::digest::digest;
use crate::error::{Error, Result};
use crate::workers::catch;

pub(crate) struct Pieces {
    /// It encodes with unigram models, and with BPE models that have no unused pieces, but for their user symbols.
    quick: SentencePieceProcessor,
    /// Where `quick` is not enough. It takes time in proportion to the vocabulary.
    complete: Option<sentencepiece_rs::SentencePieceProcessor>,
    /// The texts that hold one of these are for `complete`; with `None`, all are.
    user_symbols: Option<Vec<String>>,
    /// What `quick` makes of no text, where Google's library gives nothing.
    stray: Vec<i32>,
    pub(crate) len: usize,
    pub(crate) unk: Option<i64>,
    pub(crate) bos: Option<i64>,
    pub(crate) eos: Option<i64>,
    pub(crate) pad: Option<i64>,
    pub(crate) digest: [u8; 16],
}

/// How the first release encoded a text. Its plans counted by that.
pub(crate) enum Former {
    Same,
    /// To so many tokens, which may have been wrong.
    Counted(usize),
    Refused,
}

impl Pieces {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let bytes = crate::io::read(path)?;
        let refused = |cause| Error::file(path, format!("this is not a usable SentencePiece model: {cause}"));
        let quick = catch(|| SentencePieceProcessor::from_bytes(&bytes).map_err(Error::invalid)).map_err(refused)?;
        let (len, own) = (quick.piece_size(), quick.vocab());
        let of_kind = |kind| (0..len as i32).filter(move |&id| own.kind(id) == Some(kind));
        let symbols = of_kind(PieceType::UserDefined).filter_map(|id| Some((id, own.id_to_piece(id)?)));
        let user_symbols = match quick.model_type() {
            // Google's library spares a user symbol from normalisation, which may fold its case.
            ModelType::Unigram => {
                let is_found = |id, symbol| {
                    catch(|| quick.encode(symbol).map_err(Error::invalid)).is_ok_and(|ids| ids.contains(&id))
                };
                Some(
                    symbols
                        .filter(|&(id, symbol)| !is_found(id, symbol))
                        .map(|(_, symbol)| symbol.into())
                        .collect::<Vec<String>>(),
                )
            }
            ModelType::Bpe if of_kind(PieceType::Unused).next().is_none() => {
                Some(symbols.map(|(_, symbol)| symbol.into()).collect())
            }
            _ => None,
        };
        let open = || sentencepiece_rs::SentencePieceProcessor::from_serialized_model(&bytes).map_err(Error::invalid);
        let stray = catch(|| quick.encode("").map_err(Error::invalid)).unwrap_or_default();
        let is_needed = !stray.is_empty() || user_symbols.as_ref().is_none_or(|symbols| !symbols.is_empty());
        let complete = is_needed.then(|| catch(open).map_err(refused)).transpose()?;
        let [unk, bos, eos, pad] =
            [own.unk_id, own.bos_id, own.eos_id, own.pad_id].map(|id| own.kind(id).map(|_| i64::from(id)));
        Ok(Self { quick, complete, user_symbols, stray, len, unk, bos, eos, pad, digest: digest([bytes]) })
    }

    fn encode_quickly(&self, text: &str) -> Result<Vec<i32>> {
        catch(|| self.quick.encode(text).map_err(Error::invalid))
    }

    /// Normalisation can make a symbol out of other characters, so the pieces are searched as well as the text.
    fn holds_a_symbol(&self, text: &str, pieces: &[i32]) -> bool {
        let spelt: String = pieces.iter().filter_map(|&id| self.quick.id_to_piece(id)).collect();
        self.user_symbols.iter().flatten().any(|symbol| text.contains(symbol) || spelt.contains(symbol))
    }

    pub(crate) fn encode(&self, text: &str) -> Result<Vec<i32>> {
        let quick = self.user_symbols.as_ref().map(|_| self.encode_quickly(text)).transpose()?;
        let is_unspelt = |&id: &i32| matches!(self.quick.vocab().kind(id), Some(PieceType::Unknown | PieceType::Byte));
        let is_doubtful = |pieces: &Vec<i32>| {
            *pieces == self.stray || pieces.iter().any(is_unspelt) || self.holds_a_symbol(text, pieces)
        };
        let pieces = match (quick, &self.complete) {
            (quick, Some(complete)) if quick.as_ref().is_none_or(is_doubtful) => {
                catch(|| complete.encode_to_ids(text).map_err(Error::invalid))?
                    .into_iter()
                    .map(|id| id as i32)
                    .collect()
            }
            (quick, _) => quick.unwrap_or_default(),
        };
        if let Some(&id) = pieces.iter().find(|&&id| self.quick.vocab().kind(id) == Some(PieceType::Control)) {
            let piece = self.quick.id_to_piece(id).unwrap_or_default();
            return Err(Error::invalid(format!("the text holds the control symbol {piece:?}")));
        }
        Ok(pieces)
    }

    /// For a text that can be encoded.
    pub(crate) fn at_first_release(&self, text: &str) -> Former {
        if self.user_symbols.is_none() || self.complete.is_none() {
            return Former::Same;
        }
        match (self.encode_quickly(text), self.quick.model_type()) {
            (Ok(pieces), ModelType::Bpe) if self.holds_a_symbol(text, &pieces) => Former::Refused,
            (pieces, _) => pieces.map_or(Former::Refused, |pieces| Former::Counted(pieces.len())),
        }
    }

    /// Bos, eos and pad spell nothing.
    pub(crate) fn decode(&self, ids: impl Iterator<Item = i64>) -> Result<String> {
        let known = |id: i64| i32::try_from(id).ok().filter(|&id| self.quick.vocab().kind(id).is_some());
        let lacking = |id| Error::invalid(format!("there is no id {id} among the model's {} pieces", self.len));
        let ids: Vec<i32> = ids.map(|id| known(id).ok_or_else(|| lacking(id))).collect::<Result<_>>()?;
        catch(|| self.quick.decode(&ids).map_err(Error::invalid))
    }
}
