//! Which line of a text manifest is its header.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::chunk::{CHUNK, Chunk};
use super::dialect::{Dialect, Lacking};
use super::transcode::Original;
use crate::error::{Error, Result};
use crate::io::{OpenFile, Source};
use crate::progress::Progress;

/// Of the lines that are not blank, so many may be a title.
const MOST_TITLE_LINES: usize = 50;

pub(super) struct Header {
    /// The manifest, or its plain copy.
    pub(super) text_path: PathBuf,
    pub(super) dialect: Dialect,
    /// In JSON lines, that of the first row.
    pub(super) number: u64,
    /// Empty in JSON lines, as `names` is.
    pub(super) text: Vec<u8>,
    pub(super) names: Vec<String>,
    /// Rows start at this offset or later.
    pub(super) first_row: u64,
}

/// A line that is not blank.
struct Line {
    number: u64,
    offset: u64,
    text: Vec<u8>,
}

/// Shows `judge` the first lines of `text` that are not blank, until it gives 0; returns the first that it likes best.
fn best_line(path: &Path, text: &Path, judge: &dyn Fn(&[u8]) -> usize) -> Result<Line> {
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

impl Header {
    pub(super) fn find(
        path: &Path,
        format: Option<&str>,
        lacking: Lacking,
        index_dir: &Path,
        progress: &Progress,
    ) -> Result<Self> {
        let original = Original::new(path, index_dir, progress)?;
        let mut text_path = original.plain_text()?;
        let mut header = best_line(path, &text_path, &|line| Dialect::guess(line, format, lacking).1)?;
        let (dialect, lacking) = Dialect::guess(&header.text, format, lacking);
        let is_title = |line: &[u8]| usize::from(!dialect.could_be_row(line, &header.text));
        let first_row = best_line(path, &text_path, &is_title)?;
        if lacking == 0 && first_row.number < header.number && is_title(&first_row.text) == 0 {
            let cause = format!("this looks like a row, and the header comes after it, in line {}", header.number);
            return Err(Error::line(path, first_row.number, cause));
        }
        if let Dialect::Quoted(separator) = dialect {
            text_path = original.unquoted(&text_path, separator, header.number)?;
            header = best_line(path, &text_path, &|_| 0)?;
        }
        let Line { number, offset, text } = header;
        if text.contains(&0) {
            return Err(Error::line(path, number, "this is not UTF-8 text; UTF-16 needs its byte order mark"));
        }
        if dialect == Dialect::JsonLines {
            // With no header, a line that is not an object is a bad row and no title.
            return Ok(Self { text_path, dialect, number, text: Vec::new(), names: Vec::new(), first_row: 0 });
        }
        let names = dialect.split(&text).map_err(|cause| Error::line(path, number, cause))?;
        let names = names.into_iter().map(Cow::into_owned).collect();
        Ok(Self { text_path, dialect, number, text, names, first_row: offset + 1 })
    }

    /// Whether `line` has these of the header's names, and yet differs from it.
    pub(super) fn differs_from(&self, line: &[u8], places: &[usize]) -> bool {
        let Some(cells) = self.dialect.split(line).ok().filter(|_| !places.is_empty()) else { return false };
        let has = |&place: &usize| cells.iter().any(|cell| is_repeated((cell, &self.names[place])));
        places.iter().all(has) && !self.is_repeated_in(&cells)
    }

    pub(super) fn is_repeated_in(&self, cells: &[Cow<str>]) -> bool {
        cells.len() == self.names.len() && cells.iter().zip(&self.names).all(is_repeated)
    }

    pub(super) fn expect_fields(&self, count: usize) -> Result<()> {
        match count == self.names.len() {
            true => Ok(()),
            false => Err(Error::invalid(format!("it has {count} fields, and the header has {}", self.names.len()))),
        }
    }
}

fn is_repeated((cell, name): (&Cow<str>, &String)) -> bool {
    is_named(cell.trim_matches(['\u{feff}', '"']), name)
}

pub(super) fn is_named(cell: &str, name: &str) -> bool {
    cell.trim().eq_ignore_ascii_case(name.trim())
}

/// The place of the one column that has this name.
pub(super) fn place_of(names: &[String], name: &str) -> Result<Option<usize>> {
    let mut places = (0..names.len()).filter(|&place| is_named(&names[place], name));
    match (places.next(), places.next()) {
        (_, Some(_)) => Err(Error::invalid(format!("two columns are named {name:?}"))),
        (place, None) => Ok(place),
    }
}

/// For a message.
pub(super) fn shown(names: &[String]) -> String {
    format!("{names:?}").chars().take(300).collect()
}
