//! One file or folder of a corpus, before it is opened.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::opened::{Opening, Origin, Table};
use super::reading::Reading;
use super::seamless::{self, SeamlessColumns};
use super::{formats, listed, manifest};
use crate::error::Result;
use crate::io::locate;
use crate::progress::Progress;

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

    pub(super) fn new(path: PathBuf, shared: &Arc<Shared>) -> Self {
        Self { name: String::new(), path, kind: Kind::Any(Arc::clone(shared)) }
    }

    /// Names them by the shortest ends of their paths that tell them apart, so that moving the data changes no name.
    pub(crate) fn name_apart(shards: &mut [Self]) {
        let parts = |shard: &Self| -> Vec<String> {
            let parts = shard.path.components().filter(|part| *part != Component::RootDir);
            parts.map(|part| part.as_os_str().to_string_lossy().into()).collect()
        };
        let paths: Vec<_> = shards.iter().map(parts).collect();
        let ends = |len: usize| paths.iter().map(move |parts| &parts[parts.len().saturating_sub(len)..]);
        let distinct = |len: usize| ends(len).collect::<HashSet<_>>().len();
        let most = paths.iter().map(Vec::len).max().unwrap_or(0);
        let len = (1..most).find(|&len| distinct(len) == distinct(most)).unwrap_or(most);
        shards.iter_mut().zip(ends(len)).for_each(|(shard, end)| shard.name = end.join("/"));
    }

    /// Makes its copy or its listing first, if it needs one and has none.
    pub(crate) fn open(&self, opening: &Opening) -> Result<Table> {
        let mut table = self.open_by_kind(opening)?;
        // The work of opening may be called off later.
        let opening = Opening { progress: Progress::default(), ..opening.clone() };
        table.origin = Some(Arc::new((self.clone(), opening)));
        Ok(table)
    }

    fn open_by_kind(&self, opening: &Opening) -> Result<Table> {
        opening.progress.advance(0)?;
        let path = locate(&self.path)?;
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

impl Origin for (Shard, Opening) {
    fn open_again(&self) -> Result<()> {
        self.0.open_by_kind(&self.1).map(drop)
    }

    fn publish_listing(&self, folder: &Path, progress: &Progress) -> Result<Option<PathBuf>> {
        let (Shard { path, kind: Kind::Any(shared), .. }, opening) = self else { return Ok(None) };
        let Some(format) = formats::of(path, shared.reading.format.as_deref())? else { return Ok(None) };
        listed::publish(
            folder,
            path,
            format,
            &shared.reading,
            &Opening { progress: progress.clone(), ..opening.clone() },
        )
    }
}
