//! From a blueprint to a dataset that all ranks agree on.

use std::sync::Arc;

use super::catalog::Catalog;
use super::dataset::{Dataset, NoiseSource};
use super::filter::RowCounts;
use super::index::{IndexFile, Indexer, open_indexes};
use super::job::{Blueprint, Job};
use super::noise::NoiseCorpus;
use crate::comm::{Group, Status};
use crate::digest::{digest, hex};
use crate::error::{Error, Result};
use crate::io::Storage;
use crate::timing::Clock;

const TASK: &str = "opening a loader";

impl Dataset {
    /// A collective where `group` is connected.
    pub(super) fn open(blueprint: Arc<dyn Blueprint>, group: &Group) -> Result<Arc<Self>> {
        let storage = group.or_alone().agree(TASK, group.new_storage())?;
        storage.run(|| Self::open_in(&storage, blueprint, group))
    }

    fn open_in(storage: &Arc<Storage>, blueprint: Arc<dyn Blueprint>, whole: &Group) -> Result<Arc<Self>> {
        let (rank, threads, group) = (whole.rank(), whole.worker_threads(blueprint.num_threads()), whole.or_alone());
        let open = move |progress: &_| blueprint.job(rank, threads, progress);
        let job = Arc::new(storage.remembering_answers(|| group.supervise(Status::new(TASK, 0), open))?);
        let indexer = Arc::new(Indexer::new(&job));
        let indexes = open_indexes(&indexer, &group, threads)?;
        let noise = open_noise(storage, &job, whole)?;
        let dataset = group.agree(TASK, Self::of(indexer, indexes, noise, Arc::clone(storage), threads))?;
        let dataset = Arc::new(dataset).as_cached_in(job.common.folders.cache.as_deref(), &group)?;
        let [_, masks] = job.transforms.identity(job.sample_rate);
        if let Err(error) = group.expect_same("the recipe's fingerprint", dataset.origin(0).fingerprint + &masks) {
            // Every rank is here, and all go on to find the source or the key that differs, if one does.
            if matches!(error, Error::Mismatch { .. }) {
                dataset.name_differing_source(&group)?;
                dataset.name_differing_key(&group)?;
            }
            return Err(error);
        }
        group.expect_same("micro_batches", dataset.job.common.micro_batches)?;
        Ok(dataset)
    }

    pub(super) fn of(
        indexer: Arc<Indexer>,
        indexes: Vec<IndexFile>,
        noise: Option<Box<dyn NoiseSource>>,
        storage: Arc<Storage>,
        threads: usize,
    ) -> Result<Self> {
        let (job, data) = (Arc::clone(&indexer.job), hex(&digest(indexes.iter().map(IndexFile::digest))));
        let catalog =
            Arc::new(Catalog::new(indexes, job.limits, job.sources.iter().map(|source| source.tables.clone())));
        let schedule = job.rules.schedule(&job, &catalog)?;
        let [transforms, masks] = job.transforms.identity(job.sample_rate);
        let of_noise = noise.as_ref().map_or(String::new(), |noise| noise.dataset().origin(0).fingerprint);
        let settings = [schedule.settings(), transforms, of_noise].concat();
        Ok(Self {
            fingerprint: format!("{data}-{}", hex(&digest([settings.clone() + &masks]))),
            unmasked_fingerprint: format!("{data}-{}", hex(&digest([settings]))),
            counts: catalog.counts.iter().fold(RowCounts::default(), RowCounts::plus),
            clock: Clock::default(),
            present: None,
            storage,
            job,
            indexer,
            catalog,
            schedule,
            noise,
            threads,
        })
    }

    fn name_differing_key(&self, group: &Group) -> Result<()> {
        let own: Vec<_> = self.job.plan_keys.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
        let all = group.all_gather(&own)?;
        for (rank, theirs) in all.iter().enumerate() {
            if let Some(((key, first), (_, other))) = all[0].iter().zip(theirs).find(|(a, b)| a.0 == b.0 && a.1 != b.1)
            {
                let what = format!(
                    "{key} on rank {rank} (it is part of the recipe's fingerprint, so give every rank the same value)"
                );
                return Err(Error::mismatch(what, format!("rank 0's {first}"), other));
            }
        }
        Ok(())
    }

    fn name_differing_source(&self, group: &Group) -> Result<()> {
        let all = group.all_gather(&self.source_digests().collect::<Vec<_>>())?;
        for (rank, theirs) in all.iter().enumerate() {
            if let Some(((name, ours), (_, other))) = all[0].iter().zip(theirs).find(|(a, b)| a.1 != b.1) {
                let what = format!("the rows of {name} on rank {rank} (the file or its index differs)");
                return Err(Error::mismatch(what, format!("rank 0's {ours}"), other));
            }
        }
        Ok(())
    }
}

fn open_noise(storage: &Arc<Storage>, job: &Job, group: &Group) -> Result<Option<Box<dyn NoiseSource>>> {
    let Some(blueprint) = &job.noise else { return Ok(None) };
    let corpus = NoiseCorpus::new(Dataset::open_in(storage, Arc::clone(blueprint), group)?, group.rank() == 0);
    let corpus = corpus.map_err(|cause| Error::invalid(format!("augment.noise: {cause}")));
    Ok(Some(Box::new(group.or_alone().agree(TASK, corpus)?)))
}
