//! The loss of a batch, and a pass over the evaluation data.

use anyhow::{Context, Result};
use rankwise::Group;
use rankwise::sample::{Randomness, Sampler};
use rankwise::speech::{SpeechBatch, SpeechLoader};
use rankwise::tch::{Device, Kind, Reduction, Tensor};
use rankwise::torch::{DeviceBatches, sample};
use rankwise::train::average_metrics;

use crate::model::{Memory, Model, within};

const SHOWN_RANKS: usize = 4;

/// Sums over a batch's tokens. Filler, padding and the language, which is given, do not count.
pub struct Score {
    pub loss: Tensor,
    pub right: Tensor,
    pub tokens: f64,
}

fn encode(model: &Model, batch: &SpeechBatch<Tensor>) -> Result<Memory> {
    let half = &batch.speech_to_text;
    let (features, frames) = half.src_tokens.as_ref().zip(half.src_lengths.as_ref()).context("there is no speech")?;
    Ok(model.encode(features, frames))
}

pub fn score(model: &Model, batch: &SpeechBatch<Tensor>) -> Result<Score> {
    let (half, memory) = (&batch.speech_to_text, encode(model, batch)?);
    let (logits, targets) = (model.decode(&half.prev_output_tokens, &memory), &half.target_tokens);
    let is_real = Tensor::from_slice(&batch.is_filler).to(targets.device()).logical_not();
    let counted = within(&(&half.target_lengths * is_real), targets.size()[1]);
    let _ = counted.select(1, 0).fill_(0);
    let losses = logits.transpose(1, 2).cross_entropy_loss::<Tensor>(targets, None, Reduction::None, -100, 0.0);
    Ok(Score {
        loss: (losses * &counted).sum(None),
        right: (logits.argmax(2, false).eq_tensor(targets) * &counted).sum(Kind::Float),
        tokens: counted.sum(None).double_value(&[]),
    })
}

/// What the first row says, and what the model samples for it.
fn transcribe(model: &Model, batch: &SpeechBatch<Tensor>, eos: i64, rank: usize) -> Result<String> {
    let (half, memory) = (&batch.speech_to_text, encode(model, batch)?);
    let (sampler, randomness) = (Sampler::logits(0.5).top_p(0.9), Randomness::new(rank as u64));
    let (len, mut tokens) = (half.target_lengths.int64_value(&[0]), half.prefix_tokens.shallow_clone());
    for step in 0..2 * len as u64 {
        let next = sample(&sampler, &model.decode(&tokens, &memory).select(1, -1), &randomness.step(step))?;
        rankwise::sample::check_tokens(&Vec::<i64>::try_from(next.flatten(0, 1))?, 1)?;
        tokens = Tensor::cat(&[tokens, next], 1);
    }
    let words = |row: Tensor, skipped| -> Result<Vec<i64>> {
        Ok(Vec::<i64>::try_from(row)?.into_iter().skip(skipped).take_while(|&token| token != eos).collect())
    };
    let (said, heard) = (words(half.target_tokens.get(0), 1)?, words(tokens.get(0), 2)?);
    Ok(format!("{} says {said:?}; sampled {heard:?}", batch.row_ids[0]))
}

pub fn evaluate(model: &Model, loader: &mut SpeechLoader, device: Device, group: &Group) -> Result<()> {
    let (_no_grad, eos) = (rankwise::tch::no_grad_guard(), loader.text_vocabulary().eos_idx);
    let (mut loss, mut right, mut tokens, mut sampled) = (0.0, 0.0, 0.0, None);
    for batch in DeviceBatches::new(loader, device) {
        let batch = batch?;
        let own = score(model, &batch)?;
        (loss, right, tokens) =
            (loss + own.loss.double_value(&[]), right + own.right.double_value(&[]), tokens + own.tokens);
        if sampled.is_none() && !batch.is_filler[0] {
            sampled = Some(transcribe(model, &batch, eos, group.rank())?);
        }
    }
    let means = average_metrics(group, [("loss", loss / tokens), ("accuracy", right / tokens)], tokens)?;
    if let Some(all) = group.gather(&sampled, 0)? {
        println!("evaluation: loss {:.4}, {:.1}% of tokens right", means["loss"], 100.0 * means["accuracy"]);
        all.into_iter().flatten().take(SHOWN_RANKS).for_each(|line| println!("{line}"));
    }
    Ok(())
}
