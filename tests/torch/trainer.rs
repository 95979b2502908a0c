//! `examples/train_tch` under mpirun.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rankwise::Group;
use rankwise::train::load_checkpoint;

use crate::support::{Outcome, assert_contains, example, launch, rankwise, temporary};

/// Its JSON, and all that it printed.
fn train(ranks: usize, folder: &Path, arguments: &str) -> (serde_json::Value, String) {
    let outcome = Outcome::of(launch(ranks, folder, example("train_tch")).args(arguments.split(' '))).succeeded();
    (serde_json::from_str(outcome.stdout.lines().last().unwrap()).unwrap(), outcome.stdout)
}

#[track_caller]
fn assert_same_loss(one: &serde_json::Value, other: &serde_json::Value) {
    assert!((one["loss"].as_f64().unwrap() - other["loss"].as_f64().unwrap()).abs() < 1e-3, "{one} {other}");
}

/// Writes the generated corpus, and returns its recipe, which keeps only short clips since this build is not optimised.
pub fn small_corpus(folder: &Path) -> String {
    rankwise(folder, "init .").succeeded();
    let recipe = std::fs::read_to_string(folder.join("recipe.yaml")).unwrap();
    let recipe = recipe.replace("input_audio: 15", "input_audio: 0.75").replace("per_batch: 1200", "per_batch: 300");
    assert!(recipe.contains("input_audio: 0.75") && recipe.contains("per_batch: 300"), "{recipe}");
    std::fs::write(folder.join("recipe.yaml"), &recipe).unwrap();
    recipe
}

pub fn wait_for(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(200), "waited too long for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn the_loss_falls_and_agrees_on_any_rank_count() {
    let folder = temporary();
    let recipe = small_corpus(folder.path());
    std::fs::write(folder.path().join("micro.yaml"), recipe.replace("  seed: 0", "  micro_batches: 5")).unwrap();
    let (one, printed) = train(1, folder.path(), "--recipe recipe.yaml --steps 20");
    assert!(one["loss"].as_f64().unwrap() < one["first_loss"].as_f64().unwrap() - 0.5, "{one}");
    assert_contains(&printed, &["evaluation: loss", "sampled"]);
    // Ten slices leave some with filler alone.
    for (ranks, recipe) in [(2, "recipe"), (3, "recipe"), (2, "micro")] {
        assert_same_loss(&one, &train(ranks, folder.path(), &format!("--recipe {recipe}.yaml --steps 20")).0);
    }
}

#[test]
fn a_killed_job_resumes_to_the_same_model() {
    let temporary = temporary();
    let (folder, solo) = (temporary.path(), Group::solo().unwrap());
    small_corpus(folder);
    let mut endless = launch(2, folder, "sh");
    endless.args(["-c", "echo $$ >pid-$OMPI_COMM_WORLD_RANK && exec \"$0\" \"$@\""]).arg(example("train_tch"));
    endless.args("--recipe recipe.yaml --steps 1000000 --checkpoint same --checkpoint-every 7".split(' '));
    let mut endless = endless.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let saved_step = || {
        let checkpoint = load_checkpoint(&solo, folder.join("same/checkpoint.pt")).unwrap();
        checkpoint.map_or(0, |checkpoint| checkpoint.state.get("step").unwrap().as_int().unwrap())
    };
    wait_for("a checkpoint", || saved_step() >= 7);
    Outcome::of(Command::new("sh").args(["-c", "kill -9 $(cat pid-0)"]).current_dir(folder)).succeeded();
    assert!(!endless.wait().unwrap().success());
    std::fs::create_dir(folder.join("other")).unwrap();
    std::fs::copy(folder.join("same/checkpoint.pt"), folder.join("other/checkpoint.pt")).unwrap();

    let arguments = format!("--recipe recipe.yaml --checkpoint-every 1 --steps {}", saved_step() + 20);
    let (unbroken, all_steps) = train(2, folder, &arguments);
    let (same, _) = train(2, folder, &format!("{arguments} --checkpoint same"));
    let (other, later_steps) = train(3, folder, &format!("{arguments} --checkpoint other"));
    assert_eq!(same, unbroken);
    assert_same_loss(&other, &unbroken);
    // Each step's epoch and tokens show that the batches are the same.
    let batches: Vec<_> = later_steps.lines().filter_map(|line| Some(line.split_once(" tokens, ")?.0)).collect();
    assert_eq!(batches.len(), 20);
    assert_contains(&all_steps, &batches);
    let [first, last] = [batches[0], batches[19]].map(|batch| batch.split([':', ',']).nth(1).unwrap());
    assert_ne!(first, last, "the resumed steps should pass an epoch's end");
}
