//! From a table's line to its lengths, and to its values.

use super::item::{Item, Loaded};
use super::job::{Checked, Job};
use super::record::{Defect, Measure, Record};
use crate::audio::{AudioReader, Clip, Downmix};
use crate::error::{Error, Result};
use crate::io::OpenFiles;
use crate::table::{Row, Table};
use crate::tensor::Value;

/// What a worker thread keeps from row to row.
#[derive(Default)]
pub(super) struct Scratch {
    audio: AudioReader,
    pub(super) tables: OpenFiles,
}

/// The row's clip, or why it names none.
pub(crate) fn clip_of<'a>(row: &'a Row) -> Result<&'a Clip> {
    row.clip.as_ref().map_err(Error::invalid)
}

impl Job {
    /// With the clip's `known` length, no audio is opened.
    pub(super) fn measure(
        &self,
        table: &Table,
        line: &[u8],
        known: Option<u32>,
        scratch: &mut Scratch,
    ) -> Checked<Measure> {
        let row = table.row(line).map_err(|error| (Defect::Cells, error))?;
        let [text, units] = self.rules.count_tokens(self, &row.cells).map_err(|(defect, error)| {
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
                row.clip.and_then(|clip| scratch.audio.measure(&clip, rate)).map_err(|error| (Defect::Audio, error))?
            }
        };
        let stated = duration.is_some() && of_window.is_none();
        Ok(Measure { samples: samples.try_into().unwrap_or(u32::MAX), stated, text, units })
    }

    /// Fails only where the line is no row, which the index took it for.
    pub(super) fn load(&self, table: &Table, line: &[u8], record: &Record, scratch: &mut Scratch) -> Result<Loaded> {
        let row = table.row(line)?;
        let id = if row.id.is_empty() { format!("{}:{}", table.name, record.line) } else { row.id.to_string() };
        Ok(match self.values(table, &row, record, &mut scratch.audio) {
            Ok(values) => Loaded::Item(Item { id, values }),
            Err(cause) => Loaded::Failed { id, cause: cause.to_string() },
        })
    }

    fn values(&self, table: &Table, row: &Row, record: &Record, audio: &mut AudioReader) -> Result<Vec<Value>> {
        let (clip, samples) = (clip_of(row)?, self.rules.read(self, table, row, record, audio)?);
        let len = samples.len() as u64 / if self.downmix == Downmix::Stereo { 2 } else { 1 };
        let make = |(name, maker): &(String, Box<dyn crate::output::Maker>)| match maker.samples() {
            range if len < *range.start() => Err(Error::invalid(format!("it is shorter than one frame of {name}"))),
            range if len > *range.end() => Err(Error::invalid(format!("it is too long for {name}"))),
            _ => maker.make(&row.cells, &samples),
        };
        self.outputs.iter().map(make).collect::<Result<_>>().map_err(|cause| Error::file(&clip.path, cause))
    }

    pub(super) fn output_names(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|(name, _)| name.as_str())
    }
}
