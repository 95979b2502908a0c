//! Writing an archive of stored entries. The same entries always give the same bytes.

use std::io::{self, IoSlice, Write};
use std::ops::Range;

use crc32fast::Hasher;

use super::*;

/// What torch aligns data to, so that tensors can be used in place.
const ALIGNMENT: u64 = 64;
/// The extra field that torch pads with.
const EXTRA_PADDING: u16 = u16::from_le_bytes(*b"FB");
/// 1 January 1980, the format's first day.
const DATE: u16 = 0x21;
/// Below this, reading bytes again is quicker than extending a checksum by theirs.
const COMBINED_FROM: usize = 16 << 10;
const OVERFLOWED: u64 = u32::MAX as u64;

macro_rules! put {
    ($out:expr; $($field:expr),*) => {{ $($out.extend_from_slice(&$field.to_le_bytes());)* }};
}

pub(crate) struct ZipWriter<W> {
    out: W,
    offset: u64,
    count: u64,
    headers: Vec<u8>,
    directory: Vec<u8>,
    /// Of all that is written, for an archive that becomes an entry of another.
    crc: Hasher,
}

impl<W: Write> ZipWriter<W> {
    pub(crate) fn new(out: W) -> Self {
        let (headers, directory) = (Vec::with_capacity(128), Vec::with_capacity(512));
        Self { out, offset: 0, count: 0, headers, directory, crc: Hasher::new() }
    }

    /// The bytes written so far.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// Adds an entry whose checksum is `crc`.
    pub(crate) fn add(&mut self, name: &str, content: &[u8], crc: u32) -> io::Result<()> {
        self.add_all([(name, content, crc)])
    }

    /// In one system call, which fills the page cache in larger pieces than a call for each would.
    pub(crate) fn add_all<'a>(
        &mut self,
        entries: impl IntoIterator<Item = (impl AsRef<str>, &'a [u8], u32)>,
    ) -> io::Result<()> {
        self.headers.clear();
        let mut declare = |(name, content, crc): (_, &'a [u8], _)| {
            let header = self.declare(AsRef::as_ref(&name), content.len() as u64, crc);
            self.crc.update(&self.headers[header.clone()]);
            match content.len() {
                ..COMBINED_FROM => self.crc.update(content),
                len => self.crc.combine(&Hasher::new_with_initial_len(crc, len as u64)),
            }
            (header, content)
        };
        let entries: Vec<_> = entries.into_iter().map(&mut declare).collect();
        let parts = entries.into_iter().flat_map(|(header, content)| [&self.headers[header], content]);
        write_parts(&mut self.out, &mut parts.map(IoSlice::new).collect::<Vec<_>>())
    }

    /// Notes an entry in the directory, and returns where in `headers` its own is.
    fn declare(&mut self, name: &str, len: u64, crc: u32) -> Range<usize> {
        let large = len >= OVERFLOWED || self.offset >= OVERFLOWED;
        let (version, short_len, short_offset) =
            if large { (45u16, u32::MAX, u32::MAX) } else { (20, len as u32, self.offset as u32) };
        let shared_fields = |out: &mut Vec<u8>| put!(out; version, 0u16, STORED, 0u16, DATE, crc, short_len, short_len, name.len() as u16);

        let sizes_len: u16 = if large { 20 } else { 0 };
        let unpadded = self.offset + (LOCAL_HEADER_LEN + name.len()) as u64 + u64::from(sizes_len) + 4;
        let padding = (unpadded.next_multiple_of(ALIGNMENT) - unpadded) as u16;
        let (start, header) = (self.headers.len(), &mut self.headers);
        put!(header; LOCAL_HEADER);
        shared_fields(header);
        put!(header; sizes_len + 4 + padding);
        header.extend_from_slice(name.as_bytes());
        if large {
            put!(header; EXTRA_64, 16u16, len, len);
        }
        put!(header; EXTRA_PADDING, padding);
        header.resize(header.len() + usize::from(padding), b'Z');

        let directory = &mut self.directory;
        put!(directory; CENTRAL_HEADER, version);
        shared_fields(directory);
        put!(directory; if large { 28u16 } else { 0 }, 0u16, 0u16, 0u16, 0u32, short_offset);
        directory.extend_from_slice(name.as_bytes());
        if large {
            put!(directory; EXTRA_64, 24u16, len, len, self.offset);
        }

        self.offset += (header.len() - start) as u64 + len;
        self.count += 1;
        start..header.len()
    }

    /// Returns the whole archive's length and checksum.
    pub(crate) fn finish(mut self) -> io::Result<(u64, u32)> {
        let (len, end) = (self.directory.len() as u64, &mut self.directory);
        if self.count >= u64::from(u16::MAX) || len >= OVERFLOWED || self.offset >= OVERFLOWED {
            put!(end; END_64, 44u64, 45u16, 45u16, 0u32, 0u32, self.count, self.count, len, self.offset);
            put!(end; END_64_LOCATOR, 0u32, self.offset + len, 1u32);
        }
        let count = self.count.min(u16::MAX.into()) as u16;
        put!(end; END, 0u16, 0u16, count, count, len.min(OVERFLOWED) as u32, self.offset.min(OVERFLOWED) as u32, 0u16);
        self.out.write_all(end)?;
        self.out.flush()?;
        self.crc.update(end);
        Ok((self.offset + end.len() as u64, self.crc.finalize()))
    }
}

fn write_parts(out: &mut impl Write, mut parts: &mut [IoSlice]) -> io::Result<()> {
    while !parts.is_empty() {
        match out.write_vectored(parts) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut parts, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, SeekFrom};

    use super::*;
    use crate::io::OpenFile;

    #[test]
    fn the_length_and_checksum_are_those_of_the_bytes() {
        let mut bytes = Vec::new();
        let mut writer = ZipWriter::new(&mut bytes);
        for len in [0, 5, COMBINED_FROM - 1, COMBINED_FROM, 300_001] {
            let content: Vec<_> = (0..len).map(|place| (place % 251) as u8).collect();
            writer.add(&len.to_string(), &content, crc32fast::hash(&content)).unwrap();
        }
        assert_eq!(writer.finish().unwrap(), (bytes.len() as u64, crc32fast::hash(&bytes)));
    }

    #[test]
    fn entries_past_4_gib_and_past_65535_read_back() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        // A hole stands in for the first 4 GiB.
        let offset = file.seek(SeekFrom::Start(OVERFLOWED - 1000)).unwrap();
        let mut writer = ZipWriter { offset, ..ZipWriter::new(io::BufWriter::new(file.as_file())) };
        for number in 0..70_000u32 {
            writer.add(&number.to_string(), &number.to_le_bytes(), crc32fast::hash(&number.to_le_bytes())).unwrap();
        }
        writer.finish().unwrap();
        let archive = Archive::open(OpenFile::open(file.path()).unwrap()).unwrap();
        assert_eq!(archive.entries.len(), 70_000);
        for number in [0u32, 20, 69_999] {
            assert_eq!(archive.read(&archive.entries[number as usize]).unwrap(), number.to_le_bytes()[..]);
        }
    }
}
