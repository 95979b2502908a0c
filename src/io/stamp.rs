//! Noticing that a file has changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::error::{IoContext, Result};

/// Changes whenever a file does, and sometimes when it does not.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Stamp {
    pub(crate) len: u64,
    times: [i64; 4],
}

impl Stamp {
    pub(crate) fn of(path: &Path) -> Result<Self> {
        Ok(Self::from_metadata(&std::fs::metadata(path).at("read", path)?))
    }

    pub(super) fn from_metadata(file: &std::fs::Metadata) -> Self {
        Self { len: file.len(), times: [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()] }
    }

    pub(crate) fn without_times(self) -> Self {
        Self { times: [0; 4], ..self }
    }
}
