//! `rankwise warm`, and the replay of what it wrote.

use std::fs;

use rankwise::speech::SpeechLoader;
use rankwise::{DType, run_threads};

use crate::support::{Corpus, Outcome, assert_contains, assert_fails, epoch, files, python, rankwise, rankwise_on};

const KEYS: &str = "max_frames_per_batch: 60; shuffle_window: 0; batch_ranks: 2";
const WARM: &str = "warm recipe.yaml --cache cache --epochs 2 --dtype f32 --json";

fn warmed() -> Corpus {
    let corpus = Corpus::of(&[30, 7]);
    corpus.write_recipe(KEYS);
    rankwise(corpus.folder(), WARM).succeeded();
    corpus
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn any_rank_count_writes_the_same_bytes() {
    let alone = files(&warmed().path("cache"));
    assert!(alone.len() > 20);
    for ranks in [2, 3, 8] {
        let corpus = Corpus::of(&[30, 7]);
        corpus.write_recipe(KEYS);
        let run = |arguments| Outcome::of(&mut rankwise_on(ranks, corpus.folder(), arguments)).succeeded().json();
        assert_eq!(run(WARM)["rows"], 120);
        assert!(files(&corpus.path("cache")) == alone, "{ranks} ranks");
        assert_eq!(run("verify cache --json")["items"], 120);
    }
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn ranks_whose_cache_is_not_one_folder_get_an_error() {
    let corpus = Corpus::of(&[4]);
    let warm = format!("warm {} --cache cache", corpus.write_recipe(KEYS).display());
    fs::create_dir(corpus.path("elsewhere")).unwrap();
    let mut command = rankwise_on(2, corpus.folder(), &format!("{warm} : -n 1 -wdir elsewhere"));
    command.arg(env!("CARGO_BIN_EXE_rankwise")).args(warm.split(' '));
    Outcome::of(&mut command).failed(&["rank 2", "elsewhere/cache", "not the folder that rank 0 sees"]);
}

#[test]
fn replay_gives_the_computed_batches_without_the_audio() {
    let corpus = warmed();
    let load = |keys: &str| {
        let recipe = corpus.recipe(keys);
        run_threads(3, |group| {
            let mut loader = SpeechLoader::new(&recipe, group, DType::F32)?;
            Ok([1, 2].map(|number| loader.set_epoch(number).map(|()| epoch(&mut loader)).unwrap()))
        })
    };
    let computed = load(KEYS).unwrap();
    let cached = KEYS.replace("batch_ranks: 2", "cache_dir: cache");
    let third =
        |keys: &str| corpus.loader(keys).and_then(|mut loader| loader.set_epoch(3).map(|()| epoch(&mut loader)));
    assert_eq!(third(&cached).unwrap(), third(KEYS).unwrap());
    (0..30).for_each(|row| corpus.write(&format!("a{row}.wav"), ""));
    fs::remove_dir_all(corpus.path("index")).unwrap();
    assert_eq!(load(&cached).unwrap(), computed);
}

#[test]
fn a_second_run_does_only_what_is_missing() {
    let corpus = warmed();
    let whole = files(&corpus.path("cache"));
    assert_eq!(rankwise(corpus.folder(), WARM).succeeded().json()["steps_written"], 0);

    // What a kill or a power cut leaves: no mark, a lost file, a torn file and a temporary one.
    let side = fs::read_to_string(corpus.path("cache/00002/rankwise.json")).unwrap();
    corpus.write("cache/00002/rankwise.json", format!("{}\"steps\": null}}", side.split_once("\"steps\"").unwrap().0));
    fs::remove_file(corpus.path("cache/00002/000004.zip")).unwrap();
    corpus.write("cache/00002/000001.zip", "PK");
    corpus.write("cache/00002/000004.zip.host-1-2.tmp", "PK");
    assert_eq!(rankwise(corpus.folder(), WARM).succeeded().json()["steps_written"], 2);
    assert!(files(&corpus.path("cache")) == whole);
}

#[test]
fn a_stale_cache_is_refused_and_replaced_only_on_request() {
    let corpus = warmed();
    let before = files(&corpus.path("cache"));
    assert_fails(corpus.loader(&format!("{}; cache_dir: cache", KEYS.replace('2', "3"))), &["batch_ranks"]);
    let reseeded = format!("{KEYS}; cache_dir: cache; seed: 1");
    assert_fails(corpus.loader(&reseeded), &["stale", "settings for order"]);
    let refusal = rankwise(corpus.folder(), WARM).failed(&["--overwrite"]);
    assert_contains(refusal.json()["error"].as_str().unwrap(), &["stale"]);
    assert!(files(&corpus.path("cache")) == before);
    rankwise(corpus.folder(), &format!("{WARM} --overwrite")).succeeded();
    assert_eq!(corpus.batches(&reseeded).unwrap(), corpus.batches(&format!("{KEYS}; seed: 1")).unwrap());
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn audiocraft_reads_a_warmed_cache_in_which_a_failed_row_keeps_its_place() {
    let corpus = Corpus::of(&[8]);
    corpus.loader("fixed_batch_size: 4").unwrap();
    corpus.write("a5.wav", "");
    assert_eq!(rankwise(corpus.folder(), "warm recipe.yaml --cache cache --json").succeeded().json()["failed_rows"], 1);
    python(corpus.folder(), "batch_cache.check_speech");
}

#[test]
fn a_row_that_failed_is_tried_again_and_overwrite_mends_damage() {
    let (corpus, whole) = (Corpus::of(&[30, 7]), files(&warmed().path("cache")));
    corpus.loader(KEYS).unwrap();
    fs::rename(corpus.path("a5.wav"), corpus.path("away")).unwrap();
    assert_eq!(rankwise(corpus.folder(), WARM).succeeded().json()["failed_rows"], 2);
    assert_contains(&rankwise(corpus.folder(), "verify cache").succeeded().stdout, &["2 steps hold rows that failed"]);
    fs::rename(corpus.path("away"), corpus.path("a5.wav")).unwrap();
    assert_eq!(rankwise(corpus.folder(), WARM).succeeded().json()["steps_written"], 2);

    corpus.write("cache/00001/000003.zip", "PK");
    assert_eq!(rankwise(corpus.folder(), &format!("{WARM} --overwrite")).succeeded().json()["steps_written"], 1);
    assert!(files(&corpus.path("cache")) == whole);
}

#[test]
fn verify_names_a_lost_epoch_and_a_stray_file() {
    let corpus = warmed();
    fs::rename(corpus.path("cache/00002"), corpus.path("cache/00003")).unwrap();
    fs::copy(corpus.path("cache/00001/000000.zip"), corpus.path("cache/00001/000099.zip")).unwrap();
    rankwise(corpus.folder(), "verify cache").failed(&["00002: it is missing", "000099.zip: its epoch has only"]);
}
