//! An open Parquet file, and its rows by way of the crate's record reader, which is compiled already for every type.

use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use parquet::bloom_filter::Sbbf;
use parquet::column::page::PageReader;
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length, RowGroupReader, SerializedPageReader};
use parquet::record::reader::{ReaderIter, RowIter, TreeBuilder};
use parquet::schema::types::{SchemaDescPtr, Type};

use super::pages::Chunk;
use super::thrift;
use crate::error::PANICKED;
use crate::io::{Fault, OpenFile, Parsed, Source, Stream, malformed};
use crate::progress::Progress;
use crate::workers::catch;

const MOST_FOOTER_BYTES: u64 = 256 << 20;
const MOST_SCHEMA_DEPTH: usize = 32;
/// Rows that are decoded together. Each keeps its pages in memory, and may be an hour of audio.
const BATCH_ROWS: usize = 4;

/// Runs the crate's code, which panics on some damage.
pub(super) fn guarded<T>(job: impl FnOnce() -> Result<T, ParquetError>) -> Parsed<T> {
    let cause = match catch(|| Ok(job())) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(ParquetError::External(cause))) => match cause.downcast::<Fault>().map_err(|other| other.downcast()) {
            Ok(fault) => return Err(*fault),
            Err(Ok::<Box<std::io::Error>, _>(cause)) if cause.raw_os_error().is_some() => {
                return Err(Fault::Io(*cause));
            }
            Err(Ok(cause)) => cause.to_string(),
            Err(Err(other)) => other.to_string(),
        },
        Ok(Err(error)) => error.to_string(),
        Err(panic) => panic.to_string().replacen(PANICKED, "", 1),
    };
    // Some of its messages quote a whole value.
    malformed(format!("it is damaged: {cause:.200}"))
}

pub(super) struct ParquetFile {
    pub(super) metadata: ParquetMetaData,
    file: Arc<OpenFile>,
}

/// The file as the crate reads it.
struct Chunks(Arc<OpenFile>);

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.len()
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<Stream>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(Stream::new(Arc::clone(&self.0), start)))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<bytes::Bytes, ParquetError> {
        self.0.read(start, len as u64).map_err(|fault| ParquetError::External(Box::new(fault)))
    }
}

impl ParquetFile {
    pub(super) fn open(path: &Path) -> Parsed<Self> {
        let file = OpenFile::open(path)?;
        let end = file.len().saturating_sub(8);
        let len = match file.read(end, file.len() - end)?[..] {
            [a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
            [.., b'P', b'A', b'R', b'E'] => return malformed("it is encrypted; write it again without encryption"),
            _ => return malformed("it does not end as a Parquet file does: it is cut short, or is something else"),
        };
        if len > end.min(MOST_FOOTER_BYTES) {
            return malformed(format!("it states a footer of {len} bytes, which is too long"));
        }
        let footer = file.read(end - len, len)?;
        check_depth(&footer).map_err(|fault| fault.within("its footer cannot be read"))?;
        let metadata = guarded(|| ParquetMetaDataReader::decode_metadata(&footer))?;
        let in_groups: i128 = metadata.row_groups().iter().map(|group| i128::from(group.num_rows())).sum();
        if in_groups != metadata.file_metadata().num_rows().into() {
            return malformed("it is damaged: its row groups do not add up to its count of rows");
        }
        Ok(Self { metadata, file: file.into() })
    }

    pub(super) fn chunk(&self, group: &RowGroupMetaData, place: usize) -> Parsed<Chunk> {
        let Some(column) = group.columns().get(place) else { return malformed("a row group lacks a column") };
        Chunk::open(&self.file, column).map_err(|fault| fault.within(format!("column {}", column.column_path())))
    }

    /// The column at the place `as_ranges`, which is plain, gives its values' ranges.
    pub(super) fn rows(
        &self,
        group: &RowGroupMetaData,
        wanted: &SchemaDescPtr,
        as_ranges: Option<usize>,
        progress: &Progress,
    ) -> Parsed<ReaderIter> {
        let group = Group { file: self, metadata: group, as_ranges, progress };
        guarded(|| TreeBuilder::new().with_batch_size(BATCH_ROWS).as_iter(Arc::clone(wanted), &group))
    }
}

/// The crate follows a schema by recursion, and nothing catches an overflow of the stack.
fn check_depth(footer: &[u8]) -> Parsed<()> {
    let mut children = Vec::new();
    thrift::walk(footer, &mut |ids, number| match (ids, children.last_mut()) {
        ([2], _) => children.push(0),
        ([2, 5], Some(count)) => *count = number as i32,
        _ => {}
    })?;
    let mut still_to_come: Vec<i32> = Vec::new();
    for count in children {
        while still_to_come.pop_if(|left| *left <= 0).is_some() {}
        if let Some(left) = still_to_come.last_mut() {
            *left -= 1;
        }
        still_to_come.push(count);
        if still_to_come.len() > MOST_SCHEMA_DEPTH {
            return malformed("its schema is nested too deeply");
        }
    }
    Ok(())
}

struct Group<'a> {
    file: &'a ParquetFile,
    metadata: &'a RowGroupMetaData,
    as_ranges: Option<usize>,
    progress: &'a Progress,
}

impl RowGroupReader for Group<'_> {
    fn metadata(&self) -> &RowGroupMetaData {
        self.metadata
    }

    fn num_columns(&self) -> usize {
        self.metadata.num_columns()
    }

    fn get_column_page_reader(&self, place: usize) -> Result<Box<dyn PageReader>, ParquetError> {
        let external = |fault: Fault| ParquetError::External(Box::new(fault));
        let chunk = self.file.chunk(self.metadata, place).map_err(external)?;
        if self.as_ranges == Some(place) {
            return chunk.ranges(&self.file.file, self.progress).map_err(external);
        }
        chunk.check_sizes().map_err(external)?;
        let (column, rows) = (self.metadata.column(place), self.metadata.num_rows().try_into()?);
        Ok(Box::new(SerializedPageReader::new(Arc::new(Chunks(Arc::clone(&self.file.file))), column, rows, None)?))
    }

    /// The default would compile every type's decoders once more.
    fn get_column_reader(&self, place: usize) -> Result<ColumnReader, ParquetError> {
        Ok(get_column_reader(self.metadata.column(place).column_descr_ptr(), self.get_column_page_reader(place)?))
    }

    fn get_column_bloom_filter(&self, _: usize) -> Option<&Sbbf> {
        None
    }

    fn get_row_iter(&self, projection: Option<Type>) -> Result<RowIter<'_>, ParquetError> {
        RowIter::from_row_group(projection, self)
    }
}
