//! Errors of code that reads bytes, and does not know their file.

use std::fmt::Display;
use std::io;
use std::path::Path;

use crate::error::Error;

/// Why some bytes cannot be read, from code that does not know which file they came from.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    Io(#[from] io::Error),
}

pub(crate) type Parsed<T> = std::result::Result<T, Fault>;

pub(crate) fn malformed<T>(cause: impl Display) -> Parsed<T> {
    Err(Fault::Malformed(cause.to_string()))
}

impl Fault {
    pub(crate) fn within(self, part: impl Display) -> Self {
        match self {
            Self::Malformed(cause) => Self::Malformed(format!("{part}: {cause}")),
            io => io,
        }
    }

    pub(crate) fn in_file(self, path: &Path) -> Error {
        match self {
            Self::Malformed(cause) => Error::file(path, cause),
            Self::Io(cause) => Error::io("read", path, cause),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// Refuses what a later release wrote.
pub(crate) fn check_version(found: u64, newest: u32) -> Parsed<()> {
    match (1..=newest.into()).contains(&found) {
        true => Ok(()),
        false => malformed(format!("its format version is {found}, and this release reads 1 to {newest}")),
    }
}
