//! All bytes in and out: reading at an offset, text files, locks, and files that appear whole or not at all.

mod allocate;
pub(crate) mod atomic;
mod fault;
mod folder;
pub(crate) mod keys;
mod lock;
pub(crate) mod section;
mod source;
mod stamp;
pub(crate) mod text;

pub(crate) use self::allocate::expect_write;
pub(crate) use self::fault::{Fault, Parsed, check_version, malformed};
pub(crate) use self::folder::{list_names, user_cache_folder};
pub(crate) use self::lock::FileLock;
pub(crate) use self::source::{OpenFile, OpenFiles, Source, Window};
pub(crate) use self::stamp::Stamp;
