//! The embedding cache.

use std::fs;
use std::path::Path;

use rankwise::cache::{EmbeddingCache, EmbeddingOptions};
use rankwise::{Result, Tensor, run_threads};

use crate::support::{Job, assert_contains, assert_fails, files, python, rankwise, temporary};

fn open(folder: &Path, change: impl Fn(&mut EmbeddingOptions)) -> EmbeddingCache {
    let mut options = EmbeddingOptions::default();
    change(&mut options);
    EmbeddingCache::new(folder, &options).unwrap()
}

/// Song `n` is `[[n], [n + 0.5]]`, and item `i` takes row `i % 2`. Also returns the songs that were computed.
fn get(cache: &mut EmbeddingCache, songs: &[u32]) -> (Vec<f32>, Vec<u32>) {
    let (keys, mut computed): (Vec<_>, _) = (songs.iter().map(|song| format!("{song}.flac")).collect(), Vec::new());
    let compute = |item: usize| {
        computed.push(songs[item]);
        Ok(Tensor::from_vec(vec![songs[item] as f32, songs[item] as f32 + 0.5], &[2, 1])?)
    };
    let batch = cache.get(&keys, compute, |whole, item| Ok(whole.row(item % 2)?)).unwrap();
    (batch.to_f32_vec().unwrap(), computed)
}

#[test]
fn each_item_gets_its_own_chunk_and_each_file_is_computed_once() {
    let folder = temporary();
    let mut cache = open(folder.path(), |options| options.memory_bytes = 0);
    assert_eq!(get(&mut cache, &[1, 1, 2]), (vec![1.0, 1.5, 2.0], vec![1, 2]));
    cache.populate(&["2.flac", "1.flac"]).unwrap();
    assert_eq!(get(&mut cache, &[1, 2, 3]), (vec![1.0, 2.5, 3.0], vec![3]));
    assert_eq!(get(&mut open(folder.path(), |_| {}), &[3, 3]), (vec![3.0, 3.5], vec![]));
    for (version, computed) in [("a/b", vec![1]), ("ab", vec![1]), ("a/b", vec![])] {
        assert_eq!(get(&mut open(folder.path(), |options| options.version = Some(version.into())), &[1]).1, computed);
    }
    assert_contains(&rankwise(folder.path(), "verify .").succeeded().stdout, &["5 items in 5 files"]);
}

#[test]
fn memory_keeps_the_latest_within_its_budget() {
    let folder = temporary();
    let mut cache = open(&folder.path().join("cache"), |options| options.memory_bytes = 600);
    [1, 2, 1, 3].into_iter().for_each(|song| drop(get(&mut cache, &[song])));
    fs::remove_dir_all(folder.path().join("cache")).unwrap();
    assert_eq!(get(&mut cache, &[1, 2, 3]).1, [2]);
}

#[test]
fn a_cut_or_flipped_entry_is_computed_again() {
    let folder = temporary();
    get(&mut open(folder.path(), |_| {}), &[7]);
    let (name, bytes) = files(folder.path()).remove(0);
    let get_from = |bytes: &[u8]| {
        fs::write(folder.path().join(&name), bytes).unwrap();
        get(&mut open(folder.path(), |options| options.threads = 1), &[7, 7])
    };
    for place in 0..bytes.len() {
        assert_eq!(get_from(&bytes[..place]), (vec![7.0, 7.5], vec![7]));
        assert_eq!(fs::read(folder.path().join(&name)).unwrap(), bytes);
        assert_eq!(get_from(&[&bytes[..place], &[bytes[place] ^ 16], &bytes[place + 1..]].concat()).0, [7.0, 7.5]);
    }
    // What a writer leaves that is killed midway.
    fs::remove_file(folder.path().join(&name)).unwrap();
    fs::write(folder.path().join(name.with_extension("host-1-2.tmp")), &bytes[..99]).unwrap();
    assert_eq!(get(&mut open(folder.path(), |_| {}), &[7]), (vec![7.0], vec![7]));
    rankwise(folder.path(), "verify .").succeeded();
    fs::write(folder.path().join(&name), &bytes[..99]).unwrap();
    rankwise(folder.path(), "verify .").failed(&[name.to_str().unwrap()]);
}

#[test]
fn a_full_disk_costs_only_a_warning() {
    let job = Job::new(|_| {
        assert_eq!(get(&mut open(Path::new("cache"), |_| {}), &[1, 2]).0, [1.0, 2.5]);
        Ok(())
    });
    let folder = temporary();
    let outcome = job.run_after("trap '' XFSZ; ulimit -f 0", folder.path()).succeeded();
    assert_contains(&outcome.stderr, &["warning: an embedding is not saved"]);
    assert!(files(folder.path()).is_empty());
}

#[test]
fn many_ranks_fill_one_folder() {
    let (folder, songs): (_, Vec<u32>) = (temporary(), (0..100).collect());
    let batches = run_threads(6, |_| Ok(get(&mut open(folder.path(), |_| {}), &songs).0)).unwrap();
    assert_eq!(get(&mut open(folder.path(), |_| {}), &songs), (batches[0].clone(), vec![]));
    assert!(batches.iter().all(|batch| *batch == batches[0]) && files(folder.path()).len() == 100);
}

#[test]
fn a_failing_callback_or_unlike_chunks_are_errors() {
    let folder = temporary();
    let (mut cache, whole) = (open(folder.path(), |_| {}), |whole: &Tensor, _| Ok(whole.clone()));
    assert_fails(cache.get(&["a"], |_| anyhow::bail!("no model"), whole), &["no model"]);
    let uneven: Result<_> = cache.get(&["a", "b"], |item| Ok(Tensor::from_vec(vec![0u8; item], &[item])?), whole);
    assert_fails(uneven, &["item 1", "uint8[0]", "uint8[1]"]);
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn audiocraft_and_rankwise_read_each_others_entries() {
    let folder = temporary();
    python(folder.path(), "stores.write_embeddings");
    let mut cache = open(&folder.path().join("cache"), |_| {});
    let paths = ["./songs//été 2.mp3/", "//host/./a/../b", "", "///c"].map(Path::new);
    let theirs = cache.get(&paths, |_| anyhow::bail!("not found"), |whole, _| Ok(whole.clone())).unwrap();
    assert_eq!(theirs.to_f32_vec().unwrap(), [0.0, 0.0, 1.0, 1.0, 2.0, 2.0, 3.0, 3.0]);
    get(&mut cache, &[5]);
    python(folder.path(), "stores.check_embeddings");
}
