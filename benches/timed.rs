//! rankwise's side of the comparisons that `compare.py` makes: runs one workload, and prints its seconds.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rankwise::sample::{Randomness, Sampler};
use rankwise::speech::{Fbank, Recipe, SpeechLoader};
use rankwise::{DType, Group, TensorRef};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let seconds = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["fbank", clips] => fbank(clips)?,
        ["load", recipe, frames] => load(recipe, frames.parse()?)?,
        ["sample", weights, function, argument] => sample(weights, function, argument)?,
        _ => bail!("launch/bench runs this program"),
    };
    println!("{seconds}");
    Ok(())
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// `clips` is a list of tensors, saved by torch.
fn fbank(clips: &str) -> Result<f64> {
    let (clips, fbank) = (rankwise::load(clips)?, Fbank::new(&Default::default())?);
    timed(|| {
        for clip in clips.as_slice().context("a list")? {
            black_box(fbank.compute(clip.as_tensor().context("a tensor")?.as_slice()?, DType::F32)?);
        }
        Ok(())
    })
}

/// From reading the recipe to the batch that completes `frames`.
fn load(recipe: &str, mut frames: i64) -> Result<f64> {
    timed(|| {
        let mut loader = SpeechLoader::new(&Recipe::load(recipe, "train_data")?, &Group::solo()?, DType::F32)?;
        while frames > 0 {
            let batch = loader.next_batch()?.context("the epoch is too short")?;
            frames -= batch.speech_to_text.src_lengths.context("lengths")?.as_slice::<i64>()?.iter().sum::<i64>();
        }
        Ok(())
    })
}

/// The median call. Each has a copy of its own, as upstream's must, so no input is in a near cache.
fn sample(weights: &str, function: &str, argument: &str) -> Result<f64> {
    let weights = rankwise::load(weights)?;
    let weights = weights.as_tensor().context("a tensor")?;
    let sampler = match function {
        "sample_top_k" => Sampler::weights().top_k(argument.parse::<u32>()?),
        "sample_top_p" => Sampler::weights().top_p(argument.parse::<f32>()?),
        _ => Sampler::weights(),
    };
    let (copies, mut seconds) = (vec![weights.to_f32_vec()?; 17], Vec::new());
    for (seed, copy) in (0..).zip(&copies) {
        // The helper threads go to sleep, as they would during a model's step.
        std::thread::sleep(std::time::Duration::from_millis(2));
        let input = TensorRef::new(copy, weights.shape())?;
        seconds.push(timed(|| Ok(sampler.sample(input, &Randomness::new(seed)).map(drop)?))?);
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[seconds.len() / 2])
}
