//! Reading an archive by its central directory; torch leaves the sizes in local headers zero.

use std::io::Read;

use bytes::Bytes;

use super::*;
use crate::format::{Cursor, most_inflated};
use crate::io::{Parsed, Source, Window, malformed};

const END_LEN: usize = 22;
const LOCATOR_LEN: usize = 20;
/// It stays in a core's own cache.
const LONGEST_RUN: u64 = 256 << 10;

pub(crate) struct Entry {
    pub(crate) name: Bytes,
    pub(crate) crc: u32,
    method: u16,
    offset: u64,
    packed_len: u64,
    len: u64,
}

pub(crate) struct Archive<S> {
    pub(crate) source: S,
    pub(crate) entries: Vec<Entry>,
}

impl<S: Source> Archive<S> {
    pub(crate) fn open(source: S) -> Parsed<Self> {
        Self::open_one_of(source, 1)
    }

    /// For one of so many archives inside another.
    pub(crate) fn open_one_of(source: S, parts: usize) -> Parsed<Self> {
        let (count, len, offset) = find_directory(&source)?;
        let directory = source.read(offset, len)?;
        let (mut cursor, mut entries) = (Cursor::new(&directory), Vec::new());
        while !cursor.rest().is_empty() {
            entries.push(read_entry(&mut cursor, &directory).map_err(|fault| fault.within("the zip directory"))?);
        }
        if entries.len() as u64 != count {
            return malformed(format!("the zip directory promises {count} entries and holds {}", entries.len()));
        }
        if entries.iter().fold(0u64, |total, entry| total.saturating_add(entry.len))
            > most_inflated(source.len(), parts)
        {
            return malformed("its entries expand beyond the limit");
        }
        Ok(Self { source, entries })
    }

    /// The content of `entry`, checked against its checksum.
    pub(crate) fn read(&self, entry: &Entry) -> Parsed<Bytes> {
        entry.read(&self.source)
    }

    /// As [`read`](Self::read) for each of `entries`, with one call to the source for a run of small ones.
    pub(crate) fn read_each<'a>(&'a self, entries: &'a [Entry]) -> impl Iterator<Item = Parsed<Bytes>> + 'a {
        let mut window = Window::new(&self.source);
        entries.iter().enumerate().map(move |(place, entry)| {
            if !window.holds(entry.offset, entry.end() - entry.offset) {
                let fits = |next: &&Entry| next.end().checked_sub(entry.offset).is_some_and(|len| len <= LONGEST_RUN);
                let last = entries[place..].iter().take_while(fits).skip(1).last();
                window.move_to(entry.offset, last.map_or(0, |last| last.end() - entry.offset))?;
            }
            entry.read(&window)
        })
    }
}

impl Entry {
    /// The bytes that reading all of these takes.
    pub(crate) fn span(entries: &[Self]) -> std::ops::Range<u64> {
        let start = entries.iter().map(|entry| entry.offset - entry.offset % 64).min().unwrap_or(0);
        start..entries.iter().map(Self::end).max().unwrap_or(0)
    }

    /// About where it ends; only its own header knows how much padding it has.
    fn end(&self) -> u64 {
        self.offset.saturating_add(self.packed_len).saturating_add((LOCAL_HEADER_LEN + self.name.len() + 96) as u64)
    }

    fn read(&self, source: &impl Source) -> Parsed<Bytes> {
        let content = self.read_unchecked(source)?;
        if crc32fast::hash(&content) == self.crc { Ok(content) } else { malformed("its checksum is wrong") }
    }

    pub(crate) fn read_unchecked(&self, source: &impl Source) -> Parsed<Bytes> {
        let header = source.read(self.offset, (LOCAL_HEADER_LEN + self.name.len()) as u64)?;
        let mut cursor = Cursor::new(&header);
        let (signature, _, [name_len, extra_len]) =
            (cursor.read::<u32>()?, cursor.take(22)?, cursor.read::<[u16; 2]>()?);
        if signature != LOCAL_HEADER || usize::from(name_len) != self.name.len() || cursor.rest() != self.name {
            return malformed("its header does not match the zip directory");
        }
        let packed = source.read(self.offset + header.len() as u64 + u64::from(extra_len), self.packed_len)?;
        let content = match self.method {
            STORED => packed,
            DEFLATED => inflate(&packed, self.len)?,
            method => return malformed(format!("zip compression method {method} is not supported")),
        };
        if content.len() as u64 != self.len {
            return malformed(format!("it should hold {} bytes and holds {}", self.len, content.len()));
        }
        Ok(content)
    }
}

/// Grows with the real output, so a false `len` allocates nothing.
fn inflate(packed: &[u8], len: u64) -> Parsed<Bytes> {
    let mut content = Vec::new();
    match flate2::read::DeflateDecoder::new(packed).take(len.saturating_add(1)).read_to_end(&mut content) {
        Ok(_) => Ok(content.into()),
        Err(cause) => malformed(cause),
    }
}

/// The central directory's entry count, length and offset.
fn find_directory(source: &impl Source) -> Parsed<(u64, u64, u64)> {
    // The end record is last, unless a comment follows it.
    for longest_comment in [0, usize::from(u16::MAX)] {
        let len = source.len().min((LOCATOR_LEN + END_LEN + longest_comment) as u64);
        let tail = source.read(source.len() - len, len)?;
        let ends_the_file = |&start: &usize| {
            let record = &tail[start..];
            record.len() >= END_LEN
                && record.len() == END_LEN + usize::from(u16::from_le_bytes([record[20], record[21]]))
        };
        let Some(start) = memchr::memmem::rfind_iter(&tail, &END.to_le_bytes()).find(ends_the_file) else { continue };
        let mut locator = Cursor::new(&tail[start.saturating_sub(LOCATOR_LEN)..]);
        if start >= LOCATOR_LEN && locator.read::<[u32; 2]>()?[0] == END_64_LOCATOR {
            let record = source.read(locator.read()?, 56)?;
            let mut record = Cursor::new(&record);
            if record.read::<[u32; 8]>()?[0] != END_64 {
                return malformed("the zip64 end record is damaged");
            }
            return Ok((record.read()?, record.read()?, record.read()?));
        }
        let mut record = Cursor::new(&tail[start + 10..]);
        return Ok((record.read::<u16>()?.into(), record.read::<u32>()?.into(), record.read::<u32>()?.into()));
    }
    malformed("it is cut short or is no zip archive (there is no end record)")
}

fn read_entry(cursor: &mut Cursor, directory: &Bytes) -> Parsed<Entry> {
    if cursor.read::<u32>()? != CENTRAL_HEADER {
        return malformed("an entry is damaged");
    }
    let [_, _, flags, method, _, _] = cursor.read::<[u16; 6]>()?;
    let [crc, packed_len, len] = cursor.read::<[u32; 3]>()?;
    let [name_len, extra_len, comment_len, _, _] = cursor.read::<[u16; 5]>()?;
    let [_, offset] = cursor.read::<[u32; 2]>()?;
    let name = directory.slice_ref(cursor.take(name_len)?);
    let mut extras = Cursor::new(cursor.take(extra_len)?);
    cursor.take(comment_len)?;
    if flags & 1 != 0 {
        return malformed("an entry is encrypted");
    }
    let mut fields = [len, packed_len, offset].map(u64::from);
    while let Ok([id, len]) = extras.read::<[u16; 2]>() {
        let mut extra = Cursor::new(extras.take(len)?);
        for field in fields.iter_mut().filter(|field| id == EXTRA_64 && **field == u64::from(u32::MAX)) {
            *field = extra.read()?;
        }
    }
    let [len, packed_len, offset] = fields;
    Ok(Entry { name, crc, method, offset, packed_len, len })
}
