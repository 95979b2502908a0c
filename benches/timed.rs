//! rankwise's side of the comparisons that `compare.py` makes: runs one workload, and prints its seconds and the most
//! bytes of memory that rank 0 held.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rankwise::cache::{CachedBatchLoader, CachedBatchWriter, EmbeddingCache};
use rankwise::sample::{Randomness, Sampler};
use rankwise::speech::{Fbank, Recipe, SpeechLoader};
use rankwise::store::{RecordStore, Schema, blocks, storage_gather};
use rankwise::train::{Gradient, GradientSync};
use rankwise::{DType, Group, Reduce, Tensor, TensorMut, TensorRef};

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    rankwise::run(|group| {
        let seconds = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["fbank", clips] => fbank(clips)?,
            ["load", recipe, frames] => load(recipe, frames.parse()?, group)?,
            ["sample", weights, function, argument] => sample(weights, function, argument)?,
            ["merge", folder] => timed(|| Ok(blocks::merge(folder, &Default::default()).map(drop)?))?,
            ["merge", folder, out] => timed(|| Ok(blocks::merge_to_npy(folder, out, &Default::default()).map(drop)?))?,
            ["file-store", path, records] => file_store(path, records.parse()?, group)?,
            ["gather", records] => gather(records.parse()?, group)?,
            ["embeddings", folder, count] => embeddings(folder, count.parse()?)?,
            ["open", recipe] => timed(|| Ok(open(recipe, group).map(drop)?))?,
            ["resume", recipe] => resume(recipe, group)?,
            ["replay-files", folder, files] => replay_files(folder, files.parse()?, group)?,
            ["gradients", bytes] => gradients(bytes.parse()?, group)?,
            ["small-sum"] => {
                median_of_calls(group, 2000, || Ok(group.all_reduce(black_box(&mut [0f64; 2]), Reduce::Sum)?))?
            }
            #[cfg(feature = "mpi")]
            ["small-sum-in-bare-mpi"] => bare_small_sum(group)?,
            _ => bail!("launch/bench runs this program"),
        };
        if group.rank() == 0 {
            println!("{seconds} {}", memory("VmHWM:")?);
        }
        Ok(())
    })
}

fn memory(field: &str) -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    Ok(1024
        * status
            .split(field)
            .nth(1)
            .and_then(|rest| rest.split_whitespace().next())
            .context("no such field")?
            .parse::<u64>()?)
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
fn load(recipe: &str, mut frames: i64, group: &Group) -> Result<f64> {
    timed(|| {
        let mut loader = SpeechLoader::new(&Recipe::load(recipe, "train_data")?, group, DType::F32)?;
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

/// DensePose's "cse" record.
fn cse() -> Result<(Schema, impl Fn(&RecordStore, u64) -> Result<()>)> {
    let fields = [("coarse_segm", [2, 112, 112]), ("embedding", [16, 112, 112])];
    let record =
        fields.map(|(name, shape)| Ok((name, Tensor::from_vec(vec![0.5f32; shape.iter().product()], &shape)?)));
    let record = record.into_iter().collect::<Result<std::collections::BTreeMap<_, _>>>()?;
    let put = move |store: &RecordStore, count| Ok((0..count).try_for_each(|_| store.put(&record).map(drop))?);
    Ok((Schema::new(fields.map(|(name, shape)| (name, DType::F32, shape)))?, put))
}

fn file_store(path: &str, records: u64, group: &Group) -> Result<f64> {
    let (schema, put) = cse()?;
    timed(|| {
        let store = RecordStore::create(path, schema)?;
        put(&store, records)?;
        let all = storage_gather(&store, group, 0)?.context("the destination")?;
        Ok((0..records).try_for_each(|turn| all.get(0, turn * 7 % records).map(drop))?)
    })
}

fn gather(records: u64, group: &Group) -> Result<f64> {
    let ((schema, put), mut all) = (cse()?, None);
    let store = RecordStore::in_memory(schema);
    put(&store, records)?;
    group.barrier()?;
    timed(|| Ok(storage_gather(&store, group, 0).map(|gathered| all = gathered)?))
}

fn embeddings(folder: &str, count: usize) -> Result<f64> {
    let keys: Vec<String> = (0..count).map(|song| format!("{song}.flac")).collect();
    timed(|| {
        let mut cache = EmbeddingCache::new(folder, &Default::default())?;
        for batch in keys.chunks(64) {
            cache.populate(batch)?;
            black_box(cache.get(batch, |_| bail!("the cache is warm"), |whole, _| Ok(whole.clone()))?);
        }
        Ok(())
    })
}

/// The median time of one call, over runs of so many `calls`.
fn median_of_calls(group: &Group, calls: u32, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let run = |_| Ok(group.barrier()?).and_then(|()| timed(|| (0..calls).try_for_each(|_| call())));
    let mut seconds = (0..21).map(run).collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[seconds.len() / 2] / f64::from(calls))
}

/// In 50 tensors.
fn gradients(bytes: usize, group: &Group) -> Result<f64> {
    let (len, weight) = (bytes / 4 / 50, 1.0 + group.rank() as f64);
    let mut sync = GradientSync::new(group, (0..50).map(|number| (number.to_string(), DType::F32, [len])))?;
    let mut tensors = vec![vec![1f32; len]; 50];
    median_of_calls(group, 1, || {
        let lent = tensors.iter_mut().map(|tensor| TensorMut::new(tensor, &[len]).map(Gradient::new));
        Ok(sync.average(&mut lent.collect::<Result<Vec<_>, _>>()?, weight).map(drop)?)
    })
}

#[cfg(feature = "mpi")]
fn bare_small_sum(group: &Group) -> Result<f64> {
    use rankwise::mpi::collective::{CommunicatorCollectives, SystemOperation};

    let world = rankwise::mpi::topology::SimpleCommunicator::world();
    median_of_calls(group, 2000, || {
        world.all_reduce_into(&[0f64; 2], black_box(&mut [0f64; 2]), SystemOperation::sum());
        Ok(())
    })
}

fn open(recipe: &str, group: &Group) -> rankwise::Result<SpeechLoader> {
    SpeechLoader::new(&Recipe::load(recipe, "train_data")?, group, DType::F16)
}

/// From a state at 99% of an epoch to the first batch. It first prints the memory that is then in use beside the index.
fn resume(recipe: &str, group: &Group) -> Result<f64> {
    let mut loader = open(recipe, group)?;
    let mut state = loader.state()?;
    state.step = loader.steps() * 99 / 100;
    let seconds = timed(|| Ok(loader.restore(&state).and_then(|()| loader.next_batch()).map(drop)?))?;
    println!("{}", memory("RssAnon:")?);
    Ok(seconds)
}

/// It first prints the memory that is in use at the end.
fn replay_files(folder: &str, files: usize, group: &Group) -> Result<f64> {
    let (mut writer, tokens) =
        (CachedBatchWriter::new(folder, group), Tensor::from_vec(vec![1i16; 8 * 6000], &[8, 4, 1500])?);
    writer.start_epoch(1)?;
    (0..files).try_for_each(|_| writer.save(&[tokens.clone().into()]))?;
    let seconds = timed(|| {
        let mut loader = CachedBatchLoader::new(folder, group, &Default::default())?;
        loader.start_epoch(1)?;
        Ok(loader.iter()?.try_for_each(|batch| batch.map(drop))?)
    })?;
    println!("{}", memory("RssAnon:")?);
    Ok(seconds)
}
