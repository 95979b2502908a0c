//! A corpus of noise: choosing a stretch of it, and reading that.

use std::sync::{Arc, Mutex};

use super::bad_rows::BadRows;
use super::dataset::{Dataset, NoiseSource};
use super::rows::Scratch;
use super::sound::read_window;
use crate::error::{Error, Result};
use crate::plan::RowRef;
use crate::rng::Stream;
use crate::scope;
use crate::workers::lock;

/// A clip that fails is replaced by the next draw, so many times at most.
const MOST_TRIES: usize = 32;
/// Weights are rounded to so many parts of their sum.
const WEIGHT_PARTS: f64 = (1u64 << 40) as f64;

/// It holds 8 bytes for each row, and no audio.
pub(super) struct NoiseCorpus {
    dataset: Arc<Dataset>,
    bad_rows: Mutex<BadRows>,
    /// Where each source ends, if they are laid end to end by their shares.
    source_ends: Vec<u64>,
    /// The number of each table's first row, and of the row after the last.
    table_starts: Vec<usize>,
    /// Where each row starts, if the kept ones are laid end to end; and where the last ends.
    row_edges: Vec<u64>,
}

impl NoiseCorpus {
    /// With `report`, warns of the rows that the index found bad.
    pub(super) fn new(dataset: Arc<Dataset>, report: bool) -> Result<Self> {
        let bad_rows = Mutex::new(BadRows::new(&dataset, report)?);
        let (catalog, mut table_starts, mut row_edges) = (&dataset.catalog, vec![0], vec![0]);
        for table in 0..catalog.tables() {
            for record in catalog.records(table) {
                let samples = if catalog.keeps(record) { record.samples } else { 0 };
                row_edges.push(row_edges[row_edges.len() - 1] + u64::from(samples));
            }
            table_starts.push(row_edges.len() - 1);
        }
        let (sources, mut weight_so_far) = (&dataset.job.sources, 0.0);
        let heaviest = sources.iter().filter_map(|source| source.weight).fold(0.0, f64::max);
        let source_ends = sources.iter().map(|source| match source.weight {
            Some(weight) => {
                weight_so_far += weight / heaviest / sources.len() as f64;
                (weight_so_far * WEIGHT_PARTS) as u64
            }
            None => row_edges[table_starts[source.tables.end]],
        });
        Ok(Self { source_ends: source_ends.collect(), dataset, bad_rows, table_starts, row_edges })
    }

    fn choose(&self, stream: &mut Stream) -> RowRef {
        let point = stream.below(self.source_ends[self.source_ends.len() - 1]);
        let tables = &self.dataset.job.sources[self.source_ends.partition_point(|&end| end <= point)].tables;
        let [start, end] = [tables.start, tables.end].map(|table| self.row_edges[self.table_starts[table]]);
        let point = start + stream.below(end - start);
        let number = self.row_edges.partition_point(|&edge| edge <= point) - 1;
        let table = self.table_starts.partition_point(|&start| start <= number) - 1;
        RowRef { source: table as u32, row: (number - self.table_starts[table]) as u32 }
    }

    /// The inner error is the row's fault.
    fn read(&self, at: RowRef, len: usize, stream: &mut Stream, scratch: &mut Scratch) -> Result<Result<Vec<f32>>> {
        let (job, record) = (&self.dataset.job, self.dataset.catalog.record(at));
        let (table, line) = (&job.tables[at.source as usize], self.dataset.read_line(at, scratch)?);
        let row = table.row(&line).map_err(|cause| self.dataset.blame(at, cause))?;
        row.clip.as_ref().map_or(Ok(()), |clip| table.restore(&clip.path))?;
        let (spare, phase) = (u64::from(record.samples).saturating_sub(len as u64), stream.next_u64());
        let window = (spare > 0).then(|| (phase % (spare + 1), len as u64));
        Ok(read_window(job, table, &row, record, window, &mut scratch.audio).and_then(|(samples, _)| {
            if samples.is_empty() || !samples.iter().fold(true, |sound, sample| sound & (sample.abs() < 1e20)) {
                return Err(Error::invalid("it has no samples, or one that is not finite or far past full scale"));
            }
            let (found, mut noise) = (samples.len() / job.channels(), Vec::with_capacity(len * job.channels()));
            let first = if found < len { (phase % found as u64) as usize } else { 0 };
            for channel in samples.chunks(found) {
                let end = noise.len() + len;
                let mut rounds = std::iter::once(&channel[first..]).chain(std::iter::repeat(channel));
                while let Some(round) = rounds.next().filter(|_| noise.len() < end) {
                    noise.extend_from_slice(&round[..round.len().min(end - noise.len())]);
                }
            }
            Ok(noise)
        }))
    }
}

impl NoiseSource for NoiseCorpus {
    fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    fn stretch(&self, len: usize, stream: &mut Stream, scratch: &mut Scratch) -> Result<(RowRef, Vec<f32>)> {
        let mut tries = 0;
        loop {
            let row = self.choose(stream);
            let cause = match self.read(row, len, stream, scratch)? {
                Ok(samples) => return Ok((row, samples)),
                Err(cause) if cause.is_for_lack_of_memory() => return Err(self.dataset.blame(row, cause)),
                Err(cause) => format!("as noise: {cause}"),
            };
            scope::check()?;
            lock(&self.bad_rows).record_window(row, &cause)?;
            tries += 1;
            if tries == MOST_TRIES {
                return Err(self.dataset.blame(row, format!("{cause}; and {MOST_TRIES} draws in a row were bad")));
            }
        }
    }
}
