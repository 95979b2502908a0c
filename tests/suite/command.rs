//! `init`, `inspect` and `doctor`, and how the command fails.

use crate::support::{Corpus, Outcome, assert_contains, rankwise, rankwise_on, temporary};

#[test]
fn init_makes_a_corpus_that_the_other_commands_take() {
    let folder = temporary();
    let run = |arguments| rankwise(folder.path(), arguments);
    run("init demo").succeeded();
    run("init demo").failed(&["exists already"]);
    assert_contains(&run("inspect demo/recipe.yaml").succeeded().stdout, &["train-fra.tsv", "padding", "###"]);
    let warming = run("warm demo/recipe.yaml --section eval_data --cache cache").succeeded();
    assert_contains(&warming.stderr, &["epoch 1 [====", "3/3"]);
    assert_contains(&run("verify cache").succeeded().stdout, &["35 items in 3 files", "B/s"]);
    run("verify demo").failed(&["demo"]);
    run("inspect demo/recipe.yaml --section evaldata").failed(&["\"eval_data\""]);
}

#[test]
fn inspect_counts_rows_by_manifest_and_reason() {
    let corpus = Corpus::of(&[8, 2]);
    corpus.write("b1.wav", "");
    corpus.write_recipe("fixed_batch_size: 4; max_units_per_sample: 4; mix: once");
    let report = rankwise(corpus.folder(), "inspect recipe.yaml --json").succeeded().json();
    let [a, b] = [0, 1].map(|place| &report["manifests"][place]);
    assert_eq!([&a["kept"], &a["units_too_long"], &b["kept"], &b["bad_audio"], &report["steps"]], [6, 2, 1, 1, 2]);
    assert_contains(report["bad_rows"][0].as_str().unwrap(), &["b.tsv:3", "empty"]);
    corpus.write_recipe("fixed_batch_size: 4; on_bad_row: fail");
    rankwise(corpus.folder(), "inspect recipe.yaml").failed(&["b.tsv:3"]);
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn doctor_lists_the_ranks_once() {
    let report = Outcome::of(&mut rankwise_on(3, temporary().path(), "doctor --json")).succeeded().json();
    assert_eq!((report["ranks"][2]["rank"].as_u64(), report["transport"].as_str()), (Some(2), Some("mpi")));
    assert_eq!([&report["hosts"], &report["ranks"][2]["local_rank"]], [1, 2]);
    assert_contains(&report["launcher_variables"].to_string(), &["RANK=0", "SIZE=3"]);
}

#[test]
fn doctor_names_the_launcher_and_its_variables() {
    let folder = temporary();
    let doctor = |variables: &str| {
        let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
        Outcome::of(rankwise_on(1, folder.path(), "doctor").envs(pairs))
    };
    let shell = doctor("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=9").succeeded().stdout;
    assert_contains(&shell, &["launcher: srun, alone (SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=9)"]);
    doctor("RANK=1 WORLD_SIZE=2").failed(&["the launcher is env (RANK=1 WORLD_SIZE=2)", "set LOCAL_RANK"]);
    let off = doctor("RANK=1 WORLD_SIZE=2 RANKWISE_LAUNCHER=off").succeeded().stdout;
    assert_contains(&off, &["launcher: none (RANKWISE_LAUNCHER=off)", "ranks: 1,"]);
}

#[test]
#[cfg(feature = "mpi")]
fn copies_of_mpiruns_variables_leave_it_in_charge() {
    let folder = temporary();
    let script = "export RANK=${OMPI_COMM_WORLD_RANK:-$PMI_RANK} WORLD_SIZE=2; LOCAL_RANK=$RANK exec $0 doctor --json";
    let mut command = crate::support::launch(2, folder.path(), "sh");
    let report = Outcome::of(command.args(["-c", script, env!("CARGO_BIN_EXE_rankwise")])).succeeded().json();
    assert_eq!(report["transport"], "mpi");
}

#[test]
fn a_rank_with_no_transport_never_acts_as_rank_0() {
    let folder = temporary();
    let mut command = rankwise_on(1, folder.path(), "init demo");
    Outcome::of(command.envs([("RANK", "0"), ("WORLD_SIZE", "2")])).failed(&["rank 0 of 2 cannot reach"]);
    assert!(!folder.path().join("demo").exists());
}
