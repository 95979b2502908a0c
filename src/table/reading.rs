//! How the user says that a corpus is to be read.

use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reading {
    pub(super) format: Option<String>,
    pub(super) root: Option<PathBuf>,
    /// A cell's name, and the column that holds it. An empty column means that there is no such cell.
    pub(super) columns: BTreeMap<String, String>,
    /// A cell's name, and its value in every row.
    pub(super) set: BTreeMap<String, String>,
}

impl Reading {
    /// Whether `columns` or `set` says anything of this cell.
    pub(super) fn states(&self, cell: &str) -> bool {
        self.columns.contains_key(cell) || self.set.contains_key(cell)
    }

    /// Whether `columns` says that there is no such cell.
    pub(super) fn denies(&self, cell: &str) -> bool {
        self.columns.get(cell).is_some_and(String::is_empty)
    }

    /// Saved states and caches hold a digest of this, so no byte of it may change.
    pub(super) fn identity(&self, format: &str) -> String {
        format!("{format} columns[{}] set[{}]", spelt(&self.columns), spelt(&self.set))
    }
}

pub(super) fn spelt(pairs: &BTreeMap<String, String>) -> String {
    let pair = |(name, value): (&String, &String)| format!("{}:{name}={}:{value}", name.len(), value.len());
    pairs.iter().map(pair).collect::<Vec<_>>().join(",")
}
