//! Four ranks on two hosts, which are network namespaces, through `launch/hosts`.

use std::process::Stdio;

use rankwise::store::{RecordStore, Schema, storage_gather};
use rankwise::{DType, TensorRef};

use crate::support::{Hosts, Job, Outcome, assert_contains, example};
use crate::trainer::{small_corpus, wait_for};

const COMMAND: &str = env!("CARGO_BIN_EXE_rankwise");

#[test]
#[ignore = "needs the right to make namespaces"]
fn two_hosts_warm_and_train_and_a_cut_link_ends_the_job() {
    let hosts = Hosts::new();
    let recipe = small_corpus(hosts.folder());
    assert_eq!(Outcome::of(hosts.launch(COMMAND).args(["doctor", "--json"])).succeeded().json()["hosts"], 2);
    let warm = |cache| Outcome::of(hosts.launch(COMMAND).args(["warm", "recipe.yaml", "--cache", cache]));
    warm("local/cache").failed(&["rank 2", "not the folder that rank 0 sees"]);
    warm("cache").succeeded();
    std::fs::write(hosts.path("recipe.yaml"), recipe.replacen("cache_dir: null", "cache_dir: cache", 1)).unwrap();

    let train = |steps| {
        let mut command = hosts.launch(example("train_tch"));
        command.args(["--recipe", "recipe.yaml", "--checkpoint", "local/saved", "--steps", steps]);
        command
    };
    assert_contains(&Outcome::of(&mut train("10")).succeeded().stdout, &["step 10: epoch 1", "model_hash"]);

    // It resumes from the first host's disk, and would never end.
    let checkpoint = || std::fs::read(hosts.path("disk-10.77.0.1/saved/checkpoint.pt")).unwrap();
    let (first, mut endless) = (checkpoint(), train("1000000"));
    let errors = std::fs::File::create(hosts.path("errors")).unwrap();
    // Open MPI 4.1 loses its notice of an abort now and then. This makes it every time.
    endless.env("OMPI_MCA_orte_execute_quiet", "1").env("RANKWISE_DEADLINE", "12");
    let mut endless = endless.stdout(Stdio::null()).stderr(errors).spawn().unwrap();
    wait_for("a later checkpoint", || checkpoint() != first);
    hosts.cut_link();
    wait_for("the job to end", || endless.try_wait().unwrap().is_some());
    assert!(!endless.wait().unwrap().success());
    let printed = std::fs::read_to_string(hosts.path("errors")).unwrap();
    assert_contains(&printed, &["stalled for", "waiting for ranks 2, 3"]);
    wait_for("the lost ranks to end", || !hosts.left_running().iter().any(|name| name.starts_with("train_tch")));
}

#[test]
#[ignore = "needs the right to make namespaces"]
fn stores_are_gathered_from_folders_that_the_hosts_do_not_share() {
    let job = Job::new(|group| {
        let store =
            RecordStore::create(format!("local/{}.bin", group.local_rank()), Schema::new([("id", DType::U64, [])])?)?;
        for id in 0..=group.rank() as u64 {
            store.put([("id", TensorRef::new(&[100 * group.rank() as u64 + id], &[])?)])?;
        }
        if let Some(all) = storage_gather(&store, group, 2)? {
            let ids = |store: &RecordStore| {
                (0..store.len()).map(|id| store.get(id).unwrap()["id"].as_slice::<u64>().unwrap()[0]).collect()
            };
            let found: Vec<Vec<u64>> = all.stores().iter().map(ids).collect();
            assert_eq!(found, [&[0][..], &[100, 101], &[200, 201, 202], &[300, 301, 302, 303]]);
        }
        Ok(())
    });
    let hosts = Hosts::new();
    job.finish(&mut hosts.launch(std::env::current_exe().unwrap()), "").succeeded();
}
