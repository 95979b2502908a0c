//! Kills at any moment, disks that fail on one rank, and jobs that meet.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rankwise::rng::Generator;
use rankwise::store::blocks::BlockSet;
use rankwise::train::{load_checkpoint, save_checkpoint};
use rankwise::{Tensor, Value};

use crate::checkpoints::state;
use crate::support::{Corpus, Job, Outcome, files, launch, rankwise, rankwise_on, temporary};

const COMMAND: &str = env!("CARGO_BIN_EXE_rankwise");
const WARM: [&str; 6] = ["warm", "recipe.yaml", "--cache", "out", "--epochs", "2"];

/// Kills `job` so many times at seeded moments. Each time that a rerun ends, `out` must be as an unbroken run leaves it.
fn survives_kills(kills: usize, folder: &Path, job: impl Fn() -> Command) {
    let (out, mut moments) = (folder.join("out"), Generator::manual_seed(kills as u64));
    let start = || job().current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let reset = || ["out", "index"].map(|name| fs::remove_dir_all(folder.join(name)));
    let began = Instant::now();
    assert!(start().wait().unwrap().success());
    let (mut span, unbroken, mut killed) = (began.elapsed(), files(&out), 0);
    while killed < kills {
        let _ = reset();
        // Twice, so that a run that mends is killed too.
        for share in moments.rand(2) {
            let mut running = start();
            std::thread::sleep(span.mul_f32(share));
            running.kill().unwrap();
            match running.wait().unwrap().code() {
                None => killed += 1,
                // It was over already, so the first run was slower than these.
                Some(0) => span = span.mul_f32(0.9).max(Duration::from_millis(5)),
                failure => panic!("a rerun failed with {failure:?}"),
            }
        }
        assert!(start().wait().unwrap().success());
        let names = |files: &[(std::path::PathBuf, _)]| files.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();
        assert!(files(&out) == unbroken, "{:?}", names(&files(&out)));
    }
}

#[test]
fn warm_survives_40_kills() {
    let corpus = Corpus::of(&[40]);
    corpus.write_recipe("fixed_batch_size: 4; shuffle_window: 0");
    survives_kills(40, corpus.folder(), || {
        let mut command = Command::new(COMMAND);
        command.args(WARM);
        command
    });
}

#[test]
fn block_writing_survives_30_kills() {
    let job = Job::new(|group| {
        let compute = |rows: std::ops::Range<u64>| Ok(Tensor::from_vec(vec![rows.start as f32; 40_000], &[100, 400])?);
        Ok(BlockSet::new("out", 1200, 400, 100)?.fill(group, compute).map(drop)?)
    });
    survives_kills(30, temporary().path(), || job.bare_command());
}

#[test]
fn checkpoints_survive_30_kills() {
    const LEN: usize = 300_000;
    let job = Job::new(|group| {
        let saved = load_checkpoint(group, "out/checkpoint.pt")?.map(|checkpoint| checkpoint.state);
        let done = saved.as_ref().and_then(|state| state.get("step")).and_then(Value::as_int).unwrap_or(0);
        assert!(saved.is_none_or(|saved| saved == state(done, LEN)));
        Ok((done + 1..=8).try_for_each(|step| save_checkpoint(group, "out/checkpoint.pt", &state(step, LEN), None))?)
    });
    survives_kills(30, temporary().path(), || job.bare_command());
}

/// Rank 1 of 3 runs the shell line `fault` before it warms.
fn a_bad_disk_is_one_error_and_a_rerun_mends_it(fault: &str, cause: &str) {
    let corpus = Corpus::of(&[16]);
    corpus.write_recipe("fixed_batch_size: 2; batch_ranks: 2");
    rankwise(corpus.folder(), "warm recipe.yaml --cache unbroken --epochs 2").succeeded();
    fs::create_dir(corpus.path("out")).unwrap();
    let mut job = launch(3, corpus.folder(), "sh");
    let script = format!("if [ $OMPI_COMM_WORLD_RANK = 1 ]; then {fault}; fi; exec \"$0\" \"$@\"");
    // Shared memory is files too.
    job.args(["-c", &script, COMMAND])
        .args(WARM)
        .env("OMPI_MCA_btl", "self,tcp")
        .env("OMPI_MCA_btl_tcp_if_include", "lo");
    let printed = Outcome::of(&mut job).failed(&["rank 1", cause]).stderr;
    assert_eq!(printed.matches("rankwise: error").count(), 1, "{printed}");
    rankwise(corpus.folder(), &WARM.join(" ")).succeeded();
    assert!(files(&corpus.path("out")) == files(&corpus.path("unbroken")));
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn a_full_disk_on_one_rank_is_one_error_and_a_rerun_mends_it() {
    a_bad_disk_is_one_error_and_a_rerun_mends_it("trap '' XFSZ; ulimit -f 2", "File too large");
}

#[cfg(feature = "mpi")]
mod in_namespaces {
    #[test]
    #[ignore = "needs the right to make namespaces"]
    fn a_read_only_disk_on_one_rank_is_one_error_and_a_rerun_mends_it() {
        let fault =
            r#"exec unshare --map-root-user --mount sh -c 'mount --bind -o ro out out && exec "$0" "$@"' "$0" "$@""#;
        super::a_bad_disk_is_one_error_and_a_rerun_mends_it(fault, "Read-only file system");
    }
}

#[test]
fn two_jobs_that_warm_one_folder_leave_it_right() {
    let corpus = Corpus::of(&[60]);
    corpus.write_recipe("fixed_batch_size: 2");
    let warm = || Outcome::of(&mut rankwise_on(1, corpus.folder(), &WARM.join(" ")));
    let mut outcomes =
        std::thread::scope(|scope| [scope.spawn(warm), scope.spawn(warm)].map(|job| job.join().unwrap()));
    outcomes.sort_by_key(|outcome| outcome.code);
    let [first, second] = outcomes;
    first.succeeded();
    if second.code != Some(0) {
        second.failed(&["another job is warming this cache"]);
    }
    rankwise(corpus.folder(), "warm recipe.yaml --cache alone --epochs 2").succeeded();
    assert!(files(&corpus.path("out")) == files(&corpus.path("alone")));
}
