//! The kinds of corpus, and which of them a shard is.

use std::path::Path;

use super::dialect::Dialect;
use super::fields::Object;
use super::listing::Format;
use super::plain_text::first_line;
use super::{extensions, fairseq, folder, kaldi, lhotse, nemo_tarred, parquet, shar, webdataset};
use crate::error::{Error, IoContext, Result};
use crate::io::text::suggest;
use crate::io::{self, Kind};

/// The first that detects a shard has it.
static LISTED: [Format; 8] = [
    Format::new("shar", shar::detects, shar::list).in_archives(),
    Format::new("lhotse", lhotse::detects, lhotse::list),
    Format::new("nemo_tarred", nemo_tarred::detects, nemo_tarred::list).in_archives(),
    Format::new("parquet", parquet::detects, parquet::list).in_archives().with_any_columns(),
    Format::new("webdataset", webdataset::detects, webdataset::list).in_archives().with_any_columns(),
    Format::new("kaldi", kaldi::detects, kaldi::list),
    Format::new("fairseq", fairseq::detects, fairseq::list),
    Format::new("folder", folder::detects, folder::list),
];

fn names() -> Vec<&'static str> {
    Dialect::FORMATS.into_iter().chain(LISTED.iter().map(|format| format.name)).collect()
}

pub(super) fn expect_known(name: &str) -> Result<()> {
    match names().contains(&name) {
        true => Ok(()),
        false => {
            let (all, nearest) = (names().join(", "), suggest(name, names()));
            Err(Error::invalid(format!("unknown format {name:?}{nearest}; the formats are {all}")))
        }
    }
}

/// `None` for a text manifest.
pub(super) fn of(path: &Path, stated: Option<&str>) -> Result<Option<&'static Format>> {
    let kind = io::metadata(path).at("read", path)?.kind;
    if kind == Kind::Other {
        return Err(Error::file(
            path,
            "it is neither a file nor a folder, so it cannot be read by offset; if it is a pipe, save it to a file \
             first",
        ));
    }
    if let Some(name) = stated {
        return Ok(LISTED.iter().find(|format| format.name == name));
    }
    // An archive is not opened for this, since every job on every rank comes here for every shard.
    let is_archive = path.extension().is_some_and(|end| end == "tar" || end == "parquet");
    let line = if kind == Kind::Folder || is_archive { Vec::new() } else { first_line(path)? };
    let object: Option<Object> = serde_json::from_slice(&line).ok();
    if let Some(format) = LISTED.iter().find(|format| (format.detects)(path, object.as_ref())) {
        return Ok(Some(format));
    }
    match &*path.extension().unwrap_or_default().to_string_lossy() {
        "yaml" | "yml" => {
            return Err(Error::file(path, "this is a recipe, not a corpus; load it with `Loader.from_recipe`"));
        }
        extension if extensions::is_audio(extension) => {
            return Err(Error::file(
                path,
                "this is one clip, not a corpus; pass its folder, or a manifest that lists it",
            ));
        }
        _ => {}
    }
    let start = line.trim_ascii().to_ascii_lowercase();
    if !io::can_be_listed(path) && (start.starts_with(b"<!doctype html") || start.starts_with(b"<html")) {
        return Err(Error::file(
            path,
            "this is a web page; a web server cannot be listed, so name a manifest or shards",
        ));
    }
    if line.contains(&0) {
        let cause = "this is not UTF-8 text (UTF-16 needs its byte order mark), nor a corpus of any other format";
        return Err(Error::line(path, 1, format!("{cause}: {}", names().join(", "))));
    }
    if matches!(line.trim_ascii(), b"{" | b"[" | [b'[', b'{', ..]) {
        return Err(Error::file(
            path,
            "this is one JSON value, not JSON Lines; write each row as an object on a line of its own",
        ));
    }
    Ok(None)
}
