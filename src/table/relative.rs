//! Finding where a manifest's relative paths start.
//!
//! Kaldi, Lhotse and fairseq start them at the working folder, which is nearly always one of those above the manifest.
//! Looking there too lets a job start anywhere.

use std::path::{Path, PathBuf};

use super::listing::{Audio, Entry, Listing};
use crate::error::{Error, IoContext, Result};
use crate::io;

/// So many files may be missing before one is found.
const MOST_MISSES: usize = 1_000;
const MOST_MISSED_OBJECTS: usize = 20;

pub(super) struct RootSearch {
    /// Empty once the root is known.
    candidates: Vec<PathBuf>,
    /// The one among them that comes from the working folder alone.
    working: Option<PathBuf>,
    misses: usize,
    first_miss: Option<PathBuf>,
    /// Among absolute paths, a relative one that leads nowhere is only a bad row.
    has_absolute: bool,
}

impl RootSearch {
    /// `prefix` is the folder that the manifest itself states, or is empty.
    pub(super) fn new(listing: &Listing, manifest: &Path, prefix: &str) -> Self {
        let below = |folder: PathBuf| if prefix.is_empty() { folder } else { io::join(&folder, prefix) };
        // Above a bucket or a host there is nothing.
        let is_place = |folder: &&Path| io::is_url(folder) == io::is_url(manifest);
        let (mut candidates, mut working) = (Vec::new(), None);
        if listing.root().is_none() {
            candidates.extend(manifest.ancestors().skip(1).filter(is_place).map(PathBuf::from).map(below));
            candidates.dedup();
            working = std::env::current_dir()
                .ok()
                .map(below)
                .filter(|folder| !candidates.contains(folder) && !io::is_url(manifest));
            candidates.extend(working.clone());
        }
        Self { candidates, working, misses: 0, first_miss: None, has_absolute: false }
    }

    pub(super) fn push(&mut self, listing: &mut Listing, entry: Entry) -> Result<()> {
        if let Audio::File(path) | Audio::Within { path, .. } = &entry.audio
            && !self.candidates.is_empty()
        {
            self.has_absolute |= !io::is_relative(path);
            let most_misses = if io::is_url(listing.path()) { MOST_MISSED_OBJECTS } else { MOST_MISSES };
            if io::is_relative(path) && self.misses < most_misses {
                self.look_for(listing, path)?;
            }
        }
        listing.push(entry)
    }

    fn look_for(&mut self, listing: &mut Listing, path: &Path) -> Result<()> {
        use std::io::ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
        let mut found = Vec::new();
        for folder in &self.candidates {
            match io::metadata(&io::join(folder, path)) {
                Err(error)
                    if matches!(
                        error.kind(),
                        NotFound | NotADirectory | PermissionDenied | InvalidFilename | InvalidInput
                    ) => {}
                // An outage must not decide.
                file => found.push((folder, file.map(|file| file.identity).at("read", &io::join(folder, path))?)),
            }
        }
        let Some(&(root, file)) = found.first() else {
            self.misses += 1;
            self.first_miss.get_or_insert_with(|| path.into());
            return Ok(());
        };
        if let Some((other, _)) = found.iter().find(|other| other.1 != file) {
            let cause =
                format!("{path:?} is both in {root:?} and in {other:?}; set `root` to the folder that is meant");
            return Err(Error::file(listing.path(), cause));
        }
        listing.depends_on(&io::join(root, path))?;
        listing.resolve_from(root);
        if self.working == Some(root.clone()) {
            listing.depends_on_working_folder();
        }
        self.candidates.clear();
        Ok(())
    }

    /// Fails if no file was found, so that no wrong guess is kept with the listing.
    pub(super) fn finish(&self, listing: &Listing) -> Result<()> {
        let first_miss = self.first_miss.as_ref().filter(|_| !self.has_absolute);
        let (Some(path), [nearest, others @ ..]) = (first_miss, &self.candidates[..]) else { return Ok(()) };
        let further =
            if io::is_url(nearest) { " or above it" } else { ", in a folder above it, or in the working folder" };
        let elsewhere = if others.is_empty() { "" } else { further };
        let cause = format!(
            "its audio, such as {path:?}, is not in {nearest:?}{elsewhere}; set `root` to where such paths start"
        );
        Err(Error::file(listing.path(), cause))
    }
}
