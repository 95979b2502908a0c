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

/// Raise it when the layout changes, or how a row is measured.
pub(super) const VERSION: u32 = 1;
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
    version: u32,
    /// Of everything before it.
    crc: u32,
}

pub(in crate::loader) struct IndexFile {
    map: Bytes,
    footer: Footer,
}

fn is_sound(bytes: &[u8]) -> bool {
    let Some(len) = bytes.len().checked_sub(size_of::<Footer>()) else { return false };
    let (records, footer): (_, Footer) = (&bytes[..len], bytemuck::pod_read_unaligned(&bytes[len..]));
    (footer.magic, footer.version) == (MAGIC, VERSION)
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
        Some(Self { footer: bytemuck::pod_read_unaligned(&map[map.len() - size_of::<Footer>()..]), map })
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
        bytemuck::cast_slice(&self.map[..self.map.len() - size_of::<Footer>()])
    }

    pub(in crate::loader) fn digest(&self) -> [u8; 16] {
        self.footer.digest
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
        let mut writer = IndexWriter { stamp, ..IndexWriter::create(path, table)? };
        writer.append(self.records())?;
        writer.finish(self.footer.manifest_crc)
    }
}

pub(super) struct IndexWriter {
    file: AtomicFile,
    stamp: Stamp,
    crc: crc32fast::Hasher,
    digest: sha2::Sha256,
}

impl IndexWriter {
    pub(super) fn create(path: &Path, table: &Table) -> Result<Self> {
        let digest = sha2::Sha256::new_with_prefix(digest([&table.header]));
        Ok(Self { file: AtomicFile::create(path)?, stamp: table.stamp, crc: crc32fast::Hasher::new(), digest })
    }

    pub(super) fn append(&mut self, records: &[Record]) -> Result<()> {
        records.iter().for_each(|record| self.digest.update(record.content()));
        self.crc.update(bytemuck::cast_slice(records));
        self.file.write(bytemuck::cast_slice(records))
    }

    /// Not synced: what a power cut damages fails its checksum, and is rebuilt.
    pub(super) fn finish(mut self, manifest_crc: u32) -> Result<()> {
        let digest = self.digest.finalize()[..16].try_into().map_err(Error::invalid)?;
        let mut footer = Footer { stamp: self.stamp, digest, manifest_crc, magic: MAGIC, version: VERSION, crc: 0 };
        self.crc.update(&bytemuck::bytes_of(&footer)[..size_of::<Footer>() - size_of::<u32>()]);
        footer.crc = self.crc.finalize();
        self.file.write(bytemuck::bytes_of(&footer))?;
        self.file.commit()
    }
}
