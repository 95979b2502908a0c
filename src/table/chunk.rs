//! A file's lines, a chunk at a time.

use crate::io::{OpenFile, Parsed, Source, malformed};

/// Rows are indexed in chunks of this many bytes: a line belongs to the chunk that it starts in.
pub(super) const CHUNK: u64 = 64 << 10;
pub(super) const LONGEST_LINE: usize = (1 << 24) - 1;
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The lines that start in one chunk.
pub(crate) struct Chunk {
    /// From the chunk's start to the end of its last line.
    bytes: Vec<u8>,
    offset: u64,
    /// The part of `bytes` that is the chunk itself.
    len: usize,
    /// Where in `bytes` the first line starts.
    first: usize,
}

impl Chunk {
    pub(super) fn read(file: &OpenFile, number: u64) -> Parsed<Self> {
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

    pub(crate) fn own_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Each line's offset in the file, and its text without the line end.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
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
