//! Parquet, as Hugging Face's `datasets` writes it: a column of encoded audio files or of paths, and cells beside it.

#[cfg(feature = "parquet")]
mod file;
#[cfg(feature = "parquet")]
mod pages;
#[cfg(feature = "parquet")]
mod rows;
#[cfg(feature = "parquet")]
mod schema;
#[cfg(feature = "parquet")]
mod thrift;

use std::path::Path;

#[cfg(feature = "parquet")]
pub(super) use self::rows::list;
use super::fields::Object;
use crate::io::{self, OpenFile, Source};

pub(super) fn detects(path: &Path, _: Option<&Object>) -> bool {
    // The fifth byte starts a page's header or the footer, and tells it from text.
    let has_magic = || OpenFile::open(path).and_then(|file| file.read(0, 5)).is_ok_and(|head| head == b"PAR1\x15"[..]);
    let is = |kind: &str| path.extension().is_some_and(|end| end.eq_ignore_ascii_case(kind));
    io::is_file(path) && (is("parquet") || (!is("tar") && has_magic()))
}

#[cfg(not(feature = "parquet"))]
pub(super) fn list(listing: &mut super::listing::Listing) -> crate::error::Result<()> {
    Err(crate::error::Error::file(listing.path(), "this build of rankwise lacks the Cargo feature `parquet`"))
}
