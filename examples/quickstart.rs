//! Replays a warmed cache on every rank, resumes from the middle of an epoch, draws tokens, and gathers them.
//!
//! `mpirun -n 2 quickstart RECIPE CACHE`; `launch/demo` makes both and runs it.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use rankwise::rng::with_rank_rng;
use rankwise::sample::{Randomness, Sampler};
use rankwise::speech::{Recipe, SpeechLoader};
use rankwise::store::{RecordStore, Schema, storage_gather};
use rankwise::{DType, Group, Reduce, TensorRef};

fn main() -> ExitCode {
    // An error or a panic on any rank is printed, and ends the whole job.
    rankwise::run(|group| {
        let mut arguments = std::env::args_os().skip(1);
        let (recipe, cache) = arguments.next().zip(arguments.next()).context("usage: quickstart RECIPE CACHE")?;
        let mut recipe = Recipe::load(recipe, "train_data")?;
        recipe.cache_dir = Some(cache.into());
        replay(&recipe, group)?;
        resume(&recipe, group)?;
        generate(group)
    })
}

fn replay(recipe: &Recipe, group: &Group) -> Result<()> {
    let mut loader = SpeechLoader::new(recipe, group, DType::F16)?;
    for epoch in 1..=2 {
        loader.set_epoch(epoch)?;
        let (mut rows, mut frames) = (0, 0);
        while let Some(batch) = loader.next_batch()? {
            let lengths = batch.speech_to_text.src_lengths.context("the speech half has lengths")?;
            for (length, _) in lengths.as_slice::<i64>()?.iter().zip(batch.is_filler).filter(|(_, filler)| !filler) {
                rows += 1;
                frames += length;
            }
        }
        let mut totals = [rows, frames];
        group.all_reduce(&mut totals, Reduce::Sum)?;
        if group.rank() == 0 {
            let ([rows, frames], steps, ranks) = (totals, loader.steps(), group.size());
            println!("epoch {epoch}: {ranks} ranks replayed {rows} rows, {frames} frames, in {steps} steps");
        }
    }
    Ok(())
}

fn resume(recipe: &Recipe, group: &Group) -> Result<()> {
    let mut first = SpeechLoader::new(recipe, group, DType::F16)?;
    first.iterate_batches().take(3).try_for_each(|batch| batch.map(drop))?;
    let saved = serde_json::to_string(&first.state()?)?;

    // This could be another job, on another rank count.
    let mut second = SpeechLoader::new(recipe, group, DType::F16)?;
    second.restore(&serde_json::from_str(&saved)?)?;
    ensure!(second.next_batch()? == first.next_batch()?, "the resumed loader gave another batch");
    if group.rank() == 0 {
        println!("resumed from {saved}");
    }
    Ok(())
}

fn generate(group: &Group) -> Result<()> {
    let logits: Vec<f32> = (0..32).map(|token| -0.3 * token as f32).collect();
    let (shape, sampler) = ([logits.len()], Sampler::logits(0.9).top_k(20).top_p(0.95));
    let logits = TensorRef::new(&logits, &shape)?;
    // Each rank draws its own tokens, and the same ones in every run.
    let tokens = with_rank_rng(1234, group.rank(), || {
        let randomness = Randomness::from_generator();
        (0..12)
            .map(|step| Ok(sampler.sample(logits, &randomness.step(step))?.as_slice::<i64>()?[0]))
            .collect::<Result<Vec<_>>>()
    })?;

    let results = RecordStore::in_memory(Schema::new([("tokens", DType::I64, [tokens.len()])])?);
    results.put([("tokens", TensorRef::new(&tokens, &[tokens.len()])?)])?;
    if let Some(all) = storage_gather(&results, group, 0)? {
        for rank in 0..group.size() {
            println!("rank {rank} drew {:?}", all.get(rank, 0)?["tokens"].as_slice::<i64>()?);
        }
    }
    Ok(())
}
