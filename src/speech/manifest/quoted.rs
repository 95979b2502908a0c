//! A spreadsheet's rows (RFC 4180), each rewritten as a JSON array on the line where it starts.
//!
//! CSV libraries let an unclosed quote swallow the rows after it in silence. Here that is an error.

use std::io::{BufRead, Read, Write};
use std::path::Path;

use super::LONGEST_LINE;
use super::dialect::Dialect;
use crate::error::{Error, IoContext, Result};

#[derive(Clone, Copy, PartialEq)]
enum Place {
    CellStart,
    Plain,
    InQuotes,
    AfterQuote,
}

/// The lines before `first_line` become blank. Errors name `path`.
pub(super) fn rewrite(
    mut from: impl BufRead,
    separator: u8,
    first_line: u64,
    path: &Path,
    out: &mut dyn Write,
) -> Result<()> {
    let (mut line, mut number, mut start) = (Vec::new(), 0, 1);
    let (mut row, mut cell_start, mut place, mut is_blank) = (Vec::new(), 0, Place::CellStart, true);
    let mut header = Vec::new();
    loop {
        line.clear();
        if from.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line).at("read", path)? == 0 {
            return match place {
                Place::InQuotes => Err(Error::line(path, start, "a quote opens a cell here, and none closes it")),
                _ => Ok(()),
            };
        }
        number += 1;
        let text = if number < first_line { &[][..] } else { &line[..] };
        let text = text.strip_prefix(super::BYTE_ORDER_MARK).filter(|_| number == 1).unwrap_or(text);
        let end = text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
        for &byte in &text[..end] {
            place = match (place, byte) {
                (Place::CellStart | Place::Plain, b'"') if row[cell_start..].iter().all(|&byte| byte == b' ') => {
                    row.truncate(cell_start);
                    Place::InQuotes
                }
                (Place::InQuotes, b'"') => Place::AfterQuote,
                (Place::CellStart | Place::Plain | Place::AfterQuote, _) if byte == separator => {
                    row.extend_from_slice(b"\",\"");
                    cell_start = row.len();
                    Place::CellStart
                }
                (Place::AfterQuote, _) if byte != b'"' => {
                    let cause = format!(
                        "text follows the quote that closes a cell of line {start}; a quote in a cell is written \"\""
                    );
                    return Err(Error::line(path, number, cause));
                }
                _ => {
                    is_blank &= byte.is_ascii_whitespace();
                    push_escaped(&mut row, byte);
                    if matches!(place, Place::InQuotes | Place::AfterQuote) { Place::InQuotes } else { Place::Plain }
                }
            };
        }
        if row.len().max(line.len()) + 5 > LONGEST_LINE {
            return Err(Error::line(path, start, "this row is over 16 MiB long, or a quote in it is not closed"));
        }
        if number == first_line {
            header = text.into();
        } else if number > start && Dialect::Quoted(separator).could_be_row(&text[..end], &header) {
            let cause = format!("a quote opens a cell here, and takes in line {number}, which looks like a row");
            return Err(Error::line(path, start, cause));
        }
        if place == Place::InQuotes {
            push_escaped(&mut row, b'\n');
            continue;
        }
        let parts: &[&[u8]] = if is_blank { &[] } else { &[b"[\"", &row, b"\"]"] };
        let line_ends = std::iter::repeat_n(&b"\n"[..], (number + 1 - start) as usize);
        parts.iter().copied().chain(line_ends).try_for_each(|part| out.write_all(part)).at("write a copy of", path)?;
        row.clear();
        (start, cell_start, place, is_blank) = (number + 1, 0, Place::CellStart, true);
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
