//! A span as a file that symphonia can seek in.

use std::io::{self, Read, Seek, SeekFrom};

use symphonia::core::io::MediaSource;

use crate::audio::span::Span;

pub(super) struct Seekable<'a> {
    whole: Span<'a>,
    place: u64,
}

impl<'a> Seekable<'a> {
    pub(super) fn new(whole: Span<'a>) -> Self {
        Self { whole, place: 0 }
    }
}

impl Read for Seekable<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.whole.skip(self.place).map_or(Ok(0), |mut rest| rest.read(buffer))?;
        self.place += len as u64;
        Ok(len)
    }
}

impl Seek for Seekable<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let place = match to {
            SeekFrom::Start(place) => Some(place),
            SeekFrom::End(by) => self.whole.len.checked_add_signed(by),
            SeekFrom::Current(by) => self.place.checked_add_signed(by),
        };
        self.place = place.filter(|&place| place <= self.whole.len).ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.place)
    }
}

impl MediaSource for Seekable<'_> {
    fn is_seekable(&self) -> bool {
        true
    }

    fn byte_len(&self) -> Option<u64> {
        Some(self.whole.len)
    }
}
