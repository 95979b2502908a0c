//! From a recipe to a job.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::{Arc, Once};

use super::fingerprint;
use super::manifest_list::list_manifests;
use super::plan::{Streamed, batching, planned_frames};
use super::recipe::Recipe;
use super::sequence::Tokenizers;
use crate::audio::{AudioReader, Fbank, FbankOptions};
use crate::error::{Error, Result, warn};
use crate::io;
use crate::loader::{
    Blueprint, Catalog, Checked, Common, Defect, Folders, Job, Limits, Record, Rules, Schedule, Source, clip_of,
    open_tables,
};
use crate::output::fbank;
use crate::plan::Batching;
use crate::progress::Progress;
use crate::table::{Cell, Opening, Row, SeamlessColumns, Shard, Table};
use crate::tensor::DType;

const FRAMES_PER_SECOND: f64 = 100.0;
/// A clip that is this much longer than its `duration` may be a recording that the row is a part of.
const LONGER_THAN_ROUNDING: f64 = 0.5;

/// A recipe, and the dtype of its features.
pub(crate) struct SpeechBlueprint(pub(crate) Recipe, pub(crate) DType);

pub(super) struct SpeechRules {
    recipe: Recipe,
    fbank: Fbank,
    batching: Batching,
    pub(super) tokenizers: Arc<Tokenizers>,
    warned_of_a_span: Once,
}

fn limits(recipe: &Recipe, fbank: &Fbank) -> Limits {
    // A clip lasts 10 ms a frame, as upstream counts it at 16 kHz; so 15.01 s of samples pass a limit of 15.
    let seconds = recipe.max_seconds_per_input_audio.unwrap_or(f64::INFINITY);
    let most_frames = (seconds * FRAMES_PER_SECOND + 1e-6) as u32;
    Limits {
        least_samples: fbank.least_samples(1),
        most_samples: fbank.least_samples(u64::from(most_frames) + 1) - 1,
        most_text: recipe.max_tgt_text_tokens_per_sample.unwrap_or(u32::MAX),
        most_units: recipe.max_units_per_sample.unwrap_or(u32::MAX),
    }
}

fn plan_keys(recipe: &Recipe) -> Vec<(&'static str, String)> {
    let keys = serde_json::to_value(recipe).unwrap_or_default();
    let names = "fixed_batch_size max_frames_per_batch max_tgt_text_tokens_per_batch max_batch_size seed shuffle_window mix \
                 mix_weights mix_temperature max_seconds_per_input_audio max_tgt_text_tokens_per_sample max_units_per_sample";
    names.split(' ').map(|name| (name, keys[name].to_string())).collect()
}

impl Blueprint for SpeechBlueprint {
    fn num_threads(&self) -> Option<usize> {
        self.0.num_threads
    }

    fn job(&self, rank: usize, threads: usize, progress: &Progress) -> Result<Job> {
        let (recipe, audio, dtype) = (&self.0, &self.0.audio, self.1);
        recipe.validate()?;
        let (batching, sample_rate, listed) = (batching(recipe)?, audio.sample_rate, list_manifests(recipe)?);
        let root = io::locate_folder(&io::join(".".as_ref(), &audio.audio_root_dir))?;
        let fbank = Fbank::new(&FbankOptions {
            sample_rate,
            num_mel_bins: audio.fbanks_num_mel_bins,
            waveform_scale: audio.fbanks_waveform_scale,
            standardize: audio.fbanks_standardize_audio,
        })?;
        let features = ("fbank".into(), fbank::seamless(fbank.clone(), recipe.fbank_feats_pad_idx, dtype)?);
        let tokenizers = Arc::new(Tokenizers::open(recipe, progress)?);
        let folders = Folders::new(recipe.index_dir.as_deref(), recipe.cache_dir.as_deref())?;

        let columns = Arc::new(SeamlessColumns {
            names: recipe.columns.clone(),
            default_language: recipe.default_lang.clone(),
            units: tokenizers.units.is_some(),
            root,
            format: recipe.format.clone(),
        });
        let source = |(place, (name, _)): (usize, &(String, PathBuf))| Source {
            name: name.clone(),
            tables: place..place + 1,
            weight: recipe.mix_weights.as_ref().and_then(|weights| weights.get(place).copied()),
        };
        let sources = listed.iter().enumerate().map(source).collect();
        let shards: Vec<Shard> = listed.into_iter().map(|(name, path)| Shard::seamless(name, path, &columns)).collect();
        let opening = Opening {
            index_dir: folders.index.clone(),
            portable_index: folders.portable_index.clone(),
            cells: Vec::new(),
            sample_rate,
            progress: progress.clone(),
        };
        let row_settings =
            fingerprint::of_rows(&tokenizers.text, tokenizers.units.as_ref().map(|units| &units.vocabulary), recipe);
        Ok(Job {
            common: Common {
                policy: recipe.policy(),
                batch_ranks: recipe.batch_ranks,
                micro_batches: recipe.micro_batches,
                prefetch_batches: recipe.prefetch_batches.unwrap_or(0),
                folders,
            },
            tables: open_tables(&shards, &opening, rank, threads)?,
            sources,
            sample_rate,
            downmix: audio.channels.into(),
            limits: limits(recipe, &fbank),
            outputs: [features].into_iter().chain(tokenizers.makers()).collect(),
            clip_settings: format!("{sample_rate} {:?} {:?}", recipe.columns, recipe.format),
            item_settings: fingerprint::of_items(&row_settings, audio, dtype),
            row_settings,
            dtype: dtype.to_string(),
            plan_keys: plan_keys(recipe),
            cell_names: ["text", "language", "units"].map(String::from).into(),
            transforms: Default::default(),
            noise: None,
            rules: Box::new(SpeechRules {
                recipe: recipe.clone(),
                fbank,
                batching,
                tokenizers,
                warned_of_a_span: Once::new(),
            }),
        })
    }
}

/// A row whose place in a long recording is in a column that the recipe does not name would get all of the recording.
fn refuse_a_whole_recording(job: &Job, table: &Table, row: &Row, audio: &mut AudioReader) -> Result<()> {
    let (Some(column), Ok(Some(stated))) = (&table.span_hint, &row.duration) else { return Ok(()) };
    let clip = clip_of(row)?;
    let seconds = audio.measure(clip, job.sample_rate)? as f64 / f64::from(job.sample_rate);
    if seconds <= stated + LONGER_THAN_ROUNDING {
        return Ok(());
    }
    let cause = format!(
        "it lasts {seconds:.2} s, and the row's duration is {stated} s; if the row is a segment of it, add \
         `columns: {{offset: {column}}}` to the recipe"
    );
    Err(Error::file(&clip.path, cause))
}

impl Rules for SpeechRules {
    /// They count the closing eos, and not the prefix.
    fn count_tokens(&self, _: &Job, cells: &[Cell], former: &mut Option<Defect>) -> Checked<[u32; 2]> {
        let text = self.tokenizers.planned_text(cells, former)?;
        Ok([text, self.tokenizers.units_of(cells)?.len().saturating_sub(2)].map(|len| len as u32))
    }

    fn read<'a>(
        &self,
        job: &Job,
        table: &Table,
        row: &Row,
        record: &Record,
        audio: &'a mut AudioReader,
    ) -> Result<Cow<'a, [f32]>> {
        refuse_a_whole_recording(job, table, row, audio)?;
        if let (Some(column), Ok(None)) = (&table.span_hint, &row.duration) {
            self.warned_of_a_span.call_once(|| {
                warn(format_args!(
                    "{}: each row gets all of its recording, though there is a column {column:?}; if rows are segments, \
                     add `columns: {{offset: {column}, duration: NAME}}` to the recipe",
                    table.path.display()
                ));
            });
        }
        let planned = self.fbank.least_samples(planned_frames(&self.fbank, record) + 1) - 1;
        let most_samples = match self.batching {
            Batching::Geometric { .. } => planned,
            // No budget depends on the clip's length, so any within the limit will do.
            _ => planned.max(job.limits.most_samples),
        };
        // A hair more, so that rounding cannot refuse a clip of just that length.
        let most_seconds = (most_samples as f64 + 1e-6) / f64::from(job.sample_rate);
        Ok(audio.read(clip_of(row)?, job.sample_rate, job.downmix, most_seconds)?.into())
    }

    fn widths(&self, record: &Record) -> [u64; 3] {
        let units = self.tokenizers.units.as_ref().map_or(0, |_| u64::from(record.units) + 1);
        [self.fbank.frames(record.samples as usize) as u64, u64::from(record.text) + 1, units]
    }

    fn schedule(&self, _: &Job, catalog: &Arc<Catalog>) -> Result<Box<dyn Schedule>> {
        Ok(Box::new(Streamed::new(&self.recipe, &self.fbank, catalog)?))
    }
}
