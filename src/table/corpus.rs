//! A corpus as the user names it, and its shards.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::reading::Reading;
use super::shard::{Shard, Shared};
use super::{formats, kaldi, pattern, shar};
use crate::error::{Error, Result};
use crate::io::text::suggest;
use crate::io::{self};
use crate::secrets::hidden_path;

/// The cells that mean something whether or not an output reads them.
const COMMON_CELLS: [&str; 10] =
    ["audio", "text", "id", "language", "speaker", "offset", "duration", "end", "channel", "sample_rate"];

/// Rows of audio, read where they lie: a manifest, a folder, or shards.
///
/// In a recipe it is a path, or a map of `path`, `format`, `root`, `columns`, `set` and `weight`.
///
/// ```
/// use rankwise::loader::Corpus;
///
/// let calls = Corpus::new("calls/*.csv").column("offset", "start").column("end", "stop").set("language", "de");
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Corpus {
    pub(super) paths: Vec<PathBuf>,
    pub(super) reading: Reading,
    pub(super) weight: Option<f64>,
}

impl Corpus {
    /// A file, a folder or a URL; or a glob or a range such as `{000..127}.tar`, whose shards are one corpus.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self { paths: vec![path.as_ref().into()], reading: Reading::default(), weight: None }
    }

    /// Adds more shards.
    pub fn and_path(mut self, path: impl AsRef<Path>) -> Self {
        self.paths.push(path.as_ref().into());
        self
    }

    /// Names the format, where name and content cannot tell: `tsv`, `quoted_tsv`, `csv`, `jsonl`, `folder`, `kaldi`,
    /// `lhotse`, `fairseq`, `webdataset`, `nemo_tarred`, `shar` or `parquet`.
    pub fn format(mut self, format: &str) -> Self {
        self.reading.format = Some(format.into());
        self
    }

    /// Says where relative audio paths start.
    pub fn root(mut self, folder: impl AsRef<Path>) -> Self {
        self.reading.root = Some(folder.as_ref().into());
        self
    }

    /// Says that the cell `name` is in the column `source`, with dots for a nested field. An empty `source` says that
    /// there is no such cell.
    pub fn column(mut self, name: &str, source: &str) -> Self {
        self.reading.columns.insert(name.into(), source.into());
        self
    }

    /// Gives the cell `name` this value in every row.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.reading.set.insert(name.into(), value.into());
        self
    }

    /// Its share of an epoch's rows, relative to the other corpora's weights.
    pub fn weight(mut self, weight: f64) -> Self {
        self.weight = Some(weight);
        self
    }

    pub(crate) fn stated_weight(&self) -> Option<f64> {
        self.weight
    }

    /// For messages.
    pub(crate) fn name(&self) -> String {
        let first = self.paths.first().map(|path| hidden_path(path).display().to_string()).unwrap_or_default();
        if self.paths.len() > 1 { format!("{first} and {} more", self.paths.len() - 1) } else { first }
    }

    /// Changes each path, and the root. A command stays as it is.
    pub(crate) fn map_paths(&mut self, change: &mut dyn FnMut(&Path) -> Result<PathBuf>) -> Result<()> {
        let mut change = |path: &Path| if pattern::is_command(path) { Ok(path.to_owned()) } else { change(path) };
        let mut paths = Vec::new();
        for path in &self.paths {
            match (change(path)?, &pattern::joined(path)[..]) {
                (whole, parts) if parts.len() == 1 || whole.exists() => paths.push(whole),
                (_, parts) => paths.extend(parts.iter().map(|part| change(part)).collect::<Result<Vec<_>>>()?),
            }
        }
        (self.paths, self.reading.root) = (paths, self.reading.root.as_deref().map(change).transpose()?);
        Ok(())
    }

    pub(super) fn validate(&self) -> Result<()> {
        let Reading { format, columns, set, .. } = &self.reading;
        format.as_deref().map_or(Ok(()), formats::expect_known)?;
        if self.paths.is_empty() || self.paths.iter().any(|path| path.as_os_str().is_empty()) {
            return Err(Error::invalid("a corpus needs a `path`"));
        }
        if let Some(weight) = self.weight.filter(|weight| !(0.0..f64::INFINITY).contains(weight)) {
            return Err(Error::mismatch("a corpus's weight", "a number from 0", weight));
        }
        if let Some(cell) = set.keys().find(|cell| columns.contains_key(*cell)) {
            return Err(Error::invalid(format!(
                "{cell:?} is both in `columns` and in `set`; remove it from one of them"
            )));
        }
        if set.contains_key("id") || set.contains_key("audio") || self.reading.denies("audio") {
            return Err(Error::invalid(
                "each row has its own id and audio, so `set` cannot give them and audio cannot be turned off; use \
                 `columns` to say which columns hold them",
            ));
        }
        Ok(())
    }

    /// A misspelt cell in `columns` would leave the real one to its default, and so give other text or audio.
    pub(crate) fn expect_cells_among(&self, wanted: &[String]) -> Result<()> {
        let known = || COMMON_CELLS.into_iter().chain(wanted.iter().map(String::as_str));
        match self.reading.columns.keys().find(|cell| known().all(|name| name != *cell)) {
            Some(cell) => Err(Error::invalid(format!(
                "{}: `columns` has the cell {cell:?}, which no output reads{}; write `columns: {{CELL: \
                 YOUR_COLUMN}}`, where the common cells are {}",
                self.name(),
                suggest(cell, known()),
                COMMON_CELLS.join(", "),
            ))),
            None => Ok(()),
        }
    }

    /// At least one, with no names yet. No file is read.
    pub(crate) fn shards(&self) -> Result<Vec<Shard>> {
        self.validate()?;
        let mut paths = Vec::new();
        for stated in &self.paths {
            for path in pattern::expand(stated)? {
                paths.extend(if io::is_folder(&path) { self.shards_in(path)? } else { vec![path] });
            }
        }
        let mut seen = HashSet::new();
        if let Some(twice) = paths.iter().find(|path| !seen.insert(*path)) {
            return Err(Error::file(twice, "it is named twice; to have more of a corpus, give it a `weight`"));
        }
        let absolute = |root: &Path| io::locate_folder(if root == Path::new("") { Path::new(".") } else { root });
        let root = self.reading.root.as_deref().map(absolute).transpose()?;
        let shared = Arc::new(Shared { reading: Reading { root, ..self.reading.clone() }, has_warned: false.into() });
        Ok(paths.into_iter().map(|path| Shard::new(path, &shared)).collect())
    }

    /// Shar's cuts, an audiofolder's metadata, or else the folder itself.
    fn shards_in(&self, folder: PathBuf) -> Result<Vec<PathBuf>> {
        let format = self.reading.format.as_deref();
        let allows = |name: &str| format.is_none_or(|format| format == name);
        let cuts = if allows("shar") { shar::shards(&folder)? } else { Vec::new() };
        if !cuts.is_empty() {
            return Ok(cuts);
        }
        let kinds = ["csv", "jsonl", "parquet"].into_iter().filter(|kind| allows(kind));
        let mut metadata: Vec<_> = kinds.map(|kind| folder.join(format!("metadata.{kind}"))).collect();
        metadata.retain(|path| io::is_file(path));
        match metadata.len() {
            0 => Ok(vec![folder]),
            _ if format.is_none() && kaldi::detects(&folder, None) => Ok(vec![folder]),
            1 => Ok(metadata),
            _ => Err(Error::file(&folder, "it has several files called metadata; name the one to read")),
        }
    }
}
