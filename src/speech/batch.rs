//! The batch that SeamlessM4T's trainer takes.

use super::item::Item;
use super::rows::RowReader;
use crate::error::{Error, Result};
use crate::tensor::{DType, Tensor, pad_and_stack};

/// One half of a batch. With a row's sequence being eos, language, tokens, eos:
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SeqsBatch<T = Tensor> {
    /// `[rows, frames, bins]` features, padded. Only the speech half has them.
    pub src_tokens: Option<T>,
    /// Each row's frames, as `i64`. Only the speech half has them.
    pub src_lengths: Option<T>,
    /// The sequence without its first id: `[rows, length]`, padded, as `i64` like the rest.
    pub target_tokens: T,
    /// The sequence without its last id, in the same shape.
    pub prev_output_tokens: T,
    /// The ids in each row of either, without padding.
    pub target_lengths: T,
    /// The first two ids: `[rows, 2]`.
    pub prefix_tokens: T,
}

/// This rank's slice of a step, or one micro-batch of it. `T` is the type of its tensors.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SpeechBatch<T = Tensor> {
    /// Features and text.
    pub speech_to_text: SeqsBatch<T>,
    /// Units, where the recipe has them.
    pub text_to_units: Option<SeqsBatch<T>>,
    /// Each row's `id` cell, or else its `manifest:line`.
    pub row_ids: Vec<String>,
    /// True for a row that is here only because this rank had none. Leave it out of losses and metrics.
    pub is_filler: Vec<bool>,
    /// The step within its epoch, from 0.
    pub step: u64,
    /// Which of the step's `micro_batches` this is, from 0.
    pub micro_batch: usize,
}

impl<T> SpeechBatch<T> {
    /// The same batch with each tensor converted, such as into another framework's.
    pub fn try_map<U, E>(&self, mut convert: impl FnMut(&T) -> Result<U, E>) -> Result<SpeechBatch<U>, E> {
        let mut half = |half: &SeqsBatch<T>| {
            Ok(SeqsBatch {
                src_tokens: half.src_tokens.as_ref().map(&mut convert).transpose()?,
                src_lengths: half.src_lengths.as_ref().map(&mut convert).transpose()?,
                target_tokens: convert(&half.target_tokens)?,
                prev_output_tokens: convert(&half.prev_output_tokens)?,
                target_lengths: convert(&half.target_lengths)?,
                prefix_tokens: convert(&half.prefix_tokens)?,
            })
        };
        Ok(SpeechBatch {
            speech_to_text: half(&self.speech_to_text)?,
            text_to_units: self.text_to_units.as_ref().map(half).transpose()?,
            row_ids: self.row_ids.clone(),
            is_filler: self.is_filler.clone(),
            step: self.step,
            micro_batch: self.micro_batch,
        })
    }
}

/// Where a batch stands in its epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Place {
    pub(super) step: u64,
    pub(super) micro_batch: usize,
}

impl SpeechBatch {
    /// There is at least one item.
    pub(super) fn collate(items: Vec<Item>, reader: &RowReader, pad: &Tensor, place: Place) -> Result<Self> {
        let fbanks: Vec<&Tensor> = items.iter().map(|item| &item.fbank).collect();
        let (features, frames) = pad_and_stack(&fbanks, 0, pad.as_bytes())?;
        let text = targets(items.iter().map(|item| Some(&item.text)), reader.text.vocabulary.pad_idx)?;
        let units = |pad| targets(items.iter().map(|item| item.units.as_ref()), pad);
        Ok(Self {
            speech_to_text: SeqsBatch { src_tokens: Some(features), src_lengths: Some(frames), ..text },
            text_to_units: reader.units.as_ref().map(|tokenizer| units(tokenizer.vocabulary.pad_idx)).transpose()?,
            is_filler: vec![false; items.len()],
            row_ids: items.into_iter().map(|item| item.id).collect(),
            step: place.step,
            micro_batch: place.micro_batch,
        })
    }
}

fn targets<'a>(sequences: impl Iterator<Item = Option<&'a Tensor>>, pad: i64) -> Result<SeqsBatch> {
    let sequences = sequences.map(|tokens| tokens.ok_or_else(|| Error::invalid("an item has no units"))?.as_slice());
    let sequences: Vec<&[i64]> = sequences.collect::<Result<_>>()?;
    let rows = |width: usize, part: fn(&[i64]) -> &[i64]| {
        Tensor::build(DType::I64, vec![sequences.len(), width], |out| {
            for (row, sequence) in out.elements_mut().chunks_exact_mut(width).zip(&sequences) {
                let (ids, padding) = row.split_at_mut(part(sequence).len());
                ids.copy_from_slice(part(sequence));
                padding.fill(pad);
            }
        })
    };
    let width = sequences.iter().map(|sequence| sequence.len() - 1).max().unwrap_or(0);
    Ok(SeqsBatch {
        src_tokens: None,
        src_lengths: None,
        target_tokens: rows(width, |sequence| &sequence[1..])?,
        prev_output_tokens: rows(width, |sequence| &sequence[..sequence.len() - 1])?,
        target_lengths: Tensor::vector(sequences.iter().map(|sequence| sequence.len() as i64 - 1).collect()),
        prefix_tokens: rows(2, |sequence| &sequence[..2])?,
    })
}
