//! Loads a folder of audio as Whisper's features. Then trains a small model on the warmed cache of a SeamlessM4T recipe,
//! with a checkpoint after each epoch; samples from it, and gathers the samples.
//!
//! `mpirun -n 2 quickstart RECIPE CACHE`; `launch/demo` makes both and runs it.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rankwise::loader::{Corpus, Output, Settings};
use rankwise::ndarray::{Array1, Array2, Axis, Ix2, Ix3, s};
use rankwise::rng::with_rank_rng;
use rankwise::sample::{Randomness, Sampler};
use rankwise::speech::{Recipe, SpeechBatch, SpeechLoader};
use rankwise::store::{RecordStore, Schema, storage_gather};
use rankwise::train::{Gradient, GradientSync, average_metrics, save_checkpoint};
use rankwise::{DType, Group, Loader, Tensor, TensorMut, TensorRef, Value};

const EPOCHS: u64 = 2;
const LEARNING_RATE: f32 = 2.0;
const DRAWS: usize = 6;

fn main() -> ExitCode {
    // An error or a panic on any rank is printed, and ends the whole job.
    rankwise::run(|group| {
        let mut arguments = std::env::args_os().skip(1);
        let (recipe, cache) = arguments.next().zip(arguments.next()).context("usage: quickstart RECIPE CACHE")?;
        let checkpoint = Path::new(&cache).with_file_name("quickstart.pt");
        let mut recipe = Recipe::load(recipe, "train_data")?;
        load_folder(&recipe.audio.audio_root_dir, &Path::new(&cache).with_file_name("index"), group)?;

        recipe.cache_dir = Some(cache.into());
        let mut loader = SpeechLoader::new(&recipe, group, DType::F16)?;

        // The model is one matrix, from a clip's bands to the logits of the words in it.
        let mut model = Array2::zeros((recipe.audio.fbanks_num_mel_bins, loader.text_vocabulary().size));
        train(&mut model, &mut loader, &checkpoint, group)?;
        loader.set_epoch(1)?;
        generate(&model, &loader.next_batch()?.context("the epoch is empty")?, group)
    })
}

/// `Loader` needs no recipe and no manifest.
fn load_folder(folder: &Path, index: &Path, group: &Group) -> Result<()> {
    let mut settings = Settings::new(Corpus::new(folder));
    settings.outputs.insert("input_features".into(), Output::Whisper(Default::default()));
    settings.batch_size = Some(4);
    settings.index_dir = Some(index.into());
    let mut loader = Loader::new(&settings, group)?;
    let (steps, batch) = (loader.len(), loader.iter().next().context("the epoch is empty")??);
    let (rank, features) = (group.rank(), batch.tensor("input_features")?.shape());
    println!("Loader gave rank {rank} the first of {steps} batches: Whisper's features {features:?} of {:?}", batch.id);
    group.barrier()?;
    Ok(())
}

fn train(model: &mut Array2<f32>, loader: &mut SpeechLoader, checkpoint: &Path, group: &Group) -> Result<()> {
    let mut sync = GradientSync::new(group, [("weight", DType::F32, model.shape())])?;
    for epoch in 1..=EPOCHS {
        loader.set_epoch(epoch)?;
        let (mut loss_sum, mut words_seen) = (0.0, 0.0);
        while let Some(batch) = loader.next_batch()? {
            let (inputs, counts) = (steadiness(&batch)?, word_counts(&batch, model.ncols())?);
            let (words, mut chances) = (counts.sum(), inputs.dot(model).mapv(f32::exp));
            chances /= &chances.sum_axis(Axis(1)).insert_axis(Axis(1));
            loss_sum -= f64::from((&counts * &chances.mapv(f32::ln)).sum());
            words_seen += f64::from(words);

            // The gradient of this rank's mean loss becomes that of the mean over all ranks' words.
            let errors = chances * counts.sum_axis(Axis(1)).insert_axis(Axis(1)) - counts;
            let mut gradient = (inputs.t().dot(&errors) / words).as_standard_layout().into_owned();
            sync.average(&mut [Gradient::new(TensorMut::from_array(&mut gradient)?)], words.into())?;
            model.scaled_add(-LEARNING_RATE, &gradient);
        }
        let loss = average_metrics(group, [("loss", loss_sum / words_seen)], words_seen)?["loss"];
        let weight = Tensor::from_vec(model.iter().copied().collect(), model.shape())?;
        save_checkpoint(group, checkpoint, &Value::dict([("weight", weight.into())]), Some(&loader.state()?))?;
        if group.rank() == 0 {
            let (ranks, steps) = (group.size(), loader.steps());
            println!(
                "epoch {epoch} from the recipe's cache: {ranks} ranks took {steps} steps, with a loss of {loss:.4}"
            );
        }
    }
    Ok(())
}

/// For each row and band, how like each frame is to the next, less the row's mean: high where a tone sounds.
fn steadiness(batch: &SpeechBatch) -> Result<Array2<f32>> {
    let half = &batch.speech_to_text;
    let (features, lengths) = half.src_tokens.as_ref().zip(half.src_lengths.as_ref()).context("there is no speech")?;
    let features = features.view::<rankwise::half::f16>()?.into_dimensionality::<Ix3>()?.mapv(f32::from);
    let mut inputs = Array2::zeros((features.len_of(Axis(0)), features.len_of(Axis(2))));
    for (row, &frames) in lengths.as_slice::<i64>()?.iter().enumerate() {
        let clip = features.slice(s![row, ..frames as usize, ..]);
        let bands = (&clip.slice(s![1.., ..]) * &clip.slice(s![..-1, ..])).sum_axis(Axis(0)) / frames as f32;
        inputs.row_mut(row).assign(&(&bands - bands.mean().unwrap_or(0.0)));
    }
    Ok(inputs)
}

/// How often each word is in each row. Filler counts for nothing.
fn word_counts(batch: &SpeechBatch, vocabulary: usize) -> Result<Array2<f32>> {
    let tokens = batch.speech_to_text.target_tokens.view::<i64>()?.into_dimensionality::<Ix2>()?;
    let mut counts = Array2::zeros((tokens.nrows(), vocabulary));
    for (row, &len) in batch.speech_to_text.target_lengths.as_slice::<i64>()?.iter().enumerate() {
        // The first is the language, and the last is eos.
        for &word in tokens.slice(s![row, 1..len as usize - 1]).iter().filter(|_| !batch.is_filler[row]) {
            counts[[row, word as usize]] += 1.0;
        }
    }
    Ok(counts)
}

fn generate(model: &Array2<f32>, batch: &SpeechBatch, group: &Group) -> Result<()> {
    let logits: Array1<f32> = steadiness(batch)?.row(0).dot(model);
    let logits = TensorRef::new(logits.as_slice().context("the logits are compact")?, logits.shape())?;
    let sampler = Sampler::logits(0.7).top_k(8).top_p(0.95).draws(DRAWS, true);
    // Each rank draws its own tokens, and the same ones in every run.
    let drawn = with_rank_rng(1234, group.rank(), || sampler.sample(logits, &Randomness::from_generator()))?;

    let results = RecordStore::in_memory(Schema::new([("drawn", DType::I64, [DRAWS])])?);
    results.put([("drawn", &drawn)])?;
    if let Some(all) = storage_gather(&results, group, 0)? {
        for rank in 0..group.size() {
            println!("rank {rank} sampled the token ids {:?}", all.get(rank, 0)?["drawn"].as_slice::<i64>()?);
        }
    }
    Ok(())
}
