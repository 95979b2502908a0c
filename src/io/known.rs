//! What a loader has learnt of objects.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::piece::Piece;
use super::stamp::{Object, Stamp};
use crate::digest::digest;

/// Shards come first. Where each clip is an object, this bounds the memory to about 35 MB.
const MOST_VERSIONS: usize = 1 << 20;

/// The names under a prefix, in order.
pub(super) type Names = Arc<Vec<(String, Object)>>;

#[derive(Default)]
pub(super) struct Known {
    /// Digests of each object's name and of the stamp that it had first.
    versions: HashMap<u64, u64>,
    /// Only while tables are being opened, which asks the same again and again.
    pub(super) answers: Option<Answers>,
}

#[derive(Default)]
pub(super) struct Answers {
    /// `None` for what is not there.
    pub(super) objects: HashMap<PathBuf, Option<Object>>,
    pub(super) folders: HashMap<PathBuf, Names>,
    /// Small files that are about to be opened.
    pub(super) contents: HashMap<PathBuf, Piece>,
}

fn short_digest(bytes: &[u8]) -> u64 {
    u128::from_le_bytes(digest([bytes])) as u64
}

impl Known {
    pub(super) fn for_forked_child(&self) -> Self {
        Self { versions: self.versions.clone(), answers: None }
    }

    pub(super) fn has_seen(&self, bare: &Path) -> bool {
        self.versions.contains_key(&short_digest(bare.as_os_str().as_encoded_bytes()))
    }

    /// Whether the object is as it first was; the first time, it is.
    pub(super) fn is_unchanged(&mut self, bare: &Path, stamp: &Stamp) -> bool {
        let (has_room, version) = (self.versions.len() < MOST_VERSIONS, short_digest(bytemuck::bytes_of(stamp)));
        match self.versions.entry(short_digest(bare.as_os_str().as_encoded_bytes())) {
            Entry::Occupied(first) => *first.get() == version,
            Entry::Vacant(none) => {
                has_room.then(|| none.insert(version));
                true
            }
        }
    }
}

impl Answers {
    /// The inner `None` is for what is known not to be there.
    pub(super) fn object(&self, path: &Path) -> Option<Option<Object>> {
        if let Some(answer) = self.objects.get(path) {
            return Some(*answer);
        }
        let (names, name) = (self.folders.get(path.parent()?)?, path.file_name()?.to_str()?);
        let first = names.get(names.partition_point(|(other, _)| other.as_str() < name));
        Some(first.filter(|(found, _)| found == name).map(|(_, object)| *object))
    }
}
