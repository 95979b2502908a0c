//! One table's index on disk: its records, and then a footer.
//!
//! An index holds nothing that cannot be rebuilt, so one that is damaged, or of another version, just is.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use sha2::Digest;

use crate::digest::{digest, hex};
use crate::error::{Error, IoContext, Result};
use crate::io::atomic::AtomicFile;
use crate::io::{OpenFile, Source, Stamp, snapshot};
use crate::loader::record::Record;
use crate::progress::Progress;
use crate::table::Table;

/// Files' names hold this. Raise it when the layout changes.
pub(super) const VERSION: u32 = 1;
/// Footers hold this. Edition 2 has lengths for rows that edition 1, the first release's, left out; and marks them.
const EDITION: u32 = 2;
/// A process may have about 65,000 mappings, and a corpus that many shards.
const LEAST_MAPPED: u64 = 64 << 10;
const MAGIC: [u8; 12] = *b"rankwise-idx";

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Footer {
    stamp: Stamp,
    /// Of the header and the records' content.
    digest: [u8; 16],
    manifest_crc: u32,
    magic: [u8; 12],
    edition: u32,
    /// Of everything before it.
    crc: u32,
}

#[derive(Clone)]
pub(in crate::loader) struct IndexFile {
    records: Bytes,
    footer: Footer,
}

/// Bytes that are sure to be aligned as records.
struct Records(Vec<Record>);

impl AsRef<[u8]> for Records {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// Before any record.
fn digest_of(table: &Table) -> sha2::Sha256 {
    sha2::Sha256::new_with_prefix(digest([&table.header]))
}

fn is_sound(bytes: &[u8]) -> bool {
    let Some(len) = bytes.len().checked_sub(size_of::<Footer>()) else { return false };
    let (records, footer): (_, Footer) = (&bytes[..len], bytemuck::pod_read_unaligned(&bytes[len..]));
    footer.magic == MAGIC
        && (1..=EDITION).contains(&footer.edition)
        && bytemuck::try_cast_slice::<_, Record>(records).is_ok()
        && crc32fast::hash(&bytes[..bytes.len() - size_of::<u32>()]) == footer.crc
}

pub(super) fn checksum_of(table: &Table, progress: &Progress) -> Result<u32> {
    let mut crc = crc32fast::Hasher::new();
    for number in 0..table.chunks() {
        crc.update(table.read_chunk(number)?.own_bytes());
        progress.advance(0)?;
    }
    Ok(crc.finalize())
}

impl IndexFile {
    /// `None` unless there is a sound index at `path`.
    pub(in crate::loader) fn open(path: &Path) -> Option<Self> {
        let file = OpenFile::open(path).ok()?;
        let map = match file.len() {
            ..LEAST_MAPPED => file.read_all().ok().filter(|bytes| is_sound(bytes))?,
            len => {
                let footer = file.read(len - size_of::<Footer>() as u64, size_of::<Footer>() as u64).ok()?;
                snapshot(file, &hex(&digest([footer])), &is_sound)?
            }
        };
        let len = map.len() - size_of::<Footer>();
        Some(Self { footer: bytemuck::pod_read_unaligned(&map[len..]), records: map.slice(..len) })
    }

    /// The length and checksum of the text that it indexes.
    pub(super) fn text(&self) -> (u64, u32) {
        (self.footer.stamp.len, self.footer.manifest_crc)
    }

    /// An empty file beside the index at `path`, which says that it holds for a `table` that has only been touched.
    pub(super) fn witness(&self, path: &Path, table: &Table) -> PathBuf {
        path.with_extension(
            hex(&digest([bytemuck::bytes_of(&self.footer), bytemuck::bytes_of(&table.stamp)])) + ".same",
        )
    }

    pub(in crate::loader) fn records(&self) -> &[Record] {
        // An empty slice of bytes need not be aligned.
        if self.records.is_empty() { &[] } else { bytemuck::cast_slice(&self.records) }
    }

    pub(in crate::loader) fn digest(&self) -> [u8; 16] {
        self.footer.digest
    }

    /// The first release made it, and left out rows that may be sound now.
    pub(super) fn is_outdated(&self) -> bool {
        self.footer.edition < EDITION && self.records().iter().any(Record::may_be_mended)
    }

    /// The index that the first release would have made of `table`, if that is another.
    pub(in crate::loader) fn former(&self, table: &Table) -> Option<Self> {
        self.records().iter().find(|record| record.former_defect().is_some())?;
        let (mut records, mut digest) = (Vec::new(), digest_of(table));
        records.extend(self.records().iter().map(|record| record.former()));
        records.iter().for_each(|record| digest.update(record.content()));
        let footer = Footer { digest: *digest.finalize().first_chunk()?, edition: 1, ..self.footer };
        Some(Self { records: Bytes::from_owner(Records(records)), footer })
    }

    pub(super) fn has_stamp_of(&self, table: &Table) -> bool {
        self.footer.stamp == table.stamp
    }

    /// Whether this is the index of `table`. One that was only copied or touched is read through to tell.
    pub(super) fn describes(&self, table: &Table, progress: &Progress) -> Result<bool> {
        if self.has_stamp_of(table) || self.footer.stamp.len != table.stamp.len {
            return Ok(self.has_stamp_of(table));
        }
        Ok(checksum_of(table, progress)? == self.footer.manifest_crc)
    }

    pub(super) fn copy_to(&self, path: &Path, table: &Table, stamp: Stamp) -> Result<()> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all).at("write", path)?;
        let mut writer = IndexWriter { stamp, edition: self.footer.edition, ..IndexWriter::create(path, table)? };
        writer.append(self.records())?;
        writer.finish(self.footer.manifest_crc)
    }
}

pub(super) struct IndexWriter {
    file: AtomicFile,
    stamp: Stamp,
    edition: u32,
    crc: crc32fast::Hasher,
    digest: sha2::Sha256,
}

impl IndexWriter {
    pub(super) fn create(path: &Path, table: &Table) -> Result<Self> {
        let (file, digest) = (AtomicFile::create(path)?, digest_of(table));
        Ok(Self { file, stamp: table.stamp, edition: EDITION, crc: crc32fast::Hasher::new(), digest })
    }

    pub(super) fn append(&mut self, records: &[Record]) -> Result<()> {
        records.iter().for_each(|record| self.digest.update(record.content()));
        self.crc.update(bytemuck::cast_slice(records));
        self.file.write(bytemuck::cast_slice(records))
    }

    /// Not synced: what a power cut damages fails its checksum, and is rebuilt.
    pub(super) fn finish(mut self, manifest_crc: u32) -> Result<()> {
        let digest = self.digest.finalize()[..16].try_into().map_err(Error::invalid)?;
        let mut footer =
            Footer { stamp: self.stamp, digest, manifest_crc, magic: MAGIC, edition: self.edition, crc: 0 };
        self.crc.update(&bytemuck::bytes_of(&footer)[..size_of::<Footer>() - size_of::<u32>()]);
        footer.crc = self.crc.finalize();
        self.file.write(bytemuck::bytes_of(&footer))?;
        self.file.commit()
    }
}
