//! Spans and channels of long recordings.

use std::fs;

use rankwise::loader::Settings;
use rankwise::{Group, Loader};
use serde_json::{Value, json};

use crate::support::{Corpus, assert_fails, python};

/// Of recordings that are 30 s and 123 samples long.
const SPANS: [(f64, f64); 9] = [
    (0.0, 2.0),
    (0.013, 0.5),
    (1.0, 1.0),
    (4.09, 3.7),
    (9.876_543, 0.05),
    (14.5, 5.0),
    (21.003_03, 2.5),
    (27.0, 3.0),
    (29.5, 0.9),
];

/// Each row's samples at 16 kHz, with no padding.
fn load(corpus: &Corpus, rows: &[Value]) -> rankwise::Result<Vec<Vec<f32>>> {
    // An index goes by its manifest, so each call has a manifest of its own.
    let name = format!("rows-{}.jsonl", fs::read_dir(corpus.folder()).unwrap().count());
    corpus.write(&name, rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    let settings = json!({
        "data": corpus.path(&name), "batch_size": 1, "shuffle": false, "on_bad_row": "fail",
        "index_dir": corpus.path("index"),
    });
    let mut loader = Loader::new(&serde_json::from_value::<Settings>(settings).unwrap(), &Group::solo()?)?;
    let loaded: Vec<_> = loader.iter().map(|batch| batch?.tensor("audio")?.to_f32_vec()).collect::<Result<_, _>>()?;
    assert_eq!(loaded.len(), rows.len());
    Ok(loaded)
}

fn span(cell: &str, (offset, duration): (f64, f64)) -> Value {
    json!({"audio_filepath": cell, "offset": offset, "duration": duration})
}

#[track_caller]
fn assert_is_part(found: &[f32], whole: &[f32], (offset, duration): (f64, f64), tolerance: f32, name: &str) {
    let [start, len] = [offset, duration].map(|seconds| (seconds * 16_000.0).round() as usize);
    let expected = &whole[start..whole.len().min(start + len)];
    assert_eq!(found.len(), expected.len(), "{name} at {offset}");
    let worst = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs()).fold(0.0, f32::max);
    assert!(worst <= tolerance, "{name} at {offset}: {worst}");
}

/// Opus predicts a steady voice from its past, so a difference dies away slowly. A slip of one sample is far larger.
fn tolerance(name: &str) -> f32 {
    if name.ends_with("opus") { 5e-3 } else { 0.0 }
}

#[test]
fn an_mp3_with_one_unusual_frame_is_decoded_anew_from_its_start() {
    let corpus = Corpus::empty();
    let ordinary = fs::read(crate::support::in_tests("stored/mp3/44100-joint.mp3")).unwrap();
    let (mut unusual, last) = (ordinary.clone(), ordinary.windows(2).rposition(|pair| pair == &ordinary[..2]).unwrap());
    // Joint stereo, with intensity.
    unusual[last + 3] = unusual[last + 3] & 0x0f | 0x50;
    corpus.write("ordinary.mp3", ordinary);
    corpus.write("unusual.mp3", unusual);
    let whole = load(&corpus, &["ordinary.mp3", "unusual.mp3"].map(|name| json!({"audio_filepath": name}))).unwrap();
    let (len, rest) = (whole[0].len(), (0.01, (whole[0].len() - 160) as f64 / 16_000.0));
    assert!(whole[1].len() == len && whole[0] != whole[1]);
    assert_is_part(&whole[1][..len / 4], &whole[0], (0.0, (len / 4) as f64 / 16_000.0), 1e-5, "the start");
    assert_is_part(&load(&corpus, &[span("unusual.mp3", rest)]).unwrap()[0], &whole[1], rest, 1e-5, "a span");
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn a_span_is_that_part_of_the_whole_recording_in_every_codec() {
    let corpus = Corpus::empty();
    python(corpus.folder(), "spans.write_recordings");
    let names = "call.wav call.nist call.flac deep.flac piped.flac call.ogg wide.ogg silk.opus celt.opus late.opus \
                 copied.opus call.mp3 thin.mp3 wide.mp3 piped.mp3";
    for name in names.split_whitespace() {
        let bytes = fs::read(corpus.path(name)).unwrap();
        let mut cells = vec![name.into(), format!("all-{name}:13:{}", bytes.len())];
        // With no length in its cell, a recording that declares its own must end by itself, whatever follows.
        // The frames of thin.mp3 are too small for a declaration.
        let declares_its_length = !name.starts_with("piped") && name != "thin.mp3";
        cells.extend(declares_its_length.then(|| format!("all-{name}:13")));
        corpus.write(&format!("all-{name}"), [&[7; 13], &bytes[..], &bytes[..bytes.len() / 2]].concat());
        let mut rows = vec![json!({"audio_filepath": name})];
        rows.extend(cells.iter().flat_map(|cell| SPANS.map(|times| span(cell, times))));
        rows.push(json!({"audio_filepath": name, "offset": 28.25}));
        let loaded = load(&corpus, &rows).unwrap();
        let times = SPANS.repeat(cells.len()).into_iter().chain([(28.25, 9.0)]);
        for (found, times) in loaded[1..].iter().zip(times) {
            assert_is_part(found, &loaded[0], times, tolerance(name), name);
        }
        assert_fails(load(&corpus, &[span(name, (29.0, 1.6))]), &[name, "the span ends at 30.600 s"]);
    }
    // One channel, against libsndfile's own reading.
    for (name, channels, tolerance) in [
        ("call.wav", 2, 0.0),
        ("call.flac", 2, 0.0),
        ("call.ogg", 2, 1e-5),
        ("room.ogg", 6, 1e-5),
        ("call.mp3", 2, 1e-5),
    ] {
        let theirs: Vec<f32> = bytemuck::pod_collect_to_vec(&fs::read(corpus.path(&format!("{name}.f32"))).unwrap());
        let row = |channel| json!({"audio_filepath": name, "offset": 4.3, "duration": 2.0, "channel": channel});
        let loaded = load(&corpus, &(0..channels).map(row).collect::<Vec<_>>()).unwrap();
        for (found, theirs) in loaded.iter().zip(theirs.chunks(theirs.len() / channels)) {
            assert_is_part(found, theirs, (4.3, 2.0), tolerance, name);
        }
        assert_fails(load(&corpus, &[row(channels)]), &[name, &format!("no channel {channels}")]);
    }
}

#[test]
#[ignore = "needs Python: run launch/test"]
fn damage_spoils_the_spans_that_hold_it_and_never_moves_another() {
    let corpus = Corpus::empty();
    python(corpus.folder(), "spans.write_calls");
    let (early, middle, late) = ((1.0, 2.0), (8.0, 14.0), (27.0, 2.0));
    for name in ["call.flac", "call.ogg", "silk.opus", "wide.mp3"] {
        let (bytes, is_mp3) = (fs::read(corpus.path(name)).unwrap(), name.ends_with("mp3"));
        let whole = load(&corpus, &[json!({"audio_filepath": name})]).unwrap().remove(0);
        let (head, tail) = bytes.split_at(bytes.len() / 2);
        let sync: &[u8] = match name {
            "call.flac" => b"\xff\xf8\xc5",
            "wide.mp3" => b"\xff\xfb",
            _ => b"OggS",
        };
        let starts: Vec<_> = memchr::memmem::find_iter(tail, sync).take(2).collect();
        let mut cases = vec![
            ("hole", [head, &[0; 2000], &tail[2000..]].concat(), true, !is_mp3),
            ("cut", [head, &tail[..starts[0] + 9]].concat(), true, false),
            // An MP3 frame does not say where it is, so no span can be trusted once one is lost.
            ("lost", [head, &tail[..starts[0]], &tail[starts[1]..]].concat(), !is_mp3, !is_mp3),
        ];
        cases.extend((!is_mp3).then(|| ("flipped", [head, &[tail[0] ^ 4], &tail[1..]].concat(), true, true)));
        for (case, damaged, early_is_read, late_is_read) in cases {
            let name = format!("{case}-{name}");
            corpus.write(&name, damaged);
            for (times, is_read) in [(early, early_is_read), (middle, false), (late, late_is_read)] {
                let loaded = load(&corpus, &[span(&name, times)]).map(|mut rows| rows.remove(0));
                match is_read {
                    true => assert_is_part(&loaded.unwrap(), &whole, times, tolerance(&name), &name),
                    false => assert_fails(loaded.map(|samples| (&name, times, samples.len())), &[&name]),
                }
            }
        }
    }
    // Seek points of a file that has been replaced are not used.
    let (bytes, rows) = (fs::read(corpus.path("wide.mp3")).unwrap(), [span("hole-wide.mp3", late)]);
    corpus.write("hole-wide.mp3", bytes);
    assert!(load(&corpus, &rows).unwrap() == load(&corpus, &[span("wide.mp3", late)]).unwrap());
}
