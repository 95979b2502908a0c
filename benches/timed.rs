//! rankwise's side of the comparisons that `compare.py` makes: runs one workload, and prints its seconds and the most
//! bytes of memory that rank 0 held.

use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rankwise::cache::{CachedBatchLoader, CachedBatchWriter};
use rankwise::loader::Settings;
use rankwise::sample::{Randomness, Sampler};
use rankwise::speech::{Fbank, Recipe, SpeechLoader};
use rankwise::store::{RecordStore, Schema, blocks, storage_gather};
use rankwise::train::{Gradient, GradientSync};
use rankwise::{DType, Group, Loader, Reduce, Tensor, TensorMut, TensorRef};

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    rankwise::run(|group| {
        let seconds = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["fbank", clips] => fbank(clips)?,
            ["epoch", recipe] => epoch(recipe, group)?,
            ["logits", file, width, k, p] => logits(file, width.parse()?, k.parse()?, p.parse()?)?,
            ["read", folder] => median_of_calls(group, 1, reading(folder)?)?,
            ["replay", folder] => median_of_calls(group, 1, || replay(folder, group))?,
            ["merge", folder] => timed(|| Ok(blocks::merge(folder, &Default::default()).map(drop)?))?,
            ["merge", folder, out] => timed(|| Ok(blocks::merge_to_npy(folder, out, &Default::default()).map(drop)?))?,
            ["gather", records] => gather(records.parse()?, group)?,
            ["open", recipe] => timed(|| Ok(open(recipe, group).map(drop)?))?,
            ["one-rank", recipe, ranks] => one_rank(recipe, ranks.parse()?)?,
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

/// From reading the recipe to the end of the slowest rank's epoch, with one thread on each rank.
fn epoch(recipe: &str, group: &Group) -> Result<f64> {
    group.barrier()?;
    timed(|| {
        let mut recipe = Recipe::load(recipe, "train_data")?;
        (recipe.num_threads, recipe.batch_ranks) = (Some(1), Some(2));
        SpeechLoader::new(&recipe, group, DType::F32)?.iterate_batches().try_for_each(|batch| batch.map(drop))?;
        Ok(group.barrier()?)
    })
}

/// The median call. A `k` of 0 is no top-k.
fn logits(file: &str, width: usize, k: u32, p: f32) -> Result<f64> {
    let values: Vec<f32> = bytemuck::pod_collect_to_vec(&std::fs::read(file)?);
    let shape = [values.len() / width, width];
    let input = TensorRef::new(&values, &shape)?;
    let sampler = if k > 0 { Sampler::logits(1.0).top_k(k) } else { Sampler::logits(1.0).top_p(p) };
    let call = |seed| timed(|| Ok(sampler.sample(input, &Randomness::new(seed)).map(drop)?));
    Ok(median((0..41).map(call).collect::<Result<_>>()?))
}

/// Reads each file of `folder` into one buffer, on one core.
fn reading(folder: &str) -> Result<impl FnMut() -> Result<()>> {
    let paths: Vec<_> = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    let mut buffer = Vec::new();
    Ok(move || {
        for path in &paths {
            buffer.clear();
            File::open(path)?.read_to_end(&mut buffer)?;
        }
        Ok(())
    })
}

fn replay(folder: &str, group: &Group) -> Result<()> {
    let mut loader = CachedBatchLoader::new(folder, group, &Default::default())?;
    loader.start_epoch(1)?;
    Ok(loader.iter()?.try_for_each(|batch| batch.map(drop))?)
}

/// Of DensePose's "cse" records.
fn gather(records: u64, group: &Group) -> Result<f64> {
    let fields = [("coarse_segm", [2, 112, 112]), ("embedding", [16, 112, 112])];
    let record =
        fields.map(|(name, shape)| Ok((name, Tensor::from_vec(vec![0.5f32; shape.iter().product()], &shape)?)));
    let record = record.into_iter().collect::<Result<std::collections::BTreeMap<_, _>>>()?;
    let store = RecordStore::in_memory(Schema::new(fields.map(|(name, shape)| (name, DType::F32, shape)))?);
    (0..records).try_for_each(|_| store.put(&record).map(drop))?;
    group.barrier()?;
    let mut all = None;
    timed(|| Ok(storage_gather(&store, group, 0).map(|gathered| all = gathered)?))
}

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}

/// The median time of one call, over runs of so many `calls`.
fn median_of_calls(group: &Group, calls: u32, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let run = |_| Ok(group.barrier()?).and_then(|()| timed(|| (0..calls).try_for_each(|_| call())));
    Ok(median((0..21).map(run).collect::<Result<_>>()?) / f64::from(calls))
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

/// The first batch after a resume, as the middle one of `ranks`. It first prints the seconds to open the loader, to find
/// a new epoch's length and to resume, and the memory in use beside the index.
fn one_rank(recipe: &str, ranks: usize) -> Result<f64> {
    let start = Instant::now();
    let mut loader = Loader::new(&Settings::load(recipe, "train_data")?, &Group::detached(ranks / 2, ranks)?)?;
    let opening = start.elapsed().as_secs_f64();
    let (mut state, start) = (loader.state(), Instant::now());
    loader.set_epoch(1);
    (state.epoch, state.step) = (2, loader.len() as u64 * 99 / 100);
    let length = start.elapsed().as_secs_f64();
    let resuming = timed(|| Ok(loader.restore(&state)?))?;
    let mut batches = loader.iter();
    let seconds = timed(|| Ok(batches.next().context("no batch")?.map(drop)?))?;
    println!("{opening} {length} {resuming} {}", memory("RssAnon:")?);
    Ok(seconds)
}

/// It first prints the memory that is in use at the end.
fn replay_files(folder: &str, files: usize, group: &Group) -> Result<f64> {
    let (mut writer, tokens) =
        (CachedBatchWriter::new(folder, group), Tensor::from_vec(vec![1i16; 8 * 6000], &[8, 4, 1500])?);
    writer.start_epoch(1)?;
    (0..files).try_for_each(|_| writer.save(&[tokens.clone().into()]))?;
    let seconds = timed(|| replay(folder, group))?;
    println!("{}", memory("RssAnon:")?);
    Ok(seconds)
}
