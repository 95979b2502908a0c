//! Each row's offset and lengths: built once, memory-mapped, and rebuilt when an input changes.

mod build;
mod file;
mod indexer;
mod open;

pub(super) use self::file::IndexFile;
pub(super) use self::indexer::Indexer;
pub(super) use self::open::open_indexes;
