//! From settings to a job.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::rules::GeneralRules;
use super::settings::{Channels, Settings};
use crate::audio::Downmix;
use crate::error::{Error, Result, warn};
use crate::io::text::suggest;
use crate::loader::filter::Limits;
use crate::loader::folders::Folders;
use crate::loader::job::{Blueprint, Common, Job, Source, fitting, noise_cache, open_tables};
use crate::output::{Context, Maker, Noise, Offset, Output, Transforms, WantedCells};
use crate::progress::Progress;
use crate::table::{Opening, Shard, Table};

type Makers = Vec<(String, Box<dyn Maker>)>;

impl Settings {
    fn makers(&self, cells: &mut WantedCells) -> Result<Makers> {
        let usual = BTreeMap::from([
            ("audio".into(), Output::Waveform(Default::default())),
            ("text".into(), Output::Column(Default::default())),
        ]);
        let context = Context { sample_rate: self.sample_rate, stereo: self.channels == Channels::Stereo };
        let make = |(name, output): (&String, &Output)| match output.maker(name, &context, cells) {
            Ok(maker) => Ok((name.clone(), maker)),
            Err(error @ (Error::Io { .. } | Error::File { .. })) => Err(error),
            Err(cause) => Err(Error::invalid(format!("output {name}: {cause}"))),
        };
        let offset = self.crop_seconds.map(|_| Ok((Offset::NAME.into(), Box::new(Offset) as _)));
        if self.outputs.is_empty() { &usual } else { &self.outputs }.iter().map(make).chain(offset).collect()
    }

    fn transforms(&self, outputs: &Makers) -> Result<Transforms> {
        let crop = self.crop_seconds.map(|seconds| (seconds * f64::from(self.sample_rate)).round() as u64);
        let transforms = Transforms { seed: self.seed, crop, crops: self.crops, augment: self.augment.clone() };
        let least = *transforms.sources_of(&fitting(outputs)).start();
        match crop.filter(|&crop| crop < least) {
            Some(crop) => Err(Error::mismatch("crop_seconds", format!("at least {least} samples"), crop)),
            None => Ok(transforms),
        }
    }

    /// Noise is read as a corpus of its own would be.
    fn of_noise(&self, noise: &Noise) -> Arc<dyn Blueprint> {
        Arc::new(Self {
            data: noise.data.clone(),
            outputs: BTreeMap::from([("audio".into(), Output::Waveform(Default::default()))]),
            batch_size: Some(1),
            sample_rate: self.sample_rate,
            channels: self.channels,
            on_bad_row: self.on_bad_row,
            max_bad_fraction: self.max_bad_fraction,
            num_threads: self.num_threads,
            index_dir: self.index_dir.clone(),
            cache_dir: self.cache_dir.as_deref().map(noise_cache),
            ..Self::default()
        })
    }

    fn limits(&self, outputs: &Makers, transforms: &Transforms) -> Limits {
        // A hair more, so that rounding cannot leave out a clip of just that length.
        let rate = f64::from(self.sample_rate);
        let least = self.min_seconds.map_or(1, |seconds| (seconds * rate - 1e-6).ceil() as u64);
        let most = self.max_seconds.map_or(u64::MAX, |seconds| (seconds * rate + 1e-6) as u64);
        let sources = transforms.sources_of(&fitting(outputs));
        Limits {
            least_samples: least.max(1).max(*sources.start()),
            // An index holds `u32::MAX` for any length from there on, and for too many tokens.
            most_samples: most.min(u64::from(u32::MAX - 1)).min(*sources.end()),
            most_text: u32::MAX - 1,
            most_units: u32::MAX,
        }
    }

    fn plan_keys(&self, limits: &Limits) -> Vec<(&'static str, String)> {
        let shown = |value: Option<f64>| value.map_or("off".into(), |value| value.to_string());
        let seconds = |samples: u64| {
            shown((samples < u64::from(u32::MAX - 1)).then(|| samples as f64 / f64::from(self.sample_rate)))
        };
        let weights: Vec<_> = self.data.iter().map(|corpus| shown(corpus.stated_weight())).collect();
        vec![
            ("batch_size", shown(self.batch_size.map(|rows| rows as f64))),
            ("batch_seconds", shown(self.batch_seconds)),
            ("min_seconds", seconds(limits.least_samples)),
            ("max_seconds", seconds(limits.most_samples)),
            ("sample_rate", self.sample_rate.to_string()),
            ("shuffle", self.shuffle.to_string()),
            ("seed", self.seed.to_string()),
            ("weights", weights.join(" ")),
            ("mix_temperature", shown(self.mix_temperature)),
        ]
    }
}

/// A misspelt column would otherwise be `None` in every row.
fn check_cells(cells: &[String], tables: &[Table]) -> Result<()> {
    match (0..cells.len()).find(|&place| !tables.iter().any(|table| table.has_cell(place))) {
        Some(place) => {
            let (name, known) = (&cells[place], tables[0].cell_names());
            let nearest = suggest(name, known.iter().map(String::as_str));
            let cause = format!(
                "an output needs the column {name:?}, which is not there{nearest}; remove that output, or say which \
                 column to use, as in `columns: {{{name}: COLUMN}}`"
            );
            Err(Error::file(&tables[0].path, cause))
        }
        None => Ok(()),
    }
}

impl Blueprint for Settings {
    fn num_threads(&self) -> Option<usize> {
        self.num_threads
    }

    fn job(&self, rank: usize, threads: usize, progress: &Progress) -> Result<Job> {
        let mut settings = self.clone();
        settings.validate().and_then(|()| settings.resolve_paths(Path::new("")))?;
        let folders = Folders::new(self.index_dir.as_deref(), self.cache_dir.as_deref())?;
        let mut cells = WantedCells::default();
        let mut outputs = settings.makers(&mut cells)?;
        let transforms = self.transforms(&outputs)?;

        let has_weights = self.data.iter().any(|corpus| corpus.stated_weight().is_some());
        let weights = self.data.iter().map(|corpus| corpus.stated_weight().unwrap_or(1.0));
        let weights: Option<Vec<f64>> = has_weights.then(|| weights.collect());
        let (mut shards, mut sources) = (Vec::new(), Vec::new());
        for (place, corpus) in settings.data.iter().enumerate() {
            let first = shards.len();
            corpus.expect_cells_among(&cells.0)?;
            shards.extend(corpus.shards()?);
            let weight = weights.as_ref().map(|weights| weights[place]);
            sources.push(Source { name: corpus.name(), tables: first..shards.len(), weight });
        }
        Shard::name_apart(&mut shards);
        let (sample_rate, progress) = (self.sample_rate, progress.clone());
        let opening = Opening {
            index_dir: folders.index.clone(),
            portable_index: folders.portable_index.clone(),
            cells: cells.0,
            sample_rate,
            progress,
        };
        let tables = open_tables(&shards, &opening, rank, threads)?;
        if self.outputs.is_empty() {
            let has_text = |source: &&Source| tables[source.tables.clone()].iter().any(|table| table.has_cell(0));
            if let Some(source) = sources.iter().find(|source| !has_text(source)) {
                outputs.retain(|(name, _)| name != "text");
                if rank == 0 && sources.iter().any(|source| has_text(&source)) {
                    warn(format_args!(
                        "{} has no text, so batches hold none for the other corpora either; if it has a column of \
                         text, name that with `columns: {{text: COLUMN}}`",
                        source.name
                    ));
                }
            }
        } else {
            check_cells(&opening.cells, &tables)?;
        }

        let clip_settings = format!("loader 1 at {sample_rate} Hz\n");
        let counted = outputs.iter().filter_map(|(_, maker)| maker.counting_identity());
        let row_settings = counted.fold(clip_settings.clone(), |all, one| all + &one + "\n");
        let (downmix, channels) = match self.channels {
            Channels::Mean => (Downmix::Mean, "mean"),
            Channels::First => (Downmix::First, "first"),
            Channels::Stereo => (Downmix::Stereo, "2"),
        };
        let made = outputs.iter().map(|(name, maker)| format!("{name}: {}\n", maker.identity()));
        let read = tables.iter().map(|table| format!("{}\n", table.identity));
        let limits = self.limits(&outputs, &transforms);
        Ok(Job {
            common: Common {
                policy: self.policy(),
                batch_ranks: self.batch_ranks,
                micro_batches: self.micro_batches,
                prefetch_batches: self.prefetch_batches,
                folders,
            },
            item_settings: [format!("{clip_settings}channels {channels}\n")]
                .into_iter()
                .chain(made)
                .chain(read)
                .collect(),
            clip_settings,
            row_settings,
            dtype: "each output's dtype".into(),
            plan_keys: [self.plan_keys(&limits), transforms.keys(sample_rate)].concat(),
            noise: self.augment.noise.as_ref().map(|noise| self.of_noise(noise)),
            cell_names: opening.cells,
            transforms,
            rules: Box::new(GeneralRules::new(self, weights)),
            tables,
            sources,
            sample_rate,
            downmix,
            limits,
            outputs,
        })
    }
}
