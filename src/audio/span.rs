//! A range of an open file. It is read, never mapped: a mapped file that shrinks, or whose server fails, kills the
//! process.

use std::io;

use bytes::Bytes;

use crate::io::{OpenFile, Parsed, Source, malformed};

#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub(super) file: &'a OpenFile,
    pub(super) start: u64,
    pub(super) len: u64,
    /// It has an offset and no length, so other clips may follow its own.
    pub(super) open_ended: bool,
    /// It is sure to start where an encoded file does, which an offset that somebody wrote down may not.
    pub(super) is_exact: bool,
}

impl<'a> Span<'a> {
    pub(super) fn new(file: &'a OpenFile, start: u64, len: Option<u64>) -> Parsed<Self> {
        match file.len().checked_sub(start).filter(|&rest| len.is_none_or(|len| len <= rest)) {
            Some(rest) => Ok(Self {
                file,
                start,
                len: len.unwrap_or(rest),
                open_ended: start > 0 && len.is_none(),
                is_exact: start == 0,
            }),
            None => malformed(format!("it runs past the end of the file, which has {} bytes", file.len())),
        }
    }

    pub(super) fn skip(self, bytes: u64) -> Parsed<Self> {
        match self.len.checked_sub(bytes) {
            Some(len) => Ok(Self { start: self.start + bytes, len, ..self }),
            None => malformed("it is cut short"),
        }
    }

    pub(super) fn read_up_to(&self, offset: u64, len: u64) -> Parsed<Bytes> {
        let offset = offset.min(self.len);
        self.file.read(self.start + offset, len.min(self.len - offset))
    }
}

/// Reading moves the start.
impl io::Read for Span<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.len.min(buffer.len() as u64);
        self.file.read_into(self.start, &mut buffer[..len as usize])?;
        (self.start, self.len) = (self.start + len, self.len - len);
        Ok(len as usize)
    }
}
