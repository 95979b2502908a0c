//! Rows of a batch whose clips follow one another in one object, and so take one request.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use super::dataset::Dataset;
use super::rows::Scratch;
use crate::io::{Piece, fetch_together, is_url};
use crate::plan::{Pick, RowRef};
use crate::workers::{lending_core, lock};

/// More would leave most of a batch waiting for one connection.
const MOST: usize = 16;

/// The object, and each row's clip until its job takes it.
type Fetched = (PathBuf, Mutex<Vec<Option<Piece>>>);

/// Rows that follow one another in their table. Whichever job comes first fetches them all.
pub(super) struct Neighbours {
    rows: Vec<RowRef>,
    fetched: OnceLock<Option<Fetched>>,
}

impl Neighbours {
    /// Those of each row that has any.
    pub(super) fn among(dataset: &Dataset, picks: &[Pick]) -> BTreeMap<RowRef, Arc<Self>> {
        let mut found = BTreeMap::new();
        if !dataset.storage.has_read_urls() || dataset.job.transforms.crop.is_some() {
            return found;
        }
        let mut rows: Vec<RowRef> = picks.iter().map(|pick| pick.row).collect();
        rows.sort_unstable();
        rows.dedup();
        let runs = rows.chunk_by(|a, b| a.source == b.source && a.row + 1 == b.row).flat_map(|run| run.chunks(MOST));
        for run in runs.filter(|run| run.len() > 1) {
            let shared = Arc::new(Self { rows: run.into(), fetched: OnceLock::new() });
            found.extend(run.iter().map(|&row| (row, Arc::clone(&shared))));
        }
        found
    }

    /// Hands the clip of `row` to the reader. Where anything is amiss the row is read alone, which then says what.
    pub(super) fn offer(&self, dataset: &Dataset, row: RowRef, scratch: &mut Scratch) {
        if let Some((path, pieces)) = lending_core(|| self.fetched.get_or_init(|| self.fetch(dataset, scratch)))
            && let Some(piece) = lock(pieces).get_mut((row.row - self.rows[0].row) as usize).and_then(Option::take)
        {
            scratch.audio.offer(path, piece);
        }
    }

    fn fetch(&self, dataset: &Dataset, scratch: &mut Scratch) -> Option<Fetched> {
        let (mut object, mut ranges) = (None, Vec::new());
        for &row in &self.rows {
            let line = dataset.read_line(row, scratch).ok()?;
            let clip = dataset.job.tables[row.source as usize].row(&line).ok()?.clip.ok()?;
            if clip.window.is_some() || !is_url(&clip.path) || *object.get_or_insert(clip.path.clone()) != clip.path {
                return None;
            }
            ranges.push((clip.offset, clip.len?));
        }
        let pieces = fetch_together(object.as_ref()?, &ranges).into_iter().map(Some).collect();
        Some((object?, Mutex::new(pieces)))
    }
}
