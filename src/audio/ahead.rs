//! Going forward through a span, with the next bytes in memory.

use std::ops::Range;

use bytes::{Buf, Bytes};

use super::span::Span;
use crate::io::Parsed;

pub(super) struct Ahead<'a> {
    span: Span<'a>,
    offset: u64,
    /// They start at `offset`.
    bytes: Bytes,
    /// The least that one read asks for.
    step: usize,
}

impl<'a> Ahead<'a> {
    pub(super) fn new(span: Span<'a>, offset: u64, step: usize) -> Self {
        Self { span, offset, bytes: Bytes::new(), step }
    }

    pub(super) fn span(&self) -> Span<'a> {
        self.span
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn rest(&self) -> u64 {
        self.span.len.saturating_sub(self.offset)
    }

    /// The next `len` bytes, or as many as the span has.
    pub(super) fn peek(&mut self, len: usize) -> Parsed<&[u8]> {
        if (self.bytes.len() as u64) < self.rest().min(len as u64) {
            self.bytes = self.span.read_up_to(self.offset, self.step.max(2 * len) as u64)?;
        }
        Ok(&self.bytes[..len.min(self.bytes.len())])
    }

    pub(super) fn skip(&mut self, len: usize) {
        self.offset += len as u64;
        self.bytes.advance(len.min(self.bytes.len()));
    }

    /// The first of `places`, counted from here, at which `needle` starts.
    pub(super) fn find(&mut self, needle: &[u8], mut places: Range<usize>) -> Parsed<Option<usize>> {
        while !places.is_empty() && self.peek(places.start + needle.len())?.len() == places.start + needle.len() {
            if let Some(found) = memchr::memmem::find(&self.bytes[places.start..], needle) {
                return Ok(Some(places.start + found).filter(|place| places.contains(place)));
            }
            places.start = self.bytes.len() + 1 - needle.len();
        }
        Ok(None)
    }

    /// Goes to the next `needle`, and says whether there is one before the offset `end`.
    pub(super) fn skip_to(&mut self, needle: &[u8], end: u64) -> Parsed<bool> {
        while self.offset < end.min(self.span.len) {
            let reach = (end - self.offset).min(self.step as u64) as usize;
            let found = self.find(needle, 0..reach)?;
            self.skip(found.unwrap_or(reach));
            if found.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
