//! What stands for `remote` in a build without it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::piece::{Part, Piece};
use super::stamp::Object;
use super::storage::Storage;

pub(super) enum Depth {
    Any,
    One,
    All,
}

fn absent<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "this build of rankwise lacks the Cargo feature `remote`"))
}

pub(super) fn get(_: &Storage, _: &Arc<Path>, _: Part) -> io::Result<Piece> {
    absent()
}

pub(super) fn list(_: &Storage, _: &Arc<Path>, _: Depth) -> io::Result<Vec<(String, Object)>> {
    absent()
}
