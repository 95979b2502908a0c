//! File formats: `torch.save`, the zip archives and pickles inside it, and files that appear whole or not at all.

mod allocate;
pub(crate) mod atomic;
mod cursor;
mod lock;
#[cfg(feature = "hdf5")]
pub(crate) mod npy;
mod pickle;
mod source;
pub(crate) mod text;
pub(crate) mod torch;
pub(crate) mod zip;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use sha2::Digest;

pub(crate) use self::allocate::expect_write;
pub(crate) use self::cursor::Cursor;
pub(crate) use self::lock::FileLock;
pub(crate) use self::source::{OpenFile, OpenFiles, Source};
use crate::error::{Error, IoContext, Result};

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
            Self::Io(cause) => Error::Io { action: "read".into(), path: path.into(), cause },
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// The most that `len` bytes, one of a file's `parts`, may unpack to. Real data reaches about twenty to one.
pub(crate) fn most_inflated(len: u64, parts: usize) -> u64 {
    len.saturating_mul(100).saturating_add((256 << 20) / parts as u64)
}

/// Lower-case hexadecimal.
pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// 128 bits of SHA-256 over `parts`, each framed by its length.
pub(crate) fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> [u8; 16] {
    let mut hasher = sha2::Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    let full = hasher.finalize();
    std::array::from_fn(|index| full[index])
}

/// The names in `folder` that are UTF-8; none if there is no such folder.
pub(crate) fn list_names(folder: &Path) -> Result<Vec<String>> {
    let list = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    match list.at("list", folder) {
        Ok::<Vec<_>, _>(names) => Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect()),
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// `$XDG_CACHE_HOME`, or else `~/.cache`.
pub(crate) fn user_cache_folder() -> Result<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = named.or_else(|| std::env::home_dir().map(|home| home.join(".cache")));
    folder.ok_or_else(|| Error::invalid("there is no cache folder: set HOME or XDG_CACHE_HOME"))
}

/// Refuses what a later release wrote.
pub(crate) fn check_version(found: u64, newest: u32) -> Parsed<()> {
    match (1..=newest.into()).contains(&found) {
        true => Ok(()),
        false => malformed(format!("its format version is {found}, and this release reads 1 to {newest}")),
    }
}
