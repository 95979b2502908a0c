//! Folders of audio, Kaldi's folders, Lhotse's cuts and fairseq's lists. `test_lhotse.py` compares with Lhotse itself.

use std::os::unix::fs::symlink;
use std::path::Path;

use rankwise::loader::Settings;
use rankwise::{Group, Loader};
use serde_json::{Value, json};

use crate::support::{Corpus, assert_fails, in_tests, noise, rankwise, wav};

const SECOND: usize = 16_000;

#[derive(Debug, PartialEq)]
struct Row {
    id: String,
    /// Those that were asked for, with `-` for a missing one.
    cells: Vec<String>,
    samples: Vec<i16>,
}

fn open(corpus: &Corpus, data: Value, cells: &[&str], on_bad_row: &str) -> rankwise::Result<Loader> {
    let mut outputs = json!({"audio": "waveform"});
    cells.iter().for_each(|&cell| outputs[cell] = "column".into());
    let settings = json!({"data": data, "outputs": outputs, "batch_size": 1, "shuffle": false, "num_threads": 1,
        "on_bad_row": on_bad_row, "index_dir": corpus.path(".index")});
    Loader::new(&serde_json::from_value::<Settings>(settings).unwrap(), &Group::solo()?)
}

fn read(mut loader: Loader, cells: &[&str]) -> rankwise::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for batch in loader.iter() {
        let batch = batch?;
        let cell = |name: &&str| batch.get(name).unwrap().as_slice().unwrap()[0].as_str().unwrap_or("-").to_owned();
        let samples = batch.tensor("audio")?.to_f32_vec()?.iter().map(|sample| (sample * 32768.0) as i16).collect();
        if !batch.is_filler[0] {
            rows.push(Row { id: batch.id[0].clone(), cells: cells.iter().map(cell).collect(), samples });
        }
    }
    Ok(rows)
}

fn load(corpus: &Corpus, path: &str, cells: &[&str]) -> rankwise::Result<Vec<Row>> {
    read(open(corpus, json!(corpus.path(path)), cells, "fail")?, cells)
}

fn summary(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| [std::slice::from_ref(&row.id), &row.cells].concat().join("|")).collect()
}

/// One row is bad, for a cause with `parts`, and the rows `kept` are delivered.
#[track_caller]
fn assert_one_bad(corpus: &Corpus, path: &str, parts: &[&str], kept: &[&str]) {
    assert_fails(load(corpus, path, &[]).map(|rows| summary(&rows)), parts);
    assert_eq!(summary(&read(open(corpus, json!(corpus.path(path)), &[], "skip").unwrap(), &[]).unwrap()), kept);
}

/// Not even a loader that skips bad rows opens it.
#[track_caller]
fn assert_refused(corpus: &Corpus, path: &str, parts: &[&str]) {
    assert_fails(open(corpus, json!(corpus.path(path)), &[], "skip").map(drop), parts);
}

fn clip(corpus: &Corpus, path: &str, seed: u64) -> Vec<i16> {
    let samples = noise(seed, SECOND);
    corpus.write(path, wav(16_000, 1, &samples));
    samples
}

/// Two seconds of two channels, as SPHERE.
fn call(corpus: &Corpus, path: &str) -> [Vec<i16>; 2] {
    let sides = [noise(8, 2 * SECOND), noise(9, 2 * SECOND)];
    let header = "NIST_1A\n   1024\nsample_count -i 32000\nsample_n_bytes -i 2\nchannel_count -i 2\n\
                  sample_byte_format -s2 01\nsample_rate -i 16000\nend_head\n";
    let samples = sides[0].iter().zip(&sides[1]).flat_map(|(a, b)| [a.to_le_bytes(), b.to_le_bytes()]).flatten();
    corpus.write(path, format!("{header:1024}").bytes().chain(samples).collect::<Vec<_>>());
    sides
}

fn cut(id: &str, source: &str) -> Value {
    json!({"id": id, "start": 0, "duration": 1.0, "channel": 0, "type": "MonoCut",
        "supervisions": [{"id": id, "recording_id": "r", "start": 0, "duration": 1.0, "text": "één"}],
        "recording": {"id": "r", "sources": [{"type": "file", "channels": [0], "source": source}],
            "sampling_rate": 16000, "num_samples": 16000, "duration": 1.0}})
}

#[test]
fn a_folder_gives_its_clips_in_order_with_whatever_text_is_beside_them() {
    let corpus = Corpus::empty();
    let names = ["a-b.WAV", "a.wav", "a/b/c.d.wav", "a/e.wav", "t.flac", "t.wav", "z/7/2/7-2-0.wav", "z/7/2/7-2-1.wav"];
    let clips: Vec<_> = (0..).zip(names).map(|(seed, name)| clip(&corpus, &format!("set/{name}"), seed)).collect();
    for (name, text) in [
        ("a.txt", " one\n\ntwo \n"),
        ("a/b/c.d.json", "{\n\"text\": \"three\", \"speaker\": \"kim\"}"),
        ("a/e.wav.TXT", "four"),
        ("z/7/2/7-2.trans.txt", "7-2-1 SIX  SEVEN\n7-2-0 FIVE\n"),
        ("README.txt", "no transcript"),
        ("z/7/SPEAKERS.TXT", "no transcript"),
        ("._a.wav", "no audio"),
        (".git/x.wav", "no audio"),
        ("cover.png", "no audio"),
    ] {
        corpus.write(&format!("set/{name}"), text);
    }
    clip(&corpus, "neighbour.wav", 20);
    clip(&corpus, ".elsewhere/x.wav", 21);
    for (target, link) in [("..", "a/top"), ("../..", "a/above"), ("a", "m"), ("../.elsewhere", "zz")] {
        symlink(target, corpus.path("set").join(link)).unwrap();
    }
    let rows = load(&corpus, "set", &["speaker", "folder"]).unwrap();
    let expected = [
        "a|-|",
        "a-b|-|",
        "a/b/c.d|kim|a/b",
        "a/e|-|a",
        "t.flac|-|",
        "t.wav|-|",
        "7-2-0|7|z/7/2",
        "7-2-1|7|z/7/2",
        "zz/x|-|zz",
    ];
    assert_eq!(summary(&rows), expected);
    assert!(rows.iter().zip([1, 0, 2, 3, 4, 5, 6, 7]).all(|(row, place)| row.samples == clips[place]));

    // Where text is asked for, a clip that has none is a bad row.
    assert_fails(load(&corpus, "set", &["text"]), &["no text"]);
    let with_text = || read(open(&corpus, json!(corpus.path("set")), &["text"], "skip").unwrap(), &["text"]).unwrap();
    assert_eq!(summary(&with_text()), ["a|one\ntwo", "a/b/c.d|three", "a/e|four", "7-2-0|FIVE", "7-2-1|SIX  SEVEN"]);

    corpus.write("set/a/e.wav.TXT", "mended");
    clip(&corpus, "set/a/b/new.wav", 22);
    assert_eq!(summary(&with_text())[2], "a/e|mended");
    assert_eq!(load(&corpus, "set", &[]).unwrap()[3].id, "a/b/new");
}

#[test]
fn nothing_in_a_folder_is_lost_in_silence() {
    type Files<'a> = &'a [(&'a str, &'a [u8])];
    let cases: [(Files, &[&str]); 7] = [
        (&[("s/b.m4a", b"\0\0\0\x20ftypM4A ")], &["b.m4a", "damaged or cut short"]),
        (&[("s/a.txt", b"one"), ("t/b.txt", b"two")], &["t/b.txt", "no clip"]),
        (&[("s/s.trans.txt", b"a ONE\nb TWO\n")], &["s/s.trans.txt:2", "\"b\" has no clip"]),
        (&[("s/s.trans.txt", b"a ONE\n"), ("s/b.wav", b"")], &["s/s.trans.txt", "no line for \"b\""]),
        (&[("s/s.trans.txt", b"a ONE\nb X\nb Y\n"), ("s/b.wav", b"")], &["s/s.trans.txt:3", "another text"]),
        (&[("s/b.json", b"{\"text\": "), ("s/b.wav", b"")], &["s/b.json", "not a JSON object"]),
        (&[("s/b.txt", b"caf\xe9 noir"), ("s/b.wav", b"")], &["s/b.txt", "UTF-8"]),
    ];
    for (files, parts) in cases {
        let corpus = Corpus::empty();
        clip(&corpus, "set/s/a.wav", 1);
        files.iter().for_each(|(name, content)| corpus.write(&format!("set/{name}"), content));
        if corpus.path("set/s/b.wav").exists() {
            clip(&corpus, "set/s/b.wav", 2);
        }
        assert_one_bad(&corpus, "set", parts, &[if files[0].0.contains("trans") { "a" } else { "s/a" }]);
    }
    let corpus = Corpus::empty();
    corpus.write("set/a.txt", "one");
    assert_refused(&corpus, "set", &["no audio files"]);
    clip(&corpus, "set/a.wav", 1);
    symlink("../disk", corpus.path("set/more")).unwrap();
    assert_one_bad(&corpus, "set", &["more", "leads nowhere"], &["a"]);
    clip(&corpus, "disk/b.wav", 2);
    assert_eq!(summary(&load(&corpus, "set", &[]).unwrap()), ["a", "more/b"]);
}

#[test]
fn kaldis_files_are_joined_by_key_and_plain_commands_are_read_as_their_file() {
    let corpus = Corpus::empty();
    let (a, [left, right], packed) = (clip(&corpus, "wav/a b.wav", 1), call(&corpus, "wav/call.sph"), noise(2, SECOND));
    corpus.write("wav/all.ark", [b"k ", &wav(16_000, 1, &packed)[..], b"l ", &wav(16_000, 1, &a)].concat());
    corpus.write("wav/f g.flac", std::fs::read(in_tests("stored/clips/a.flac")).unwrap());
    let recordings = "a wav/a b.wav\nk\twav/all.ark:2\nf flac -cd --silent 'wav/f g.flac' |\ng wav/f g.flac\n\
                      r /opt/sph2pipe -f wav -p -c 2 wav/call.sph|\nt sph2pipe wav/call.sph -c1 -t 0.5:1.5 |\n";
    corpus.write("data/train/wav.scp", recordings);
    let rows = load(&corpus, "data/train", &[]).unwrap();
    assert_eq!(summary(&rows), ["a", "f", "g", "k", "r", "t"]);
    let expected = [&a[..], &rows[2].samples, &rows[1].samples, &packed, &right, &left[8_000..24_000]];
    assert!(rows.iter().map(|row| &row.samples[..]).eq(expected));

    corpus.write("data/train/wav.scp", format!("{recordings}both wav/call.sph\n"));
    corpus.write("data/train/segments", "u1 a 0.1 0.3\nu2 r 1.5 -1\nu3 t .25 1.2\nu4 both 0 0.5 1\nu5 k 0.5 1.25\n");
    corpus.write("data/train/text", "u5 five\nu4 four  4\nu3\nu2 two\nu1 one\n");
    corpus.write("data/train/utt2spk", "u1 kim\nu2 lee\n");
    corpus.write("data/train/utt2lang", "u2 de\n");
    let rows = load(&corpus, "data/train/wav.scp", &["text", "speaker", "language", "recording_id"]).unwrap();
    assert_eq!(
        summary(&rows),
        ["u1|one|kim|-|a", "u2|two|lee|de|r", "u3||-|-|t", "u4|four  4|-|-|both", "u5|five|-|-|k"]
    );
    let expected = [&a[1_600..4_800], &right[24_000..], &left[12_000..24_000], &right[..8_000], &packed[8_000..]];
    assert!(rows.iter().map(|row| &row.samples[..]).eq(expected));
}

#[test]
fn other_commands_are_refused_by_name_and_never_run() {
    let corpus = Corpus::empty();
    clip(&corpus, "a.wav", 1);
    let touch = format!("touch {} |", corpus.path("ran").display());
    for (recording, part) in [
        (touch.as_str(), "needs `touch`"),
        ("sox a.wav -t wav - speed 0.9 |", "needs `sox`"),
        ("sph2pipe -f wav a.wav | sox - -t wav - vol 2 |", "needs `sph2pipe | sox`"),
        ("flac -c -d --skip=100 a.wav |", "option --skip=100"),
        ("flac -c a.wav |", "lacks -c or -d"),
        ("flac -c -d a.wav a.wav |", "names 2 files"),
        ("flac -c -d $DATA/a.wav |", "needs a shell"),
        ("flac -c -d 'a.wav |", "open quote"),
        ("sph2pipe -u a.wav |", "option -u"),
        ("sph2pipe -t 2:1 a.wav |", "option -t 2:1"),
        ("gs://bucket/a.wav", "URL"),
    ] {
        corpus.write("data/wav.scp", format!("a a.wav\nb {recording}\n"));
        assert_refused(&corpus, "data", &["wav.scp:2", part]);
    }
    assert!(!corpus.path("ran").exists());
}

#[test]
fn damage_to_a_kaldi_folder_costs_one_row() {
    let corpus = Corpus::empty();
    clip(&corpus, "a.wav", 1);
    corpus.write("data/wav.scp", "a a.wav\nb a.wav\nb c.wav\nt sph2pipe -t 0:0.2 a.wav |\n");
    for (segment, text, parts) in [
        ("v a 0.5", "v", ["segments:2", "a segment is"]),
        ("v a 0,5 1", "v", ["segments:2", "\"0,5\" is not a time"]),
        ("v a 0 nan", "v", ["segments:2", "\"nan\" is not a time"]),
        ("v a 0.5 0.5", "v", ["segments:2", "not after its start"]),
        ("v t 0 1", "v", ["segments:2", "past the end"]),
        ("v x 0 1", "v", ["segments:2", "\"x\" is not in wav.scp"]),
        ("v b 0 1", "v", ["wav.scp:2", "line 3 gives its key another value"]),
        ("v a 0 1", "", ["segments:2", "\"v\" is not in text"]),
        ("", "v", ["text:2", "\"v\" is not in segments"]),
    ] {
        corpus.write("data/segments", format!("u a 0 1\n{segment}\n"));
        corpus.write("data/text", format!("u one\n{text}\n"));
        assert_one_bad(&corpus, "data", &parts, &["u"]);
    }
    corpus.write("whole/wav.scp", "a a.wav\nb a.wav\n");
    corpus.write("whole/reco2dur", "a 1.0\nb 3.0\n");
    assert_one_bad(&corpus, "whole", &["a.wav"], &["a"]);
}

#[test]
fn relative_paths_start_at_the_one_folder_that_has_them() {
    let corpus = Corpus::empty();
    corpus.write("s5/data/wav.scp", "a wav/lost.wav\nb wav/b.wav\n");
    assert_refused(&corpus, "s5/data", &["wav/lost.wav", "set `root`"]);
    let (far, _) = (clip(&corpus, "wav/b.wav", 1), clip(&corpus, "s5/wav/b.wav", 2));
    assert_refused(&corpus, "s5/data", &["wav/b.wav", "is both in", "set `root`"]);
    let data = json!({"path": corpus.path("s5/data"), "root": corpus.folder()});
    assert!(read(open(&corpus, data, &[], "skip").unwrap(), &[]).unwrap()[0].samples == far);
    std::fs::remove_file(corpus.path("wav/b.wav")).unwrap();
    assert_one_bad(&corpus, "s5/data", &["s5/wav/lost.wav"], &["b"]);
    corpus.write("other/wav.scp", format!("a None\nb {}\n", corpus.path("s5/wav/b.wav").display()));
    assert_one_bad(&corpus, "other", &["None"], &["b"]);
}

#[test]
fn paths_that_start_at_the_working_folder_follow_it() {
    let corpus = Corpus::empty();
    corpus.write("data/wav.scp", "u audio/a.wav\n");
    corpus.write("recipe.yaml", "train_data: {data: data, batch_size: 1, index_dir: index}");
    let hours = [("one", 1), ("three", 3)].map(|(folder, seconds)| {
        corpus.write(&format!("{folder}/audio/a.wav"), wav(16_000, 1, &noise(0, seconds * SECOND)));
        let report = rankwise(&corpus.path(folder), "inspect ../recipe.yaml --json").succeeded().json();
        (report["total"]["hours_kept"].as_f64().unwrap() * 3600.0).round()
    });
    assert_eq!(hours, [1.0, 3.0]);
}

#[test]
fn a_folder_whose_text_is_in_a_table_is_not_read_without_it_in_silence() {
    for table in ["train/metadata.csv", "validated.tsv"] {
        let corpus = Corpus::empty();
        clip(&corpus, "set/train/a.wav", 0);
        corpus.write(&format!("set/{table}"), "file_name,text\na.wav,one\n");
        assert_refused(&corpus, "set", &[table, "format: folder"]);
        let data = json!({"path": corpus.path("set"), "format": "folder"});
        assert_eq!(summary(&read(open(&corpus, data, &[], "fail").unwrap(), &[]).unwrap()), ["train/a"]);
    }
}

#[test]
fn a_cut_is_honoured_or_refused_or_bad() {
    let corpus = Corpus::empty();
    let (_, [_, right]) = (clip(&corpus, "a.wav", 1), call(&corpus, "call.sph"));
    let write = |changes: Value| {
        let mut changed = cut("b", "a.wav");
        for (key, value) in changes.as_object().unwrap() {
            let object = if ["sources", "transforms"].contains(&key.as_str()) {
                &mut changed["recording"]
            } else {
                &mut changed
            };
            object[key] = value.clone();
        }
        corpus.write("cuts.jsonl", format!("{}\n{changed}\n", cut("a", "a.wav")));
    };
    let source = |kind: &str, channel: u8, source: &str| json!({"type": kind, "channels": [channel], "source": source});
    let resample = |from: u32, to: u32| {
        let rates = json!({"source_sampling_rate": from, "target_sampling_rate": to});
        json!({"name": "Resample", "kwargs": rates})
    };

    let sources = [source("file", 0, "a.wav"), source("command", 1, "sph2pipe -c 2 -t 1: call.sph")];
    let transforms = [resample(16_000, 48_000)];
    write(json!({"sources": sources, "channel": 1, "start": 0.25, "duration": 0.5, "transforms": transforms}));
    assert!(load(&corpus, "cuts.jsonl", &[]).unwrap()[1].samples == right[20_000..28_000]);

    for (changes, part) in [
        (json!({"type": "MixedCut"}), "MixedCut"),
        (json!({"type": "PaddingCut"}), "PaddingCut"),
        (json!({"transforms": [{"name": "Tempo", "kwargs": {"factor": 1.1}}]}), "Tempo"),
        (json!({"transforms": [resample(16_000, 8_000), resample(8_000, 16_000)]}), "to 8000 Hz"),
        (json!({"sources": [source("url", 0, "gs://bucket/a.wav")]}), "URL"),
        (json!({"sources": [source("command", 0, "sox a.wav -t wav -")]}), "`sox`"),
        (json!({"sources": sources, "channel": [0, 1], "type": "MultiCut"}), "several files"),
        (json!({"recording": null, "features": {}}), "features but no recording"),
    ] {
        write(changes);
        assert_refused(&corpus, "cuts.jsonl", &["cuts.jsonl:2", part]);
    }
    for (changes, part) in [
        (json!({"start": -1}), "`start`"),
        (json!({"channel": [0, 1]}), "channels [0, 1]"),
        (json!({"supervisions": [{"text": ["one"]}]}), "`text`"),
        (json!({"transforms": [{"name": "Speed", "kwargs": {"factor": 0}}]}), "speed of 0"),
        (json!({"sources": [source("file", 0, "call.sph")]}), "call.sph"),
    ] {
        write(changes);
        assert_one_bad(&corpus, "cuts.jsonl", &[part], &["a"]);
    }
    corpus.write("cuts.jsonl", format!("{}\n{{\"id\": \"b\", \"sta", cut("a", "a.wav")));
    assert_one_bad(&corpus, "cuts.jsonl", &["cuts.jsonl:2", "not a JSON object"], &["a"]);
}

#[test]
fn fairseqs_labels_match_by_line() {
    let corpus = Corpus::empty();
    let (a, b) = (clip(&corpus, "audio/x/a.wav", 1), noise(2, 800));
    corpus.write("audio/b.zip", [b"PK..", &wav(16_000, 1, &b)[..], b"PK"].concat());
    let list = |root: &Path| format!("{}\nx/a.wav\t16000\nb.zip:4:1644\t800\n", root.display());
    corpus.write("lists/train.tsv", list(&corpus.path("audio")));
    let rows = load(&corpus, "lists/train.tsv", &[]).unwrap();
    assert!(summary(&rows) == ["x/a", "b.zip:4:1644"] && rows[0].samples == a && rows[1].samples == b);
    corpus.write("lists/train.ltr", "\nI T ' S | B |\n");
    let rows = load(&corpus, "lists/train.tsv", &["text", "ltr"]).unwrap();
    assert_eq!(summary(&rows), ["x/a||", "b.zip:4:1644|IT'S B|I T ' S | B |"]);
    corpus.write("lists/train.wrd", "a\n");
    assert_refused(&corpus, "lists/train.tsv", &["train.wrd", "1 lines for the 2 rows"]);
    corpus.write("lists/train.wrd", "a\nb\n");
    corpus.edit("lists/train.tsv", "\t800", "");
    assert_one_bad(&corpus, "lists/train.tsv", &["train.tsv:3", "a row is"], &["x/a"]);

    corpus.write("lists/train.tsv", list(&corpus.path("moved")));
    assert_refused(&corpus, "lists/train.tsv", &["moved", "set `root`"]);
    let data = json!({"path": corpus.path("lists/train.tsv"), "root": corpus.path("audio")});
    let rows = read(open(&corpus, data, &["text"], "fail").unwrap(), &["text"]).unwrap();
    assert_eq!(summary(&rows), ["x/a|a", "b.zip:4:1644|b"]);
}

#[test]
fn text_files_give_the_same_rows_however_they_were_saved() {
    let cuts = format!("{}\n{}\n", cut("a", "set/a.wav"), cut("b", "set/b.wav"));
    let files = [
        ("set/s.trans.txt", "a één\n"),
        ("set/b.txt", "één\n"),
        ("kaldi/wav.scp", "r set/a.wav\ns set/b.wav\n"),
        ("kaldi/segments", "a r 0 1\nb s 0 1\n"),
        ("kaldi/text", "a één\nb één\n"),
        ("cuts.jsonl", &cuts),
        ("list.tsv", "set\na.wav\t16000\nb.wav\t16000\n"),
        ("list.wrd", "één\néén\n"),
    ];
    let ways: [fn(&str) -> Vec<u8>; 7] = [
        |text| text.trim_end().into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\n{}", text.replace('\n', " \t\n\n")).into(),
        |text| [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect(),
        |text| [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_be_bytes).collect(),
        |text| {
            let mut packed = Vec::new();
            std::io::copy(&mut flate2::read::GzEncoder::new(text.as_bytes(), Default::default()), &mut packed).unwrap();
            packed
        },
    ];
    for (way, save) in ways.iter().enumerate() {
        let corpus = Corpus::empty();
        let clips = [clip(&corpus, "set/a.wav", 1), clip(&corpus, "set/b.wav", 2)];
        files.iter().for_each(|(name, text)| corpus.write(name, save(text)));
        for path in ["set", "kaldi", "cuts.jsonl", "list.tsv"] {
            let rows = load(&corpus, path, &["text"]).unwrap_or_else(|error| panic!("{path}, way {way}: {error}"));
            assert_eq!(summary(&rows), ["a|één", "b|één"], "{path}, way {way}");
            assert!(rows.iter().map(|row| &row.samples).eq(&clips), "{path}, way {way}");
        }
    }
}
