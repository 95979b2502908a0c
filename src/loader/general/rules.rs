//! How the general loader measures a row, and holds a clip to its length.

use std::borrow::Cow;
use std::sync::{Arc, Once};

use super::plan::{Banded, Mix};
use super::settings::Settings;
use crate::audio::AudioReader;
use crate::error::{Result, warn};
use crate::loader::catalog::Catalog;
use crate::loader::job::{Checked, Job, Rules, fitting};
use crate::loader::record::{Defect, Record, TOLERANCE_SECONDS};
use crate::loader::rows::clip_of;
use crate::loader::schedule::Schedule;
use crate::plan::Size;
use crate::table::{Cell, Row, Table};

/// A stated duration is rounded, so a budget counts it as this much longer.
const STATED_SLACK_SECONDS: f64 = 0.05;

pub(super) struct GeneralRules {
    seed: u64,
    shuffle: bool,
    size: Size,
    mix: Mix,
    /// In samples.
    stated_slack: u32,
    warned_of_a_cut: Once,
}

impl GeneralRules {
    pub(super) fn new(settings: &Settings, weights: Option<Vec<f64>>) -> Self {
        let rate = f64::from(settings.sample_rate);
        let budget = || Size::Budget(((settings.batch_seconds.unwrap_or(0.0) * rate + 1e-6) as u64).max(1));
        Self {
            seed: settings.seed,
            shuffle: settings.shuffle,
            size: settings.batch_size.map_or_else(budget, Size::Rows),
            mix: weights.map(Mix::Weights).or(settings.mix_temperature.map(Mix::Temperature)).unwrap_or(Mix::Once),
            stated_slack: (STATED_SLACK_SECONDS * rate) as u32,
            warned_of_a_cut: Once::new(),
        }
    }

    fn planned(&self, record: &Record) -> u32 {
        record.samples.saturating_add(if record.is_stated() { self.stated_slack } else { 0 })
    }
}

impl Rules for GeneralRules {
    fn count_tokens(&self, job: &Job, cells: &[Cell], _: &mut Option<Defect>) -> Checked<[u32; 2]> {
        let mut longest = 0;
        for (_, maker) in &job.outputs {
            longest = longest.max(maker.count_tokens(cells).map_err(|error| (Defect::Text, error))?.unwrap_or(0));
        }
        Ok([longest, 0])
    }

    fn read<'a>(
        &self,
        job: &Job,
        _: &Table,
        row: &Row,
        record: &Record,
        audio: &'a mut AudioReader,
    ) -> Result<Cow<'a, [f32]>> {
        let (clip, rate) = (clip_of(row)?, f64::from(job.sample_rate));
        let expected = f64::from(record.samples) / rate;
        let samples = audio.read(clip, job.sample_rate, job.downmix, expected + TOLERANCE_SECONDS)?;
        let len = samples.len() / job.channels();
        let (found, planned) = (len as f64 / rate, self.planned(record) as usize);
        record.check_length(len as u64, job.sample_rate, &clip.path)?;
        if len > planned && !record.is_stated() {
            return Err(record.wrong_length(len as u64, job.sample_rate, &clip.path));
        }
        // A clip that is too long for an output goes on to be refused, and is not cut to fit.
        let fits = len as u64 <= *job.transforms.sources_of(&fitting(&job.outputs)).end();
        if len <= planned || !fits || matches!(self.size, Size::Rows(_)) {
            return Ok(samples.into());
        }
        self.warned_of_a_cut.call_once(|| {
            warn(format_args!(
                "{} lasts {found:.3} s, and its stated duration is {expected:.3} s; to keep to batch_seconds, such clips \
                 are cut {STATED_SLACK_SECONDS} s past their stated duration",
                clip.path.display(),
            ));
        });
        Ok(samples.chunks(len).flat_map(|channel| &channel[..planned]).copied().collect())
    }

    fn widths(&self, record: &Record) -> [u64; 3] {
        [record.samples.into(), record.text.into(), 0]
    }

    fn schedule(&self, job: &Job, catalog: &Arc<Catalog>) -> Result<Box<dyn Schedule>> {
        let planned = |record: &Record| self.planned(record);
        Ok(Box::new(Banded::new(job, catalog, &planned, self.size, &self.mix, (self.seed, self.shuffle))?))
    }
}
