//! File systems that are slow, that fail, or that change under a job. Servers are tested in `python/tests/test_remote.py`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::general::{A, batches, loader, settings};
use crate::support::{Corpus, Outcome, assert_contains, files, in_tests, launch, noise, rankwise, rankwise_on, wav};

const WARM: &str = "warm recipe.yaml --cache cache --json";

fn faulty_disk() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("faulty_disk.so");
        let (mut compiler, built) = (Command::new("cc"), library.with_extension(std::process::id().to_string()));
        Outcome::of(compiler.args(["-shared", "-fPIC", "-o"]).arg(&built).arg(in_tests("faulty_disk.c")).arg("-ldl"))
            .succeeded();
        fs::rename(built, &library).unwrap();
        library
    })
}

/// `faults` are variables, as in `FS_MATCH=.wav FS_NTH=3`.
pub fn with_faults(mut command: Command, faults: &str) -> Outcome {
    command.env("LD_PRELOAD", faulty_disk()).env("FS_STATS", "1");
    Outcome::of(command.envs(faults.split(' ').map(|pair| pair.split_once('=').unwrap())))
}

fn run(corpus: &Corpus, arguments: &str, faults: &str) -> Outcome {
    with_faults(rankwise_on(1, corpus.folder(), arguments), faults)
}

/// One of the faulty disk's counts.
pub fn count(outcome: &Outcome, name: &str) -> usize {
    let found =
        outcome.stderr.split_once(&format!(" {name}=")).map(|(_, rest)| rest.split_whitespace().next().unwrap());
    found.map_or(0, |count| count.parse().unwrap())
}

/// The warmed cache, with its copy of the index; and the job's count of retries. Nothing is left of either.
fn take_cache(corpus: &Corpus, warming: Outcome) -> (Vec<(PathBuf, Vec<u8>)>, u64) {
    let found = (warming.succeeded().json()["timings"]["retries"].as_u64().unwrap(), files(&corpus.path("cache")));
    ["cache", "index"].iter().for_each(|folder| fs::remove_dir_all(corpus.path(folder)).unwrap());
    (found.1, found.0)
}

fn gzip(corpus: &Corpus, name: &str) {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(&fs::read(corpus.path(name)).unwrap()).unwrap();
    corpus.write(&format!("{name}.gz"), packer.finish().unwrap());
}

fn in_shell(corpus: &Corpus, setup: &str, arguments: &str) -> Command {
    let mut command = launch(1, corpus.folder(), "sh");
    command.args(["-c", &format!("{setup} \"$0\" {arguments}"), env!("CARGO_BIN_EXE_rankwise")]);
    command
}

#[test]
fn reads_that_fail_change_neither_the_index_nor_a_batch() {
    let corpus = Corpus::of(&[200]);
    let general = || drop(settings(&corpus, "batch_size: 8").unwrap());
    for write_recipe in [&general as &dyn Fn(), &|| drop(corpus.write_recipe("fixed_batch_size: 8"))] {
        write_recipe();
        let (sound, retries) = take_cache(&corpus, rankwise(corpus.folder(), WARM));
        assert_eq!(retries, 0);
        for faults in ["FS_MATCH=/a FS_RATE=0.01", "FS_MATCH=/a FS_RATE=0.2 FS_ERRNO=116", "FS_MATCH=.wav FS_NTH=3"] {
            let warming = run(&corpus, WARM, faults);
            assert_contains(&warming.stderr, &["will try again"]);
            let failed = count(&warming, "failed") as u64;
            assert!(take_cache(&corpus, warming) == (sound.clone(), failed), "{faults}");
        }
    }
}

#[test]
fn a_read_that_fails_or_hangs_for_good_is_one_error_that_names_its_file() {
    let corpus = Corpus::of(&[30]);
    settings(&corpus, "batch_size: 8").unwrap();
    for is_indexed in [false, true] {
        for (fault, signs) in [("FS_RATE=1", ["will try again", "deadline"]), ("FS_HANG=1", ["so far", "stalled"])] {
            let outcome = run(&corpus, WARM, &format!("FS_MATCH=a7.wav RANKWISE_DEADLINE=2 {fault}")).failed(&signs);
            assert_contains(outcome.json()["error"].as_str().unwrap(), &["a7.wav"]);
            assert!(!outcome.stderr.contains("skipping"), "{is_indexed}: {}", outcome.stderr);
        }
        assert_eq!(rankwise(corpus.folder(), "inspect recipe.yaml --json").json()["total"]["kept"], 30);
    }
}

#[test]
fn a_folder_that_is_stale_for_a_moment_stays_in_its_glob() {
    let corpus = Corpus::of(&[1]);
    ["de", "en", "fr"].iter().for_each(|name| corpus.write(&format!("{name}/rows.tsv"), "audio\n../a0.wav\n"));
    let outcome = run(&corpus, "inspect */rows.tsv --json", "FS_MATCH=en/rows FS_STAT_FAILS=3").succeeded();
    assert!(outcome.json()["total"]["kept"] == 3 && outcome.stderr.contains("will try again"), "{}", outcome.stderr);
}

#[test]
fn a_caches_side_file_that_hangs_is_named() {
    let (corpus, group) = (Corpus::empty(), rankwise::Group::solo().unwrap());
    fs::create_dir(corpus.path("00001")).unwrap();
    Outcome::of(Command::new("mkfifo").arg(corpus.path("00001/rankwise.json"))).succeeded();
    group.set_deadline(Some(std::time::Duration::from_millis(200)));
    let mut replay = rankwise::cache::CachedBatchLoader::new(corpus.folder(), &group, &Default::default()).unwrap();
    crate::support::assert_fails(replay.start_epoch(1), &["rankwise.json", "stalled"]);
}

#[test]
fn a_slow_disk_has_many_reads_under_way_and_a_clip_is_one_of_them() {
    let corpus = Corpus::empty();
    let stored = ["flac", "mp3"].iter().flat_map(|kind| files(&in_tests("stored").join(kind)));
    let clips: Vec<_> =
        stored.filter(|(name, _)| name.extension().is_some_and(|end| end == "flac" || end == "mp3")).collect();
    clips.iter().for_each(|(name, bytes)| corpus.write(&format!("clips/{}", name.display()), bytes));
    let rows = clips.iter().cycle().take(100).map(|(name, _)| format!("clips/{}\n", name.display()));
    corpus.write("rows.tsv", format!("audio\n{}", rows.collect::<String>()));
    settings(&corpus, "data: rows.tsv; batch_size: 2; num_threads: 1; on_bad_row: fail").unwrap();
    let slow = "FS_MATCH=clips/ FS_READ_MS=20";
    assert!(count(&run(&corpus, "inspect recipe.yaml", slow).succeeded(), "at_once") > 8);
    let warming = run(&corpus, WARM, slow).succeeded();
    assert!(count(&warming, "reads") == 100 && count(&warming, "at_once") > 8, "{}", warming.stderr);
}

#[test]
fn threads_share_one_budget_of_descriptors() {
    let corpus = Corpus::of(&[600]);
    settings(&corpus, "batch_size: 200; num_threads: 96").unwrap();
    let (sound, _) = take_cache(&corpus, rankwise(corpus.folder(), WARM));
    let warming = with_faults(in_shell(&corpus, "ulimit -n 256 && exec", WARM), "FS_MATCH=.wav FS_READ_MS=1");
    assert!(take_cache(&corpus, warming) == (sound, 0));
}

#[test]
fn jobs_that_start_together_need_no_locks() {
    let corpus = Corpus::of(&[3]);
    corpus.write("rows.tsv", format!("audio\tduration\n{}", "a0.wav\t0.05\n".repeat(30_000)));
    gzip(&corpus, "rows.tsv");
    settings(&corpus, "data: rows.tsv.gz; batch_size: 1000").unwrap();
    for _ in 0..3 {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let report = run(&corpus, "inspect recipe.yaml --json", "FS_NOFLOCK=38").succeeded().json();
                    assert_eq!(report["total"]["kept"], 30_000);
                });
            }
        });
        fs::remove_dir_all(corpus.path("index")).unwrap();
    }
}

#[test]
fn a_job_outlives_whatever_happens_to_its_index_folder() {
    let corpus = Corpus::of(&[3]);
    // Enough rows for the index to be mapped.
    corpus.write("rows.tsv", format!("audio\tduration\n{}", "a0.wav\t0.05\n".repeat(3000)));
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_path_with_name(corpus.path("a1.wav"), "a1.wav").unwrap();
    corpus.write("shard.tar", archive.into_inner().unwrap());
    ["rows.tsv", "shard.tar"].iter().for_each(|name| gzip(&corpus, name));
    let keys = "data: [rows.tsv.gz, shard.tar.gz]; batch_size: 500; on_bad_row: fail";
    let (expected, mut job) = (batches(&corpus, keys).unwrap(), loader(&corpus, keys).unwrap());
    for (name, _) in
        files(&corpus.path("index")).iter().filter(|(name, _)| name.extension().is_some_and(|end| end == "index"))
    {
        fs::write(corpus.path("index").join(name), "as cp leaves it for a moment").unwrap();
    }
    fs::remove_dir_all(corpus.path("index")).unwrap();
    assert!(job.iter().map(Result::unwrap).eq(expected));
}

#[test]
fn an_index_is_not_replaced_when_its_manifest_is_only_touched() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    let corpus = Corpus::of(&[5]);
    let index_after_a_job = || {
        loader(&corpus, &format!("data: {A}; batch_size: 1")).unwrap();
        let all = fs::read_dir(corpus.path("index")).unwrap().map(|entry| entry.unwrap().path());
        let mut indexes = all.filter(|path| path.extension().is_some_and(|end| end == "index"));
        indexes.next().unwrap().metadata().map(|file| (file.ino(), file.ctime_nsec())).unwrap()
    };
    let first = index_after_a_job();
    fs::set_permissions(corpus.path("a.tsv"), PermissionsExt::from_mode(0o600)).unwrap();
    assert_eq!([index_after_a_job(), index_after_a_job()], [first; 2]);
}

#[test]
fn a_clip_that_memory_cannot_hold_is_an_error_and_no_bad_row() {
    let corpus = Corpus::empty();
    // An hour of silence, which takes no room on the disk.
    let (mut header, len) = (wav(48_000, 1, &noise(0, 0)), 2 * 48_000 * 3600_u32);
    let end = header.len();
    header[end - 4..].copy_from_slice(&len.to_le_bytes());
    header[4..8].copy_from_slice(&(len + end as u32 - 8).to_le_bytes());
    corpus.write("clips/hour.wav", header);
    let file = fs::File::options().write(true).open(corpus.path("clips/hour.wav")).unwrap();
    file.set_len(end as u64 + u64::from(len)).unwrap();
    settings(&corpus, "data: clips; batch_size: 1; num_threads: 1").unwrap();
    for kilobytes in [400_000, 900_000] {
        let mut command = in_shell(&corpus, &format!("ulimit -v {kilobytes} && exec"), WARM);
        let outcome = Outcome::of(command.env("MALLOC_ARENA_MAX", "1")).failed(&["hour.wav", "cannot allocate"]);
        assert!(outcome.code == Some(1) && !outcome.stderr.contains("skipping"), "{}", outcome.stderr);
    }
}

mod in_namespaces {
    use super::*;

    #[test]
    #[ignore = "needs the right to make namespaces"]
    fn another_users_files_shut_nobody_out_of_an_index_folder() {
        let corpus = Corpus::of(&[5]);
        gzip(&corpus, "a.tsv");
        settings(&corpus, "data: a.tsv.gz; batch_size: 1").unwrap();
        rankwise(corpus.folder(), "inspect recipe.yaml").succeeded();
        corpus.list_clips(["a0.wav", "a1.wav"]);
        gzip(&corpus, "a.tsv");
        // With no mapping, even root has only the rights that a file's mode gives.
        let setup = "find index -type f -exec chmod 444 {} + && exec unshare --user";
        let report = Outcome::of(&mut in_shell(&corpus, setup, "inspect recipe.yaml --json")).succeeded().json();
        assert_eq!(report["total"]["kept"], 2);
    }
}
