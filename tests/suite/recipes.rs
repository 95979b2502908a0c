//! Recipes as people write them.

use rankwise::speech::Recipe;

use crate::support::{Corpus, Outcome, assert_fails, ids, rankwise_on};

#[test]
fn yaml_that_other_tools_take_is_read() {
    let corpus = Corpus::empty();
    let merges: String = (0..120).map(|number| format!("copy_{number}:\n  <<: *data\n")).collect();
    let keys = "  manifest_list: [a, b]\n  max_frames_per_batch: 1e4\n  audio: {fbanks_standardize_audio: no}\n";
    let text = format!("trainer: {{clip: .inf}}\ntrain_data: &data\n{keys}  default_lang: no\n{merges}---\n");
    corpus.write("recipe.yaml", text);
    let recipe = Recipe::load(corpus.path("recipe.yaml"), "copy_119").unwrap();
    assert_eq!((recipe.manifest_list.as_deref(), recipe.max_frames_per_batch), (Some("a,b"), Some(10_000)));
    assert_eq!((recipe.audio.fbanks_standardize_audio, recipe.default_lang.as_deref()), (false, Some("no")));
    assert!(corpus.recipe("audio: {fbanks_standardize_audio: yes}").audio.fbanks_standardize_audio);
    for name in ["2024.10", "007", "1e3", "5"] {
        assert_eq!(corpus.recipe(&format!("manifest_list: {name}")).manifest_list.unwrap(), name);
    }
    assert_fails(corpus.loader("fixed_batch_size: 1.5"), &["recipe.yaml:2", "whole number"]);
}

#[test]
fn a_variable_in_a_path_gives_its_value() {
    let corpus = Corpus::of(&[2]);
    for (number, path) in ["${oc.env:PLACE}", "$PLACE"].into_iter().enumerate() {
        corpus.write_recipe(&format!("fixed_batch_size: 1; index_dir: {path}"));
        let place = corpus.path(&number.to_string());
        Outcome::of(rankwise_on(1, corpus.folder(), "inspect recipe.yaml").env("PLACE", &place)).succeeded();
        assert!(place.is_dir() && !corpus.path(path).exists());
    }
    assert_fails(corpus.loader("fixed_batch_size: 1; index_dir: ???"), &["???"]);
    assert_fails(corpus.loader("fixed_batch_size: 1; index_dir: $NOT_SET"), &["NOT_SET"]);
}

#[test]
fn max_batch_size_caps_the_batches_of_a_budget() {
    let corpus = Corpus::of(&[60]);
    for budget in ["max_tgt_text_tokens_per_batch: 80", "max_frames_per_batch: 200"] {
        let largest = |cap: &str| {
            let batches = corpus.batches(&format!("{budget}; max_batch_size: {cap}")).unwrap();
            assert_eq!(ids(&batches).len(), 60);
            batches.iter().map(|batch| batch.row_ids.len()).max().unwrap()
        };
        assert!(largest("null") > 5 && largest("5") == 5, "{budget}");
    }
}
