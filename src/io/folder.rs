//! The folders that rankwise keeps its own files in.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// `$XDG_CACHE_HOME`, or else `~/.cache`.
pub(crate) fn user_cache_folder() -> Result<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = named.or_else(|| std::env::home_dir().map(|home| home.join(".cache")));
    folder.ok_or_else(|| Error::invalid("there is no cache folder: set HOME or XDG_CACHE_HOME"))
}

/// Whoever may write in its parent may write in it, whatever this user's umask is.
pub(crate) fn create_shared_folder(folder: &Path) -> io::Result<()> {
    if !folder.is_dir() {
        fs::create_dir_all(folder)?;
        if let Some(parent) = folder.parent().and_then(|parent| parent.metadata().ok()) {
            // Some file systems have no modes.
            let _ = fs::set_permissions(folder, PermissionsExt::from_mode(parent.mode() | 0o700));
        }
    }
    Ok(())
}

pub(crate) fn is_writable(folder: &Path) -> bool {
    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok()
}

/// This user's folder of that `name`, in a `parent` where others may write too.
pub(super) fn private_folder(parent: &Path, name: &str) -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = parent.join(format!("{name}-{user}"));
    fs::create_dir_all(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    match folder.symlink_metadata()? {
        found if found.is_dir() && found.uid() == user => Ok(folder),
        _ => Err(io::Error::other(format!("{} is not this user's folder", folder.display()))),
    }
}
