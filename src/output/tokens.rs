//! The output `tokens`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::maker::{Maker, WantedCells, tensors_of};
use crate::digest::hex;
use crate::error::{Error, Result};
use crate::io::keys;
use crate::table::Cell;
use crate::tensor::{DType, Tensor, Value, pad_and_stack};
use crate::text::Pieces;

/// `[rows, tokens]` of SentencePiece's own ids, as `i64`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TokensOutput {
    /// The SentencePiece model. It has to be set.
    pub model: PathBuf,
    /// The cell to tokenise. The default is `text`.
    pub column: Option<String>,
    /// Whether the model's bos comes first: no.
    #[serde(deserialize_with = "keys::switch")]
    pub bos: bool,
    /// Whether the model's eos comes last: no.
    #[serde(deserialize_with = "keys::switch")]
    pub eos: bool,
    /// What rows are padded with. The default is the model's pad, or else 0.
    pub pad: Option<i64>,
    /// Rows with more tokens, bos and eos included, are left out.
    #[serde(deserialize_with = "keys::count")]
    pub max_tokens: Option<u32>,
}

struct Tokens {
    pieces: Pieces,
    column: String,
    place: usize,
    bos: Option<i64>,
    eos: Option<i64>,
    pad: i64,
    most: u32,
}

impl TokensOutput {
    pub(super) fn maker(&self, cells: &mut WantedCells) -> Result<Box<dyn Maker>> {
        let (pieces, column) = (Pieces::open(&self.model)?, self.column.clone().unwrap_or_else(|| "text".into()));
        let special = |name: &str, wanted: bool, id: Option<i64>| {
            wanted.then(|| id.ok_or_else(|| Error::file(&self.model, format!("this model has no {name}")))).transpose()
        };
        Ok(Box::new(Tokens {
            place: cells.place_of(&column),
            bos: special("bos", self.bos, pieces.bos)?,
            eos: special("eos", self.eos, pieces.eos)?,
            pad: self.pad.or(pieces.pad).unwrap_or(0),
            most: self.max_tokens.unwrap_or(u32::MAX),
            column,
            pieces,
        }))
    }
}

impl Tokens {
    fn ids(&self, cells: &[Cell]) -> Result<Vec<i64>> {
        let lacking = || Error::invalid(format!("it has no text in {:?}", self.column));
        let pieces = self.pieces.encode(cells[self.place].text().ok_or_else(lacking)?)?;
        Ok(self.bos.into_iter().chain(pieces.into_iter().map(i64::from)).chain(self.eos).collect())
    }
}

impl Maker for Tokens {
    fn identity(&self) -> String {
        let (model, bos, eos) = (hex(&self.pieces.digest), self.bos.is_some(), self.eos.is_some());
        format!("tokens 1 {model} bos={bos} eos={eos} of {}", self.column)
    }

    fn counting_identity(&self) -> Option<String> {
        Some(format!("at most {} {}", self.most, self.identity()))
    }

    fn count_tokens(&self, cells: &[Cell]) -> Result<Option<u32>> {
        let count = u32::try_from(self.ids(cells)?.len()).ok().filter(|&count| count <= self.most);
        Ok(Some(count.unwrap_or(u32::MAX)))
    }

    fn needs_audio(&self) -> bool {
        false
    }

    fn make(&self, cells: &[Cell], _: &[f32]) -> Result<Value> {
        Ok(Tensor::vector(self.ids(cells)?).into())
    }

    fn decode(&self, ids: &[i64]) -> Option<Result<String>> {
        let padding = ids.iter().rev().take_while(|&&id| id == self.pad).count();
        Some(self.pieces.decode(ids[..ids.len() - padding].iter().copied()))
    }

    fn collate(&self, values: &[&Value]) -> Result<Vec<(&'static str, Value)>> {
        let rows = tensors_of(values, 1)?;
        if let Some(row) = rows.iter().find(|row| row.dtype() != DType::I64) {
            return Err(Error::mismatch("the dtype of tokens", DType::I64, row.dtype()));
        }
        let (padded, lengths) = pad_and_stack(&rows, 0, &self.pad.to_le_bytes())?;
        Ok(vec![("", padded.into()), ("_lengths", lengths.into())])
    }
}
