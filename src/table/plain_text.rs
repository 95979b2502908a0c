//! A text file's lines, however it was saved: gzip or not, UTF-8 or UTF-16, and with any line ends.

use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use super::chunk::{BYTE_ORDER_MARK, LONGEST_LINE};
use crate::error::{Error, IoContext, Result};
use crate::format::most_inflated;
use crate::io::text::utf8_reader;
use crate::io::{OpenFile, Source, Stream};

const BLOCK: usize = 64 << 10;

/// Read either by blocks or by lines.
pub(super) struct PlainText {
    path: PathBuf,
    source: Box<dyn Read>,
    /// The file can be read by offset as it is: it is neither gzip nor UTF-16, and ends its first line with LF.
    pub(super) is_plain: bool,
    block: Vec<u8>,
    /// How much of `block` has been given as lines.
    used: usize,
    /// Bytes that it may still expand to.
    room: u64,
    line_len: usize,
    has_lone_cr: Option<bool>,
    after_cr: bool,
}

impl PlainText {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = OpenFile::open(path).map_err(|fault| fault.in_file(path))?;
        let (room, mut file, mut start) = (most_inflated(file.len(), 1), Stream::new(file, 0), vec![0; BLOCK]);
        let len = file.read(&mut start).at("read", path)?;
        start.truncate(len);
        let is_gzip = start.starts_with(&[0x1f, 0x8b]);
        let is_utf16 = matches!(start[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        let is_plain = !(is_gzip || is_utf16 || ends_lines_with_cr(&start));
        let whole = Cursor::new(start).chain(file);
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(flate2::read::MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        Ok(Self {
            path: path.into(),
            source: Box::new(utf8_reader(bytes)),
            is_plain,
            block: Vec::new(),
            used: 0,
            room,
            line_len: 0,
            has_lone_cr: None,
            after_cr: false,
        })
    }

    /// UTF-8 whose lines end in LF or CRLF; `None` at the end.
    pub(super) fn next_block(&mut self) -> Result<Option<&[u8]>> {
        let (path, block, after_cr) = (&self.path, &mut self.block, &mut self.after_cr);
        block.clear();
        self.used = 0;
        if self.source.by_ref().take(BLOCK as u64).read_to_end(block).at("read", path)? == 0 {
            return Ok(None);
        }
        if *self.has_lone_cr.get_or_insert_with(|| ends_lines_with_cr(block)) {
            block.retain(|&byte| !(std::mem::replace(after_cr, byte == b'\r') && byte == b'\n'));
            block.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        self.line_len = memchr::memrchr(b'\n', block).map_or(self.line_len + block.len(), |end| block.len() - end);
        self.room = self.room.saturating_sub(block.len() as u64);
        if self.room == 0 {
            return Err(Error::file(path, "it expands beyond the limit of 100 times its size; unpack it first"));
        }
        if self.line_len > LONGEST_LINE {
            return Err(Error::file(path, "a line is over 16 MiB long"));
        }
        Ok(Some(block))
    }

    /// Puts the next line in `line`, with no line end; false at the end.
    pub(super) fn next_line(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        line.clear();
        loop {
            let rest = &self.block[self.used..];
            let end = memchr::memchr(b'\n', rest);
            line.extend_from_slice(&rest[..end.unwrap_or(rest.len())]);
            match end {
                Some(end) => self.used += end + 1,
                None if self.next_block()?.is_some() => continue,
                None if line.is_empty() => return Ok(false),
                None => {}
            }
            while line.pop_if(|byte| *byte == b'\r').is_some() {}
            // Files that were joined keep their marks.
            if line.starts_with(BYTE_ORDER_MARK) {
                line.drain(..BYTE_ORDER_MARK.len());
            }
            return Ok(true);
        }
    }
}

/// The first line that is not blank; if it holds a zero byte and so is no text, perhaps only its start.
pub(super) fn first_line(path: &Path) -> Result<Vec<u8>> {
    let (mut text, mut line) = (PlainText::open(path)?, Vec::new());
    let start = text.next_block()?.unwrap_or_default().trim_ascii_start();
    let start = &start[..memchr::memchr(b'\n', start).unwrap_or(start.len())];
    if start.contains(&0) {
        return Ok(start.into());
    }
    while text.next_line(&mut line)? && line.trim_ascii().is_empty() {}
    Ok(line)
}

fn ends_lines_with_cr(start: &[u8]) -> bool {
    let first_line = start.trim_ascii().split(|&byte| byte == b'\n').next();
    first_line.is_some_and(|line| line.trim_ascii().contains(&b'\r'))
}
