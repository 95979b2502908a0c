//! What `Loader` refuses, and what it leaves out.

use rankwise::{Loader, run_threads};

use crate::general::{batches, loader, longs, settings};
use crate::support::{Corpus, assert_fails, noise, wav};

#[test]
fn bad_settings_are_named() {
    let corpus = Corpus::of(&[2]);
    for (keys, causes) in [
        ("seed: 1", &["exactly one of batch_size"][..]),
        ("batch_size: 1; batch_seconds: 2", &["exactly one"]),
        ("batch_secs: 2", &["recipe.yaml:4", "\"batch_seconds\""]),
        ("batch_seconds: -1", &["batch_seconds", "above 0"]),
        ("batch_size: 1; channels: 3", &["mean, first or 2"]),
        ("batch_size: 1; outputs: {a: wave}", &["output a", "waveform"]),
        ("batch_size: 1; outputs: {a: {type: waveform, normalise: true}}", &["output a", "normalise"]),
        ("batch_size: 1; outputs: {id: column}", &["\"id\" is taken"]),
        ("batch_size: 1; outputs: {a: tokens}", &["`model`"]),
        ("batch_size: 1; outputs: {tgt_lag: column}", &["\"tgt_lag\"", "\"tgt_lang\""]),
        ("batch_size: 1; min_seconds: 5", &["no row is left", "2 have too little audio"]),
        ("batch_size: 1; min_seconds: 5; max_seconds: 2", &["min_seconds", "at most max_seconds, which is 2"]),
        ("batch_size: 1; data: lost.tsv", &["lost.tsv"]),
    ] {
        assert_fails(loader(&corpus, keys), causes);
    }
}

#[test]
fn rows_at_a_limit_are_kept_and_rows_past_it_are_counted() {
    // The clips last 0.05, 0.225, 0.075, 0.25 and 0.1 s.
    let corpus = Corpus::of(&[5]);
    let mut loader = loader(&corpus, "batch_size: 9; shuffle: false; min_seconds: 0.075; max_seconds: 0.225").unwrap();
    assert_eq!(loader.iter().next().unwrap().unwrap().id, ["a1", "a2", "a4"]);
    let skipped: Vec<_> = loader.skipped_rows().map(|row| (row.line, row.reason)).collect();
    assert_eq!(skipped, [(2, "audio_too_short"), (5, "audio_too_long")]);
}

#[test]
fn a_stated_duration_may_be_half_a_second_off_and_bursts_no_budget() {
    let corpus = Corpus::empty();
    corpus.write("a.wav", wav(16_000, 1, &noise(0, 16_000)));
    let length = |stated: f64, size: &str| {
        corpus.write("a.tsv", format!("audio\tduration\na.wav\t{stated}\n"));
        batches(&corpus, &format!("data: a.tsv; on_bad_row: fail; {size}"))
            .map(|all| longs(&all[0], "audio_lengths")[0])
    };
    for stated in [0.5, 0.96, 1.5] {
        assert_eq!(length(stated, "batch_size: 1").unwrap(), 16_000);
    }
    assert_eq!([0.96, 0.75].map(|stated| length(stated, "batch_seconds: 2").unwrap()), [16_000, 12_800]);
    for stated in [0.49, 1.51] {
        assert_fails(length(stated, "batch_size: 1"), &["a.tsv:2", "a.wav", "stated duration is wrong"]);
    }
}

#[test]
fn a_state_for_other_settings_names_them_or_starts_the_next_epoch() {
    let corpus = Corpus::of(&[20]);
    let mut saved = loader(&corpus, "batch_size: 4").unwrap();
    saved.iter().next().unwrap().unwrap();
    let mut changed = loader(&corpus, "batch_size: 2").unwrap();
    assert_fails(changed.restore(&saved.state()), &["expected batch_size: 4, found batch_size: 2", "micro_batches"]);
    changed.restore_next_epoch(&saved.state()).unwrap();
    assert_eq!((changed.epoch(), changed.iter().count()), (1, 10));
    // Other outputs of the same rows leave the plan as it is.
    loader(&corpus, "batch_size: 4; outputs: {features: fbank}").unwrap().restore(&saved.state()).unwrap();
}

#[test]
fn ranks_whose_indexes_differ_all_get_an_error_that_names_the_corpus() {
    let corpus = Corpus::of(&[8]);
    let mut own = [0, 1].map(|_| settings(&corpus, "batch_size: 2").unwrap());
    own[1].index_dir = Some(corpus.path("other"));
    let alone = |rank: usize| Loader::new(&own[rank], &rankwise::Group::solo().unwrap()).unwrap();
    alone(0);
    corpus.write("a3.wav", "");
    alone(1);
    let made = run_threads(2, |group| Ok(Loader::new(&own[group.rank()], group)));
    made.unwrap().into_iter().for_each(|loader| assert_fails(loader, &["a.tsv on rank 1"]));
}

#[test]
fn a_clip_that_proves_too_long_for_whisper_is_not_cut_to_fit() {
    let corpus = Corpus::empty();
    corpus.write("a.wav", wav(16_000, 1, &noise(0, 484_800)));
    corpus.write("a.tsv", "audio\tduration\na.wav\t29.9\n");
    let loaded = batches(&corpus, "data: a.tsv; on_bad_row: fail; batch_seconds: 60; outputs: {heard: whisper}");
    assert_fails(loaded, &["a.tsv:2", "too long for heard"]);
}

#[test]
fn the_limit_on_bad_rows_holds_for_each_corpus_that_is_drawn_from() {
    let corpus = Corpus::of(&[8]);
    corpus.write("good.tsv", format!("audio\n{}", "a0.wav\n".repeat(3000)));
    corpus.write("lost.tsv", format!("audio\n{}", "lost.wav\n".repeat(20)));
    let with =
        |weight| loader(&corpus, &format!("batch_size: 1; data: [good.tsv, {{path: lost.tsv, weight: {weight}}}]"));
    assert_fails(with("null"), &["20 of 20", "lost.tsv:2"]);
    assert_eq!(with("0").unwrap().row_counts().kept, 3000);
}

#[test]
fn a_state_names_a_corpus_that_has_come_or_gone() {
    let corpus = Corpus::of(&[4, 4]);
    let [mut one, mut two] =
        ["a.tsv", "[a.tsv, b.tsv]"].map(|data| loader(&corpus, &format!("batch_size: 1; data: {data}")).unwrap());
    assert_fails(two.restore(&one.state()), &["rows of b.tsv: 4"]);
    assert_fails(one.restore(&two.state()), &["rows of b.tsv: 4"]);
}
