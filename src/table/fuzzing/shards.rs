//! Tars and Parquet. An input's first byte says which kind of corpus the rest is.

use std::io::Read;
use std::path::Path;

use super::read_through;

pub(crate) fn fuzz(bytes: &[u8], folder: &Path) {
    let Some((kind, bytes)) = bytes.split_first() else { return };
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.join(name), bytes).unwrap();
    // Where a tar goes with lines of JSON, those come first, up to a zero.
    let (lines, tar) = bytes.split_at(memchr::memchr(0, bytes).unwrap_or(0));
    let tar = tar.get(1..).unwrap_or_default();
    let (name, format, content) = match kind % 4 {
        0 => ("shard.tar", "webdataset", mended(bytes)),
        1 => {
            write("audio_0.tar", &mended(tar));
            ("manifest_0.json", "nemo_tarred", lines.into())
        }
        2 => {
            write("recording.0.tar", &mended(tar));
            write("mood.0.jsonl", lines);
            ("cuts.0.jsonl", "shar", lines.into())
        }
        _ => ("shard.parquet", "parquet", bytes.into()),
    };
    write(name, &content);
    read_through(&folder.join(name), format, folder);
}

/// With sound checksums, so that all else is met.
fn mended(tar: &[u8]) -> Vec<u8> {
    let mut tar = tar.to_vec();
    for block in tar.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        block[148..156].fill(b' ');
        let sum: u32 = block.iter().map(|&byte| u32::from(byte)).sum();
        block[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    tar
}

fn tar(members: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_pax_extensions([("mtime", &b"1.5"[..])]).unwrap();
    for (name, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, name, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let long = format!("{}/b.flac", "é".repeat(60));
    let samples = tar(&[("a.wav", "RIFF"), ("a.txt", "one\n"), ("a.json", r#"{"offset": 1}"#), (&long, "fLaC")]);
    let mut gzip = Vec::new();
    flate2::read::GzEncoder::new(&samples[..], Default::default()).read_to_end(&mut gzip).unwrap();
    let pair = tar(&[("a.wav", "RIFF"), ("a.json", "{}")]);
    let row = r#"{"audio_filepath": "a-sub1.wav", "shard_id": 0, "offset": 1, "duration": 2, "_skipme": ""}"#;
    let cut = concat!(
        r#"{"id": "a", "cut_id": "a", "mood": 1, "type": "MonoCut", "start": 0, "duration": 1, "channel": 0, "#,
        r#""recording": {"duration": 1, "sources": [{"type": "shar", "channels": [0]}]}}"#
    );
    let mut seeds = vec![
        [&[0], &samples[..]].concat(),
        [&[0], &gzip[..]].concat(),
        [&[1], row.as_bytes(), &[0], &pair].concat(),
        [&[2], cut.as_bytes(), &[0], &pair].concat(),
    ];
    for name in ["snappy", "plain", "plain-v2"] {
        let path = format!("{}/tests/stored/parquet/{name}.parquet", env!("CARGO_MANIFEST_DIR"));
        seeds.push([vec![3], std::fs::read(path).unwrap()].concat());
    }
    seeds
}
