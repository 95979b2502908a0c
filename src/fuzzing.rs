//! The project's own parsers, each as a function of arbitrary bytes that must never panic.
//!
//! `fuzz/` runs them under libFuzzer, and the tests here on seeded mutations of small files.

use std::path::Path;

use bytes::Bytes;

use crate::audio::{AudioReader, Clip, Downmix, Window};
use crate::cache::BatchFile;
use crate::error::PANICKED;
use crate::format::torch;
use crate::format::zip::ZipWriter;
use crate::speech::LoaderState;
use crate::speech::fuzzing::{self as speech, written};
use crate::table::fuzzing::{folders, shards, text};

/// A name, a parser, and sound inputs to start from. A parser may write in the folder that it is given.
pub type Target = (&'static str, fn(&[u8], &Path), fn() -> Vec<Vec<u8>>);

/// Every parser.
pub const TARGETS: [Target; 8] = [
    ("pickle", pickle, pickles),
    ("archive", archive, || vec![stored("speech-1/cache/00001/000000.zip"), stored("checkpoint-1/checkpoint.pt")]),
    ("manifest", text::fuzz, text::seeds),
    ("folders", folders::fuzz, folders::seeds),
    ("shards", shards::fuzz, shards::seeds),
    ("audio", audio, clips),
    ("index", speech::index, speech::indexes),
    ("state", state, || vec![stored("speech-1/state.json")]),
];

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(name)).unwrap()
}

/// The pickle goes into a sound archive, so that no checksum stands in the way. What is read must survive a round trip.
fn pickle(bytes: &[u8], _: &Path) {
    let mut file = Vec::new();
    let mut archive = ZipWriter::new(&mut file);
    for (name, content) in [("a/data.pkl", bytes), ("a/data/0", &[1; 96]), ("a/data/1", &[0; 5056])] {
        archive.add(name, content, crc32fast::hash(content)).unwrap();
    }
    archive.finish().unwrap();
    let Ok(value) = torch::decode(file.into()) else { return };
    if let Some(encoded) = torch::encode(&value).ok().filter(|encoded| encoded.len_bound() < 1 << 20) {
        let mut again = Vec::new();
        encoded.write_to(&mut again).unwrap();
        torch::decode(again.into()).unwrap();
    }
}

fn pickles() -> Vec<Vec<u8>> {
    let archive = crate::format::zip::Archive::open(Bytes::from(stored("checkpoint-1/checkpoint.pt"))).unwrap();
    let objects = b"\x80\x04\x8c\x01m\x8c\x01C\x93)\x81\x94}(K\x01]q\x01(G\0\0\0\0\0\0\0\0C\x01xeK\x02h\x01\x8a\x01\x05\x8f(N\x90ub.";
    vec![archive.read(&archive.entries[0]).unwrap().into(), objects.into()]
}

fn archive(bytes: &[u8], folder: &Path) {
    let _ = torch::decode(Bytes::copy_from_slice(bytes));
    if let Ok(file) = BatchFile::open(&written(folder, "batch.zip", bytes)) {
        file.read(0..file.items()).for_each(drop);
    }
}

/// The first line follows the file's name in the audio cell, and the rest is the file. After semicolons, the line may
/// also give a window's start and seconds, a channel and a speed.
fn audio(bytes: &[u8], folder: &Path) {
    let (line, file) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(0, |end| end + 1));
    // No separator, so that the cell names nothing outside the folder.
    let line = String::from_utf8_lossy(line).replace('/', "");
    let mut fields = line.split(';');
    let Ok(mut clip) = Clip::from_cell(folder, &format!("clip{}", fields.next().unwrap())) else { return };
    let [start, seconds, channel, speed] = [(); 4].map(|()| fields.next()?.trim().parse::<f64>().ok());
    clip.window = start.map(|start| Window { start, seconds });
    clip.channels.extend(channel.map(|channel| channel as u16));
    clip.speed = speed.unwrap_or(1.0);
    written(folder, "clip", file);
    let mut reader = AudioReader::default();
    let (downmix, channels) = if channel.is_some() { (Downmix::Stereo, 2) } else { (Downmix::Mean, 1) };
    let most = clip.window_len(16_000).unwrap_or(u64::MAX);
    if let Some(samples) = unless_refused(reader.read(&clip, 16_000, downmix, 2.0)) {
        assert!(samples.len() as u64 <= channels * most.min(32_001));
    }
    assert!(unless_refused(reader.measure(&clip, 16_000)).is_none_or(|samples| samples <= most));
}

/// For code that turns a panic into an error, so that it costs a user one row. Here it must still fail.
fn unless_refused<T>(outcome: crate::Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert!(!error.to_string().contains(PANICKED), "{error}")).ok()
}

fn clips() -> Vec<Vec<u8>> {
    let in_folder = |folder: &'static str| {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(folder);
        let mut names = crate::io::list_names(&path).unwrap();
        names.sort();
        names.into_iter().map(move |name| format!("{folder}/{name}"))
    };
    let lines = [":0\n", ":0;0.02;0.01\n", ":0;0.01;;0;1.1\n"].map(str::as_bytes);
    let paths = in_folder("clips").chain(["flac/mid_side.flac".into()]).chain(in_folder("codecs"));
    paths.flat_map(|path| lines.map(|line| [line, &stored(&path)].concat())).collect()
}

fn state(bytes: &[u8], folder: &Path) {
    if let Ok(state) = serde_json::from_slice::<LoaderState>(bytes) {
        assert_eq!(LoaderState::from_value(&state.to_value()).unwrap(), state);
        speech::resume(&state, folder);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn mutated(mut bytes: Vec<u8>, edits: &[(Index, u8, u8)]) -> Vec<u8> {
        for &(place, kind, byte) in edits.iter().take(bytes.len() / 8) {
            let place = place.index(bytes.len().max(1));
            match (kind, bytes.get_mut(place)) {
                (0, _) => bytes.truncate(place + 1),
                (1, _) => bytes.insert(place, byte),
                (2, Some(slot)) => *slot = b"\0\xff\"\n\t,9"[usize::from(byte) % 7],
                (_, Some(slot)) => *slot ^= 1 << (byte % 8),
                (_, None) => {}
            }
        }
        bytes
    }

    #[test]
    fn no_parser_panics_on_a_damaged_file() {
        for (name, parse, seeds) in TARGETS {
            let (folder, seeds) = (tempfile::tempdir().unwrap(), seeds());
            let rng_seed = prop::test_runner::RngSeed::Fixed(1);
            let config = ProptestConfig { rng_seed, cases: 600, failure_persistence: None, ..Default::default() };
            proptest!(config, |(seed: Index, edits in prop::collection::vec((any::<Index>(), 0..8u8, any::<u8>()), 0..4))| {
                parse(&mutated(seed.get(&seeds).clone(), &edits), folder.path());
            });
            let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/found");
            for case in crate::io::list_names(&found).unwrap().iter().filter(|case| case.starts_with(name)) {
                parse(&std::fs::read(found.join(case)).unwrap(), folder.path());
            }
        }
    }
}
