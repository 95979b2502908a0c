//! Memory levels off, however much passes through and however slow the consumer is. Each case has a process to itself.

use std::time::Duration;

use rankwise::cache::{CachedBatchLoader, CachedBatchWriter, EmbeddingCache, EmbeddingOptions, ReplayOptions};
use rankwise::store::{RecordStore, Schema};
use rankwise::{DType, Group, Tensor};

use crate::support::{Job, temporary};

const MIB: usize = 1 << 20;
/// Of one MiB each: ten times the embedding cache's budget.
const ITEMS: usize = 320;

fn peak_mib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<usize>().unwrap() >> 10
}

fn item(number: usize) -> Tensor {
    Tensor::from_vec(vec![number as u8; MIB], &[1, MIB]).unwrap()
}

fn consume(number: usize, found: &Tensor) {
    std::thread::sleep(Duration::from_millis(2));
    assert_eq!(found.as_bytes()[MIB - 1], number as u8);
}

fn pass_through(kind: &str, group: &Group) -> anyhow::Result<()> {
    match kind {
        "embeddings" => {
            let mut options = EmbeddingOptions::default();
            options.memory_bytes = ITEMS * MIB / 10;
            let mut cache = EmbeddingCache::new("cache", &options)?;
            for number in (0..ITEMS).chain(0..ITEMS) {
                consume(number, &cache.get(&[number.to_string()], |_| Ok(item(number)), |whole, _| Ok(whole.clone()))?);
            }
        }
        "batches" => {
            let (mut writer, mut options) = (CachedBatchWriter::new("cache", group), ReplayOptions::default());
            writer.start_epoch(1)?;
            (0..ITEMS).try_for_each(|number| writer.save(&[item(number).into()]))?;
            options.threads = Some(2);
            let mut loader = CachedBatchLoader::new("cache", group, &options)?;
            loader.start_epoch(1)?;
            loader
                .iter()?
                .enumerate()
                .for_each(|(number, batch)| consume(number, batch.unwrap().columns[0].as_tensor().unwrap()));
        }
        _ => {
            let store = RecordStore::create("store", Schema::new([("item", DType::U8, [1, MIB])])?)?;
            (0..ITEMS).try_for_each(|number| store.put([("item", &item(number))]).map(drop))?;
            (0..ITEMS).for_each(|number| consume(number, &store.get(number as u64).unwrap()["item"]));
        }
    }
    Ok(())
}

#[test]
fn ten_times_the_budget_passes_through_in_level_memory() {
    let job = Job::new(|group| {
        let before = peak_mib();
        pass_through(&Job::case(), group)?;
        assert!(peak_mib() - before < ITEMS * 3 / 10, "{} grew by {} MiB", Job::case(), peak_mib() - before);
        Ok(())
    });
    ["embeddings", "batches", "records"].iter().for_each(|kind| drop(job.run(1, temporary().path(), kind).succeeded()));
}
