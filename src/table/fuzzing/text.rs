//! Text manifests, read as SeamlessM4T's and as any other.

use std::path::Path;
use std::sync::Arc;

use super::{read_shard, read_through};
use crate::table::{ColumnNames, SeamlessColumns, Shard};

pub(crate) fn fuzz(bytes: &[u8], folder: &Path) {
    let path = folder.join("manifest");
    std::fs::write(&path, bytes).unwrap();
    let names = ColumnNames { offset: Some("offset".into()), ..ColumnNames::default() };
    let columns = SeamlessColumns { names, default_language: None, units: true, root: folder.into(), format: None };
    read_shard(&Shard::seamless(String::new(), path.clone(), &Arc::new(columns)), folder);
    read_through(&path, "", folder);
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let tabs = "title\r\n\r\naudio\traw_tgt_text\ttgt_text\ttgt_lang\toffset\r\na.wav:1:2\t\"one\t1 2\teng\t1.5\r\n";
    let quoted = "\u{feff}\"Audio\";raw_tgt_text;tgt_text;tgt_lang;duration\na.wav;\"x\n\"\"y\"\"\";1;eng;1,5\n;;;;\n";
    let json =
        r#"{"source": {"id": 1, "audio_local_path": "a"}, "target": {"text": "é", "lang": "eng", "units": [1]}}"#;
    let nemo =
        r#"{"audio_filepath": "a", "offset": 1, "duration": 2.5, "channel": [0, 1], "a": [{"b": 1}], "_skipme": 0}"#;
    let speechbrain = "ID,duration,wav,start,stop,sample_rate,channel\nx,1,a.wav,0,16000,8000,B\n";
    let utf16 = [0xfeff].into_iter().chain(tabs.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let mut gzip = Vec::new();
    std::io::copy(&mut flate2::read::GzEncoder::new(quoted.as_bytes(), Default::default()), &mut gzip).unwrap();
    vec![tabs.into(), quoted.into(), json.into(), nemo.into(), speechbrain.into(), utf16, gzip]
}
