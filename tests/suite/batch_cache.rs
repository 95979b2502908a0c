//! The batch cache's writer and loader.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use rankwise::cache::{CachedBatch, CachedBatchLoader, CachedBatchWriter, Column, ReplayOptions};
use rankwise::{Group, Result, Tensor, Value, run_threads};

use crate::support::{Job, assert_fails, files, python, rankwise, temporary};

/// Items `places` of a step: a tensor `[step, place]` and a name each.
fn columns(step: i64, places: Range<i64>) -> Vec<Column> {
    let pairs: Vec<i64> = places.clone().flat_map(|place| [step, place]).collect();
    let names: Vec<Value> = places.map(|place| format!("item {place}").into()).collect();
    vec![Tensor::from_vec(pairs, &[names.len(), 2]).unwrap().into(), names.into()]
}

/// Each rank saves its own `places`.
fn write_on(group: &Group, folder: &Path, steps: i64, places: Range<i64>) -> Result<()> {
    let mut writer = CachedBatchWriter::new(folder, group);
    writer.start_epoch(1)?;
    (0..steps).try_for_each(|step| writer.save(&columns(step, places.clone())))?;
    writer.finish()
}

fn write(folder: &Path, steps: i64, items: i64) {
    write_on(&Group::solo().unwrap(), folder, steps, 0..items).unwrap();
}

fn open(folder: &Path, group: &Group, change: impl Fn(&mut ReplayOptions)) -> Result<CachedBatchLoader> {
    let mut options = ReplayOptions::default();
    options.retry = Duration::ZERO;
    change(&mut options);
    let mut loader = CachedBatchLoader::new(folder, group, &options)?;
    loader.start_epoch(1).map(|()| loader)
}

fn read(folder: &Path, change: impl Fn(&mut ReplayOptions)) -> Result<Vec<CachedBatch>> {
    open(folder, &Group::solo()?, change)?.iter()?.collect()
}

/// Three ranks have 3, 0 and 4 items.
fn write_unevenly(group: &Group, folder: &Path) -> anyhow::Result<()> {
    Ok(write_on(group, folder, 3, [0..3, 3..3, 3..7][group.rank()].clone())?)
}

#[test]
fn ranks_write_the_file_that_one_rank_would() {
    let (alone, together) = (temporary(), temporary());
    write(alone.path(), 3, 7);
    run_threads(3, |group| write_unevenly(group, together.path())).unwrap();
    assert_eq!(files(together.path()), files(alone.path()));
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn mpi_ranks_in_different_folders_send_their_items_to_rank_0() {
    let job = Job::new(|group| {
        let own = format!("rank-{}", group.rank());
        fs::create_dir(&own).and_then(|()| std::env::set_current_dir(&own))?;
        write_unevenly(group, Path::new("cache"))
    });
    let (alone, together) = (temporary(), temporary());
    write(alone.path(), 3, 7);
    job.run(3, together.path(), "").succeeded();
    assert_eq!(files(&together.path().join("rank-0/cache")), files(alone.path()));
}

#[test]
fn each_rank_reads_its_slice() {
    let folder = temporary();
    write(folder.path(), 4, 7);
    let slices = |ranks: usize, batch_size: Option<usize>| {
        run_threads(ranks, |group| {
            let loader = open(folder.path(), group, |options| options.batch_size = batch_size)?;
            assert_eq!(loader.steps()?, 4);
            let batch = loader.iter_from(2)?.next().unwrap()?;
            Ok((batch.columns, batch.is_filler))
        })
    };
    let expected =
        |places: &[Range<i64>]| places.iter().map(|own| (columns(2, own.clone()), false)).collect::<Vec<_>>();
    assert_eq!(slices(3, None).unwrap(), expected(&[0..3, 3..5, 5..7]));
    assert_eq!(slices(3, Some(2)).unwrap(), expected(&[0..2, 2..4, 4..6]));
    assert_eq!(slices(8, None).unwrap()[7], (columns(2, 0..1), true));
    assert_fails(slices(2, Some(4)), &["000002.zip", "7 items", "need 8"]);
}

#[test]
fn a_batch_that_one_rank_gets_wrong_fails_on_all_and_leaves_no_file() {
    let folder = temporary();
    let results = run_threads(2, |group| {
        let mut writer = CachedBatchWriter::new(folder.path(), group);
        writer.start_epoch(1)?;
        writer.save(&columns(0, 0..2))?;
        let uneven = [columns(1, 0..2).remove(0), columns(1, 0..2 + group.rank() as i64).remove(1)];
        Ok(writer.save(&uneven))
    });
    results.unwrap().into_iter().for_each(|result| assert_fails(result, &["rank 1", "expected 2, found 3"]));
    assert_eq!(files(&folder.path().join("00001")).len(), 2);
    assert_eq!(read(folder.path(), |_| {}).unwrap().len(), 1);
}

#[test]
fn a_lost_file_is_an_error_and_a_shorter_rewrite_leaves_no_tail() {
    let folder = temporary();
    write(folder.path(), 6, 1);
    write(folder.path(), 4, 1);
    assert_eq!(read(folder.path(), |_| {}).unwrap().len(), 4);
    assert_fails(read(folder.path(), |options| options.min_length = 5), &["000004.zip"]);
    fs::remove_file(folder.path().join("00001/000003.zip")).unwrap();
    assert_fails(read(folder.path(), |_| {}), &["000003.zip"]);

    // As AudioCraft leaves it.
    fs::remove_file(folder.path().join("00001/rankwise.json")).unwrap();
    assert_eq!(read(folder.path(), |_| {}).unwrap().len(), 3);
    fs::remove_file(folder.path().join("00001/000001.zip")).unwrap();
    assert_fails(read(folder.path(), |_| {}), &["000001.zip"]);
    rankwise(folder.path(), "verify .").failed(&["000001.zip: it is missing"]);
}

#[test]
fn a_cut_or_flipped_file_is_never_a_wrong_batch() {
    let folder = temporary();
    write(folder.path(), 1, 2);
    let path = folder.path().join("00001/000000.zip");
    let (bytes, sound) = (fs::read(&path).unwrap(), read(folder.path(), |_| {}).unwrap());
    let loader = open(folder.path(), &Group::solo().unwrap(), |options| options.threads = Some(1)).unwrap();
    let read_as = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        loader.iter()?.collect::<Result<Vec<_>>>()
    };
    let flipped = |place: usize| [&bytes[..place], &[bytes[place] ^ 1 << (place % 8)], &bytes[place + 1..]].concat();
    for place in 0..bytes.len() {
        assert_fails(read_as(&bytes[..place]), &["000000.zip"]);
        assert!(read_as(&flipped(place)).ok().is_none_or(|found| found == sound), "byte {place}");
    }
    assert_fails(read_as(&flipped(bytes.len() * 3 / 4)), &["000000.zip", "item 1"]);
    rankwise(folder.path(), "verify .").failed(&["000000.zip: item 1"]);
}

#[test]
fn a_file_that_shows_as_missing_then_empty_then_whole_is_waited_for() {
    let folder = temporary();
    write(folder.path(), 3, 2);
    let (path, hidden) = (folder.path().join("00001/000001.zip"), folder.path().join("hidden"));
    fs::rename(&path, &hidden).unwrap();
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(200));
        fs::write(&path, "").unwrap();
        std::thread::sleep(Duration::from_millis(200));
        fs::rename(hidden, path).unwrap();
    });
    let batches = read(folder.path(), |options| options.retry = Duration::from_secs(60)).unwrap();
    assert_eq!((batches.len(), &batches[1].columns), (3, &columns(1, 0..2)));
}

#[test]
fn two_thousand_files_need_few_descriptors() {
    let job = Job::new(|group| {
        write_on(group, Path::new("cache"), 2000, 0..2)?;
        let batches = read(Path::new("cache"), |options| options.threads = Some(8))?;
        assert_eq!((batches.len(), &batches[0].columns), (2000, &columns(0, 0..2)));
        Ok(())
    });
    job.run_after("ulimit -n 64", temporary().path()).succeeded();
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn audiocraft_and_rankwise_read_each_others_caches() {
    let (folder, group) = (temporary(), Group::solo().unwrap());
    python(folder.path(), "batch_cache.write");
    let mut writer = CachedBatchWriter::new(folder.path().join("copy"), &group);
    writer.start_epoch(1).unwrap();
    for batch in read(&folder.path().join("theirs"), |_| {}).unwrap() {
        assert_eq!(batch.columns[..2], columns(batch.step as i64, 0..12));
        writer.save(&batch.columns).unwrap();
    }
    writer.finish().unwrap();
    python(folder.path(), "batch_cache.check_copy");
}
