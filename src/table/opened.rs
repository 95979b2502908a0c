//! A shard that is open: a file of lines, and what makes rows of them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::chunk::{CHUNK, Chunk};
use super::dialect::Dialect;
use super::header::Header;
use super::quoted::first_quoted_cell;
use super::row::{Row, RowParser};
use crate::error::{Error, Result, warn};
use crate::io::{OpenFile, Stamp, exists, is_url, metadata};
use crate::progress::Progress;

/// What opening a shard needs of the loader.
#[derive(Clone)]
pub(crate) struct Opening {
    pub(crate) index_dir: PathBuf,
    /// What `rankwise index` wrote, which is only read.
    pub(crate) portable_index: Option<PathBuf>,
    /// The names that outputs want: common ones, or the format's own, with dots for nested fields. None has to exist.
    pub(crate) cells: Vec<String>,
    pub(crate) sample_rate: u32,
    pub(crate) progress: Progress,
}

/// The shard that a table was opened from.
pub(super) trait Origin: Send + Sync {
    fn open_again(&self) -> Result<()>;

    fn publish_listing(&self, folder: &Path, progress: &Progress) -> Result<Option<PathBuf>>;
}

pub(crate) struct Table {
    /// As the recipe lists it; or the end of its path, long enough to differ from the job's other tables'.
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    /// The file that offsets refer to: `path`, its plain copy, or its listing.
    pub(crate) text_path: PathBuf,
    pub(crate) stamp: Stamp,
    pub(crate) header: Vec<u8>,
    /// Where its relative audio paths start.
    pub(crate) root: PathBuf,
    /// Its format, `columns` and `set`; never a path. Empty for SeamlessM4T's manifests.
    pub(crate) identity: String,
    /// Of SeamlessM4T's manifests alone: an `offset` or `start` column that `columns` does not claim.
    pub(crate) span_hint: Option<String>,
    pub(super) has_cells: Vec<bool>,
    pub(super) cell_names: Vec<String>,
    /// The file beside the index that its audio has been unpacked to.
    pub(super) unpacked: Option<PathBuf>,
    pub(super) origin: Option<Arc<dyn Origin>>,
    parser: Arc<dyn RowParser>,
    /// Rows start at this offset or later.
    first_row: u64,
    /// It is read with no quoting only because its header has none, and no warning has been given yet.
    doubts_quoting: AtomicBool,
}

impl Table {
    /// A table with no header.
    pub(super) fn new(name: &str, path: &Path, text_path: &Path, parser: Arc<dyn RowParser>) -> Result<Self> {
        Ok(Self {
            name: name.into(),
            path: path.into(),
            text_path: text_path.into(),
            stamp: Stamp::of(text_path)?,
            header: Vec::new(),
            root: PathBuf::new(),
            identity: String::new(),
            span_hint: None,
            has_cells: Vec::new(),
            cell_names: Vec::new(),
            unpacked: None,
            origin: None,
            parser,
            first_row: 0,
            doubts_quoting: AtomicBool::new(false),
        })
    }

    pub(super) fn with_header(self, header: &Header, is_format_certain: bool) -> Result<Self> {
        let doubts = header.dialect == Dialect::Tabs && !is_format_certain;
        let table =
            Self { header: header.text.clone(), first_row: header.first_row, doubts_quoting: doubts.into(), ..self };
        // Indexing looks through all chunks, once. The first is looked at in every job.
        if doubts {
            table.read_chunk(0)?;
        }
        Ok(table)
    }

    /// Call it before opening `file`, or when that has failed. If it is one that was made beside the index, and has been
    /// deleted under the job, it is made again. Its name says what it holds, so the index still fits it.
    pub(crate) fn restore(&self, file: &Path) -> Result<()> {
        let is_made = |made: &Path| made.as_os_str() == file.as_os_str() && made != self.path && !is_url(made);
        if !self.unpacked.iter().chain([&self.text_path]).any(|made| is_made(made)) || exists(file) {
            return Ok(());
        }
        self.origin.as_ref().map_or(Ok(()), |origin| origin.open_again())?;
        match exists(file) {
            true => Ok(()),
            false => Err(Error::file(
                &self.path,
                "it has changed since it was indexed, and its earlier rows are gone; start the job again",
            )),
        }
    }

    /// Copies its listing into the portable index in `folder`, if that needs it, and says where.
    pub(crate) fn publish_listing(&self, folder: &Path, progress: &Progress) -> Result<Option<PathBuf>> {
        self.origin.as_ref().map_or(Ok(None), |origin| origin.publish_listing(folder, progress))
    }

    /// The sizes of the first rows' files, which tell two tables of the same text and other audio apart.
    pub(crate) fn first_sizes(&self) -> Result<Vec<Option<u64>>> {
        const ROWS: usize = 8;
        let chunk = self.read_chunk(0)?;
        let rows = chunk.lines().filter(|&(offset, line)| self.is_row(offset, line)).take(ROWS);
        let mut files: Vec<_> = rows.filter_map(|(_, line)| Some(self.row(line).ok()?.clip.ok()?.path)).collect();
        files.dedup();
        Ok(files.iter().map(|file| metadata(file).ok().map(|found| found.stamp.len)).collect())
    }

    pub(crate) fn chunks(&self) -> u64 {
        self.stamp.len.div_ceil(CHUNK)
    }

    pub(crate) fn read_chunk(&self, number: u64) -> Result<Chunk> {
        OpenFile::open(&self.text_path)
            .and_then(|file| Chunk::read(&file, number))
            .inspect(|chunk| self.warn_of_quoting(chunk))
            .map_err(|fault| fault.in_file(&self.path))
    }

    fn warn_of_quoting(&self, chunk: &Chunk) {
        if self.doubts_quoting.load(Relaxed)
            && memchr::memchr(b'"', chunk.own_bytes()).is_some()
            && let Some(cell) = chunk.lines().find_map(|(_, line)| first_quoted_cell(line))
            && self.doubts_quoting.swap(false, Relaxed)
        {
            warn(format_args!(
                "{}: the cell {cell} is quoted as pandas and spreadsheets do it, and its quotes are kept as text; \
                 `format: quoted_tsv` takes them off, and `format: tsv` says that they are text",
                self.path.display()
            ));
        }
    }

    /// Fails where joined files have other columns, since the rows from here on would be misread.
    pub(crate) fn refuse_other_header(&self, chunk: u64, line_in_chunk: u32, line: &[u8]) -> Result<()> {
        if !self.parser.is_other_header(line) {
            return Ok(());
        }
        let lines_of = |number| self.read_chunk(number).map(|chunk| chunk.lines().count() as u64);
        let number = (0..chunk).map(lines_of).sum::<Result<u64>>()? + u64::from(line_in_chunk);
        Err(Error::line(
            &self.path,
            number,
            "this is a second header, with other columns; split the file here, and list the parts as separate \
             manifests",
        ))
    }

    /// Whether this line is a row: neither blank, nor the header or above it, nor marked to be left out.
    pub(crate) fn is_row(&self, offset: u64, line: &[u8]) -> bool {
        offset >= self.first_row && !line.trim_ascii().is_empty() && !self.parser.skips(line)
    }

    pub(crate) fn row<'a>(&'a self, line: &'a [u8]) -> Result<Row<'a>> {
        self.parser.row(line, &self.root)
    }

    /// Whether this table has `Opening::cells[place]` at all.
    pub(crate) fn has_cell(&self, place: usize) -> bool {
        self.has_cells.get(place) == Some(&true)
    }

    /// What a cell that it lacks may have been meant to be.
    pub(crate) fn cell_names(&self) -> Vec<String> {
        self.cell_names.clone()
    }
}
