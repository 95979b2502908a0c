//! The first release left out rows that are read now. Its states and caches go on with the rows that they had.

use std::path::Path;
use std::sync::Arc;

use super::dataset::Dataset;
use super::replay::survey;
use crate::comm::Group;
use crate::error::{Result, warn};

impl Dataset {
    /// The same with only the first release's rows; or, if this is that, with all. `None` where they do not differ.
    pub(super) fn counterpart(self: &Arc<Self>) -> Option<Arc<Self>> {
        if self.present.is_some() || self.noise.is_some() {
            return self.present.clone();
        }
        let indexes = &self.catalog.indexes;
        let former: Vec<_> = indexes.iter().zip(&self.job.tables).map(|(index, table)| index.former(table)).collect();
        former.iter().flatten().next()?;
        let indexes =
            former.into_iter().zip(indexes).map(|(former, own)| former.unwrap_or_else(|| own.clone())).collect();
        // Rows that cannot be planned were in no state and no cache.
        let former =
            Self::of(Arc::clone(&self.indexer), indexes, None, Arc::clone(&self.storage), self.threads).ok()?;
        Some(Arc::new(Self { present: Some(Arc::clone(self)), ..former }))
    }

    /// The counterpart, if `cache` holds its batches and none of this one's.
    fn counterpart_in(self: &Arc<Self>, cache: &Path) -> Result<Option<Arc<Self>>> {
        let is_cached = |dataset: &Self| survey(cache, dataset).map(|(ours, _)| ours.is_some());
        match self.counterpart() {
            Some(other) if !is_cached(self)? && is_cached(&other)? => Ok(Some(other)),
            _ => Ok(None),
        }
    }

    /// With the rows that `cache` was written for, on any rank. A collective.
    pub(super) fn as_cached_in(self: Arc<Self>, cache: Option<&Path>, group: &Group) -> Result<Arc<Self>> {
        let (own, cache) = (Arc::clone(&self), cache.map(Path::to_owned));
        let found = match cache {
            Some(cache) => self.storage.run_watched(move || own.counterpart_in(&cache)),
            None => Ok(None),
        };
        let found = group.agree("reading the cache", found)?;
        if !group.all_gather(&found.is_some())?.contains(&true) {
            return Ok(self);
        }
        let former = found.or_else(|| self.counterpart()).unwrap_or(self);
        former.report_former_rows("cache", group);
        Ok(former)
    }

    pub(super) fn report_former_rows(&self, stored: &str, group: &Group) {
        if let (Some(present), 0) = (&self.present, group.rank()) {
            warn(format_args!(
                "the {stored} is from a release that could not read {} of the rows, so they stay left out; a job that \
                 starts without it uses them",
                self.counts.bad() - present.counts.bad()
            ));
        }
    }
}
