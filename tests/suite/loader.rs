//! What the speech loader delivers, on any rank count.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use rankwise::speech::{SpeechBatch, SpeechLoader};
use rankwise::{DType, Group, Reduce, Tensor, run_threads};

use crate::support::{Corpus, Job, epoch, ids, noise, wav};

fn longs(tensor: &Tensor) -> &[i64] {
    tensor.as_slice().unwrap()
}

/// Each rank's epoch.
fn on_ranks(corpus: &Corpus, keys: &str, ranks: usize) -> Vec<Vec<SpeechBatch>> {
    let recipe = corpus.recipe(keys);
    run_threads(ranks, |group| Ok(epoch(&mut SpeechLoader::new(&recipe, group, DType::F32)?))).unwrap()
}

/// The rows of each step, over all ranks.
pub fn global_steps(ranks: &[Vec<SpeechBatch>]) -> Vec<Vec<String>> {
    assert!(ranks.iter().all(|batches| batches.len() == ranks[0].len()), "ranks took unequal steps");
    let mut steps = BTreeMap::<u64, Vec<String>>::new();
    ranks.iter().flatten().for_each(|batch| steps.entry(batch.step).or_default().extend(ids([batch])));
    steps.into_values().collect()
}

#[test]
fn a_batch_has_both_halves_laid_out_as_upstream() {
    let corpus = Corpus::of(&[2]);
    corpus.manifest("a", ["x\ta0.wav\tone two\t5\teng".into(), "\ta1.wav\tun\t0 31 7\tfra".into()]);
    let mut loader = corpus.loader("fixed_batch_size: 2; fbank_feats_pad_idx: -3").unwrap();
    let [batch] = &epoch(&mut loader)[..] else { panic!("one batch") };
    assert_eq!(batch.row_ids, ["x", "a.tsv:3"]);

    let text = &batch.speech_to_text;
    // 24 pieces, then the languages in sorted order; eos is 2, and the pad 3.
    assert_eq!(longs(&text.target_tokens), [24, 6, 7, 2, 25, 16, 2, 3]);
    assert_eq!(longs(&text.prev_output_tokens), [2, 24, 6, 7, 2, 25, 16, 3]);
    assert_eq!((longs(&text.target_lengths), longs(&text.prefix_tokens)), (&[4, 3][..], &[2, 24, 2, 25][..]));
    let features = text.src_tokens.as_ref().unwrap();
    assert_eq!((features.shape(), longs(text.src_lengths.as_ref().unwrap())), (&[2, 21, 80][..], &[3, 21][..]));
    assert!(features.row(0).unwrap().as_slice::<f32>().unwrap()[3 * 80..].iter().all(|&value| value == -3.0));

    let units = batch.text_to_units.as_ref().unwrap();
    assert_eq!(longs(&units.target_tokens), [40, 9, 2, 1, 1, 39, 4, 35, 11, 2]);
    assert_eq!(longs(&units.prev_output_tokens), [2, 40, 9, 1, 1, 2, 39, 4, 35, 11]);
    assert!(units.src_tokens.is_none());
    assert!(corpus.batches("fixed_batch_size: 2; unit_tokenization: null").unwrap()[0].text_to_units.is_none());
}

#[test]
fn half_precision_is_the_rounded_features() {
    let corpus = Corpus::of(&[3]);
    let features = |dtype| {
        let mut loader =
            SpeechLoader::new(&corpus.recipe("fixed_batch_size: 3"), &Group::solo().unwrap(), dtype).unwrap();
        let features = epoch(&mut loader).remove(0).speech_to_text.src_tokens.unwrap();
        assert_eq!(features.dtype(), dtype);
        features.to_f32_vec().unwrap()
    };
    let exact = features(DType::F32).into_iter();
    assert_eq!(features(DType::F16), exact.clone().map(|x| half::f16::from_f32(x).to_f32()).collect::<Vec<_>>());
    assert_eq!(features(DType::BF16), exact.map(|x| half::bf16::from_f32(x).to_f32()).collect::<Vec<_>>());
}

#[test]
fn ranks_take_equal_steps_however_the_rows_fall() {
    for (rows, keys, kept) in [(10, "", 10), (2, "", 2), (20, "; max_units_per_sample: 4", 15)] {
        let ranks = on_ranks(&Corpus::of(&[rows]), &format!("fixed_batch_size: 1{keys}"), 4);
        assert_eq!(global_steps(&ranks).concat().len(), kept);
        assert!(ranks.iter().all(|batches| batches.len() == kept.div_ceil(4)));
        assert!(ranks.iter().flatten().all(|batch| batch.row_ids.len() == 1));
    }
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn a_metric_over_7_rows_is_the_same_on_any_mpi_rank_count() {
    let job = Job::new(|group| {
        let recipe = rankwise::speech::Recipe::load("recipe.yaml", "train_data")?;
        let mut totals = [0, 0];
        for batch in epoch(&mut SpeechLoader::new(&recipe, group, DType::F16)?) {
            let frames = longs(batch.speech_to_text.src_lengths.as_ref().unwrap()).iter().zip(&batch.is_filler);
            let mut step = frames.filter(|(_, filler)| !**filler).fold([0, 0], |[n, sum], (len, _)| [n + 1, sum + len]);
            group.all_reduce(&mut step, Reduce::Sum)?; // every step, so that unequal steps would show
            totals = [totals[0] + step[0], totals[1] + step[1]];
        }
        assert_eq!(totals, [7, 3 + 21 + 6 + 23 + 8 + 3 + 21]);
        Ok(())
    });
    for ranks in [1, 2, 3, 8] {
        let corpus = Corpus::of(&[5, 2]);
        corpus.write_recipe("fixed_batch_size: 2; mix: once");
        job.run(ranks, corpus.folder(), "").succeeded();
    }
}

#[test]
fn steps_are_the_same_on_any_rank_count_and_with_micro_batches() {
    let corpus = Corpus::of(&[40, 9]);
    for batching in ["fixed_batch_size: 3", "max_tgt_text_tokens_per_batch: 32", "max_frames_per_batch: 70"] {
        let keys = format!("{batching}; batch_ranks: 3; shuffle_window: 16; seed: 5");
        let alone = global_steps(&on_ranks(&corpus, &keys, 1));
        assert_eq!(alone.concat().len(), 80);
        for (ranks, more) in
            [(2, "num_threads: 3"), (3, "prefech_batches: 4"), (8, "num_threads: 1"), (2, "micro_batches: 3")]
        {
            assert_eq!(
                global_steps(&on_ranks(&corpus, &format!("{keys}; {more}"), ranks)),
                alone,
                "{batching}, {more}"
            );
        }
    }
}

#[test]
fn each_mix_gives_its_shares() {
    let corpus = Corpus::of(&[32, 8]);
    for (mix, shares) in [
        ("round_robin", [32, 32]),
        ("once", [32, 8]),
        ("weights; mix_weights: [1, 3]", [10, 30]),
        ("temperature; mix_temperature: 2", [27, 13]),
    ] {
        let ids = ids(&corpus.batches(&format!("fixed_batch_size: 4; mix: {mix}")).unwrap());
        assert_eq!(['a', 'b'].map(|name| ids.iter().filter(|id| id.starts_with(name)).count()), shares, "{mix}");
    }
}

#[test]
fn rows_at_a_limit_are_kept_and_rows_past_it_are_counted() {
    let corpus = Corpus::of(&[1]);
    // 100 frames end at 16,399 samples.
    [16_399, 16_400].into_iter().for_each(|len| corpus.write(&format!("{len}.wav"), wav(16_000, 1, &noise(0, len))));
    let row = |id: &str, clip: &str, words: usize, units: usize| {
        format!("{id}\t{clip}.wav\t{}\t{}\teng", vec!["one"; words].join(" "), vec!["1"; units].join(" "))
    };
    let texts = (297..=301).map(|tokens| row(&tokens.to_string(), "a0", tokens - 1, 1));
    let others = [row("u", "a0", 1, 1499), row("u+", "a0", 1, 1500), row("s", "16399", 1, 1), row("s+", "16400", 1, 1)];
    corpus.manifest("a", texts.chain(others));
    let mut loader = corpus.loader("max_tgt_text_tokens_per_batch: 1000; max_seconds_per_input_audio: 1").unwrap();
    let mut kept = ids(&epoch(&mut loader));
    kept.sort();
    assert_eq!(kept, ["297", "298", "299", "300", "s", "u"]);
    let counts = loader.row_counts();
    assert_eq!((counts.text_too_long, counts.units_too_long, counts.audio_too_long, counts.bad()), (1, 1, 1, 0));
}

#[test]
fn manifests_come_from_the_inline_list_and_then_the_file() {
    let corpus = Corpus::of(&[1, 1, 1]);
    fs::create_dir(corpus.path("lists")).unwrap();
    for name in ["a.tsv", "b.tsv", "c.tsv"] {
        fs::rename(corpus.path(name), corpus.path("lists").join(name)).unwrap();
    }
    corpus.write("names.txt", "# all\n\n b.tsv  # the second\r\n# z\na");
    let keys = "fixed_batch_size: 9; manifest_list: 'c,'; manifest_list_path: names.txt; manifest_path_prefix: lists";
    assert_eq!(ids(&corpus.batches(keys).unwrap()), ["c0", "b0", "a0"]);
}

#[test]
fn one_rank_of_1024_opens_no_other_ranks_audio() {
    let corpus = Corpus::of(&[2100]);
    let recipe = corpus.recipe("fixed_batch_size: 1; on_bad_row: fail; prefech_batches: 8");
    let loader = || SpeechLoader::new(&recipe, &Group::detached(0, 1024).unwrap(), DType::F32).unwrap();
    drop(loader());
    // Opening a pipe that nobody writes to would block for good.
    let others: Vec<_> =
        (0..2100).filter(|row| row % 1024 != 0).map(|row| corpus.path(&format!("a{row}.wav"))).collect();
    others.iter().for_each(|path| fs::remove_file(path).unwrap());
    assert!(std::process::Command::new("mkfifo").args(&others).status().unwrap().success());
    let (mut loader, (sender, receiver)) = (loader(), std::sync::mpsc::channel());
    std::thread::spawn(move || sender.send(ids(&epoch(&mut loader))));
    assert_eq!(receiver.recv_timeout(Duration::from_secs(60)).unwrap(), ["a0", "a1024", "a2048"]);
}

#[test]
fn an_index_build_that_advances_outlasts_the_deadline() {
    let corpus = Corpus::of(&[40]);
    // Each of these opens when the thread below lets it: for 6 s in all.
    let slow: Vec<_> = (0..40).step_by(19).map(|row| corpus.path(&format!("a{row}.wav"))).collect();
    slow.iter().for_each(|path| fs::remove_file(path).unwrap());
    assert!(std::process::Command::new("mkfifo").args(&slow).status().unwrap().success());
    std::thread::spawn(move || {
        for path in slow {
            std::thread::sleep(Duration::from_secs(2));
            fs::write(&path, "").and_then(|()| fs::remove_file(&path)).unwrap();
        }
    });
    let recipe = corpus.recipe("fixed_batch_size: 1; max_bad_fraction: 1");
    let kept = run_threads(3, |group| {
        group.set_deadline(Some(Duration::from_secs(5)));
        Ok(SpeechLoader::new(&recipe, group, DType::F32)?.row_counts().kept)
    });
    assert_eq!(kept.unwrap(), [37; 3]);
}

#[test]
fn the_index_follows_its_manifest_and_survives_damage() {
    let corpus = Corpus::of(&[3]);
    let load = || ids(&corpus.batches("fixed_batch_size: 9").unwrap());
    assert_eq!(load(), ["a0", "a1", "a2"]);
    corpus.edit("a.tsv", "a1\t", "b1\t");
    assert_eq!(load(), ["a0", "b1", "a2"]);
    for (name, mut bytes) in crate::support::files(&corpus.path("index")).into_iter().filter(|file| !file.1.is_empty())
    {
        bytes[0] ^= 1;
        fs::write(corpus.path("index").join(name), bytes).unwrap();
    }
    assert_eq!(load(), ["a0", "b1", "a2"]);
}

#[test]
fn a_new_tokenizer_opens_no_audio() {
    let corpus = Corpus::of(&[20]);
    let state = |index: &str, languages: &str| {
        let tokenizer = format!("text_tokenization: {{spm_path: spm.model, langtoks: [{languages}]}}");
        corpus.loader(&format!("max_frames_per_batch: 70; index_dir: {index}; {tokenizer}")).unwrap().state().unwrap()
    };
    state("index", "eng");
    let measured = state("other", "deu, eng");
    (0..20).for_each(|row| fs::remove_file(corpus.path(&format!("a{row}.wav"))).unwrap());
    assert_eq!(state("index", "deu, eng"), measured);
}

#[test]
fn a_job_that_is_mostly_filler_is_warned_of() {
    let job = Job::new(|_| {
        let recipe = rankwise::speech::Recipe::load("recipe.yaml", "train_data")?;
        epoch(&mut SpeechLoader::new(&recipe, &Group::detached(0, Job::case().parse()?)?, DType::F32)?);
        Ok(())
    });
    let corpus = Corpus::of(&[40]);
    corpus.write_recipe("fixed_batch_size: 4; batch_ranks: 2");
    let printed = |ranks| job.run(1, corpus.folder(), ranks).succeeded().stderr;
    assert_eq!(printed("32").matches("75% of the batches are filler").count(), 1);
    assert!(!printed("8").contains("filler"));
}

#[test]
fn timings_name_the_stages_that_ran() {
    let corpus = Corpus::of(&[6]);
    let ran = |timings: rankwise::Timings| {
        [timings.read, timings.decode, timings.features, timings.collate, timings.waited].map(|seconds| seconds > 0.0)
    };
    let mut computing = corpus.loader("fixed_batch_size: 2").unwrap();
    assert_eq!(ran(computing.timings()), [false; 5]);
    epoch(&mut computing);
    assert_eq!(ran(computing.timings()), [true; 5]);

    let warming = crate::support::rankwise(corpus.folder(), "warm recipe.yaml --cache cache --dtype f32 --json");
    let report = warming.succeeded().json();
    assert_eq!(ran(serde_json::from_value(report["timings"].clone()).unwrap()), [true; 5]);
    let mut replaying = corpus.loader("fixed_batch_size: 2; cache_dir: cache").unwrap();
    epoch(&mut replaying);
    let (alone, options) = (rankwise::Group::solo().unwrap(), Default::default());
    let mut cached = rankwise::cache::CachedBatchLoader::new(corpus.path("cache"), &alone, &options).unwrap();
    cached.start_epoch(1).unwrap();
    assert_eq!(cached.iter().unwrap().count(), 3);
    assert_eq!([replaying.timings(), cached.timings()].map(ran), [[true, true, false, true, true]; 2]);
}
