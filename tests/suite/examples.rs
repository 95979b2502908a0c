//! The examples that need no torch, under mpirun.

use crate::support::{Outcome, assert_contains, example, launch, rankwise, temporary};

#[test]
fn the_readmes_example_runs() {
    let (folder, source) = (temporary(), include_str!("../../examples/batches.rs"));
    assert_contains(include_str!("../../README.md"), &[source.split_once("\n\n").unwrap().1]);
    rankwise(folder.path(), "init .").succeeded();
    std::fs::create_dir(folder.path().join("LibriSpeech")).unwrap();
    std::fs::rename(folder.path().join("audio"), folder.path().join("LibriSpeech/train-clean-100")).unwrap();
    let output = Outcome::of(&mut launch(2, folder.path(), example("batches"))).succeeded();
    assert_eq!(output.stdout.matches("rank 1: [").count(), 2, "{}", output.stdout);
}

#[test]
fn the_quickstart_learns_the_same_on_any_rank_count() {
    let folder = temporary();
    rankwise(folder.path(), "init .").succeeded();
    rankwise(folder.path(), "warm recipe.yaml --cache cache --epochs 2").succeeded();
    let losses = |ranks| {
        let output =
            Outcome::of(launch(ranks, folder.path(), example("quickstart")).args(["recipe.yaml", "cache"])).succeeded();
        assert_contains(&output.stdout, &[&format!("rank {} sampled", ranks - 1)]);
        output.stdout.lines().filter_map(|line| line.split_once("loss of ")?.1.parse().ok()).collect::<Vec<f64>>()
    };
    let (one, three) = (losses(1), losses(3));
    assert!(one[1] < one[0] - 0.1 && (one[1] - three[1]).abs() < 1e-3, "{one:?} {three:?}");
}

#[test]
#[cfg(feature = "hdf5")]
fn embedding_into_blocks_goes_on_where_it_stopped() {
    let folder = temporary();
    std::fs::write(folder.path().join("corpus.txt"), "one two three\n".repeat(120)).unwrap();
    let embed = |ranks| {
        Outcome::of(launch(ranks, folder.path(), example("embed_blocks")).args(["corpus.txt", "blocks"])).succeeded()
    };
    assert_contains(&embed(2).stdout, &["wrote 3 blocks", "[120, 64] and hold 360 words"]);
    std::fs::remove_file(folder.path().join("blocks/0050-0100.hdf5")).unwrap();
    assert_contains(&embed(3).stdout, &["wrote 1 blocks", "360 words"]);
}
