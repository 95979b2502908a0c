//! Manifests, lists and recipes as people bring them.

use std::io::Read;

use rankwise::speech::SpeechBatch;

use crate::support::{Corpus, assert_contains, assert_fails, rankwise};

const FAIL: &str = "fixed_batch_size: 2; on_bad_row: fail";
const CLEAN: &str = "id\taudio\traw_tgt_text\ttgt_text\ttgt_lang
x\ta0.wav\tone, \"two\"; three\t1 2\teng
y\ta1.wav\tquatre\t3\tfra
z\ta2.wav\t\t4\teng
";
const COMMAS: &str = "id,audio,raw_tgt_text,tgt_text,tgt_lang
x,a0.wav,\"one, \"\"two\"\"; three\",1 2,eng
y,a1.wav,quatre,3,fra
z,a2.wav,\"\",4,eng
";

pub fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(unit).collect()
}

pub fn gzip(bytes: impl Read) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(bytes, Default::default()).read_to_end(&mut packed).unwrap();
    packed
}

fn batches(corpus: &Corpus, manifest: impl AsRef<[u8]>, keys: &str) -> rankwise::Result<Vec<SpeechBatch>> {
    corpus.write("a.tsv", manifest);
    let _ = std::fs::remove_dir_all(corpus.path("index"));
    corpus.batches(keys)
}

#[test]
fn every_way_of_saving_a_manifest_gives_the_same_batches() {
    let corpus = Corpus::of(&[3]);
    let expected = batches(&corpus, CLEAN, FAIL).unwrap();
    let each_line = |change: fn(&str) -> String| CLEAN.lines().map(|line| change(line) + "\n").collect::<String>();
    let quote_all = |line: &str, between| {
        line.split('\t').map(|cell| format!("\"{}\"", cell.replace('"', "\"\""))).collect::<Vec<_>>().join(between)
    };
    let quoted = |between| CLEAN.lines().map(|line| quote_all(line, between) + "\r\n").collect::<String>();
    let texts = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replacen('\n', "\r\n", 2),
        CLEAN.replace('\n', "\r"),
        CLEAN.replacen('\n', "\r", 2).replacen('\n', "\r\n", 1),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\n\n\t\t\t\t\n \n"),
        format!("Export of audio, 2024\n\n\"by hand\n{CLEAN}"),
        CLEAN.replace("id\taudio\traw_tgt_text", " ID\tAudio \t RAW_TGT_TEXT"),
        each_line(|line| line.rsplit('\t').collect::<Vec<_>>().join("\t")),
        each_line(|line| format!("\t{line}\tnote\t")),
        COMMAS.into(),
        format!("\"Corpus A, v2, May 3\",,,,\n{COMMAS}"),
        COMMAS.replace(",\"", ", \""),
        format!("\u{feff}{}", COMMAS.trim_end()),
        format!("A title,,,,\n,,,,\n{}", COMMAS.replace('\n', "\n,,,,\n")),
        COMMAS.replace(",1 2,", ",\"1\r\n2\","),
        format!("sep=;\n{}", quoted(";")),
        quoted("\t"),
    ];
    let encoded = [
        utf16(CLEAN, u16::to_le_bytes),
        utf16(&quoted(";"), u16::to_be_bytes),
        gzip(CLEAN.as_bytes()),
        gzip(&utf16(COMMAS, u16::to_le_bytes)[..]),
    ];
    for (number, manifest) in texts.map(String::into_bytes).into_iter().chain(encoded).enumerate() {
        assert!(batches(&corpus, manifest, FAIL).unwrap() == expected, "variant {number}");
    }
}

#[test]
fn a_cell_may_have_commas_on_each_of_its_lines() {
    let manifest = "audio,raw_tgt_text,tgt_text,tgt_lang\na0.wav,\"one, two, three\nfour, five\",1,eng\n";
    assert_eq!(batches(&Corpus::of(&[1]), manifest, FAIL).unwrap()[0].row_ids, ["a.tsv:2"]);
}

#[test]
fn seamless_json_lines_and_fairseq_columns_are_read() {
    let corpus = Corpus::of(&[3]);
    let expected = batches(&corpus, CLEAN, FAIL).unwrap();
    let json = |line: &str| {
        let [id, audio, text, units, lang] = line.split('\t').collect::<Vec<_>>()[..] else { panic!() };
        let units: Vec<u8> = units.split(' ').map(|unit| unit.parse().unwrap()).collect();
        let source =
            serde_json::json!({"id": id, "lang": "x", "text": "", "audio_local_path": audio, "waveform": null});
        format!(
            "{}\n",
            serde_json::json!({"source": source, "target": {"id": 1, "lang": lang, "text": text, "units": units}})
        )
    };
    let lines: String = CLEAN.lines().skip(1).map(json).collect();
    assert_eq!(batches(&corpus, &lines, FAIL).unwrap(), expected);
    assert_fails(batches(&corpus, lines.replace("[3]", "null"), FAIL), &["a.tsv:2", "no units"]);
    assert_fails(batches(&corpus, lines.replace("[4]", "[4"), FAIL), &["a.tsv:3", "at byte"]);

    let fairseq = "id\taudio\tn_frames\ttgt_text\tspeaker\n7\ta1.wav\t98\tquatre\tanon\n";
    let keys = format!("{FAIL}; columns: {{text: tgt_text}}; default_lang: fra; unit_tokenization: null");
    let [batch] = &batches(&corpus, fairseq, &keys).unwrap()[..] else { panic!() };
    let tokens = |batch: &SpeechBatch, row| {
        batch.speech_to_text.target_tokens.row(row).unwrap().as_slice::<i64>().unwrap()[..3].to_vec()
    };
    assert_eq!((tokens(batch, 0), &batch.text_to_units), (tokens(&expected[0], 1), &None));
    assert_fails(corpus.batches(&keys.replace("{text:", "{language: lang, text:")), &["no column \"lang\""]);
    // The index of one mapping must not serve another.
    assert_fails(corpus.batches(&keys.replace("default_lang: fra", "default_lang: deu")), &["\"deu\""]);
}

#[test]
fn what_is_ambiguous_is_named_with_its_line() {
    let corpus = Corpus::of(&[3]);
    let latin_1 = |text: &str| text.replace("quatre", "é").chars().map(|letter| letter as u8).collect::<Vec<_>>();
    for (manifest, causes) in [
        (latin_1(CLEAN), &["a.tsv:3", "not UTF-8"][..]),
        (latin_1(COMMAS), &["a.tsv:3", "not UTF-8"]),
        (utf16(CLEAN, u16::to_le_bytes)[2..].to_vec(), &["a.tsv:1", "byte order mark"]),
        (CLEAN.replace("\tfra", "").into(), &["a.tsv:3", "4 fields"]),
        (COMMAS.replace("one, ", "one\n").replace(",fra", ",fra,").into(), &["a.tsv:4", "6 fields"]),
        (CLEAN.replace("id\t", "Audio\t").into(), &["a.tsv:1", "two columns are named \"audio\""]),
        (format!("title\n{}", CLEAN.replace("tgt_lang", "lang")).into(), &["a.tsv:2", "no column \"tgt_lang\""]),
        (COMMAS.replace("\"\",4", "\"five,4").into(), &["a.tsv:4", "none closes it"]),
        (COMMAS.replace("quatre", "\"quatre\" cinq").into(), &["a.tsv:3", "text follows the quote"]),
        (COMMAS.replace("quatre", "\"").replace("\"\",4", "\",4").into(), &["a.tsv:3", "takes in line 4"]),
        (
            format!("{COMMAS}v,my clips/0,\"one,1,eng\nw,my clips/1,two\",2,eng\n").into(),
            &["a.tsv:5", "takes in line 6"],
        ),
        (format!("\nw\ta0.wav\tone\t1\teng\n{CLEAN}").into(), &["a.tsv:2", "looks like a row"]),
        (format!("w\tmy clips/0\tone\t1\teng\n{CLEAN}").into(), &["a.tsv:1", "looks like a row"]),
        (format!("w, my clips/0.wav, one, 1, eng\n{COMMAS}").into(), &["a.tsv:1", "looks like a row"]),
        (format!("{CLEAN}\u{feff}audio\tid\ttgt_text\traw_tgt_text\ttgt_lang\n").into(), &["a.tsv:5", "second header"]),
        (gzip(CLEAN.as_bytes())[..60].into(), &["cannot read", "a.tsv"]),
    ] {
        assert_fails(batches(&corpus, manifest, FAIL), causes);
    }
}

#[test]
fn recipes_and_lists_may_have_a_mark_utf_16_or_crlf() {
    let corpus = Corpus::of(&[2, 1]);
    let recipe =
        std::fs::read_to_string(corpus.write_recipe(&format!("{FAIL}; manifest_list: null; manifest_list_path: list")))
            .unwrap();
    let savers: [fn(&str) -> Vec<u8>; 3] = [
        |text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")).into(),
        |text| utf16(text, u16::to_le_bytes),
        |text| text.replace('\n', "\r").into(),
    ];
    for save in savers {
        corpus.write("recipe.yaml", save(&recipe));
        corpus.write("list", save("a\n\n# not c\n b \n"));
        assert_eq!(rankwise(corpus.folder(), "inspect recipe.yaml --json").succeeded().json()["total"]["kept"], 3);
    }
}

#[test]
fn skipped_rows_are_listed_and_their_text_is_escaped() {
    let corpus = Corpus::of(&[3]);
    corpus.write("a.tsv", CLEAN.replace("a1.wav", "\u{1b}[2J\u{202e}.wav"));
    let keys = "fixed_batch_size: 2; max_units_per_sample: 2";
    let mut loader = corpus.loader(keys).unwrap();
    let listed = rankwise(corpus.folder(), "inspect recipe.yaml --skipped").succeeded().stdout;
    assert_contains(&listed, &["a.tsv:2: units_too_long", "a.tsv:3: bad_audio", "\\u{1b}[2J\\u{202e}.wav"]);
    assert!(!listed.contains(['\u{1b}', '\u{202e}']));
    let json = rankwise(corpus.folder(), "inspect recipe.yaml --skipped --json").succeeded().json();
    assert_eq!((&json["skipped"][1]["line"], &json["skipped"][1]["reason"]), (&3.into(), &"bad_audio".into()));

    corpus.write("a2.wav", "");
    assert!(loader.next_batch().is_err());
    let skipped: Vec<_> = loader.skipped_rows().map(|row| (row.line, row.reason)).collect();
    assert_eq!(skipped, [(2, "units_too_long"), (3, "bad_audio"), (4, "bad_audio")]);
}

#[test]
fn a_wrong_duration_bursts_no_budget_and_puts_no_rank_out_of_step() {
    let corpus = Corpus::of(&[13]);
    let rows = (0..13).map(|row| format!("a{row}.wav\tone\t1\teng\t0.06\n")).collect::<String>();
    corpus.write("a.tsv", format!("audio\traw_tgt_text\ttgt_text\ttgt_lang\tduration\n{rows}"));
    let recipe = corpus.recipe("max_frames_per_batch: 30; batch_ranks: 2; max_bad_fraction: 1");
    let on_rank = |group: &rankwise::Group| {
        let mut loader = rankwise::speech::SpeechLoader::new(&recipe, group, rankwise::DType::F32)?;
        let all = crate::support::epoch(&mut loader);
        let mut shapes = all.iter().map(|batch| batch.speech_to_text.src_tokens.as_ref().unwrap().shape());
        assert!(shapes.all(|shape| shape[0] * shape[1] <= 30) && loader.row_counts().bad_audio > 0);
        Ok(all.len())
    };
    assert_eq!(rankwise::run_threads(2, on_rank).unwrap(), [4, 4]);
}

#[test]
fn a_packed_manifests_copy_outlives_a_touch_and_follows_an_edit() {
    let corpus = Corpus::of(&[3]);
    let copies = || {
        let names = crate::support::files(&corpus.path("index")).into_iter().map(|(name, _)| name);
        names.filter(|name| name.extension().is_some_and(|end| end == "tsv")).collect::<Vec<_>>()
    };
    let packed =
        |text| gzip(format!("duration;audio;raw_tgt_text;tgt_text;tgt_lang\n0,25;a0.wav;{text};1;eng").as_bytes());
    let first = batches(&corpus, packed("one"), FAIL).unwrap();
    let before = copies();
    corpus.write("a.tsv", packed("one"));
    assert!(corpus.batches(FAIL).unwrap() == first && copies() == before && before.len() == 2);
    corpus.write("a.tsv", packed("two"));
    assert!(corpus.batches(FAIL).unwrap() != first && copies().len() == 2);
}

#[test]
fn pandas_quotes_are_warned_of_and_a_format_reads_them() {
    let corpus = Corpus::of(&[3]);
    let expected = batches(&corpus, CLEAN, FAIL).unwrap();
    let pandas = CLEAN.replace("one, \"two\"; three", "\"one, \"\"two\"\"; three\"");
    let warnings = || rankwise(corpus.folder(), "inspect recipe.yaml --json").succeeded().stderr;
    assert!(!warnings().contains("quoted_tsv"));
    assert!(batches(&corpus, &pandas, FAIL).unwrap() != expected);
    assert_contains(&warnings(), &["a.tsv", "format: quoted_tsv"]);
    assert!(corpus.batches(&format!("{FAIL}; format: quoted_tsv")).unwrap() == expected);
    assert!(!warnings().contains("quoted_tsv"));
    assert_fails(corpus.batches(&format!("{FAIL}; format: kaldi")), &["format", "\"kaldi\""]);
}

#[test]
fn an_offset_column_makes_a_segment_once_it_is_named() {
    let (corpus, samples) = (Corpus::of(&[1]), crate::support::noise(1, 64_000));
    corpus.write("long.wav", crate::support::wav(16_000, 1, &samples));
    corpus.write("cut.wav", crate::support::wav(16_000, 1, &samples[24_000..32_000]));
    let manifest =
        |audio| format!("audio\traw_tgt_text\ttgt_text\ttgt_lang\tStart\tduration\n{audio}\tone\t1\teng\t1.5\t0.5\n");
    let expected = batches(&corpus, manifest("cut.wav"), FAIL).unwrap();
    assert_fails(batches(&corpus, manifest("long.wav"), FAIL), &["a.tsv:2", "offset: Start"]);
    assert!(corpus.batches(&format!("{FAIL}; columns: {{offset: start}}")).unwrap() == expected);
    assert_fails(corpus.batches(&format!("{FAIL}; columns: {{offset: begin}}")), &["no column \"begin\""]);
}

#[test]
fn the_first_releases_copy_is_still_found() {
    let corpus = Corpus::of(&[3]);
    let expected = batches(&corpus, COMMAS, FAIL).unwrap();
    let made = crate::support::files(&corpus.path("index"));
    let shelf = made.iter().find_map(|(path, _)| path.to_str()?.split_once('/')).unwrap().0;
    for (path, bytes) in made.iter().filter(|(path, _)| path.starts_with(shelf)) {
        let prefix =
            if path.extension().is_some_and(|end| end == "note") { format!("{shelf}-") } else { String::new() };
        corpus
            .write(&format!("index/{}", path.to_str().unwrap().replace('/', "-")), [prefix.as_bytes(), bytes].concat());
    }
    std::fs::remove_dir_all(corpus.path("index").join(shelf)).unwrap();
    assert!(corpus.batches(FAIL).unwrap() == expected && !corpus.path("index").join(shelf).exists());
}
