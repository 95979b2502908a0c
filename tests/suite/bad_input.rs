//! Bad rows, manifests and recipes: each error names its place and its cause.

use std::fs;

use rankwise::speech::SpeechLoader;
use rankwise::{DType, run_threads};

use crate::support::{Corpus, assert_contains, assert_fails, epoch, ids, noise, rankwise, wav};

const FAIL: &str = "fixed_batch_size: 4; on_bad_row: fail";

#[test]
fn an_empty_a_cut_and_a_missing_clip_are_skipped_or_named() {
    let corpus = Corpus::of(&[20]);
    corpus.write("a2.wav", "");
    corpus.write("a5.wav", &fs::read(corpus.path("a5.wav")).unwrap()[..900]);
    fs::remove_file(corpus.path("a9.wav")).unwrap();
    assert_fails(corpus.batches(FAIL), &["a.tsv:4", "a2.wav", "empty"]);
    let mut loader = corpus.loader("fixed_batch_size: 4; max_seconds_per_input_audio: 0.32").unwrap();
    assert_eq!(ids(&epoch(&mut loader)).len(), 16);
    assert_eq!((loader.row_counts().bad_audio, loader.row_counts().audio_too_long), (3, 1));

    // Audio that arrives later is used.
    fs::copy(corpus.path("a0.wav"), corpus.path("a2.wav")).unwrap();
    assert_fails(corpus.batches(FAIL), &["a.tsv:7", "a5.wav", "cut short"]);
}

#[test]
fn a_row_that_fails_late_moves_no_other_row() {
    let corpus = Corpus::of(&[8]);
    let recipe = corpus.recipe("fixed_batch_size: 2");
    let load = || run_threads(2, |group| Ok(epoch(&mut SpeechLoader::new(&recipe, group, DType::F32)?))).unwrap();
    load();
    ["a0.wav", "a6.wav", "a7.wav"].into_iter().for_each(|name| corpus.write(name, "gone"));
    let ranks = load();
    let rows: Vec<_> = ranks.iter().flatten().map(|batch| batch.row_ids.join(" ")).collect();
    assert_eq!(rows, ["a1", "a4 a5", "a2 a3", "a4"]);
    assert_eq!((&ranks[1][1].is_filler[..], ranks[1][1].step), (&[true][..], 1));
}

#[test]
fn too_many_bad_rows_end_the_job() {
    let corpus = Corpus::of(&[30]);
    (0..10).for_each(|row| corpus.write(&format!("a{row}.wav"), ""));
    assert_eq!(ids(&corpus.batches("fixed_batch_size: 4").unwrap()).len(), 20);
    corpus.write("a29.wav", "");
    assert_fails(corpus.batches("fixed_batch_size: 4"), &["11 of 30 rows", "a.tsv:2"]);
    assert_fails(corpus.batches("fixed_batch_size: 4; max_seconds_per_input_audio: 0.01"), &["no row is left"]);
}

#[test]
fn a_bad_cell_is_named() {
    for (line, causes) in [
        ("x\ta0.wav\tone\t1 32\teng", &["32"][..]),
        ("x\ta0.wav\tone\t1 -2\teng", &["-2"]),
        ("x\ta0.wav\tone\t1\tengl", &["\"engl\"", "\"eng\""]),
        ("x\ta0.wav\tone\teng", &["4 fields"]),
        ("x\t\tone\t1\teng", &["names no file"]),
        ("x\ta0.wav:0:99999\tone\t1\teng", &["past the end"]),
        ("x\ta0.wav:18446744073709551615:2\tone\t1\teng", &["past the end"]),
        ("x\ta0.wav:3:900\tone\t1\teng", &["byte 3", "does not start as"]),
        ("x\ta0.wav:0:1640\tone\t1\teng", &["cut short"]),
    ] {
        let corpus = Corpus::of(&[1]);
        corpus.manifest("a", ["good\ta0.wav\tone\t1\teng".into(), String::new(), line.into()]);
        assert_fails(corpus.batches(FAIL), &[&["a.tsv:4: "], causes].concat());
        assert_eq!(ids(&corpus.batches("fixed_batch_size: 4").unwrap()), ["good"]);
    }
}

#[test]
fn quotes_backslashes_and_empty_cells_are_text() {
    let corpus = Corpus::of(&[1]);
    let rows = "eng\ta0.wav\t1\t\"q\t\" one\neng\ta0.wav\t1\tb\\t\tone \\\neng\ta0.wav\t1\tempty\t";
    corpus.write("a.tsv", format!("tgt_lang\taudio\ttgt_text\tid\traw_tgt_text\n{rows}"));
    let batches = corpus.batches(FAIL).unwrap();
    assert_eq!(ids(&batches), ["\"q", "b\\t", "empty"]);
    // Neither mark is in the vocabulary, so each is a space and an unknown.
    let tokens = batches[0].speech_to_text.target_tokens.as_slice::<i64>().unwrap();
    assert_eq!(tokens, [24, 4, 0, 6, 2, 24, 6, 4, 0, 2, 24, 2, 3, 3, 3]);
}

#[test]
fn a_bad_recipe_or_manifest_is_named() {
    let corpus = Corpus::of(&[1]);
    corpus.write("headless.tsv", "x\ta0.wav\tone\t1\teng\n");
    corpus.write("names.txt", "a\n\nlost\n");
    for (keys, causes) in [
        ("fixed_bach_size: 1", &["recipe.yaml:2", "\"fixed_batch_size\""][..]),
        ("seed: 0; fixed_batch_size: many", &["recipe.yaml:3", "fixed_batch_size: many"]),
        ("fixed_batch_size: 0", &["recipe.yaml", "at least 1"]),
        ("seed: 0", &["set fixed_batch_size"]),
        ("fixed_batch_size: 1; mix: weights", &["mix_weights"]),
        ("fixed_batch_size: 1; manifest_list: a,lost", &["no manifest", "lost"]),
        ("fixed_batch_size: 1; manifest_list: null; manifest_list_path: names.txt", &["names.txt:3", "lost"]),
        ("fixed_batch_size: 1; manifest_list: headless", &["headless.tsv:1", "no column \"audio\""]),
        ("fixed_batch_size: 1; text_tokenization: {spm_path: a.tsv, langtoks: [eng]}", &["a.tsv", "SentencePiece"]),
        ("fixed_batch_size: 1; audio: {fbanks_num_mel_bins: 900}", &["900"]),
    ] {
        assert_fails(corpus.loader(keys), causes);
    }
}

#[test]
fn ranks_with_different_recipes_all_get_an_error() {
    let corpus = Corpus::of(&[4]);
    for (other, cause) in [("seed: 1", "seed on rank 1"), ("manifest_list: lost", "rank 1 failed")] {
        let recipes = [corpus.recipe(FAIL), corpus.recipe(&format!("{FAIL}; {other}"))];
        let made = run_threads(2, |group| Ok(SpeechLoader::new(&recipes[group.rank()], group, DType::F32)));
        made.unwrap().into_iter().for_each(|loader| assert_fails(loader, &[cause]));
    }
}

#[test]
fn a_manifest_edited_under_a_running_job_is_noticed() {
    let corpus = Corpus::of(&[8]);
    let mut loader = corpus.loader("fixed_batch_size: 8").unwrap();
    corpus.edit("a.tsv", "a6.wav", "a1.wav");
    assert_fails(loader.next_batch(), &["a.tsv:8", "has changed"]);
}

#[test]
fn many_ranks_do_not_hide_that_much_audio_is_lost() {
    let corpus = Corpus::of(&[200]);
    let recipe = corpus.recipe("fixed_batch_size: 2; max_bad_fraction: 0.2");
    let mut loader = SpeechLoader::new(&recipe, &rankwise::Group::detached(1, 4).unwrap(), DType::F32).unwrap();
    (0..200).step_by(2).for_each(|row| corpus.write(&format!("a{row}.wav"), ""));
    assert_fails(loader.iterate_batches().collect::<Result<Vec<_>, _>>(), &["11 of 50 rows"]);
}

/// Manifest `b` states its durations, and has no audio.
fn with_a_lost_manifest(seconds: &str) -> Corpus {
    let corpus = Corpus::of(&[60]);
    let rows: String = (0..3).map(|row| format!("lost{row}.wav\tone\t1\teng\t{seconds}\n")).collect();
    corpus.write("b.tsv", format!("audio\traw_tgt_text\ttgt_text\ttgt_lang\tduration\n{rows}"));
    corpus
}

#[test]
fn a_small_manifest_that_is_half_of_every_batch_cannot_fail_for_ever() {
    let corpus = with_a_lost_manifest("0.1");
    let keys = "fixed_batch_size: 4; mix: weights; mix_weights: [1, 1]";
    assert_fails(corpus.batches(keys), &["11 of ", "b.tsv:2", "lost0.wav"]);
    rankwise(corpus.folder(), "warm recipe.yaml --cache cache").failed(&["11 of ", "b.tsv:2"]);
    assert_eq!(ids(&corpus.batches("fixed_batch_size: 4; mix: once").unwrap()).len(), 60);
}

#[test]
fn a_manifest_that_is_left_out_whole_is_named() {
    let corpus = with_a_lost_manifest("1500");
    let lost = ["no row of b.tsv is kept", "3 have too much audio"];
    assert_fails(corpus.loader("fixed_batch_size: 4; mix: weights; mix_weights: [1, 1]"), &lost);
    corpus.loader("fixed_batch_size: 4; mix: weights; mix_weights: [1, 0]").unwrap();
    corpus.write_recipe("fixed_batch_size: 4");
    assert_contains(&rankwise(corpus.folder(), "warm recipe.yaml --cache cache").succeeded().stderr, &lost);
}

#[test]
fn a_row_with_an_unclaimed_offset_never_gets_the_whole_recording() {
    let corpus = Corpus::empty();
    corpus.write("long.wav", wav(16_000, 1, &noise(1, 48_000)));
    corpus.write("part.wav", wav(16_000, 1, &noise(1, 48_000)[16_000..24_000]));
    corpus.list_clips(["part.wav"]);
    let part = corpus.batches(FAIL).unwrap().remove(0).speech_to_text;
    corpus.write("a.tsv", "audio\tstart\tduration\traw_tgt_text\ttgt_text\ttgt_lang\nlong.wav\t1\t0.5\tone\t1\teng\n");
    assert_fails(corpus.batches(FAIL), &["a.tsv:2", "columns: {offset: start}"]);
    assert_eq!(corpus.batches(&format!("{FAIL}; columns: {{offset: start}}")).unwrap()[0].speech_to_text, part);
}

#[test]
fn audio_that_arrives_late_does_not_make_a_state_stale() {
    let corpus = Corpus::of(&[4]);
    fs::rename(corpus.path("a1.wav"), corpus.path("away")).unwrap();
    let state = corpus.loader("fixed_batch_size: 4").unwrap().state().unwrap();
    fs::rename(corpus.path("away"), corpus.path("a1.wav")).unwrap();
    let mut loader = corpus.loader("fixed_batch_size: 4; micro_batches: null").unwrap();
    loader.restore(&state).unwrap();
    assert_eq!(ids(&epoch(&mut loader)), ["a0", "a2", "a3"]);
}
