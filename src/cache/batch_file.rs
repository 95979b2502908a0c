//! One step's file: a zip whose entries `0`, `1`, … are each a tuple saved by `torch.save`.

use std::fs::File;
use std::io::{self, BufWriter};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::error::{Error, IoContext, Result};
use crate::format::torch;
use crate::format::zip::{Archive, Entry, ZipWriter};
use crate::io::atomic::AtomicFile;
use crate::io::{OpenFile, Parsed, Source, expect_write, malformed, was_given_up};
use crate::tensor::{Buffer, Value};

pub(crate) const DEFAULT_RETRY: Duration = Duration::from_secs(10);

pub(crate) struct BatchFile {
    path: PathBuf,
    archive: Archive<OpenFile>,
}

fn number(entry: &Entry) -> Option<usize> {
    str::from_utf8(&entry.name).ok()?.parse().ok()
}

impl BatchFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let archive =
            OpenFile::open_archive(path).and_then(Self::read_directory).map_err(|fault| fault.in_file(path))?;
        Ok(Self { path: path.into(), archive })
    }

    fn read_directory(file: OpenFile) -> Parsed<Archive<OpenFile>> {
        if file.len() == 0 {
            // An I/O error, so that it is retried: this is how a file that has just been renamed can look over NFS.
            return Err(io::Error::other("it is empty").into());
        }
        let mut archive = Archive::open(file)?;
        archive.entries.sort_by_key(number);
        match archive.entries.iter().enumerate().position(|(place, entry)| number(entry) != Some(place)) {
            Some(_) => malformed("its entries are not named 0, 1, 2 and so on"),
            None if archive.entries.is_empty() => malformed("it has no items"),
            None => Ok(archive),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn items(&self) -> usize {
        self.archive.entries.len()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.archive.source.len()
    }

    /// Reads these items' bytes and no others', and checks them.
    pub(crate) fn read(&self, places: Range<usize>) -> impl Iterator<Item = Result<Vec<Value>>> {
        let (entries, file) = (&self.archive.entries[places.clone()], &self.archive.source);
        if file.is_object() {
            // If that fails, so does the first item.
            let _ = file.hold(Entry::span(entries));
        }
        self.archive.read_each(entries).zip(places).map(|(bytes, place)| {
            let values = bytes.and_then(|bytes| match torch::decode_one_of(bytes, self.items())? {
                Value::Tuple(values) | Value::List(values) => Ok(values),
                _ => malformed("it is not a tuple"),
            });
            values.map_err(|fault| fault.within(format_args!("item {place}")).in_file(&self.path))
        })
    }
}

/// Tries `again` for up to `patience`, while the outcome is an I/O error. A network file system can show a file
/// that another host has just written as missing, empty or stale.
pub(crate) fn retry<T>(patience: Duration, mut outcome: Result<T>, again: impl Fn() -> Result<T>) -> Result<T> {
    let (start, mut pause) = (Instant::now(), Duration::ZERO);
    while let Err(Error::Io { path, cause, .. }) = &outcome
        && !was_given_up(cause)
        && let Some(left) = patience.checked_sub(start.elapsed()).filter(|left| !left.is_zero())
    {
        crate::interrupt::check()?;
        std::thread::sleep(pause.min(left));
        pause = (2 * pause).clamp(Duration::from_millis(10), Duration::from_millis(250));
        // Opening the folder makes NFS forget that the name was missing.
        drop(path.parent().map(std::fs::read_dir));
        outcome = again();
    }
    outcome
}

/// An item as it stands in a file.
pub(crate) struct EncodedItem {
    bytes: Bytes,
    crc: u32,
}

impl EncodedItem {
    pub(crate) fn new(values: Vec<Value>) -> Result<Self> {
        let encoded = torch::encode(&Value::Tuple(values))?;
        let mut buffer = Buffer::for_overwrite(encoded.len_bound())?;
        let (len, crc) = encoded.write_into(&mut buffer)?;
        Ok(Self { crc, bytes: buffer.freeze().slice(..len) })
    }
}

pub(crate) struct BatchFileWriter {
    archive: ZipWriter<BufWriter<File>>,
    file: AtomicFile,
}

impl BatchFileWriter {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let file = AtomicFile::create(path)?;
        // Small items are gathered into few writes; large ones pass the buffer by.
        let out = BufWriter::with_capacity(64 << 10, file.file().try_clone().at("write", path)?);
        Ok(Self { archive: ZipWriter::new(out), file })
    }

    pub(crate) fn add(&mut self, item: &EncodedItem) -> Result<()> {
        self.add_all(&[(&item.bytes, item.crc)])
    }

    /// Each is an item's bytes and their checksum.
    pub(super) fn add_all(&mut self, items: &[(&[u8], u32)]) -> Result<()> {
        expect_write(self.file.file(), self.archive.offset(), items.iter().map(|(bytes, _)| bytes.len() as u64).sum());
        let named = (self.archive.count()..).zip(items).map(|(place, &(bytes, crc))| (place.to_string(), bytes, crc));
        self.archive.add_all(named).at("write", self.file.path())
    }

    /// Returns the file's size.
    pub(crate) fn commit(self) -> Result<u64> {
        if self.archive.count() == 0 {
            return Err(Error::invalid("a batch needs at least one item on some rank"));
        }
        let (len, _) = self.archive.finish().at("write", self.file.path())?;
        self.file.commit().map(|()| len)
    }
}
