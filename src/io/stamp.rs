//! What is known of a file without reading it, and noticing that it has changed.

use std::os::unix::fs::MetadataExt;

use crate::digest::digest;

/// Changes whenever a file does, and sometimes when it does not.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Stamp {
    pub(crate) len: u64,
    times: [i64; 4],
}

impl Stamp {
    pub(super) fn from_metadata(file: &std::fs::Metadata) -> Self {
        Self { len: file.len(), times: [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()] }
    }

    /// Of an object, whose ETag stands for the times.
    pub(super) fn from_version(len: u64, version: impl AsRef<[u8]>) -> Self {
        Self { len, times: bytemuck::cast([digest([version]), [0; 16]]) }
    }

    pub(crate) fn without_times(self) -> Self {
        Self { times: [0; 4], ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    File,
    Folder,
    /// Only a folder's list has these; elsewhere links are followed.
    Link,
    Other,
}

impl From<std::fs::FileType> for Kind {
    fn from(kind: std::fs::FileType) -> Self {
        match (kind.is_file(), kind.is_dir(), kind.is_symlink()) {
            (true, ..) => Self::File,
            (_, true, _) => Self::Folder,
            (.., true) => Self::Link,
            _ => Self::Other,
        }
    }
}

/// An object or a prefix in a bucket. A prefix has no stamp of its own.
pub(super) type Object = Option<Stamp>;

#[derive(Clone, Copy)]
pub(crate) struct Metadata {
    pub(crate) kind: Kind,
    pub(crate) stamp: Stamp,
    /// The same for all names of one file.
    pub(crate) identity: [u64; 2],
}
