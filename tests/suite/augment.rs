//! Crops and augmentation are a function of the row's place in the plan. `python/tests` checks their values.

use std::collections::BTreeSet;

use rankwise::loader::{Batch, Settings, State};
use rankwise::{Group, Loader, run_threads};

use crate::general::{A, batches, loader, longs, settings};
use crate::support::{Corpus, assert_fails, in_tests, noise, rankwise, temporary, wav};

const OUTPUTS: &str = "outputs: {audio: waveform, features: {type: fbank, preset: lhotse}}";
const MASKS: &str = "spec_augment: {time_warp_factor: 3, max_frames_mask_fraction: 0.4}";

/// A row's id, offset, samples and features, with no padding.
type Row = (String, f64, Vec<f32>, Vec<f32>);

fn rows(batch: &Batch) -> Vec<Row> {
    let row = |place: usize| {
        let unpadded = |name: &str, width: usize| {
            let len = longs(batch, &format!("{name}_lengths"))[place] as usize;
            batch.tensor(name).unwrap().row(place).unwrap().to_f32_vec().unwrap()[..len * width].to_vec()
        };
        let offset = batch.tensor("offset").unwrap().as_slice::<f64>().unwrap()[place];
        (batch.id[place].clone(), offset, unpadded("audio", 1), unpadded("features", 80))
    };
    (0..batch.id.len()).filter(|&place| !batch.is_filler[place]).map(row).collect()
}

/// The rows of each step of the rest of the epoch, and of the next.
fn steps(ranks: usize, settings: &Settings, state: Option<&State>) -> Vec<Vec<Row>> {
    let by_rank = run_threads(ranks, |group| {
        let mut loader = Loader::new(settings, group)?;
        state.map(|state| loader.restore(state)).transpose()?;
        Ok([0, 1].map(|_| loader.iter().map(|batch| rows(&batch.unwrap())).collect::<Vec<_>>()).concat())
    });
    let by_rank = by_rank.unwrap();
    (0..by_rank[0].len()).map(|step| by_rank.iter().flat_map(|steps| steps[step].clone()).collect()).collect()
}

fn with_noise(rows: &[usize]) -> Corpus {
    let corpus = Corpus::of(rows);
    corpus.write("long.wav", wav(22_050, 1, &noise(1, 40_000)));
    corpus.write("short.wav", wav(16_000, 1, &noise(2, 3_000)));
    corpus.write("noise.tsv", "audio\nlong.wav\nshort.wav\n");
    corpus
}

fn everything(keys: &str, masks: &str) -> String {
    let augment = format!("augment: {{speed: true, noise: noise.tsv, gain_db: [-6, 6], {masks}}}");
    format!("{OUTPUTS}; batch_seconds: 1; batch_ranks: 2; crop_seconds: 0.3; crops: by_duration; {augment}; {keys}")
}

#[test]
fn the_bits_are_the_same_on_any_ranks_and_threads_after_a_resume_and_from_a_cache() {
    let corpus = with_noise(&[18]);
    let with = |keys: &str| settings(&corpus, &everything(keys, MASKS)).unwrap();
    let expected = steps(1, &with("num_threads: 1"), None);
    assert!(expected.len() >= 8);
    for (ranks, threads) in [(1, 4), (2, 1), (3, 2)] {
        assert!(steps(ranks, &with(&format!("num_threads: {threads}")), None) == expected, "{ranks} ranks");
    }
    let mut stopped = Loader::new(&with(""), &Group::solo().unwrap()).unwrap();
    stopped.iter().take(2).for_each(drop);
    assert!(steps(3, &with(""), Some(&stopped.state())) == expected[2..]);

    let unmasked = steps(1, &settings(&corpus, &everything("", "")).unwrap(), None);
    rankwise(corpus.folder(), "warm recipe.yaml --cache cache --epochs 2").succeeded();
    rankwise(corpus.folder(), "verify cache").succeeded();
    std::fs::remove_dir_all(corpus.path("index")).unwrap();
    ["long.wav", "short.wav", "a1.wav"].into_iter().for_each(|name| corpus.write(name, ""));
    // The cache holds no masks, so one that was warmed without them serves a recipe with them.
    assert!(steps(2, &with("cache_dir: cache"), None) == expected && unmasked != expected);
    assert!(steps(3, &settings(&corpus, &everything("cache_dir: cache", "")).unwrap(), None) == unmasked);
}

#[test]
fn each_epoch_and_each_repeat_of_a_row_has_its_own_draws() {
    let corpus = with_noise(&[40]);
    corpus.write("one.tsv", "id\taudio\nrepeated\tlong.wav\n");
    let data = format!("data: [{A}, {{path: one.tsv, weight: 1}}]; {OUTPUTS}; batch_size: 4");
    for (crop, augment) in [(0.5, ""), (9.0, "gain_db: [-6, 6]"), (9.0, "noise: {data: noise.tsv, probability: 1}")]
        .into_iter()
        .chain([(9.0, "spec_augment: {probability: 1}")])
    {
        let keys = format!("{data}; crop_seconds: {crop}; augment: {{{augment}}}");
        let all = steps(1, &settings(&corpus, &keys).unwrap(), None).concat();
        let repeats: Vec<_> = all.into_iter().filter(|row| row.0 == "repeated").collect();
        let bits = |row: &Row| row.3.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
        assert!(repeats.len() >= 40, "{}", repeats.len());
        assert_eq!(repeats.iter().map(bits).collect::<BTreeSet<_>>().len(), repeats.len(), "{augment}");
    }
    let keys = format!("data: one.tsv; {OUTPUTS}; batch_size: 1; crop_seconds: 0.5");
    let [first, second] = &steps(1, &settings(&corpus, &keys).unwrap(), None).concat()[..] else { panic!("2 epochs") };
    assert_ne!(first.1, second.1);
}

#[test]
fn the_budget_holds_for_the_cropped_and_the_sped_up_length() {
    let corpus = Corpus::of(&[60]);
    let found = batches(&corpus, "batch_seconds: 1; crop_seconds: 0.3; augment: {speed: [0.5, 1, 2]}").unwrap();
    let sizes = found.iter().map(|batch| batch.tensor("audio").unwrap().shape().iter().product::<usize>());
    assert!(sizes.clone().all(|samples| samples <= 16_000) && sizes.sum::<usize>() > 10_000 * found.len());
    assert_eq!(found.iter().map(|batch| batch.id.len()).sum::<usize>(), 180);
    assert_eq!(found.iter().flat_map(|batch| longs(batch, "audio_lengths")).max(), Some(&9_600));
}

#[test]
fn a_state_and_a_cache_name_the_transform_that_has_changed() {
    let corpus = with_noise(&[4]);
    let keys = everything("", MASKS);
    let state = loader(&corpus, &keys).unwrap().state();
    rankwise(corpus.folder(), "warm recipe.yaml --cache cache").succeeded();
    corpus.write("other.tsv", "audio\nlong.wav\n");
    for (from, to, named) in [
        ("0.3", "0.31", "crop_seconds: 0.31"),
        ("by_duration", "one", "crops: by_duration"),
        ("speed: true", "speed: [1, 0.9, 1.1]", "augment.speed: 1 0.9 1.1"),
        ("noise.tsv", "{data: noise.tsv, snr_db: 5}", "augment.noise: 5 to 5 dB"),
        ("noise.tsv", "other.tsv", "noise from other.tsv"),
        ("gain_db: [-6, 6], ", "", "augment.gain_db: -6 to 6 dB, found no such setting"),
        ("factor: 3", "factor: 4", "augment.spec_augment: warp 4"),
    ] {
        let keys = keys.replace(from, to);
        assert_fails(loader(&corpus, &keys).unwrap().restore(&state), &[named]);
        assert_eq!(loader(&corpus, &format!("{keys}cache_dir: cache")).is_ok(), named.contains("spec_augment"));
    }
}

#[test]
fn settings_that_cannot_be_honoured_are_refused() {
    let corpus = with_noise(&[2]);
    for (keys, cause) in [
        ("crops: by_duration", "needs crop_seconds"),
        ("crop_seconds: 0", "above 0"),
        ("crop_seconds: 0.01; outputs: {x: fbank}", "at least 400 samples"),
        ("crop_seconds: 1; outputs: {offset: column}", "\"offset\" is taken"),
        ("augment: {spec_augment: true}", "no output is `fbank` or `whisper`"),
        ("outputs: {x: fbank}; augment: {spec_augment: {features_mask_size: 81}}", "at most the 80 bins"),
        ("augment: {speed: [0.9, 11]}", "from 0.5 to 2"),
        ("augment: {speed: [1, 1]}", "twice"),
        ("augment: {speed: 0.9}", "factors such as"),
        ("augment: {gain_db: [6, -6]}", "[low, high]"),
        ("augment: {noise: true}", "needs a corpus"),
        ("augment: {noise: {snr_db: 5}}", "names no corpus"),
        ("augment: {noise: {data: noise.tsv, probability: 50}}", "from 0 to 1"),
        ("augment: {noise: nowhere}", "nowhere"),
        ("augment: {reverb: true}", "reverb"),
    ] {
        assert_fails(loader(&corpus, &format!("batch_size: 1; {keys}")), &[cause]);
    }
}

#[test]
fn the_draws_of_version_1_hold() {
    let (folder, index) = (in_tests("stored/augment-1"), temporary());
    let mut settings = Settings::load(folder.join("recipe.yaml"), "train_data").unwrap();
    settings.index_dir = Some(index.path().into());
    let state: State = serde_json::from_slice(&std::fs::read(folder.join("state.json")).unwrap()).unwrap();
    let computed = steps(1, &settings, Some(&state)).concat();
    settings.cache_dir = Some(folder.join("cache"));
    let stored = steps(1, &settings, Some(&state)).concat();
    // The masks are in no cache, so these are the sums of each row's features, weighted by place.
    let sums: Vec<f64> = serde_json::from_slice(&std::fs::read(folder.join("sums.json")).unwrap()).unwrap();
    assert_eq!((computed.len(), stored.len()), (sums.len(), sums.len()));
    for ((computed, stored), sum) in computed.iter().zip(&stored).zip(sums) {
        assert_eq!((&computed.0, computed.1, computed.2.len()), (&stored.0, stored.1, stored.2.len()));
        // The resampler's last bits depend on the processor.
        assert!(computed.2.iter().zip(&stored.2).all(|(one, other)| (one - other).abs() < 1e-5));
        let found: f64 = (0..).zip(&stored.3).map(|(place, &value)| f64::from(place % 7) * f64::from(value)).sum();
        assert!((found - sum).abs() < 0.2, "{found}, not {sum}");
    }
}
