//! Folders.

use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext, Result};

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
