//! One file or folder of a corpus, before it is opened.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::opened::{Opening, Table};
use super::reading::Reading;
use super::seamless::{self, SeamlessColumns};
use super::{formats, listed, manifest};
use crate::error::{IoContext, Result};

#[derive(Clone)]
pub(crate) struct Shard {
    name: String,
    path: PathBuf,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Seamless(Arc<SeamlessColumns>),
    Any(Arc<Shared>),
}

/// What the shards of a corpus have in common.
pub(super) struct Shared {
    pub(super) reading: Reading,
    pub(super) has_warned: AtomicBool,
}

impl Shard {
    pub(crate) fn seamless(name: String, path: PathBuf, columns: &Arc<SeamlessColumns>) -> Self {
        Self { name, path, kind: Kind::Seamless(Arc::clone(columns)) }
    }

    pub(super) fn new(name: String, path: PathBuf, shared: &Arc<Shared>) -> Self {
        Self { name, path, kind: Kind::Any(Arc::clone(shared)) }
    }

    /// Makes its copy or its listing first, if it needs one and has none.
    pub(crate) fn open(&self, opening: &Opening) -> Result<Table> {
        opening.progress.advance(0)?;
        let path = std::path::absolute(&self.path).at("read", &self.path)?;
        let Shared { reading, has_warned } = match &self.kind {
            Kind::Seamless(columns) => return seamless::open(&self.name, &path, columns, opening),
            Kind::Any(shared) => &**shared,
        };
        match formats::of(&path, reading.format.as_deref())? {
            Some(format) => listed::open((&self.name, &path), format, reading, opening, has_warned),
            None => manifest::open(&self.name, &path, reading, opening),
        }
    }
}
