//! Reading little-endian fields without ever running past the end.

use crate::io::{Parsed, malformed};

pub(crate) struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub(crate) fn take(&mut self, len: impl TryInto<usize>) -> Parsed<&'a [u8]> {
        match len.try_into().ok().and_then(|len| self.rest.split_off(..len)) {
            Some(bytes) => Ok(bytes),
            None => malformed("it ends too early"),
        }
    }

    #[inline]
    pub(crate) fn read<T: bytemuck::Pod>(&mut self) -> Parsed<T> {
        self.take(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    /// The bytes before the next newline.
    pub(crate) fn line(&mut self) -> Parsed<&'a [u8]> {
        let line = self.take(memchr::memchr(b'\n', self.rest).unwrap_or(usize::MAX))?;
        self.take(1).map(|_| line)
    }
}
