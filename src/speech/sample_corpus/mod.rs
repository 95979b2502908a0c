//! A small generated corpus: digits "spoken" as pairs of tones, with their English or French names and two units each.

use std::f32::consts::TAU;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext, Result};
use crate::io::atomic;
use crate::rng::Stream;

const RATE: u32 = 16_000;
const LANGUAGES: [(&str, [&str; 10]); 2] = [
    ("eng", ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]),
    ("fra", ["zéro", "un", "deux", "trois", "quatre", "cinq", "six", "sept", "huit", "neuf"]),
];
/// Each manifest's split, language and rows.
const MANIFESTS: [(&str, usize, u64); 4] = [("train", 0, 200), ("train", 1, 120), ("eval", 0, 20), ("eval", 1, 15)];

#[derive(Serialize, Deserialize)]
pub(crate) struct SampleCorpus {
    pub(crate) recipe: PathBuf,
    pub(crate) rows: u64,
    pub(crate) audio_seconds: f64,
}

pub(crate) fn write_sample_corpus(folder: &Path) -> Result<SampleCorpus> {
    let [recipe, model, audio, manifests] =
        ["recipe.yaml", "spm.model", "audio", "manifests"].map(|name| folder.join(name));
    if let Some(path) = [&recipe, &model, &audio, &manifests].into_iter().find(|path| path.exists()) {
        return Err(Error::file(path, "this exists already, and init overwrites nothing; name a new folder"));
    }
    [&audio, &manifests].into_iter().try_for_each(|path| fs::create_dir_all(path).at("create", path))?;
    let mut corpus = SampleCorpus { recipe, rows: 0, audio_seconds: 0.0 };
    for (number, (split, language, rows)) in (0..).zip(MANIFESTS) {
        let (code, names) = LANGUAGES[language];
        let (mut random, mut manifest) =
            (Stream::new(0, &[number]), String::from("id\taudio\traw_tgt_text\ttgt_text\ttgt_lang\n"));
        for row in 0..rows {
            let digits: Vec<usize> = (0..2 + random.below(7)).map(|_| random.below(10) as usize).collect();
            let (id, samples) = (format!("{split}-{code}-{row:03}"), speak(&digits, &mut random));
            let mut file = atomic::AtomicFile::create(&audio.join(format!("{id}.wav")))?;
            file.write(&crate::audio::wav_file(&samples, 1, RATE)).and_then(|()| file.commit())?;
            let text: Vec<_> = digits.iter().map(|&digit| names[digit]).collect();
            let units: Vec<_> = digits.iter().map(|digit| format!("{digit} {}", 10 * (language + 1) + digit)).collect();
            let _ = writeln!(manifest, "{id}\t{id}.wav\t{}\t{}\t{code}", text.join(" "), units.join(" "));
            corpus.rows += 1;
            corpus.audio_seconds += samples.len() as f64 / f64::from(RATE);
        }
        atomic::write(&manifests.join(format!("{split}-{code}.tsv")), manifest.as_bytes())?;
    }
    atomic::write(&model, &sentencepiece_model())?;
    atomic::write(&corpus.recipe, include_bytes!("recipe.yaml"))?;
    Ok(corpus)
}

/// Each digit swells and fades for 0.15 to 0.25 s, at a loudness of its own, over faint noise.
fn speak(digits: &[usize], random: &mut Stream) -> Vec<i16> {
    let mut samples = Vec::new();
    for &digit in digits {
        let (len, loudness) = (2400 + random.below(1600), 3000.0 + random.below(6000) as f32);
        let tones = [300.0 + 120.0 * digit as f32, 2000.0 + 350.0 * (digit * 3 % 10) as f32];
        samples.extend((0..len).map(|index| {
            let chord: f32 = tones.iter().map(|hertz| (TAU * hertz * index as f32 / RATE as f32).sin()).sum();
            let swell = (TAU / 2.0 * index as f32 / len as f32).sin();
            (loudness * swell * chord) as i16 + random.below(201) as i16 - 100
        }));
    }
    samples
}

/// A unigram model with a piece for each word, in SentencePiece's protobuf.
fn sentencepiece_model() -> Vec<u8> {
    const NORMAL: u8 = 1;
    const UNKNOWN: u8 = 2;
    const CONTROL: u8 = 3;
    // Every field here is under 128 bytes, so its length is one byte.
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let mut pieces = Vec::from(
        [("<unk>", UNKNOWN), ("<s>", CONTROL), ("</s>", CONTROL), ("<pad>", CONTROL), ("▁", NORMAL)]
            .map(|(piece, kind)| (piece.to_string(), kind)),
    );
    for word in LANGUAGES.iter().flat_map(|(_, names)| names).map(|name| (format!("▁{name}"), NORMAL)) {
        if !pieces.contains(&word) {
            pieces.push(word);
        }
    }
    let piece = |(text, kind): &(String, u8)| {
        let score = if *kind == NORMAL { -3f32 } else { 0.0 }.to_le_bytes();
        field(1, &[&field(1, text.as_bytes())[..], &[2 << 3 | 5], &score, &[3 << 3, *kind]].concat())
    };
    let trainer = field(2, &[3 << 3, 1, 4 << 3, pieces.len() as u8, 0xd8, 0x02, 3]); // unigram; size; field 43, pad_id
    let normalizer = field(3, &field(1, b"identity"));
    pieces.iter().map(piece).chain([trainer, normalizer]).flatten().collect()
}
