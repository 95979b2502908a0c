//! The schema and count that stand beside a store's headerless file.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Schema;
use crate::error::{Error, Result};
use crate::io::atomic::AtomicFile;
use crate::io::text::read_versioned_json;

pub(crate) const SIDE_FILE_SUFFIX: &str = ".rankwise.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct SideFile {
    format_version: u32,
    pub(super) schema: Schema,
    /// So many were on disk at the last sync. More may have followed.
    pub(super) records: u64,
}

pub(super) fn side_path(store: &Path) -> PathBuf {
    let mut name = store.as_os_str().to_owned();
    name.push(SIDE_FILE_SUFFIX);
    name.into()
}

impl SideFile {
    pub(super) fn read(store: &Path) -> Result<Option<Self>> {
        read_versioned_json(&side_path(store), FORMAT_VERSION)
    }

    pub(super) fn write(store: &Path, schema: &Schema, records: u64) -> Result<()> {
        let side = Self { format_version: FORMAT_VERSION, schema: schema.clone(), records };
        let mut file = AtomicFile::create(&side_path(store))?;
        file.write((serde_json::to_string(&side).map_err(Error::invalid)? + "\n").as_bytes())?;
        file.commit_durably()
    }
}
