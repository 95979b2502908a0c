//! Records in memory, in segments that never move: so reads, and a gather's own part, share them.

use bytes::Bytes;

use crate::error::Result;
use crate::tensor::Buffer;

const SEGMENT_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Ram {
    record_bytes: usize,
    /// Full segments.
    sealed: Vec<Bytes>,
    /// The start of the next.
    tail: Vec<u8>,
}

pub(super) fn segment_bytes(record_bytes: usize) -> usize {
    (SEGMENT_BYTES / record_bytes).max(1) * record_bytes
}

impl Ram {
    pub(super) fn new(record_bytes: usize, mut records: Bytes) -> Self {
        let segment = segment_bytes(record_bytes);
        let sealed = (0..records.len() / segment).map(|_| records.split_to(segment)).collect();
        Self { record_bytes, sealed, tail: records.to_vec() }
    }

    pub(super) fn len(&self) -> u64 {
        (self.tail.len() + self.sealed.len() * segment_bytes(self.record_bytes)) as u64 / self.record_bytes as u64
    }

    /// The last one is not full, and may be empty.
    pub(super) fn segments(&self) -> impl Iterator<Item = &[u8]> {
        self.sealed.iter().map(|segment| &segment[..]).chain([&self.tail[..]])
    }

    pub(super) fn push(&mut self, parts: &[&[u8]]) {
        let segment = segment_bytes(self.record_bytes);
        self.tail.reserve_exact(segment - self.tail.len());
        parts.iter().for_each(|part| self.tail.extend_from_slice(part));
        if self.tail.len() == segment {
            self.sealed.push(std::mem::take(&mut self.tail).into());
        }
    }

    /// The record is there.
    pub(super) fn read(&self, id: u64) -> Result<Bytes> {
        let (offset, segment) = (id as usize * self.record_bytes, segment_bytes(self.record_bytes));
        let within = offset % segment..offset % segment + self.record_bytes;
        match self.sealed.get(offset / segment) {
            Some(sealed) => Ok(sealed.slice(within)),
            None => Buffer::copy_of(&self.tail[within]).map(Buffer::freeze),
        }
    }
}
