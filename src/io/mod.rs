//! All bytes in and out: files and URLs, outages, locks, and files that appear whole or not at all.

#[cfg(any(feature = "hub", feature = "remote"))]
pub(crate) mod agent;
mod allocate;
pub(crate) mod atomic;
mod disk_cache;
mod fault;
mod fetch;
mod file;
mod folder;
pub(crate) mod keys;
mod known;
mod location;
mod lock;
mod open_files;
mod persist;
mod piece;
#[cfg_attr(feature = "remote", path = "remote/mod.rs")]
#[cfg_attr(not(feature = "remote"), path = "remote/absent.rs")]
mod remote;
mod secrets;
pub(crate) mod section;
mod snapshot;
mod source;
mod stamp;
mod storage;
pub(crate) mod text;
mod tree;
mod under_way;

pub(crate) use self::allocate::expect_write;
pub(crate) use self::fault::{Fault, Parsed, check_version, malformed};
pub(crate) use self::fetch::{fetch_together, read};
pub(crate) use self::file::{OpenFile, Stream, each_block};
pub(crate) use self::folder::{create_shared_folder, is_writable, user_cache_folder};
pub(crate) use self::location::{
    can_be_listed, is_read, is_relative, is_url, join, locate, locate_folder, mended, refuse_url,
};
pub(crate) use self::lock::FileLock;
pub(crate) use self::open_files::{OpenFiles, Use};
pub(crate) use self::persist::was_given_up;
pub(crate) use self::piece::Piece;
pub(crate) use self::snapshot::snapshot;
pub(crate) use self::source::{Source, Window};
pub(crate) use self::stamp::{Kind, Stamp};
pub(crate) use self::storage::{Storage, map_reads};
pub(crate) use self::tree::{exists, is_file, is_folder, list, list_names, list_tree, metadata, read_ahead};
