//! Text manifests with any columns, patterns of paths, and the listings that are kept beside the index.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rankwise::loader::{self, Settings};
use rankwise::{Group, Loader};
use serde_json::{Value, json};

use crate::manifests::{gzip, utf16};
use crate::support::{Corpus, assert_contains, assert_fails, files, noise, rankwise, wav};

const SECOND: usize = 16_000;

#[derive(Debug, PartialEq)]
struct Row {
    /// The id, and then the cells that were asked for, between bars.
    cells: String,
    samples: Vec<i16>,
}

/// `a.wav` and `b.wav`, which last 2 s.
fn two_clips() -> (Corpus, [Vec<i16>; 2]) {
    let (corpus, clips) = (Corpus::empty(), [1, 2].map(|seed| noise(seed, 2 * SECOND)));
    corpus.write("a.wav", wav(16_000, 1, &clips[0]));
    corpus.write("b.wav", wav(16_000, 1, &clips[1]));
    (corpus, clips)
}

fn open(corpus: &Corpus, path: &str, mut keys: Value, cells: &[&str]) -> rankwise::Result<Loader> {
    if keys["path"].is_null() {
        keys["path"] = json!(corpus.path(path));
    }
    let mut outputs = json!({"wave": "waveform"});
    for (place, cell) in cells.iter().enumerate() {
        outputs[format!("cell{place}")] = json!({"type": "column", "column": cell});
    }
    let settings = json!({"data": keys, "outputs": outputs, "batch_size": 1, "shuffle": false, "num_threads": 1,
        "on_bad_row": "fail", "index_dir": corpus.path("index")});
    Loader::new(&serde_json::from_value::<Settings>(settings).unwrap(), &Group::solo()?)
}

fn load(corpus: &Corpus, path: &str, keys: Value, cells: &[&str]) -> rankwise::Result<Vec<Row>> {
    let row = |batch: rankwise::Result<loader::Batch>| {
        let batch = batch?;
        let cell = |place| match &batch.get(&format!("cell{place}")).unwrap().as_slice().unwrap()[0] {
            rankwise::Value::Str(text) => text.clone(),
            other => format!("{other:?}"),
        };
        let cells: Vec<_> = [batch.id[0].clone()].into_iter().chain((0..cells.len()).map(cell)).collect();
        let samples = batch.tensor("wave")?.to_f32_vec()?.iter().map(|sample| (sample * 32768.0) as i16).collect();
        Ok(Row { cells: cells.join("|"), samples })
    };
    open(corpus, path, keys, cells)?.iter().map(row).collect()
}

/// Each text has a file of its own, since two can have one length and one time.
fn load_text(corpus: &Corpus, text: impl AsRef<[u8]>, keys: Value, cells: &[&str]) -> rankwise::Result<Vec<Row>> {
    let name = format!("{}.list", fs::read_dir(corpus.folder()).unwrap().count());
    corpus.write(&name, text);
    load(corpus, &name, keys, cells)
}

fn row(cells: &str, samples: &[i16]) -> Row {
    Row { cells: cells.into(), samples: samples.into() }
}

fn cells(rows: rankwise::Result<Vec<Row>>) -> Vec<String> {
    rows.unwrap().into_iter().map(|row| row.cells).collect()
}

#[test]
fn every_way_of_saving_a_table_gives_the_same_rows() {
    let (corpus, [a, b]) = two_clips();
    let tabs = "id\taudio\ttext\toffset\tduration\tnote\nx\ta.wav\t\"Hi\", é; so\t0.5\t0.25\tn\ny\tb.wav\t\t\t2\tm\n";
    let commas = "id,audio,text,offset,duration,note\nx,a.wav,\"\"\"Hi\"\", é; so\",0.5,0.25,n\ny,b.wav,,,2,m\n";
    let semicolons = "id;audio;text;offset;duration;note\nx;a.wav;\"\"\"Hi\"\", é; so\";0,5;0,25;n\ny;b.wav;;;2;m\n";
    let objects = r#"{"id": "x", "audio": "a.wav", "text": "\"Hi\", é; so", "offset": 0.5, "duration": "0.25", "note": "n"}
{"id": "y", "audio": {"path": "b.wav"}, "text": "", "offset": null, "duration": 2, "note": "m"}
"#;
    let expected = [row("x|\"Hi\", é; so|Float(0.25)|n", &a[8000..12_000]), row("y||Float(2.0)|m", &b)];
    let read = |text: &[u8]| load_text(&corpus, text, json!({}), &["text", "duration", "note"]);
    for text in [tabs, commas, semicolons, objects] {
        let texts = [
            text.into(),
            format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")),
            text.replace('\n', "\r"),
            format!("\n{}", text.replace('\n', "\n\n \t\n")),
            text.replace("audio", "Audio").replace("text", "TEXT").replace("offset", "Offset"),
        ];
        let encoded = [utf16(text, u16::to_le_bytes), gzip(&utf16(text, u16::to_be_bytes)[..])];
        for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
            assert!(read(&bytes).unwrap() == expected, "{}", String::from_utf8_lossy(&bytes));
        }
        assert_eq!(read(format!("{text}\u{feff}{text}").as_bytes()).unwrap().len(), 4);
    }
    assert!(read(format!("Calls of May,,,,,\n,,,,,\n{commas}").as_bytes()).unwrap() == expected);
}

#[test]
fn the_manifests_of_other_tools_need_no_columns() {
    let (corpus, [a, b]) = two_clips();
    let nemo = r#"{"audio_filepath": "../a.wav", "duration": 2.0, "text": "one", "lang": "en", "_skipme": ""}
{"audio_filepath": "gone.wav", "duration": 1.0, "text": "two", "_skipme": "too noisy"}
{"audio_filepath": "../b.wav", "duration": 0.5, "offset": 1, "text": "three", "normalized_text": "3", "_skipme": 0}"#;
    corpus.write("nemo/train.json", nemo);
    let expected = [row("train.json:1|one|en", &a), row("train.json:3|three|None", &b[SECOND..24_000])];
    assert!(load(&corpus, "nemo/train.json", json!({}), &["text", "language"]).unwrap() == expected);

    corpus.write("de/clips/c.wav", wav(16_000, 1, &a));
    corpus.write("de/dev.tsv", "client_id\tpath\tsentence_id\tsentence\tlocale\n7f\tc.wav\t1\t\"Ja, sagt er\tde\n");
    let rows = load(&corpus, "de/dev.tsv", json!({}), &["text", "speaker", "language"]).unwrap();
    assert!(rows == [row("dev.tsv:2|\"Ja, sagt er|7f|de", &a)]);

    corpus.write("hf/metadata.csv", "file_name,path,transcription\n../b.wav,elsewhere,two\n");
    assert!(load(&corpus, "hf", json!({}), &["text"]).unwrap() == [row("metadata.csv:2|two", &b)]);
    corpus.write("hf/metadata.jsonl", "");
    assert_fails(load(&corpus, "hf", json!({}), &[]), &["several files called metadata"]);

    // AudioCraft's paths start at the working folder.
    let line = r#"{"path": "a.wav", "duration": 2.0, "sample_rate": 16000, "amplitude": null, "info_path": null}"#;
    corpus.write("egs/data.jsonl.gz", gzip(line.as_bytes()));
    corpus.write("recipe.yaml", "train_data: {data: egs/data.jsonl.gz, batch_size: 1, index_dir: index}");
    rankwise(corpus.folder(), "warm recipe.yaml --cache cache").succeeded();
    assert_fails(load(&corpus, "egs/data.jsonl.gz", json!({}), &[]), &["egs/a.wav"]);
}

#[test]
fn speechbrains_root_and_samples_are_asked_for_and_then_honoured() {
    let (corpus, [a, _]) = two_clips();
    let whole = "ID,duration,wav,spk_id,wrd\nu,2.0,$data_root/a.wav,s,ONE\n";
    assert_fails(load_text(&corpus, whole, json!({}), &[]), &[".list:2", "$data_root", "`root`"]);
    let rows = load_text(&corpus, whole, json!({"root": corpus.folder()}), &["text", "speaker"]);
    assert!(rows.unwrap() == [row("u|ONE|s", &a)]);

    let part = "ID,duration,wav,start,stop,spk_id\nu,2.0,a.wav,4001,12000,s\n";
    assert_fails(load_text(&corpus, part, json!({}), &[]), &[".list:1", "count samples", "sample_rate"]);
    let rate = json!({"set": {"sample_rate": 16_000}});
    assert!(load_text(&corpus, part, rate.clone(), &[]).unwrap() == [row("u", &a[4001..12_000])]);
    assert_fails(load_text(&corpus, part.replace("4001", "0.25"), rate, &[]), &[".list:2", "count of samples"]);
}

#[test]
fn columns_and_set_make_the_cells_and_the_clip() {
    let (corpus, [a, b]) = two_clips();
    corpus.write("call.wav", wav(16_000, 2, &a.iter().zip(&b).flat_map(|(a, b)| [*a, *b]).collect::<Vec<_>>()));
    let line =
        r#"{"rec": {"at": "call.wav", "side": 1}, "turns": [{"say": "hi", "t": [0.5, 1.5]}], "en.txt": "x", "n": 7}"#;
    let columns = json!({"audio": "rec.at", "channel": "rec.side", "text": "turns.0.say", "offset": "turns.0.t.0",
        "end": "turns.0.t.1", "id": "n"});
    let keys = json!({"columns": columns, "set": {"language": "de"}});
    let rows = load_text(&corpus, line, keys, &["text", "language", "en.txt", "n", "offset", "channel"]);
    assert!(rows.unwrap() == [row("7|hi|de|x|Int(7)|Float(0.5)|Int(1)", &b[8000..24_000])]);

    let sides = "id,audio,channel\nl,call.wav,A\nr,call.wav,1.0\n";
    assert!(load_text(&corpus, sides, json!({}), &[]).unwrap() == [row("l", &a), row("r", &b)]);
    assert_fails(load_text(&corpus, sides.replace('A', "BBC"), json!({}), &[]), &[".list:2", "channel", "\"BBC\""]);

    // A field may be in none of the rows that stand for a header.
    let late =
        format!("{}{{\"audio\": \"b.wav\", \"from\": 1}}", "{\"audio\": \"a.wav\", \"duration\": 2}\n".repeat(101));
    let rows = load_text(&corpus, &late, json!({"columns": {"offset": "from"}}), &[]).unwrap();
    assert!(rows[100].samples == a && rows[101].samples == b[SECOND..]);
    assert_fails(load_text(&corpus, &late, json!({}), &[]), &[".list:102", "\"from\"", "span"]);
    let late = late.replace("b.wav", "call.wav").replace("from", "channel_selector");
    assert!(load_text(&corpus, &late, json!({}), &[]).unwrap()[101].samples == b);
}

#[test]
fn a_span_is_never_overlooked() {
    let (corpus, [a, _]) = two_clips();
    for header in ["start,end", "Begin (s),x", "x,endTime", "offset,stop", "offset,length", "vad_start,duration"] {
        let text = format!("id,audio,{header}\nu,a.wav,1,2\n");
        assert_fails(load_text(&corpus, &text, json!({}), &[]), &[".list:1", "span", "columns"]);
        assert!(load_text(&corpus, &text, json!({"columns": {"offset": ""}}), &[]).unwrap() == [row("u", &a)]);
    }
    let text = "id,audio,start,end,gender,start_date\nu,a.wav,1,1.5,f,2020\n";
    let keys = json!({"columns": {"offset": "start", "end": "end"}});
    assert!(load_text(&corpus, text, keys.clone(), &[]).unwrap() == [row("u", &a[SECOND..24_000])]);
    assert_fails(load_text(&corpus, text.replace("1.5", "0.5"), keys, &[]), &[".list:2", "not after its start"]);
    assert_fails(load_text(&corpus, text, json!({"columns": {"offset": "start"}}), &[]), &["\"end\"", "span"]);
    let sparse = "audio,offset,duration,end\na.wav,0.5,,1.0\n";
    assert_fails(load_text(&corpus, sparse, json!({}), &[]), &[".list:2", "\"end\"", "span"]);
    let whole = "ID,wav,start,stop\nu,a.wav,0,0\n";
    assert!(load_text(&corpus, whole, json!({"set": {"sample_rate": 16000}}), &[]).unwrap() == [row("u", &a)]);
    let nested = r#"{"audio": "a.wav", "segment": {"start": 1}}"#;
    assert_fails(load_text(&corpus, nested, json!({}), &[]), &["\"segment.start\""]);
}

#[test]
fn what_is_in_doubt_is_an_error_with_its_line() {
    let (corpus, _) = two_clips();
    for (text, causes) in [
        ("wav,path,text\na.wav,b.wav,x\n", &[".list:1", "both \"path\" and \"wav\""][..]),
        ("wav,sentence,transcript\na.wav,x,y\n", &[".list:1", "both \"sentence\" and \"transcript\""]),
        ("wav,text,Text\na.wav,x,y\n", &[".list:1", "two columns"]),
        ("Title\nrec,text\na.wav,x\n", &[".list:2", "no column of audio", "[\"rec\", \"text\"]"]),
        ("wav,text\na.wav,x\nb.wav,x,y\n", &[".list:3", "3 fields"]),
        ("wav,text\na.wav,x\ntext,wav\nx,b.wav\n", &[".list:3", "second header"]),
        ("wav,text,duration\na.wav,x,-1\n", &[".list:2", "duration", "\"-1\""]),
        ("wav,text\ngs://bucket/a.wav,x\n", &[".list:2", "URL"]),
        ("{\"wav\": \"a.wav\", \"text\": \"x\"}\n{\"wav\": \n", &[".list:2", "at byte"]),
        ("{\"wav\": \"a.wav\", \"text\": \"x\"}\n{\"text\": \"x\"}\n", &[".list:2", "no audio"]),
        ("[\n  {\"wav\": \"a.wav\"}\n]\n", &["one JSON value"]),
        ("w\0a\0v\0\n\0", &[".list:1", "byte order mark"]),
    ] {
        assert_fails(load_text(&corpus, text, json!({}), &["text"]), causes);
    }
    let text = "id,wav,sentence,transcript\nu,a.wav,x,y\n";
    assert_eq!(cells(load_text(&corpus, text, json!({}), &[])), ["u"]);
    assert_eq!(cells(load_text(&corpus, text, json!({"columns": {"text": "transcript"}}), &["text"])), ["u|y"]);
    let misspelt = load_text(&corpus, text, json!({"columns": {"text": "transcrpt"}}), &[]);
    assert_fails(misspelt, &["\"transcrpt\"", "nearest known one is \"transcript\""]);
}

#[test]
fn pandas_quotes_under_a_plain_header_are_warned_of_and_can_be_read() {
    let (corpus, _) = two_clips();
    let text = format!(
        "id\taudio\tduration\ttext\n{}u\tb.wav\t2\t\"say \"\"hi\"\"\"\n",
        "plain\ta.wav\t2\t\"x\"\n".repeat(4000)
    );
    corpus.write("far.tsv", &text);
    let warnings = |format: &str| {
        let data = format!("{{path: far.tsv, format: {format}}}");
        corpus.write("recipe.yaml", format!("train_data: {{data: {data}, batch_size: 1, index_dir: index-{format}}}"));
        rankwise(corpus.folder(), "inspect recipe.yaml --json").succeeded().stderr
    };
    assert_contains(&warnings("null"), &["far.tsv", "\"say \"\"hi\"\"\"", "format: quoted_tsv"]);
    assert!(!warnings("tsv").contains("quoted_tsv") && !warnings("quoted_tsv").contains("quoted_tsv"));
    corpus.write("excel.tsv", "audio\ttext\na.wav\t\"Well, hello\"\n");
    assert_contains(&rankwise(corpus.folder(), "inspect excel.tsv").succeeded().stderr, &["format: quoted_tsv"]);
    let text = "id\taudio\ttext\nu\tb.wav\t\"say \"\"hi\"\"\tand\nso\"\n";
    assert_eq!(cells(load_text(&corpus, text, json!({"format": "quoted_tsv"}), &["text"])), ["u|say \"hi\"\tand\nso"]);
}

#[test]
fn a_pattern_names_shards_in_order() {
    let (corpus, _) = two_clips();
    for name in ["s08.tsv", "s09.tsv", "s10.tsv", ".s11.tsv", "de/t.tsv", "fr/t.tsv", "t{1,2}.tsv"] {
        corpus.write(&format!("set[1]/{name}"), "audio\na.wav\n");
    }
    let read = |pattern: &str| load(&corpus, &format!("set[1]/{pattern}"), json!({"root": corpus.folder()}), &[]);
    for pattern in ["s{08..10}.tsv", "s_OP_08..10_CL_.tsv", "s[08..10].tsv", "s{0{8,9},10}.tsv", "*s??.tsv", "s{0,1}*"]
    {
        assert_eq!(cells(read(pattern)), ["s08.tsv:2", "s09.tsv:2", "s10.tsv:2"], "{pattern}");
    }
    assert_eq!(cells(read("{fr,de}/t.tsv")), ["fr/t.tsv:2", "de/t.tsv:2"]);
    assert_eq!(cells(read("**/t.tsv")), ["de/t.tsv:2", "fr/t.tsv:2"]);
    assert_eq!(cells(read("t{1,2}.tsv")), ["t{1,2}.tsv:2"]);
    assert_fails(read("s{08..11}.tsv"), &["cannot read", "s11.tsv"]);
    assert_fails(read("*.csv"), &["*.csv", "nothing matches"]);
    assert_fails(read("s{08,08}.tsv"), &["s08.tsv", "named twice"]);
    assert_fails(read("s{0..99999999999}.tsv"), &["over 1000000 paths"]);
    assert_fails(load(&corpus, "", json!({"path": "gs://bucket/{0..1}.tar"}), &[]), &["gs://bucket", "only URLs"]);

    let data = "{path: '../set[1]/s10.tsv::../set[1]/s0?.tsv', root: ..}";
    corpus.write("r/recipe.yaml", format!("train_data: {{data: {data}, batch_size: 1, index_dir: index}}"));
    let settings = Settings::load(corpus.path("r/recipe.yaml"), "train_data").unwrap();
    assert_eq!(Loader::new(&settings, &Group::solo().unwrap()).unwrap().len(), 3);
}

#[test]
fn a_corpus_survives_json_and_names_what_is_wrong_with_it() {
    let full =
        loader::Corpus::new("a").and_path("b").format("csv").root("r").column("text", "t").set("n", "7").weight(2.0);
    let spelt = json!({"path": ["a", "b"], "format": "csv", "root": "r", "columns": {"text": "t", "id": null},
        "set": {"n": 7}, "weight": 2});
    let parse = serde_json::from_value::<loader::Corpus>;
    assert!(parse(spelt).unwrap() == full && parse(json!(full)).unwrap() == full);
    assert_eq!(json!(parse(json!({"path": "a", "root": null})).unwrap()), "a");
    for (keys, cause) in [
        (json!({"path": "a", "wieght": 1}), "wieght"),
        (json!({"path": "a", "format": "cvs"}), "nearest known one is \"csv\""),
        (json!({"path": []}), "needs a `path`"),
        (json!({"path": "a", "weight": -1}), "weight"),
        (json!({"path": "a", "set": {"text": "x"}, "columns": {"text": "y"}}), "both"),
    ] {
        assert_fails(parse(keys), &[cause]);
    }
}

#[test]
fn a_listing_is_made_once_outlives_a_touch_and_follows_an_edit() {
    let (corpus, _) = two_clips();
    corpus.write("k/wav.scp", "u a.wav\n");
    corpus.write("k/text", "u one\n");
    let read = || cells(load(&corpus, "k", json!({"root": corpus.folder()}), &["text"]));
    let made = |extension: &str| -> Vec<(PathBuf, u64)> {
        let paths = files(&corpus.path("index")).into_iter().map(|(name, _)| corpus.path("index").join(name));
        let paths = paths.filter(|path| path.extension().is_some_and(|own| own == extension));
        paths.map(|path| (path.clone(), fs::metadata(path).unwrap().ino())).collect()
    };
    std::thread::scope(|threads| (0..4).for_each(|_| drop(threads.spawn(|| assert_eq!(read(), ["u|one"])))));
    let (listings, notes) = (made("jsonl"), made("note"));
    assert!(read() == ["u|one"] && made("note") == notes && listings.len() == 1);

    let left_by_a_kill = listings[0].0.with_file_name("new.jsonl.host-1-0.tmp");
    fs::write(&left_by_a_kill, "half").unwrap();
    fs::File::open(corpus.path("k/text")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(read() == ["u|one"] && made("jsonl") == listings && made("note") != notes && !left_by_a_kill.exists());

    // A job that opened the folder before goes on with its rows; but an old listing is removed.
    let mut running = open(&corpus, "k", json!({"root": corpus.folder()}), &["text"]).unwrap();
    corpus.write("k/text", "u four\n");
    assert!(read() == ["u|four"] && running.iter().all(|batch| batch.is_ok()));
    made("jsonl").iter().for_each(|old| fs::File::open(&old.0).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap());
    corpus.write("k/text", "u three\n");
    assert!(read() == ["u|three"] && made("jsonl").len() == 1);
    for damaged in ["jsonl", "note"] {
        fs::write(&made(damaged)[0].0, "{}").unwrap();
        assert_eq!(read(), ["u|three"]);
    }
    assert_fails(load(&corpus, "k", json!({"columns": {"audio": "x"}}), &[]), &["`columns` cannot name the audio"]);
}

#[test]
fn a_state_holds_when_its_corpus_is_moved() {
    let [here, there] = [two_clips().0, two_clips().0].map(|corpus| {
        corpus.write("k/wav.scp", "u a.wav\nv b.wav\n");
        corpus.write("t0.csv", "audio\na.wav\n");
        corpus
    });
    for path in ["k", "t*.csv"] {
        let state = open(&here, path, json!({}), &[]).unwrap().state();
        open(&there, path, json!({}), &[]).unwrap().restore(&state).unwrap();
    }
}
