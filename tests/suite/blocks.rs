//! Retro's blocks: writing, resuming and merging.

use std::fs;
use std::ops::Range;
use std::path::Path;

use rankwise::store::blocks::{
    BlockSet, MergeOptions, block_groups, index_dir, list_blocks, merge, merge_to_npy, training_data_dir,
};
use rankwise::{Group, Result, Tensor, run_threads};

use crate::support::{Job, assert_contains, assert_fails, files, python, rankwise, temporary};

/// Element `i` of the whole set is `i`.
fn rows_of(rows: Range<u64>, width: u64) -> Tensor {
    let values = (rows.start * width..rows.end * width).map(|value| value as f32).collect();
    Tensor::from_vec(values, &[(rows.end - rows.start) as usize, width as usize]).unwrap()
}

fn fill(folder: &Path, group: &Group) -> Result<usize> {
    BlockSet::new(folder, 250, 4, 100)?.fill(group, |rows| Ok(rows_of(rows, 4)))
}

fn merged(folder: &Path, change: impl Fn(&mut MergeOptions)) -> Result<Vec<f32>> {
    let mut options = MergeOptions::default();
    change(&mut options);
    Ok(merge(folder, &options)?.into_iter().collect())
}

fn values(parts: &[Range<u64>]) -> Vec<f32> {
    parts.iter().flat_map(|rows| rows_of(rows.clone(), 4).to_f32_vec().unwrap()).collect()
}

#[test]
fn folders_names_and_groups_are_retros() {
    let folder = training_data_dir(index_dir("work", "faiss-par-add", "IVF65536,PQ32").unwrap());
    assert_eq!(folder, Path::new("work/index/faiss-par-add/IVF65536,PQ32/train_tmp"));
    assert_fails(index_dir("work", "t", "../s"), &["../s"]);
    for (rows, name) in [(1000, "0000-0002.hdf5"), (1001, "00000-00002.hdf5"), (1_000_000, "0000000-0000002.hdf5")] {
        let folder = temporary();
        BlockSet::new(folder.path(), rows, 1, 2).unwrap().write(0..2, &rows_of(0..2, 1)).unwrap();
        assert_eq!(files(folder.path())[0].0, Path::new(name));
    }
    let folder = temporary();
    ["100-250", "9-100", "0-9", "250-251"]
        .iter()
        .for_each(|name| fs::write(folder.path().join(format!("{name}.hdf5")), "").unwrap());
    let blocks = list_blocks(folder.path()).unwrap();
    assert_eq!(block_groups(&blocks, 100), [&blocks[..2], &blocks[2..3], &blocks[3..]]);
    assert_eq!(blocks[1].rows, 9..100);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn mpi_ranks_write_the_blocks_that_one_rank_would() {
    let job = Job::new(|group| Ok(fill(Path::new("blocks [1]"), group).map(drop)?));
    let (alone, together) = (temporary(), temporary());
    fill(alone.path(), &Group::solo().unwrap()).unwrap();
    job.run(2, together.path(), "").succeeded();
    assert!(files(&together.path().join("blocks [1]")) == files(alone.path()));
}

#[test]
fn a_stopped_job_goes_on_and_mends_cut_blocks() {
    let folder = temporary();
    let stopped = run_threads(2, |group| {
        let compute = |rows: Range<u64>| if rows.start == 100 { anyhow::bail!("no GPU") } else { Ok(rows_of(rows, 4)) };
        Ok(BlockSet::new(folder.path(), 250, 4, 100)?.fill(group, compute))
    });
    stopped.unwrap().into_iter().for_each(|outcome| assert_fails(outcome, &["rank 0", "no GPU"]));
    assert_fails(merged(folder.path(), |_| {}), &["rows 100 to 200 are missing"]);
    fs::write(folder.path().join("0100-0200.hdf5.host-1-2.tmp"), "half").unwrap();
    assert_eq!(run_threads(3, |group| Ok(fill(folder.path(), group)?)).unwrap(), [1; 3]);
    let (whole, solo) = (files(folder.path()), Group::solo().unwrap());
    assert_eq!((whole.len(), merged(folder.path(), |_| {}).unwrap()), (3, values(&[0..200, 200..250])));

    let (name, bytes) = &whole[1];
    for len in (0..bytes.len()).step_by(97).chain([bytes.len() - 1]) {
        fs::write(folder.path().join(name), &bytes[..len]).unwrap();
        assert_fails(merged(folder.path(), |_| {}), &["0100-0200.hdf5"]);
        assert_eq!(fill(folder.path(), &solo).unwrap(), 1, "cut to {len}");
        fs::remove_file(folder.path().join("0100-0200.damaged")).unwrap();
    }
    assert_fails(BlockSet::new(folder.path(), 250, 4, 50).unwrap().missing(&solo), &["0000-0100.hdf5", "another"]);
    assert_fails(BlockSet::new(folder.path(), 250, 5, 100).unwrap().missing(&solo), &["4 wide, not 5"]);
    assert_fails(BlockSet::new(folder.path(), 250, 4, 100).unwrap().write(0..100, &rows_of(0..99, 4)), &["[99, 4]"]);
    assert!(files(folder.path()) == whole);
}

#[test]
fn a_set_that_is_not_whole_is_an_error_that_names_the_block() {
    let folder = temporary();
    let (path, error) =
        (|name: &str| folder.path().join(name), |parts: &[&str]| assert_fails(merged(folder.path(), |_| {}), parts));
    error(&["no block here"]);
    fill(folder.path(), &Group::solo().unwrap()).unwrap();
    // 0.57 × 100 is just under 57.
    assert_eq!(
        merged(folder.path(), |options| options.load_fraction = 0.57).unwrap(),
        values(&[0..56, 100..156, 200..228])
    );
    assert_fails(merged(folder.path(), |options| options.load_fraction = -0.1), &["load_fraction"]);
    assert_fails(
        merged(folder.path(), |options| options.rows = Some(300)),
        &["0200-0250.hdf5", "250 to 300 are missing"],
    );
    assert_fails(merged(folder.path(), |options| options.width = Some(8)), &["0000-0100.hdf5", "4 wide, not 8"]);

    fs::rename(path("0100-0200.hdf5"), path("0050-0150.hdf5")).unwrap();
    error(&["0050-0150.hdf5", "overlaps", "0000-0100.hdf5"]);
    fs::rename(path("0050-0150.hdf5"), path("old.hdf5")).unwrap();
    error(&["old.hdf5", "START-END"]);
    fs::remove_file(path("old.hdf5")).unwrap();
    error(&["0200-0250.hdf5", "rows 100 to 200 are missing"]);
    rankwise(folder.path(), "verify .").failed(&["rows 100 to 200 are missing"]);
    assert_eq!(merged(folder.path(), |options| options.allow_gaps = true).unwrap(), values(&[0..100, 200..250]));
    fs::copy(path("0200-0250.hdf5"), path("0100-0200.hdf5")).unwrap();
    error(&["0100-0200.hdf5", "holds 50 rows"]);
    rankwise(folder.path(), "merge . -o out.npy").failed(&["holds 50 rows"]);
    assert!(!path("out.npy").exists());
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn h5py_numpy_and_rankwise_read_each_others_files() {
    let folder = temporary();
    let path = |name: &str| folder.path().join(name);
    python(folder.path(), "stores.write_blocks");
    let expected = rankwise::load(path("merged.pt")).unwrap();
    assert!(merged(&path("theirs"), |_| {}).unwrap() == expected.as_tensor().unwrap().to_f32_vec().unwrap());
    rankwise(folder.path(), "verify theirs").succeeded();
    rankwise(folder.path(), "verify integers").succeeded();
    for (name, cause) in [
        ("integers", "only floats"),
        ("flat", "shape [4]"),
        ("unwritten", "cut short"),
        ("half-written", "chunk"),
        ("begun-late", "chunk"),
        ("flipped", ""),
    ] {
        assert_fails(merged(&path(name), |_| {}), &["00-04.hdf5", cause]);
    }

    let outcome = rankwise(folder.path(), "merge theirs -o part.npy --load-fraction 0.57").succeeded();
    assert_contains(
        &format!("{}{}", outcome.stderr, outcome.stdout),
        &["merging [====", "of memory", "merged 9 blocks"],
    );
    merge_to_npy(path("theirs"), path("all.npy"), &Default::default()).unwrap();
    let (ours, halves) = (BlockSet::new(path("ours"), 3, 2, 2).unwrap(), [half::f16::ONE; 2]);
    ours.write(0..2, &rows_of(0..2, 2)).unwrap();
    ours.write(2..3, &Tensor::from_vec(halves.into(), &[1, 2]).unwrap()).unwrap();
    python(folder.path(), "stores.check_blocks");
}
