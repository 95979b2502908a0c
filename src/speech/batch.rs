//! The batch that SeamlessM4T's trainer takes.

use crate::error::Result;
use crate::loader::Batch;
use crate::tensor::Tensor;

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

impl SpeechBatch {
    /// From the outputs of a recipe's job.
    pub(super) fn of(batch: Batch) -> Result<Self> {
        let tensor = |name: &str| batch.tensor(name).cloned();
        let half = |name: &str| -> Result<SeqsBatch> {
            Ok(SeqsBatch {
                src_tokens: None,
                src_lengths: None,
                target_tokens: tensor(&format!("{name}_target"))?,
                prev_output_tokens: tensor(&format!("{name}_previous"))?,
                target_lengths: tensor(&format!("{name}_lengths"))?,
                prefix_tokens: tensor(&format!("{name}_prefix"))?,
            })
        };
        let (src_tokens, src_lengths) = (Some(tensor("fbank")?), Some(tensor("fbank_lengths")?));
        Ok(Self {
            speech_to_text: SeqsBatch { src_tokens, src_lengths, ..half("text_tokens")? },
            text_to_units: batch.get("unit_tokens_target").map(|_| half("unit_tokens")).transpose()?,
            row_ids: batch.id,
            is_filler: batch.is_filler,
            step: batch.step,
            micro_batch: batch.micro_batch,
        })
    }
}
