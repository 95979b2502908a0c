//! What `Loader` delivers: its outputs, epochs, state and cache.

use std::collections::BTreeMap;

use rankwise::loader::{Batch, Settings, State};
use rankwise::{Group, Loader, Value, run_threads};

use crate::support::{Corpus, assert_contains, assert_fails, files, in_tests, noise, rankwise, temporary, wav};

/// The corpus's manifests have their text in `raw_tgt_text`.
pub const A: &str = "{path: a.tsv, columns: {text: raw_tgt_text}}";

/// `keys` are lines of YAML, separated by `; `.
pub fn settings(corpus: &Corpus, keys: &str) -> rankwise::Result<Settings> {
    let names_data = keys.split("; ").any(|line| line.starts_with("data:"));
    let data = if names_data { String::new() } else { format!("data: {A}\n  ") };
    corpus.write("recipe.yaml", format!("train_data:\n  {data}index_dir: index\n  {}\n", keys.replace("; ", "\n  ")));
    Settings::load(corpus.path("recipe.yaml"), "train_data")
}

pub fn loader(corpus: &Corpus, keys: &str) -> rankwise::Result<Loader> {
    Loader::new(&settings(corpus, keys)?, &Group::solo()?)
}

pub fn batches(corpus: &Corpus, keys: &str) -> rankwise::Result<Vec<Batch>> {
    loader(corpus, keys)?.iter().collect()
}

pub fn longs<'a>(batch: &'a Batch, name: &str) -> &'a [i64] {
    batch.tensor(name).unwrap().as_slice().unwrap()
}

fn ids(batch: &Batch) -> Vec<String> {
    if batch.is_filler[0] { Vec::new() } else { batch.id.clone() }
}

fn floats(samples: &[i16]) -> Vec<f32> {
    samples.iter().map(|&sample| f32::from(sample) / 32_768.0).collect()
}

/// The rows of each batch of the rest of the epoch, over all ranks.
fn on_ranks(ranks: usize, settings: &Settings, state: Option<&State>) -> Vec<Vec<String>> {
    let by_rank = run_threads(ranks, |group| {
        let mut loader = Loader::new(settings, group)?;
        state.map(|state| loader.restore(state)).transpose()?;
        Ok(loader.iter().map(|batch| ids(&batch.unwrap())).collect::<Vec<_>>())
    });
    let by_rank = by_rank.unwrap();
    assert!(by_rank.iter().all(|batches| batches.len() == by_rank[0].len()));
    (0..by_rank[0].len()).map(|place| by_rank.iter().flat_map(|batches| batches[place].clone()).collect()).collect()
}

#[test]
fn by_default_a_batch_holds_the_padded_waveforms_and_the_text() {
    let corpus = Corpus::of(&[2]);
    let [batch] = &batches(&corpus, "batch_size: 2; shuffle: false").unwrap()[..] else { panic!("one batch") };
    let [short, long] = [(0, 800), (1, 3600)].map(|(row, len)| floats(&noise('a' as u64 * 1000 + row, len)));
    assert_eq!(batch.tensor("audio").unwrap().to_f32_vec().unwrap(), [short, vec![0.0; 2800], long].concat());
    assert_eq!((longs(batch, "audio_lengths"), &batch.id[..]), (&[800, 3600][..], &["a0".into(), "a1".into()][..]));
    assert_eq!(batch.get("text").unwrap().as_slice().unwrap()[0], Value::from("one"));

    corpus.write("a.tsv", "audio\na0.wav\n");
    let names = |batch: Batch| batch.into_fields().into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    assert_eq!(names(batches(&corpus, "data: a.tsv; batch_size: 1").unwrap().remove(0)), ["audio", "audio_lengths"]);
}

#[test]
fn each_output_has_its_options() {
    let corpus = Corpus::of(&[3]);
    let outputs = "outputs: {wave: {type: waveform, normalize: yes, dtype: f16}, language: {type: column, column: \
                   tgt_lang}, labels: {type: tokens, model: spm.model, eos: true, pad: -100, max_tokens: 7}}";
    let mut loader = loader(&corpus, &format!("batch_size: 3; shuffle: false; {outputs}")).unwrap();
    let batch = loader.iter().next().unwrap().unwrap();
    // The third row has 11 words. The model's pieces for one to five are 6 to 10, and its eos is 2.
    assert_eq!((batch.id.len(), loader.row_counts().text_too_long), (2, 1));
    assert_eq!(longs(&batch, "labels"), [6, 2, -100, -100, -100, -100, -100, 7, 8, 9, 10, 6, 7, 2]);
    assert_eq!(longs(&batch, "labels_lengths"), [2, 7]);
    assert_eq!(batch.get("language"), Some(&Value::List(vec!["eng".into(); 2])));
    let wave = batch.tensor("wave").unwrap();
    let first = &wave.to_f32_vec().unwrap()[..800];
    let moment = |power| first.iter().map(|sample| sample.powi(power)).sum::<f32>() / 800.0;
    assert!(wave.dtype() == rankwise::DType::F16 && moment(1).abs() < 1e-3 && (moment(2) - 1.0).abs() < 1e-3);
}

#[test]
fn channels_are_averaged_picked_or_kept() {
    let corpus = Corpus::empty();
    corpus.write("two.wav", wav(16_000, 2, &[100, 300, 200, 600]));
    corpus.write("one.wav", wav(16_000, 1, &[50]));
    corpus.list_clips(["two.wav", "one.wav"]);
    for (channels, shape, samples) in [
        ("mean", &[2, 2][..], &[200, 400, 50, 0][..]),
        ("first", &[2, 2], &[100, 200, 50, 0]),
        ("2", &[2, 2, 2], &[100, 200, 300, 600, 50, 0, 50, 0]),
    ] {
        let batch =
            batches(&corpus, &format!("batch_size: 2; shuffle: false; channels: {channels}")).unwrap().remove(0);
        let audio = batch.tensor("audio").unwrap();
        assert_eq!((audio.shape(), audio.to_f32_vec().unwrap()), (shape, floats(samples)), "{channels}");
        assert_eq!(longs(&batch, "audio_lengths"), [2, 1]);
    }
}

#[test]
fn each_row_comes_once_in_the_same_steps_on_any_rank_count() {
    let corpus = Corpus::of(&[50]);
    for size in ["batch_size: 3", "batch_seconds: 0.9", "batch_seconds: 0.9; micro_batches: 2"] {
        let settings = settings(&corpus, &format!("{size}; batch_ranks: 3; seed: 4")).unwrap();
        let alone = on_ranks(1, &settings, None);
        let mut rows = alone.concat();
        rows.sort_by_key(|id| id[1..].parse::<u32>().unwrap());
        assert_eq!(rows, (0..50).map(|row| format!("a{row}")).collect::<Vec<_>>());
        assert!([2, 3, 8].into_iter().all(|ranks| on_ranks(ranks, &settings, None) == alone), "{size}");
    }
    for batch in batches(&corpus, "batch_seconds: 0.9").unwrap() {
        assert!(batch.tensor("audio").unwrap().shape().iter().product::<usize>() <= 14_400);
    }
}

#[test]
fn weights_and_a_temperature_are_shares_of_rows() {
    let corpus = Corpus::of(&[32, 8]);
    for (keys, shares) in [
        ("data: [a.tsv, b.tsv]", [32, 8]),
        ("data: [a.tsv, {path: b.tsv, weight: 3}]", [10, 30]),
        ("data: [a.tsv, b.tsv]; mix_temperature: 2", [27, 13]),
        ("data: {path: '[ab].tsv', weight: 5}", [32, 8]),
    ] {
        let mut counts = BTreeMap::<char, usize>::new();
        for batch in batches(&corpus, &format!("{keys}; batch_size: 4; outputs: {{audio: waveform}}")).unwrap() {
            batch.id.iter().for_each(|id| *counts.entry(id.chars().next().unwrap()).or_default() += 1);
        }
        assert_eq!([counts[&'a'], counts[&'b']], shares, "{keys}");
    }
}

#[test]
fn an_epoch_starts_from_its_top_and_moves_on_with_its_last_batch() {
    let corpus = Corpus::of(&[12]);
    let mut loader = loader(&corpus, "batch_size: 4; micro_batches: 2").unwrap();
    let mut take = |count| (loader.iter().take(count).map(Result::unwrap).collect::<Vec<_>>(), loader.epoch());
    let ((peek, after_peek), (first, after_last)) = (take(1), take(6));
    assert_eq!((&peek[..], after_peek, after_last), (&first[..1], 0, 1));
    let (second, after) = take(99);
    assert!(second.len() == 6 && second != first && after == 2 && loader.len() == 6);
    loader.set_epoch(1);
    assert_eq!(loader.iter().map(Result::unwrap).collect::<Vec<_>>(), second);
}

#[test]
fn a_peek_after_a_resume_keeps_the_place() {
    let corpus = Corpus::of(&[12]);
    let mut loader = loader(&corpus, "batch_size: 2").unwrap();
    let take = |loader: &mut Loader, count| loader.iter().take(count).map(Result::unwrap).collect::<Vec<_>>();
    take(&mut loader, 2);
    let (state, whole) = (loader.state(), take(&mut loader, 6));
    loader.restore(&state).unwrap();
    assert!(take(&mut loader, 1) == whole[2..3] && take(&mut loader, 1) == whole[2..3]);
    loader.set_epoch(0);
    assert_eq!(take(&mut loader, 2), whole[2..4]);
    assert_eq!(take(&mut loader, 6), whole);
}

#[test]
fn rows_with_no_id_are_told_apart_across_corpora() {
    let corpus = Corpus::of(&[1]);
    ["en/t.tsv", "de/t.tsv"].into_iter().for_each(|name| corpus.write(name, "audio\n../a0.wav\n"));
    let batch = batches(&corpus, "data: [en/t.tsv, de/t.tsv]; batch_size: 2; shuffle: false").unwrap().remove(0);
    assert_eq!(batch.id, ["en/t.tsv:2", "de/t.tsv:2"]);
}

#[test]
fn a_new_tokenizer_opens_no_audio_and_a_deleted_index_is_measured_anew() {
    let corpus = Corpus::of(&[3]);
    let kept = |keys: &str| loader(&corpus, &format!("batch_size: 1; {keys}")).unwrap().row_counts().kept;
    let tokens = "outputs: {labels: {type: tokens, model: spm.model}}";
    assert_eq!(kept(""), 3);
    let first = files(&corpus.path("index"))
        .into_iter()
        .find(|(name, _)| name.extension() == Some("index".as_ref()))
        .unwrap()
        .0;
    corpus.write("a0.wav", "");
    assert_eq!(kept(tokens), 3);
    std::fs::remove_file(corpus.path("index").join(first)).unwrap();
    assert_eq!(kept(""), 2);
}

#[test]
fn a_state_from_any_micro_batch_goes_on_on_any_rank_count() {
    let corpus = Corpus::of(&[30]);
    let with = |keys: &str| settings(&corpus, &format!("batch_seconds: 1; batch_ranks: 2; {keys}")).unwrap();
    let mut loader = Loader::new(&with("micro_batches: 2"), &Group::solo().unwrap()).unwrap();
    let (mut states, mut rows, mut batches) = (Vec::new(), Vec::new(), loader.iter());
    while batches.loader().epoch() == 0 {
        states.push(serde_json::to_string(&batches.loader().state()).unwrap());
        rows.push(ids(&batches.next().unwrap().unwrap()));
    }
    assert!(states.len() >= 8);
    for (taken, state) in states.iter().enumerate() {
        let state: State = serde_json::from_str(state).unwrap();
        assert_eq!(on_ranks(1 + taken % 4, &with("micro_batches: 2"), Some(&state)), rows[taken..]);
        assert_eq!(on_ranks(3, &with("micro_batches: 4"), Some(&state)).concat(), rows[taken..].concat());
    }
    let mut other = Loader::new(&with("micro_batches: 3"), &Group::solo().unwrap()).unwrap();
    assert_fails(other.restore(&serde_json::from_str(&states[1]).unwrap()), &["after 1 of a step's 2"]);
}

#[test]
fn a_warmed_cache_replays_the_computed_batches_without_the_audio() {
    let corpus = Corpus::of(&[20]);
    let keys = "batch_seconds: 1; outputs: {audio: waveform, features: fbank, text: column}";
    let epochs = |keys: &str| {
        let mut loader = loader(&corpus, keys).unwrap();
        [0, 1].map(|_| loader.iter().map(Result::unwrap).collect::<Vec<_>>())
    };
    let computed = epochs(keys);
    rankwise(corpus.folder(), "warm recipe.yaml --cache cache --dtype f32").failed(&["own dtype"]);
    rankwise(corpus.folder(), "warm recipe.yaml --cache cache --epochs 2").succeeded();
    assert_eq!(rankwise(corpus.folder(), "verify cache --json").succeeded().json()["items"], 40);
    (0..20).for_each(|row| corpus.write(&format!("a{row}.wav"), ""));
    std::fs::remove_dir_all(corpus.path("index")).unwrap();
    let cached = format!("{keys}; cache_dir: cache");
    assert_eq!(epochs(&cached), computed);
    assert_fails(loader(&corpus, &format!("{cached}; channels: first")), &["stale", "features"]);
}

#[test]
fn the_command_inspects_a_bare_corpus_and_writes_its_recipe() {
    let corpus = Corpus::of(&[5]);
    std::fs::remove_file(corpus.path("a.tsv")).unwrap();
    let run = |arguments| rankwise(corpus.folder(), arguments);
    assert_eq!(run("inspect . --json").succeeded().json()["total"]["kept"], 5);
    run("init job --data lost").failed(&["lost"]);
    run("init job --data .").succeeded();
    run("init job --data .").failed(&["exists already"]);
    assert_contains(&run("inspect job/recipe.yaml").succeeded().stdout, &["1 steps, 5 rows", "padding: audio"]);
}

#[test]
fn a_state_and_a_cache_of_version_1_open() {
    let (folder, index) = (in_tests("stored/loader-1"), temporary());
    let stored = |name: &str| std::fs::read(folder.join(name)).unwrap();
    let mut settings = Settings::load(folder.join("recipe.yaml"), "train_data").unwrap();
    settings.index_dir = Some(index.path().into());
    let steps: Vec<Vec<String>> = serde_json::from_slice(&stored("steps.json")).unwrap();
    let state: State = serde_json::from_slice(&stored("state.json")).unwrap();
    assert_eq!(on_ranks(3, &settings, Some(&state)), steps[state.step as usize..]);
    let load =
        |settings: &Settings| Loader::new(settings, &Group::solo().unwrap())?.iter().collect::<Result<Vec<_>, _>>();
    let computed = load(&settings).unwrap();
    settings.cache_dir = Some(folder.join("cache"));
    assert_eq!(load(&settings).unwrap(), computed);
}

#[test]
fn a_newcomers_slips_are_named() {
    let corpus = Corpus::of(&[3]);
    let with = |data: &str| loader(&corpus, &format!("batch_size: 1; data: {data}"));
    assert_fails(with("{path: a.tsv, columns: {txt: tgt_text}}"), &["\"txt\"", "nearest known one is \"text\""]);
    assert_fails(with("{path: a.tsv, columns: {stop: tgt_text}}"), &["\"stop\", which no output reads", "end"]);
    assert_fails(with("a0.wav"), &["pass its folder"]);
    assert_fails(with("recipe.yaml"), &["from_recipe"]);
    rankwise(corpus.folder(), "warm a.tsv --cache cache").failed(&["init DIR --data"]);
    assert_fails(with("{path: a.tsv, root: elsewhere}"), &["no row is left", "set `root`"]);
    corpus.write("header.tsv", "audio\n");
    assert_fails(with("header.tsv"), &["no rows at all"]);

    corpus.write("forms.yaml", "general: {data: a.tsv}\nseamless: {manifest_list: a}\n");
    assert_fails(Settings::load(corpus.path("forms.yaml"), "seamless"), &["\"manifest_list\"", "UnityDataLoader"]);
    assert_fails(rankwise::speech::Recipe::load(corpus.path("forms.yaml"), "general"), &["Loader.from_recipe"]);

    corpus.write("a0.txt", "one");
    assert_fails(with(".; on_bad_row: fail"), &["\"a1\": it has no text"]);
    corpus.write("lost.tsv", "audio\tduration\nlost.wav\t1\n");
    let report = rankwise(corpus.folder(), "inspect lost.tsv --json").succeeded().json();
    assert_contains(report["first_rows_that_fail"][0].as_str().unwrap(), &["lost.tsv:2", "lost.wav"]);
}
