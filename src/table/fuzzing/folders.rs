//! The fuzz target for folders, Kaldi's files, Lhotse's cuts and fairseq's lists.

use std::path::Path;

use super::read_through;

/// Each format, the path to open, and the files that an input fills.
const KINDS: [(&str, &str, &[&str]); 4] = [
    ("folder", "", &["1.trans.txt", "b.txt", "b.json"]),
    ("kaldi", "", &["wav.scp", "segments", "text", "utt2spk", "reco2dur"]),
    ("lhotse", "cuts.jsonl", &["cuts.jsonl"]),
    ("fairseq", "a.tsv", &["a.tsv", "a.wrd", "a.ltr"]),
];

/// The first byte picks the format, and form feeds part its files.
pub(crate) fn fuzz(bytes: &[u8], folder: &Path) {
    let Some((&kind, bytes)) = bytes.split_first() else { return };
    let (format, path, names) = KINDS[usize::from(kind) % KINDS.len()];
    let (corpus, scratch) = (folder.join("corpus"), folder.join("scratch"));
    for fresh in [&corpus, &scratch] {
        let _ = std::fs::remove_dir_all(fresh);
        std::fs::create_dir(fresh).unwrap();
    }
    let texts = names.iter().copied().zip(bytes.splitn(names.len(), |&byte| byte == 0x0c));
    for (name, content) in texts.chain([("1-a.wav", &[][..]), ("b.wav", &[])]) {
        std::fs::write(corpus.join(name), content).unwrap();
    }
    read_through(&if path.is_empty() { corpus } else { corpus.join(path) }, format, &scratch);
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let cut = r#"{"id": "a", "start": 0.5, "duration": 1, "channel": [0], "type": "MultiCut", "custom": {"x": [1]},
        "supervisions": [{"start": 0.5, "text": "é", "speaker": 7, "custom": {"y": 1}}, {"start": -1, "text": "b"}],
        "recording": {"id": "r", "duration": 3, "sources": [{"type": "file", "channels": [1], "source": "b.wav"},
        {"type": "command", "channels": [0], "source": "sph2pipe -t 1:9 -c 2 b.wav"}],
        "transforms": [{"name": "Speed", "kwargs": {"factor": 1.1}}, {"name": "Volume", "kwargs": {"factor": 2}},
        {"name": "Resample", "kwargs": {"source_sampling_rate": 8000, "target_sampling_rate": 16000}}]}}"#;
    let seeds = [
        "01-a ONE TWO\r\n1-c LOST\n\x0c\u{feff}three\n\nfour\x0c{\"speaker\": 1, \"duration\": 2}".into(),
        "1a flac -cds 'b.wav' |\nb /x/sph2pipe -f wav -p -c1 -t :3 \"b.wav\" |\nc b.wav:12\n\x0cu a 0 1.5\nv b 1 -1 0\n\
         w c 2 3\n\x0cu one\nv\nw two\n\x0cu s\n\x0cb 3.0\n"
            .into(),
        "1a b.wav\nb\tb.wav:1:2\n".into(),
        format!("2{}\n", cut.replace("\n       ", "")),
        "3.\nb.wav\t16000\nb.wav:1:2\t5\n\x0cA B\n\n\x0cA | B |\n\n".into(),
    ];
    seeds.map(String::into_bytes).into()
}
