//! `rankwise index`: an index that holds wherever it and its corpus are copied.

use std::fs;
use std::path::Path;

use crate::general::settings;
use crate::outages::{count, with_faults};
use crate::support::{Corpus, Outcome, assert_contains, files, in_tests, noise, rankwise, rankwise_on, temporary, wav};

const DATA: &str = "data: [a.tsv, 'shards/*.tar', clips]; batch_size: 4; outputs: {audio: waveform}";

fn shard(first: u64, samples: usize) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for number in first..first + 3 {
        let (clip, mut header) = (wav(16_000, 1, &noise(number, samples)), tar::Header::new_ustar());
        header.set_size(clip.len() as u64);
        archive.append_data(&mut header, format!("{number}.wav"), &clip[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

fn corpus() -> Corpus {
    let corpus = Corpus::of(&[9]);
    (0..3).for_each(|number| corpus.write(&format!("shards/{number}.tar"), shard(3 * number, 900)));
    (0..2).for_each(|number| corpus.write(&format!("clips/{number}.wav"), wav(8_000, 1, &noise(number, 700))));
    settings(&corpus, DATA).unwrap();
    corpus
}

fn copy(from: &Path, to: &Path) {
    for (name, bytes) in files(from).into_iter().filter(|(name, _)| !name.starts_with("user-cache")) {
        fs::create_dir_all(to.join(&name).parent().unwrap()).unwrap();
        fs::write(to.join(name), bytes).unwrap();
    }
}

/// Makes a loader, and reads no row.
fn open(folder: &Path, faults: &str) -> Outcome {
    with_faults(rankwise_on(1, folder, "warm recipe.yaml --cache recipe.yaml/no"), faults).failed(&["recipe.yaml/no"])
}

fn warmed(folder: &Path) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    rankwise(folder, "warm recipe.yaml --cache cache").succeeded();
    files(&folder.join("cache"))
}

#[test]
fn a_copy_elsewhere_starts_with_no_audio_read_and_gives_the_same_batches() {
    let (corpus, elsewhere) = (corpus(), temporary());
    let report = rankwise(corpus.folder(), "index recipe.yaml --out index --json").succeeded().json();
    assert_eq!((&report["tables"], &report["kept"]), (&5.into(), &20.into()));
    copy(corpus.folder(), elsewhere.path());
    let before = files(&elsewhere.path().join("index"));
    assert_eq!(count(&open(elsewhere.path(), "FS_MATCH=.wav"), "opens"), 0);
    assert_eq!(count(&open(elsewhere.path(), "FS_MATCH=.tar"), "opens"), 0);
    fs::remove_dir_all(elsewhere.path().join("user-cache")).unwrap();
    // A host's first job knows each tar by its two ends.
    assert!(count(&open(elsewhere.path(), "FS_MATCH=.tar"), "reads") <= 3 * 4);
    assert!(files(&elsewhere.path().join("index")) == before);

    fs::remove_dir_all(corpus.path("index")).unwrap();
    assert!(warmed(elsewhere.path()) == warmed(corpus.folder()));
}

#[test]
fn what_has_changed_is_indexed_anew() {
    let corpus = corpus();
    rankwise(corpus.folder(), "index recipe.yaml --out index").succeeded();
    // Of the same size, with other rows.
    assert_eq!(shard(20, 800).len(), shard(0, 900).len());
    corpus.write("shards/0.tar", shard(20, 800));
    corpus.edit("a.tsv", "a1.wav", "a2.wav");
    assert_contains(&open(corpus.folder(), "FS_MATCH=none").stderr, &["no index for 2 of the tables"]);
    let with_it = warmed(corpus.folder());
    ["index", "cache"].iter().for_each(|folder| fs::remove_dir_all(corpus.path(folder)).unwrap());
    assert!(with_it == warmed(corpus.folder()));
}

#[test]
fn tables_that_look_alike_get_their_own_rows_or_are_refused() {
    let corpus = Corpus::empty();
    let write =
        |name: &str, clip: u64, len| corpus.write(&format!("{name}/{clip}.wav"), wav(16_000, 1, &noise(clip, len)));
    (0..10).for_each(|clip| [("x", 900), ("y", 1800)].into_iter().for_each(|(name, len)| write(name, clip, len)));
    corpus.write("de/0.tar", shard(0, 900));
    corpus.write("en/0.tar", shard(5, 900));
    settings(&corpus, "data: [x, y, de/0.tar, en/0.tar]; batch_size: 4; on_bad_row: fail").unwrap();
    let without = warmed(corpus.folder());
    let index_anew = || {
        fs::remove_dir_all(corpus.path("cache")).unwrap();
        rankwise(corpus.folder(), "index recipe.yaml --out index")
    };
    index_anew().succeeded();
    assert!(warmed(corpus.folder()) == without);

    // A host that has used the index takes up the new one.
    write("x", 9, 16_000);
    index_anew().succeeded();
    assert!(warmed(corpus.folder()) != without);
    (0..9).for_each(|clip| write("y", clip, 900));
    index_anew().failed(&["/x and ", "could not be told apart"]);
}

#[test]
fn other_tokenizers_take_the_clips_lengths_from_it() {
    let corpus = Corpus::of(&[6]);
    corpus.write_recipe("fixed_batch_size: 2");
    rankwise(corpus.folder(), "index recipe.yaml --out index").succeeded();
    corpus.write_recipe("fixed_batch_size: 2; text_tokenization: {spm_path: spm.model, langtoks: [eng, deu]}");
    assert_eq!(count(&open(corpus.folder(), "FS_MATCH=.wav"), "opens"), 0);
}

#[test]
#[cfg(feature = "mpi")]
#[ignore = "needs mpirun: run launch/test"]
fn ranks_share_out_the_work_and_write_the_same_files() {
    let corpus = corpus();
    rankwise(corpus.folder(), "index recipe.yaml --out alone").succeeded();
    Outcome::of(&mut rankwise_on(3, corpus.folder(), "index recipe.yaml --out shared")).succeeded();
    let [shared, alone] = ["shared", "alone"].map(|name| {
        fs::remove_file(corpus.path(name).join("rankwise-index")).unwrap();
        files(&corpus.path(name))
    });
    assert!(shared == alone);
}

#[test]
fn the_first_version_is_still_read() {
    let folder = temporary();
    copy(&in_tests("stored/portable-1"), folder.path());
    let opening = open(folder.path(), "FS_MATCH=.tar");
    assert!(count(&opening, "reads") <= 4 && !opening.stderr.contains("no index"), "{}", opening.stderr);
    assert_eq!(rankwise(folder.path(), "inspect recipe.yaml --json").succeeded().json()["total"]["kept"], 3);
}
