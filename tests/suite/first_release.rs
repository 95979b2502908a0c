//! Rows that 6f2fe2d left out and that are read now. It wrote `stored/speech-odd-1`'s cache, state and steps.

use std::path::Path;

use rankwise::speech::{LoaderState, Recipe, SpeechLoader};
use rankwise::{DType, Group, run_threads};

use crate::loader::global_steps;
use crate::support::{Outcome, assert_fails, epoch, in_tests, rankwise_on, temporary};

#[derive(serde::Deserialize)]
struct Released {
    steps: Vec<Vec<String>>,
    state: LoaderState,
    kept: u64,
}

/// Those in other formats, and one with a user symbol. Another names a file that is not there.
const NEW_ROWS: u64 = 6;

fn released() -> Released {
    serde_json::from_slice(&std::fs::read(in_tests("stored/speech-odd-1/released.json")).unwrap()).unwrap()
}

fn recipe(index: &Path) -> Recipe {
    let mut recipe = Recipe::load(in_tests("stored/speech-odd-1/recipe.yaml"), "train_data").unwrap();
    recipe.index_dir = Some(index.into());
    recipe
}

fn open(recipe: &Recipe) -> SpeechLoader {
    SpeechLoader::new(recipe, &Group::solo().unwrap(), DType::F32).unwrap()
}

fn only_index(folder: &Path) -> std::path::PathBuf {
    let mut paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.extension().is_some_and(|extension| extension == "index")).unwrap()
}

#[test]
fn a_released_state_goes_on_with_its_rows_on_a_host_with_no_index() {
    let (index, Released { steps, state, kept }) = (temporary(), released());
    let batches = run_threads(2, |group| {
        let mut loader = SpeechLoader::new(&recipe(index.path()), group, DType::F32)?;
        let fresh = loader.state()?;
        assert_eq!(loader.row_counts().kept, kept + NEW_ROWS);
        loader.restore(&state)?;
        assert_eq!((loader.row_counts().kept, loader.state()?), (kept, state.clone()));
        let batches = epoch(&mut loader);
        loader.restore(&fresh)?;
        assert_eq!(loader.row_counts().kept, kept + NEW_ROWS);
        Ok(batches)
    });
    assert_eq!(global_steps(&batches.unwrap()), steps[state.step as usize..]);
}

#[test]
fn a_released_state_with_other_settings_is_refused_for_those_and_not_for_its_rows() {
    let index = temporary();
    let mut recipe = recipe(index.path());
    recipe.seed += 1;
    assert_fails(open(&recipe).restore(&released().state), &["the settings for order"]);
}

#[test]
fn a_released_cache_replays_and_grows_with_its_rows_whatever_index_the_host_has() {
    let (folder, Released { steps, .. }) = (temporary(), released());
    let copied = std::process::Command::new("cp")
        .arg("-r")
        .arg(in_tests("stored/speech-odd-1/cache"))
        .arg(folder.path())
        .status();
    assert!(copied.unwrap().success());
    let mut warm = rankwise_on(1, folder.path(), "warm --cache cache --dtype f32 --epochs 2");
    Outcome::of(warm.arg(in_tests("stored/speech-odd-1/recipe.yaml"))).succeeded();
    for cache in [in_tests("stored/speech-odd-1/cache"), folder.path().join("cache")] {
        for has_an_index in [false, true] {
            let index = temporary();
            let mut recipe = recipe(index.path());
            drop(has_an_index.then(|| open(&recipe)));
            recipe.cache_dir = Some(cache.clone());
            let mut loader = open(&recipe);
            assert_eq!(global_steps(&[epoch(&mut loader)]), steps);
            loader.restore(&released().state).unwrap();
        }
    }
}

#[test]
fn a_released_index_gains_the_new_rows_as_a_new_one_has_them() {
    let index = temporary();
    let fresh = open(&recipe(index.path())).state().unwrap();
    std::fs::copy(only_index(&in_tests("stored/speech-odd-1/cache/index")), only_index(index.path())).unwrap();
    let mut loader = open(&recipe(index.path()));
    assert_eq!((loader.row_counts().kept, loader.state().unwrap()), (released().kept + NEW_ROWS, fresh));
    loader.restore(&released().state).unwrap();
}

mod in_namespaces {
    use super::*;
    use crate::support::launch;

    #[test]
    #[ignore = "needs the right to make namespaces"]
    fn a_released_index_on_a_read_only_disk_serves_as_it_is() {
        let (folder, recipe) = (temporary(), in_tests("stored/speech-odd-1/recipe.yaml"));
        Outcome::of(rankwise_on(1, folder.path(), "inspect").arg(&recipe)).succeeded();
        let own = only_index(&folder.path().join("user-cache/rankwise/index"));
        std::fs::copy(only_index(&in_tests("stored/speech-odd-1/cache/index")), own).unwrap();
        let script = r#"mount --bind -o ro user-cache user-cache && exec "$0" inspect --json "$1""#;
        let mut job = launch(1, folder.path(), "unshare");
        job.args(["--map-root-user", "--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_rankwise")]).arg(recipe);
        assert_eq!(Outcome::of(&mut job).succeeded().json()["total"]["kept"], released().kept);
    }
}
