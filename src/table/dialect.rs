//! How a manifest's cells are written.

use std::borrow::Cow;

use super::row::utf8;
use crate::error::{Error, Result};

/// How far these cells are from being a header; 0 if they are one.
pub(super) type Lacking<'a> = &'a dyn Fn(&[&str]) -> usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dialect {
    /// With no quoting.
    Tabs,
    /// A spreadsheet's: this separator, and quoting.
    Quoted(u8),
    /// There is no header.
    JsonLines,
}

impl Dialect {
    /// Tabs go with quoting only where the header itself is quoted, so that comes last.
    pub(super) const ALL: [Self; 5] =
        [Self::Tabs, Self::Quoted(b','), Self::Quoted(b';'), Self::Quoted(b'\t'), Self::JsonLines];
    pub(super) const FORMATS: [&str; 4] = ["tsv", "quoted_tsv", "csv", "jsonl"];

    /// What `format` calls it.
    pub(super) fn format(self) -> &'static str {
        match self {
            Self::Tabs => "tsv",
            Self::Quoted(b'\t') => "quoted_tsv",
            Self::Quoted(_) => "csv",
            Self::JsonLines => "jsonl",
        }
    }

    /// The dialect of `format` in which `line` is most like a header, and how much it then lacks.
    pub(super) fn guess(line: &[u8], format: Option<&str>, lacking: Lacking) -> (Self, usize) {
        let is_allowed = |dialect: &Self| format.is_none_or(|format| format == dialect.format());
        let is_object =
            line.trim_ascii_start().strip_prefix(b"{").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""));
        if is_object && is_allowed(&Self::JsonLines) {
            return (Self::JsonLines, 0);
        }
        let line = String::from_utf8_lossy(line);
        let judged = |dialect: Self| {
            let cells: Vec<&str> = dialect.rough_cells(&line).into_iter().map(|cell| dialect.bare(cell)).collect();
            (dialect, lacking(&cells))
        };
        let with_header = Self::ALL.into_iter().filter(is_allowed).filter(|dialect| *dialect != Self::JsonLines);
        with_header.map(judged).min_by_key(|&(_, lacking)| lacking).unwrap_or((Self::JsonLines, 0))
    }

    /// A line's cells. A line with quoting is that of the copy, which holds them as a JSON array.
    pub(super) fn split(self, line: &[u8]) -> Result<Vec<Cow<'_, str>>> {
        match self {
            Self::Tabs => Ok(between_tabs(utf8(line)?).collect()),
            _ => serde_json::from_str(utf8(line)?).map_err(Error::invalid),
        }
    }

    /// Spreadsheets use semicolons just where the comma is the decimal mark.
    pub(super) fn has_decimal_comma(self) -> bool {
        self == Self::Quoted(b';')
    }

    /// Whether `line`, taken alone, has the cells that `header` has, and is not just prose with as many commas.
    pub(super) fn could_be_row(self, line: &[u8], header: &[u8]) -> bool {
        let [line, header] = [line, header].map(String::from_utf8_lossy);
        let [cells, names] = [&line, &header].map(|line| self.rough_cells(line));
        let filled = |cells: &[&str]| cells.iter().filter(|cell| !self.bare(cell).is_empty()).count();
        let is_as_wide = |cells: &[&str]| cells.len() >= names.len() && 2 * filled(cells) > filled(&names);
        // Prose has a space after each comma.
        let unspaced: Vec<&str> = cells.iter().copied().filter(|cell| !cell.starts_with(' ')).collect();
        let has_a_clip = cells.iter().any(|cell| is_like_a_clip(self.bare(cell)));
        self != Self::JsonLines && is_as_wide(if has_a_clip { &cells } else { &unspaced })
    }

    /// Cut at every separator, inside quotes too.
    fn rough_cells(self, line: &str) -> Vec<&str> {
        line.split(if let Self::Quoted(mark) = self { char::from(mark) } else { '\t' }).collect()
    }

    fn bare(self, cell: &str) -> &str {
        if self == Self::Tabs { cell.trim() } else { cell.trim().trim_matches('"') }
    }
}

pub(super) fn between_tabs(line: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let ends = memchr::memchr_iter(b'\t', line.as_bytes()).chain([line.len()]);
    ends.scan(0, |start, end| Some(line[std::mem::replace(start, end + 1)..end].into()))
}

/// It ends in an extension, or in one and an offset.
fn is_like_a_clip(cell: &str) -> bool {
    let path = cell.trim_end_matches(|mark: char| mark.is_ascii_digit() || mark == ':');
    let is_extension = |end: &str| (2..=4).contains(&end.len()) && end.bytes().all(|byte| byte.is_ascii_alphabetic());
    path.rsplit_once('.').is_some_and(|(_, end)| is_extension(end))
}
