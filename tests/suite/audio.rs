//! From audio files to features.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::fs;

use rankwise::speech::SpeechLoader;
use rankwise::{DType, Group};

use crate::support::{Corpus, epoch, noise, python, wav};

const RAW: &str = "audio: {audio_root_dir: ., fbanks_standardize_audio: false}";

/// Each row's unpadded features, by id.
fn features(corpus: &Corpus, keys: &str, dtype: DType) -> BTreeMap<String, Vec<f32>> {
    let mut loader = SpeechLoader::new(&corpus.recipe(keys), &Group::solo().unwrap(), dtype).unwrap();
    let mut rows = BTreeMap::new();
    for batch in epoch(&mut loader) {
        let (padded, lengths) = (batch.speech_to_text.src_tokens.unwrap(), batch.speech_to_text.src_lengths.unwrap());
        for (row, (id, &frames)) in batch.row_ids.into_iter().zip(lengths.as_slice::<i64>().unwrap()).enumerate() {
            rows.insert(id, padded.row(row).unwrap().to_f32_vec().unwrap()[..80 * frames as usize].to_vec());
        }
    }
    rows
}

fn tone(rate: u32) -> Vec<i16> {
    (0..2 * rate).map(|sample| (8000.0 * (TAU * 1000.0 * f64::from(sample) / f64::from(rate)).sin()) as i16).collect()
}

#[test]
fn tiny_silent_and_constant_clips_are_finite_or_too_short() {
    let corpus = Corpus::empty();
    let mut clips: Vec<_> = [0, 399, 400, 559, 560].map(|len| (len.to_string(), noise(1, len))).into();
    clips.extend([("zeros".into(), vec![0; 16_000]), ("constant".into(), vec![1000; 16_000])]);
    clips.iter().for_each(|(name, samples)| corpus.write(name, wav(16_000, 1, samples)));
    corpus.list_clips(clips.iter().map(|(name, _)| name));
    for dtype in [DType::F32, DType::F16] {
        let rows = features(&corpus, "fixed_batch_size: 9; on_bad_row: fail", dtype);
        let frames: Vec<_> = rows.iter().map(|(id, values)| (id.as_str(), values.len() / 80)).collect();
        assert_eq!(frames, [("400", 1), ("559", 1), ("560", 2), ("constant", 98), ("zeros", 98)]);
        assert!(rows.values().flatten().all(|value| value.is_finite()));
    }
    assert_eq!(corpus.loader("fixed_batch_size: 9").unwrap().row_counts().audio_too_short, 2);
}

#[test]
fn a_clip_is_the_same_alone_and_beside_longer_ones() {
    let corpus = Corpus::of(&[6]);
    assert_eq!(
        features(&corpus, "fixed_batch_size: 1", DType::F32),
        features(&corpus, "fixed_batch_size: 6", DType::F32)
    );
}

#[test]
fn two_seconds_at_any_rate_are_198_frames_of_the_same_tone() {
    let (corpus, rates) = (Corpus::empty(), [8_000, 16_000, 22_050, 48_000]);
    rates.iter().for_each(|&rate| corpus.write(&rate.to_string(), wav(rate, 1, &tone(rate))));
    let keys = format!("fixed_batch_size: 4; num_threads: 1; max_seconds_per_input_audio: 1.98; {RAW}");
    corpus.list_clips(rates);
    let rows = features(&corpus, &keys, DType::F32);
    let peak =
        |values: &[f32]| values[8000..8080].iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
    let (bin, height) = peak(&rows["16000"]);
    for rate in rates {
        let values = &rows[&rate.to_string()];
        assert_eq!((values.len(), peak(values).0), (198 * 80, bin));
        assert!((peak(values).1 - height).abs() < 0.01);
    }
    corpus.list_clips(rates.iter().rev());
    assert_eq!(features(&corpus, &keys, DType::F32), rows);
}

#[test]
fn mean_hears_the_right_channel_and_first_does_not() {
    let corpus = Corpus::empty();
    corpus.write("12:30/stereo", wav(16_000, 2, &tone(16_000).into_iter().flat_map(|x| [0, x]).collect::<Vec<_>>()));
    corpus.list_clips(["12:30/stereo"]);
    let loudest = |channels: &str| {
        let keys = format!("fixed_batch_size: 1; {}", RAW.replace('}', &format!(", channels: {channels}}}")));
        features(&corpus, &keys, DType::F32).into_values().flatten().fold(f32::MIN, f32::max)
    };
    assert!(loudest("mean") > 20.0 && loudest("first") < -15.0);
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn every_codec_and_locator_matches_libsndfile_and_kaldi() {
    let corpus = Corpus::empty();
    python(corpus.folder(), "speech.write_clips");
    let expected = rankwise::load(corpus.path("fbanks.pt")).unwrap();
    let (mut archive, mut cells) = (vec![7; 13], Vec::new());
    for (name, _) in expected.as_dict().unwrap() {
        let (name, offset) = (name.as_str().unwrap(), archive.len());
        archive.extend(fs::read(corpus.path(name)).unwrap());
        let forms = [name.into(), format!("all:{offset}"), format!("all:{offset}:{}", archive.len() - offset)];
        cells.extend(forms.map(|cell| (name, cell)));
    }
    corpus.write("all", archive);
    corpus.list_clips(cells.iter().map(|(_, cell)| cell));
    let rows = features(&corpus, "fixed_batch_size: 5; on_bad_row: fail", DType::F32);
    for (name, cell) in &cells {
        let theirs = expected.get(name).unwrap().as_tensor().unwrap().as_slice::<f32>().unwrap();
        assert_eq!(rows[cell].len(), theirs.len(), "{name} as {cell}");
        let errors = || rows[cell].iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).abs());
        let (worst, mean) = (errors().fold(0.0, f32::max), errors().sum::<f32>() / theirs.len() as f32);
        assert!(worst < 1e-2 && mean < 2e-5, "{name} as {cell}: {worst}, {mean}");
    }
    assert!(rows["PCM_16.wav"] == rows["FLOAT.wav"] && rows["PCM_16.wav"] == rows["PCM_16.flac"]);
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn resampling_and_opus_match_scipy_and_libsndfile() {
    let corpus = Corpus::empty();
    python(corpus.folder(), "speech.write_resampled_clips");
    let expected = rankwise::load(corpus.path("fbanks.pt")).unwrap();
    corpus.list_clips(expected.as_dict().unwrap().iter().map(|(name, _)| name.as_str().unwrap()));
    let rows = features(&corpus, "fixed_batch_size: 5; on_bad_row: fail", DType::F32);
    assert_eq!(rows.len(), expected.as_dict().unwrap().len());
    for (name, ours) in rows {
        let theirs = expected.get(&name).unwrap().as_tensor().unwrap().as_slice::<f32>().unwrap();
        assert_eq!(ours.len(), theirs.len(), "{name}");
        // The bins below the filters' edges; the narrow Opus clip has nothing above 4 kHz either.
        let bins = if name == "8000.wav" || name == "0.97.opus" { 55 } else { 76 };
        let errors = ours.iter().zip(theirs).enumerate().filter(|(place, _)| place % 80 < bins);
        let mean =
            errors.map(|(_, (ours, theirs))| (ours - theirs).abs()).sum::<f32>() / (ours.len() / 80 * bins) as f32;
        // Both decode `narrow.opus` straight to this rate. Its mode changes halfway.
        assert!(mean < if name.ends_with("opus") && name != "narrow.opus" { 1e-2 } else { 2e-3 }, "{name}: {mean}");
    }
}

#[test]
fn features_in_an_archive_stand_in_for_their_clip() {
    let corpus = Corpus::empty();
    corpus.write("clip", wav(16_000, 1, &noise(1, 4000)));
    corpus.list_clips(["clip"]);
    let keys = "fixed_batch_size: 9; on_bad_row: fail";
    let [raw, standardised] =
        [&format!("{keys}; {RAW}"), keys].map(|keys| features(&corpus, keys, DType::F32).remove("clip").unwrap());
    let npy = |order: &str, shape: &str, values: &[f32]| {
        let text = format!("{{'descr': '<f4', 'fortran_order': {order}, 'shape': ({shape}), }}");
        [&b"junk\x93NUMPY\x01\0\x76\0"[..], format!("{text:117}\n").as_bytes(), bytemuck::cast_slice(values)].concat()
    };
    let by_columns: Vec<f32> = (0..raw.len()).map(|place| raw[place % 23 * 80 + place / 23]).collect();
    corpus.write("rows", npy("False", "23, 80", &raw));
    corpus.write("columns", npy("True", "23, 80", &by_columns));
    corpus.list_clips(["rows:4", "columns:4", "clip"]);
    assert_eq!(features(&corpus, keys, DType::F32).into_values().collect::<Vec<_>>(), vec![standardised; 3]);
    for (shape, cause) in [("46, 40", "bins"), ("24, 80", "cut short"), ("1840,", "[frames, bins]")] {
        let name = format!("{}", cause.len());
        corpus.write(&name, npy("False", shape, &raw));
        corpus.list_clips([format!("{name}:4")]);
        crate::support::assert_fails(corpus.batches(keys), &["a.tsv:2", cause]);
    }

    corpus.write("rows.csv", "audio\nrows:4\n");
    for (keys, is_used) in [
        ("outputs: {x: fbank}", true),
        ("outputs: {x: waveform}", false),
        ("outputs: {x: fbank}, augment: {gain_db: [1, 2]}", false),
    ] {
        corpus.write(
            "general.yaml",
            format!("a: {{data: rows.csv, index_dir: index, batch_size: 1, on_bad_row: fail, {keys}}}"),
        );
        let settings = rankwise::loader::Settings::load(corpus.path("general.yaml"), "a").unwrap();
        let batch = rankwise::Loader::new(&settings, &Group::solo().unwrap()).unwrap().iter().next().unwrap();
        match is_used {
            true => assert_eq!(batch.unwrap().tensor("x").unwrap().shape(), [1, 23, 80]),
            false => crate::support::assert_fails(batch, &["it holds features"]),
        }
    }
}

#[test]
fn a_sample_that_is_not_finite_makes_a_bad_row() {
    let corpus = Corpus::empty();
    for (name, rate, value) in [("nan", 16_000, f32::NAN), ("infinite", 22_050, f32::INFINITY)] {
        let mut clip = wav(rate, 1, &[0; 4000]);
        clip[20] = 3;
        (clip[32], clip[34]) = (4, 32);
        clip[4044..4048].copy_from_slice(&value.to_le_bytes());
        corpus.write(name, clip);
        corpus.list_clips([name]);
        crate::support::assert_fails(
            corpus.batches("fixed_batch_size: 1; on_bad_row: fail"),
            &["a.tsv:2", "not finite"],
        );
    }
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn a_cut_or_corrupt_clip_is_a_bad_row_and_never_a_shorter_one() {
    let corpus = Corpus::empty();
    python(corpus.folder(), "speech.write_clips");
    python(corpus.folder(), "speech.write_resampled_clips");
    let mut cells = Vec::new();
    let unchecked = ["MPEG_LAYER_III.mp3", "ULAW.nist", "PCM_16.rf64"].map(|name| (name, false));
    for (name, has_checksums) in
        ["PCM_16.flac", "VORBIS.ogg", "0.5.opus"].map(|name| (name, true)).into_iter().chain(unchecked)
    {
        let bytes = fs::read(corpus.path(name)).unwrap();
        for place in (1..=40).map(|part| part * (bytes.len() - 1) / 40) {
            cells.push(format!("{name}:0:{place}"));
            if has_checksums {
                let mut flipped = bytes.clone();
                flipped[place] ^= 4;
                cells.push(format!("{place}-{name}"));
                corpus.write(&cells[cells.len() - 1], flipped);
            }
        }
    }
    corpus.list_clips(cells.iter().map(String::as_str).chain(["PCM_16.wav"]));
    let rows = features(&corpus, "fixed_batch_size: 999; max_bad_fraction: 1", DType::F32);
    assert_eq!(rows.keys().collect::<Vec<_>>(), ["PCM_16.wav"]);
}
