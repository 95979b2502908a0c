//! Text files as people save them.

use std::io;
use std::path::Path;

use crate::error::{Error, IoContext, Result};

/// The bytes of a small text file as a string. UTF-16 and UTF-8 are told apart by their byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).at("read", path)?;
    io::Read::read_to_end(&mut utf8_reader(file), &mut bytes).at("read", path)?;
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        Error::line(path, memchr::memchr_iter(b'\n', valid).count() as u64 + 1, "this is not UTF-8 text")
    })
}

/// Turns UTF-16 with a byte order mark into UTF-8, and drops any such mark. Other bytes pass unchanged.
pub(crate) fn utf8_reader(source: impl io::Read) -> impl io::Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// Parses YAML in which the language `no` is not a boolean.
pub(crate) fn read_yaml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(&read_text(path)?, options).map_err(|cause| Error::file(path, cause))
}
