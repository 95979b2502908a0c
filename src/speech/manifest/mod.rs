//! Manifests: which there are, and their lines.

mod columns;
mod dialect;
mod json_lines;
mod list;
mod quoted;
mod transcode;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(super) use self::columns::{Cells, Columns, Wanted};
use self::dialect::{Dialect, MOST_TITLE_LINES};
pub(super) use self::list::{Listed, list_manifests};
use crate::comm::Progress;
use crate::error::{Error, IoContext, Result};
use crate::format::{OpenFile, Parsed, Source, malformed};

/// Rows are indexed in chunks of this many bytes: a line belongs to the chunk that it starts in.
pub(super) const CHUNK: u64 = 64 << 10;
pub(super) const LONGEST_LINE: usize = (1 << 24) - 1;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Changes whenever a file does, and sometimes when it does not.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Stamp {
    pub(super) len: u64,
    times: [i64; 4],
}

impl Stamp {
    pub(super) fn of(path: &Path) -> Result<Self> {
        let file = std::fs::metadata(path).at("read", path)?;
        Ok(Self { len: file.len(), times: [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()] })
    }

    pub(super) fn without_times(self) -> Self {
        Self { times: [0; 4], ..self }
    }
}

pub(super) struct Manifest {
    /// As the recipe lists it.
    pub(super) name: String,
    pub(super) path: PathBuf,
    /// The file that offsets refer to: `path`, or its plain copy.
    pub(super) text_path: PathBuf,
    pub(super) stamp: Stamp,
    pub(super) columns: Columns,
    pub(super) header: Vec<u8>,
    /// Rows start at this offset or later.
    first_row: u64,
}

/// The lines that start in one chunk.
pub(super) struct Chunk {
    /// From the chunk's start to the end of its last line.
    bytes: Vec<u8>,
    offset: u64,
    /// The part of `bytes` that is the chunk itself.
    len: usize,
    /// Where in `bytes` the first line starts.
    first: usize,
}

impl Chunk {
    fn read(file: &OpenFile, number: u64) -> Parsed<Self> {
        let offset = number * CHUNK;
        let read = |offset: u64, len: u64| file.read(offset, len.min(file.len().saturating_sub(offset)));
        let mut bytes = read(offset, CHUNK)?.to_vec();
        let len = bytes.len();
        let first = match offset {
            0 if bytes.starts_with(BYTE_ORDER_MARK) => BYTE_ORDER_MARK.len(),
            _ if offset == 0 || read(offset - 1, 1)? == "\n" => 0,
            _ => memchr::memchr(b'\n', &bytes).map_or(len, |end| end + 1),
        };
        let last_start = memchr::memrchr(b'\n', &bytes).map_or(0, |end| end + 1);
        while first < len && !bytes.ends_with(b"\n") && offset + (bytes.len() as u64) < file.len() {
            let more = read(offset + bytes.len() as u64, 4096.max((bytes.len() - len) as u64))?;
            bytes.extend_from_slice(&more[..memchr::memchr(b'\n', &more).map_or(more.len(), |end| end + 1)]);
            if bytes.len() - last_start > LONGEST_LINE {
                return malformed(format!("the line at byte {} is over 16 MiB long", offset + last_start as u64));
            }
        }
        Ok(Self { bytes, offset, len, first })
    }

    pub(super) fn own_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Each line's offset in the file, and its text without the line end.
    pub(super) fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut start = self.first;
        std::iter::from_fn(move || {
            let rest = self.bytes.get(start..).filter(|_| start < self.len)?;
            let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
            let offset = self.offset + start as u64;
            start += line.len() + 1;
            Some((offset, &line[..line.iter().rposition(|&byte| byte != b'\r').map_or(0, |last| last + 1)]))
        })
    }
}

/// A line that is not blank.
struct Line {
    number: u64,
    offset: u64,
    text: Vec<u8>,
}

/// Shows `judge` the first lines of `text` that are not blank, until it gives 0; returns the first that it likes best.
fn best_line(path: &Path, text: &Path, judge: impl Fn(&[u8]) -> usize) -> Result<Line> {
    let file = OpenFile::open(text).map_err(|fault| fault.in_file(path))?;
    let (mut best, mut number, mut seen) = (None::<(usize, Line)>, 0, 0);
    'search: for chunk in 0..file.len().div_ceil(CHUNK) {
        for (offset, text) in Chunk::read(&file, chunk).map_err(|fault| fault.in_file(path))?.lines() {
            number += 1;
            // A spreadsheet's empty row is separators alone.
            if text.iter().all(|byte| b" \t,;".contains(byte)) {
                continue;
            }
            let faults = judge(text);
            if best.as_ref().is_none_or(|(least, _)| faults < *least) {
                best = Some((faults, Line { number, offset, text: text.into() }));
            }
            seen += 1;
            if faults == 0 || seen > MOST_TITLE_LINES {
                break 'search;
            }
        }
    }
    best.map(|(_, line)| line)
        .ok_or_else(|| Error::file(path, "it is empty; a manifest starts with a line of column names"))
}

impl Manifest {
    pub(super) fn open((name, path): Listed, wanted: Wanted, index_dir: &Path, progress: &Progress) -> Result<Self> {
        let path = std::path::absolute(&path).at("read", &path)?;
        let original = transcode::Original::new(&path, index_dir, progress)?;
        let mut text_path = original.plain_text()?;
        let mut header = best_line(&path, &text_path, |line| Dialect::guess(line, wanted).1)?;
        let (dialect, lacking) = Dialect::guess(&header.text, wanted);
        let is_title = |line: &[u8]| usize::from(!dialect.could_be_row(line, &header.text));
        let first_row = best_line(&path, &text_path, is_title)?;
        if lacking == 0 && first_row.number < header.number && is_title(&first_row.text) == 0 {
            let cause = format!("this looks like a row, and the header comes after it, in line {}", header.number);
            return Err(Error::line(&path, first_row.number, cause));
        }
        if let Dialect::Quoted(separator) = dialect {
            text_path = original.unquoted(&text_path, separator, header.number)?;
            header = best_line(&path, &text_path, |_| 0)?;
        }
        let columns = match dialect {
            _ if header.text.contains(&0) => {
                Err(Error::invalid("this is not UTF-8 text; UTF-16 needs its byte order mark"))
            }
            Dialect::Tabs => Columns::tabs(&header.text, wanted),
            Dialect::Quoted(separator) => Columns::arrays(&header.text, separator, wanted),
            Dialect::JsonLines => Ok(Columns::objects(wanted)),
        };
        let columns = columns.map_err(|cause| Error::line(&path, header.number, cause))?;
        // With no header, a line that is not an object is a bad row and no title.
        let (header, first_row) =
            if dialect == Dialect::JsonLines { (Vec::new(), 0) } else { (header.text, header.offset + 1) };
        Ok(Self { name, stamp: Stamp::of(&text_path)?, path, text_path, columns, header, first_row })
    }

    pub(super) fn chunks(&self) -> u64 {
        self.stamp.len.div_ceil(CHUNK)
    }

    pub(super) fn read_chunk(&self, number: u64) -> Result<Chunk> {
        OpenFile::open(&self.text_path)
            .and_then(|file| Chunk::read(&file, number))
            .map_err(|fault| fault.in_file(&self.path))
    }

    /// Fails where joined files have other columns, since the rows from here on would be misread.
    pub(super) fn refuse_other_header(&self, chunk: u64, line_in_chunk: u32, line: &[u8]) -> Result<()> {
        if !self.columns.is_other_header(&self.header, line) {
            return Ok(());
        }
        let lines_of = |number| self.read_chunk(number).map(|chunk| chunk.lines().count() as u64);
        let number = (0..chunk).map(lines_of).sum::<Result<u64>>()? + u64::from(line_in_chunk);
        Err(Error::line(&self.path, number, "this is a second header, with other columns; list the files apart"))
    }

    /// Whether this line is a row: neither blank, nor the header or above it.
    pub(super) fn is_row(&self, offset: u64, line: &[u8]) -> bool {
        offset >= self.first_row && !line.trim_ascii().is_empty()
    }
}
