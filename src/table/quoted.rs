//! A spreadsheet's rows (RFC 4180), each rewritten as a JSON array on the line where it starts.
//!
//! CSV libraries let an unclosed quote swallow the rows after it in silence. Here that is an error.

use std::io::{BufRead, Read};
use std::path::Path;

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};

use super::chunk::{BYTE_ORDER_MARK, LONGEST_LINE};
use super::dialect::Dialect;
use crate::error::{Error, IoContext, Result};

/// A row that is being read, a line at a time.
struct Record {
    parser: csv_core::Reader,
    cell: Vec<u8>,
    /// The cells so far, as a JSON array of strings without its first and last two bytes.
    json: Vec<u8>,
    is_blank: bool,
    in_quotes: bool,
}

impl Record {
    fn new(separator: u8) -> Self {
        let mut parser = ReaderBuilder::new().delimiter(separator).terminator(Terminator::Any(b'\n')).build();
        // An empty line first, so that it takes nothing in the header for a byte order mark.
        parser.read_field(b"\n", &mut [0]);
        Self { parser, cell: Vec::new(), json: Vec::new(), is_blank: true, in_quotes: false }
    }

    /// Takes a line with its LF. False if text follows a closing quote, which the parser lets pass.
    fn add(&mut self, mut line: &[u8]) -> bool {
        self.cell.resize(self.cell.len().max(line.len()), 0);
        loop {
            let spaces = line.iter().take_while(|&&byte| byte == b' ').count();
            let opens = !self.in_quotes && line[spaces..].starts_with(b"\"");
            if opens {
                (line, self.in_quotes) = (&line[spaces..], true);
            }
            let (outcome, read, written) = self.parser.read_field(line, &mut self.cell);
            let cell = &self.cell[..written];
            self.is_blank &= cell.iter().all(u8::is_ascii_whitespace);
            cell.iter().for_each(|&byte| push_escaped(&mut self.json, byte));
            let ReadFieldResult::Field { record_end } = outcome else { return true };
            if std::mem::take(&mut self.in_quotes) {
                // What was read has to be the cell with its quotes doubled, and the closing one.
                let (spelt, quotes) = (&line[usize::from(opens)..read - 1], memchr::memchr_iter(b'"', cell).count());
                if !spelt.ends_with(b"\"") || spelt.len() != cell.len() + quotes + 1 {
                    return false;
                }
            }
            if record_end {
                return true;
            }
            self.json.extend_from_slice(b"\",\"");
            line = &line[read..];
        }
    }
}

/// The lines before `first_line` become blank. Errors name `path`.
pub(super) fn rewrite(
    from: &mut dyn BufRead,
    separator: u8,
    first_line: u64,
    path: &Path,
    write: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (mut record, mut line, mut header) = (Record::new(separator), Vec::new(), Vec::new());
    let (mut number, mut start) = (0, 1);
    loop {
        line.clear();
        let len = Read::take(&mut *from, LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line).at("read", path)?;
        if len == 0 {
            return match record.in_quotes {
                true => Err(Error::line(path, start, "a quote opens a cell here, and none closes it")),
                false => Ok(()),
            };
        }
        number += 1;
        let end = line.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
        line.truncate(if number < first_line { 0 } else { end });
        line.push(b'\n');
        let text = line.strip_prefix(BYTE_ORDER_MARK).filter(|_| number == 1).unwrap_or(&line);
        if !record.add(text) {
            let cause =
                format!("text follows the quote that closes a cell of line {start}; a quote in a cell is written \"\"");
            return Err(Error::line(path, number, cause));
        }
        if record.json.len().max(len) + 5 > LONGEST_LINE {
            return Err(Error::line(path, start, "this row is over 16 MiB long, or a quote in it is not closed"));
        }
        if number == first_line {
            header = text.into();
        } else if number > start && Dialect::Quoted(separator).could_be_row(&text[..text.len() - 1], &header) {
            let cause = format!("a quote opens a cell here, and takes in line {number}, which looks like a row");
            return Err(Error::line(path, start, cause));
        }
        if record.in_quotes {
            continue;
        }
        let parts: &[&[u8]] = if record.is_blank { &[] } else { &[b"[\"", &record.json, b"\"]"] };
        let line_ends = std::iter::repeat_n(&b"\n"[..], (number + 1 - start) as usize);
        parts.iter().copied().chain(line_ends).try_for_each(&mut *write)?;
        record.json.clear();
        (start, record.is_blank) = (number + 1, true);
    }
}

/// Bytes that are not UTF-8 pass, so that they cost their own row alone.
fn push_escaped(row: &mut Vec<u8>, byte: u8) {
    match byte {
        b'"' | b'\\' => row.extend([b'\\', byte]),
        ..0x20 => row.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
        _ => row.push(byte),
    }
}

/// The first cell of a line between tabs that is spelt as pandas spells one with a quote in it, or Excel one
/// with a comma.
pub(super) fn first_quoted_cell(line: &[u8]) -> Option<String> {
    let is_quoted = |cell: &&str| {
        let inside = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        inside.is_some_and(|inside| {
            (inside.contains("\"\"") || inside.contains(',')) && !inside.replace("\"\"", "").contains('"')
        })
    };
    memchr::memchr(b'"', line)?;
    str::from_utf8(line).ok()?.split('\t').find(is_quoted).map(|cell| cell.chars().take(60).collect())
}
