//! Each row's offset and lengths: built once, memory-mapped, and rebuilt when an input changes.

mod build;
mod file;
mod indexer;
mod open;
mod record;

pub(super) use self::file::IndexFile;
pub(super) use self::indexer::Indexer;
pub(super) use self::open::open_indexes;
pub(super) use self::record::Measure;
pub(crate) use self::record::{Defect, Record};
