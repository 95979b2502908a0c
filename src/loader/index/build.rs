//! Measuring every row, shared out among ranks and threads.
//!
//! The tables' chunks are dealt out in rounds. After each, the ranks pool their records, and the lowest rank of
//! each distinct index folder appends them to its files; so node-local folders each get the whole index.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::file::{IndexFile, IndexWriter};
use super::indexer::Indexer;
use crate::comm::{Group, Status};
use crate::error::{Error, Result};
use crate::format::Cursor;
use crate::io::{Parsed, Storage, map_reads};
use crate::loader::record::Record;
use crate::loader::rows::Scratch;
use crate::progress::Progress;
use crate::scope;
use crate::workers::{Workers, try_map};

/// Chunks in a round, which bounds the records in memory.
const LEAST_ROUND: usize = 1024;
const ROUND_PER_RANK: usize = 16;
const SLOW_ROW: Duration = Duration::from_micros(500);

/// A table's place in the list, and a chunk's number.
type Task = (usize, u64);

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct ChunkSummary {
    bytes: u32,
    crc: u32,
    lines: u32,
    rows: u32,
}

/// An earlier index of the same table.
enum Known {
    /// For other tokenizers, so only its clips' lengths hold.
    Lengths(IndexFile),
    /// The first release's. Its rows stay as they are, but for those that only a newer release can read: audio that
    /// has merely arrived since would make saved states stale.
    Outdated(IndexFile),
}

fn known_of(indexer: &Indexer, table: usize, progress: &Progress) -> Result<Option<Known>> {
    match indexer.outdated(table, progress)? {
        Some(index) => Ok(Some(Known::Outdated(index))),
        None => Ok(indexer.known_lengths(table, progress)?.map(Known::Lengths)),
    }
}

/// A summary and then the records, whose lines count from the chunk's start.
/// So many `threads` may be doing this at once.
fn measure_chunk(
    indexer: &Indexer,
    (place, number): Task,
    known: Option<&Known>,
    (scratch, threads): (&mut Scratch, usize),
    progress: &Progress,
) -> Result<Vec<u8>> {
    let table = &indexer.job.tables[place];
    let chunk = table.read_chunk(number)?;
    let (mut rows, mut lines) = (Vec::new(), 0);
    for (offset, text) in chunk.lines() {
        lines += 1;
        rows.extend(table.is_row(offset, text).then_some((offset, lines, text)));
    }
    let (known, is_upgrade) = match known {
        Some(Known::Lengths(index)) => (index.records(), false),
        Some(Known::Outdated(index)) => (index.records(), true),
        None => (&[][..], false),
    };
    let measure = |&(offset, line, text): &(u64, u32, &[u8]), scratch: &mut Scratch| {
        let earlier = known.binary_search_by_key(&offset, |record| record.offset).ok().map(|place| known[place]);
        let kept = earlier.filter(|_| is_upgrade).map(|mut record| {
            record.line = line;
            record
        });
        if let Some(kept) = kept.filter(|record| !record.may_be_mended()) {
            return Ok(kept);
        }
        let (samples, mut former) = (earlier.and_then(|record| record.measured_samples()), None);
        let outcome = match indexer.job.measure(table, text, samples, &mut former, scratch) {
            Err((_, cause)) if cause.is_for_lack_of_memory() => return Err(cause),
            outcome => outcome.map_err(|(defect, _)| defect),
        };
        if outcome.is_err() {
            scope::check()?;
            table.refuse_other_header(number, line, text)?;
        }
        if outcome.is_ok() && samples.is_some() {
            former = former.or(earlier.and_then(|record| record.former_defect()));
        }
        let record = Record::new(offset, line, text, outcome).with_former_defect(former);
        progress.advance(0).map(|()| kept.filter(|kept| kept.defect() != former).unwrap_or(record))
    };
    let (storage, mut records) = (Storage::current(), Vec::with_capacity(rows.len()));
    for (done, row) in rows.iter().enumerate() {
        let began = Instant::now();
        records.push(measure(row, scratch)?);
        // Rows that open their clips on slow storage do so together.
        if storage.as_ref().is_some_and(|storage| storage.is_slow()) && began.elapsed() > SLOW_ROW {
            let rest = &rows[done + 1..];
            records.extend(map_reads((1, threads), rest.len(), |row| measure(&rest[row], &mut Scratch::default()))?);
            break;
        }
    }
    let own = chunk.own_bytes();
    let summary =
        ChunkSummary { bytes: own.len() as u32, crc: crc32fast::hash(own), lines, rows: records.len() as u32 };
    Ok([bytemuck::bytes_of(&summary), bytemuck::cast_slice(&records)].concat())
}

fn read_chunk(part: &mut Cursor) -> Parsed<(ChunkSummary, Vec<Record>)> {
    let summary: ChunkSummary = part.read()?;
    Ok((summary, bytemuck::pod_collect_to_vec(part.take(summary.rows as usize * size_of::<Record>())?)))
}

/// The index that is being written.
struct Growing {
    writer: IndexWriter,
    manifest_crc: crc32fast::Hasher,
    lines: u32,
}

fn append(indexer: &Indexer, round: &[Task], parts: &[Vec<u8>], growing: &mut Option<Growing>) -> Result<()> {
    let mut parts: Vec<Cursor> = parts.iter().map(|part| Cursor::new(part)).collect();
    for (&(place, number), rank) in round.iter().zip((0..parts.len()).cycle()) {
        let table = &indexer.job.tables[place];
        let mut index = match growing.take() {
            Some(index) => index,
            None => {
                let writer = IndexWriter::create(&indexer.paths[place], table)?;
                Growing { writer, manifest_crc: crc32fast::Hasher::new(), lines: 0 }
            }
        };
        let (summary, mut records) = read_chunk(&mut parts[rank]).map_err(Error::invalid)?;
        let too_long = || Error::file(&table.path, "it has 2^32 lines or more; split it");
        let lines_before = index.lines;
        index.lines = lines_before.checked_add(summary.lines).ok_or_else(too_long)?;
        records.iter_mut().for_each(|record| record.line += lines_before);
        index.writer.append(&records)?;
        index.manifest_crc.combine(&crc32fast::Hasher::new_with_initial_len(summary.crc, summary.bytes.into()));
        if number + 1 >= table.chunks() {
            index.writer.finish(index.manifest_crc.finalize())?;
            indexer.note_lengths(place);
        } else {
            *growing = Some(index);
        }
    }
    Ok(())
}

/// Builds the indexes of the tables at the places `stale`. Every rank has the same list, and the same sizes.
pub(super) fn build(indexer: &Arc<Indexer>, stale: &[usize], group: &Group, threads: usize) -> Result<()> {
    const TASK: &str = "indexing";
    let folder = &indexer.job.common.folders.index;
    let writes = group.folder_owner(folder)? == group.rank();
    let (shared, wanted) = (Arc::clone(indexer), stale.to_vec());
    let known = Arc::new(group.supervise(Status::new(TASK, 0), move |progress| {
        let found = try_map(threads, wanted.len(), |turn| known_of(&shared, wanted[turn], progress))?;
        Ok(wanted.into_iter().zip(found).filter_map(|(table, index)| Some((table, index?))).collect::<BTreeMap<_, _>>())
    })?);
    // An empty table needs an index too.
    let chunks = |&place: &usize| (0..indexer.job.tables[place].chunks().max(1)).map(move |number| (place, number));
    let tasks: Vec<Task> = stale.iter().flat_map(chunks).collect();
    let (mut status, mut growing) = (Status::new(TASK, tasks.len() as u64), None);
    for round in tasks.chunks(LEAST_ROUND.max(ROUND_PER_RANK * group.size())) {
        let own: Vec<Task> = round.iter().copied().skip(group.rank()).step_by(group.size()).collect();
        let (shared, known) = (Arc::clone(indexer), Arc::clone(&known));
        let own = group.supervise(status, move |progress| {
            let jobs = own.into_iter().map(|task| {
                let (indexer, known, progress) = (Arc::clone(&shared), Arc::clone(&known), progress.clone());
                move |scratch: &mut Scratch| {
                    measure_chunk(&indexer, task, known.get(&task.0), (scratch, 4 * threads), &progress)
                }
            });
            let (workers, mut records) = (Workers::new(threads)?, Vec::new());
            for chunk in workers.in_order(4 * threads, jobs) {
                records.extend(chunk?);
                progress.advance(1)?;
            }
            Ok(records)
        })?;
        let parts = group.all_gather_bytes(&own)?;
        group.agree(TASK, if writes { append(indexer, round, &parts, &mut growing) } else { Ok(()) })?;
        status.done += round.len() as u64;
    }
    Ok(())
}
