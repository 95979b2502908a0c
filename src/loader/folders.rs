//! Where a job keeps its index, and where it finds what was made for it beforehand.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::digest::{digest, hex};
use crate::error::{Error, Result};
use crate::io::keys::resolve_path;
use crate::io::text::read_versioned_json;
use crate::io::{is_url, locate_folder, user_cache_folder};

/// The file by which a portable index is known, and that holds its version.
pub(super) const PORTABLE_MARK: &str = "rankwise-index";
pub(super) const PORTABLE_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) format_version: u32,
    /// Differs each time that the index is written, so that no host goes on with what it took from an earlier one.
    pub(super) build: String,
}

#[derive(Clone)]
pub(crate) struct Folders {
    pub(crate) index: PathBuf,
    /// What `rankwise index` wrote, which is only read.
    pub(crate) portable_index: Option<PathBuf>,
    pub(crate) cache: Option<PathBuf>,
}

impl Folders {
    /// From the settings `index_dir` and `cache_dir`.
    pub(crate) fn new(index: Option<&Path>, cache: Option<&Path>) -> Result<Self> {
        let resolve = |path: &Path| {
            resolve_path(Path::new(""), path)
                .and_then(|path| if is_url(&path) { locate_folder(&path) } else { Ok(path) })
        };
        let (index, cache) = (index.map(resolve).transpose()?, cache.map(resolve).transpose()?);
        let usual = || user_cache_folder().map(|folder| folder.join("rankwise/index"));
        let Some(index) = index else { return Ok(Self { index: usual()?, portable_index: None, cache }) };
        match read_versioned_json::<Mark>(&index.join(PORTABLE_MARK), PORTABLE_VERSION) {
            Ok(Some(mark)) => {
                let own = usual()?.join(format!("from-{}", hex(&digest([mark.build]))));
                Ok(Self { index: own, portable_index: Some(locate_folder(&index)?), cache })
            }
            Ok(None) if is_url(&index) => {
                Err(Error::file(&index, "there is no index here; make one with `rankwise index`, and copy it here"))
            }
            Err(error) if is_url(&index) || !matches!(error, Error::Io { .. }) => Err(error),
            // Whatever is wrong with the folder is said when it is written in.
            _ => Ok(Self { index, portable_index: None, cache }),
        }
    }
}
