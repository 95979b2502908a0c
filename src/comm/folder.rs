//! Which ranks see the same folder. Equal paths prove nothing: disks can be node-local, and working folders differ.

use std::fs;
use std::path::Path;

use super::group::Group;
use crate::error::{Error, IoContext, Result};
use crate::host::unique_name;
use crate::io::refuse_url;

impl Group {
    /// Creates `folder` on every rank, and returns the lowest rank whose folder is the same as this rank's.
    pub(crate) fn folder_owner(&self, folder: &Path) -> Result<usize> {
        const OPERATION: &str = "probing a folder";
        let created = refuse_url(folder).and_then(|()| fs::create_dir_all(folder).at("create", folder));
        if self.size() == 1 {
            return created.map(|()| 0);
        }
        // Names that nobody has looked up before, so that NFS has no cached answer for them.
        let name = self.on_root(OPERATION, || Ok(unique_name()))?;
        let probe = |rank: usize| folder.join(format!(".probe-{name}-{rank}"));
        let written =
            self.agree(OPERATION, created.and_then(|()| fs::write(probe(self.rank()), "").at("write in", folder)));
        let owner = written.and_then(|()| {
            let owner = (0..self.rank()).find(|&rank| probe(rank).exists()).unwrap_or(self.rank());
            self.barrier_as(OPERATION).map(|()| owner)
        });
        let _ = fs::remove_file(probe(self.rank()));
        owner
    }

    /// Creates `folder`, and fails on every rank unless it is the same folder for all.
    pub(crate) fn expect_shared_folder(&self, folder: &Path) -> Result<()> {
        let shared = match self.folder_owner(folder)? {
            0 => Ok(()),
            _ => {
                let path = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
                Err(Error::file(&path, "this is not the folder that rank 0 sees; name one that all ranks share"))
            }
        };
        self.agree("checking that a folder is shared", shared)
    }
}
