//! From a table's line to its lengths.

use super::job::{Checked, Job};
use super::record::{Defect, Measure};
use crate::audio::{AudioReader, Clip};
use crate::error::{Error, Result};
use crate::io::OpenFiles;
use crate::table::{Row, Table};

/// What a worker thread keeps from row to row.
#[derive(Default)]
pub(super) struct Scratch {
    pub(super) audio: AudioReader,
    pub(super) tables: OpenFiles,
}

/// The row's clip, or why it names none.
pub(crate) fn clip_of<'a>(row: &'a Row) -> Result<&'a Clip> {
    row.clip.as_ref().map_err(Error::invalid)
}

impl Job {
    /// With the clip's `known` length, no audio is opened. `former` is given what only the first release found wrong.
    pub(super) fn measure(
        &self,
        table: &Table,
        line: &[u8],
        known: Option<u32>,
        former: &mut Option<Defect>,
        scratch: &mut Scratch,
    ) -> Checked<Measure> {
        let row = table.row(line).map_err(|error| (Defect::Cells, error))?;
        let [text, units] = self.rules.count_tokens(self, &row.cells, former).map_err(|(defect, error)| {
            // Nobody can look up a line of a folder or of a shard.
            match table.path != table.text_path && !row.id.is_empty() {
                true => (defect, Error::invalid(format!("row {:?}: {error}", row.id))),
                false => (defect, error),
            }
        })?;
        let (rate, duration) = (self.sample_rate, row.duration.map_err(|error| (Defect::Cells, error))?);
        let of_window = row.clip.as_ref().ok().and_then(|clip| clip.window_len(rate));
        let samples = match (of_window.or(known.map(u64::from)), duration) {
            (Some(samples), _) => samples,
            (None, Some(seconds)) => (seconds * f64::from(rate)).round() as u64,
            (None, None) => {
                let measured = row.clip.and_then(|clip| scratch.audio.measure(&clip, rate));
                let samples = measured.map_err(|error| (Defect::Audio, error))?;
                *former = former.or(scratch.audio.is_new().then_some(Defect::Audio));
                samples
            }
        };
        let stated = duration.is_some() && of_window.is_none();
        Ok(Measure { samples: samples.try_into().unwrap_or(u32::MAX), stated, text, units })
    }

    pub(super) fn output_names(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|(name, _)| name.as_str())
    }
}
