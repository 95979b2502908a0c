//! Records in a file, back to back.

use std::fs::{self, File, Metadata};
use std::io::{self, IoSlice, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use super::Schema;
use super::side_file::{SideFile, side_path};
use crate::error::{Error, IoContext, Result};
use crate::io::expect_write;
use crate::tensor::Buffer;

/// Tells a file from a later one under its name.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Identity(u64, Option<SystemTime>);

impl Identity {
    pub(super) fn of(file: &Metadata) -> Self {
        Self(file.ino(), file.created().ok())
    }
}

#[derive(Clone)]
pub(super) enum Handle {
    Open(Arc<File>),
    /// It is opened for each read, so that a thousand ranks' files need no descriptors.
    Closed(Identity),
}

#[derive(Clone)]
pub(super) struct RecordFile {
    pub(super) path: PathBuf,
    pub(super) handle: Handle,
    /// Where the first record is.
    pub(super) start: u64,
    pub(super) records: u64,
    pub(super) record_bytes: u64,
    pub(super) writable: bool,
    /// What is wrong with its end.
    pub(super) damage: Option<String>,
}

impl RecordFile {
    pub(super) fn create(path: &Path, schema: &Schema) -> Result<Self> {
        // A new file and not a truncated one, so that readers of the old never get the new one's records.
        let old = fs::canonicalize(path).ok().filter(|old| old.is_file());
        old.as_ref().map_or(Ok(()), fs::remove_file).at("replace", path)?;
        SideFile::write(path, schema, 0)?;
        File::options().append(true).create(true).open(path).at("create", path)?;
        Self::open(path, Some(schema), true).map(|(file, _)| file)
    }

    pub(super) fn open(path: &Path, schema: Option<&Schema>, writable: bool) -> Result<(Self, Schema)> {
        let file = File::options().read(true).append(writable).open(path).at("open", path)?;
        let (side, len) = (SideFile::read(path)?, file.metadata().at("open", path)?.len());
        let schema = match (schema, &side) {
            (Some(given), Some(side)) if *given != side.schema => {
                let what = format!("the schema in {}", side_path(path).display());
                return Err(Error::mismatch(what, format!("{given:?}"), format!("{:?}", side.schema)));
            }
            (Some(schema), _) | (None, Some(SideFile { schema, .. })) => schema.clone(),
            (None, None) => return Err(Error::file(path, "it has no side file, so its schema must be given")),
        };
        let record_bytes = schema.record_bytes() as u64;
        let (records, torn) = (len / record_bytes, len % record_bytes);
        let damage = match &side {
            Some(side) if side.records > records => {
                Some(format!("it has {records} whole records, and had {} when it was synced", side.records))
            }
            _ => (torn > 0).then(|| format!("record {records} is torn: {torn} of its {record_bytes} bytes are there")),
        };
        if let Some(damage) = damage.as_ref().filter(|_| writable) {
            // With no side file the schema may be the wrong one, and what looks torn may be whole.
            let Some(side) = &side else {
                let advice = format!("if the schema is right, cut the file to {} bytes", len - torn);
                return Err(Error::file(path, format!("{damage}; {advice}")));
            };
            file.set_len(len - torn).at("repair", path)?;
            SideFile::write(path, &schema, side.records.min(records))?;
        }
        let (path, handle) = (std::path::absolute(path).at("open", path)?, Handle::Open(Arc::new(file)));
        Ok((Self { path, handle, start: 0, records, record_bytes, writable, damage }, schema))
    }

    pub(super) fn file(&self) -> Result<Arc<File>> {
        match &self.handle {
            Handle::Open(file) => Ok(Arc::clone(file)),
            Handle::Closed(identity) => {
                let file = File::open(&self.path).at("read", &self.path)?;
                if Identity::of(&file.metadata().at("read", &self.path)?) != *identity {
                    return Err(Error::file(&self.path, "it has been replaced since it was gathered"));
                }
                Ok(Arc::new(file))
            }
        }
    }

    /// Fails if the file has lost its name, since what is written to it would be lost too.
    pub(super) fn linked_len(&self) -> Result<u64> {
        match self.file()?.metadata().at("write", &self.path)? {
            file if file.nlink() > 0 => Ok(file.len()),
            _ => Err(Error::file(&self.path, "it has been removed or replaced; give each rank a file of its own")),
        }
    }

    /// `len` bytes, `offset` into the records.
    pub(super) fn read(&self, offset: u64, len: usize) -> Result<Bytes> {
        let mut buffer = Buffer::for_overwrite(len)?;
        self.file()?.read_exact_at(&mut buffer, self.start + offset).at("read", &self.path)?;
        Ok(buffer.freeze())
    }

    pub(super) fn push(&mut self, parts: &[&[u8]]) -> Result<()> {
        if !self.writable {
            return Err(Error::file(&self.path, "this store is open for reading only"));
        }
        let (file, end) = (self.file()?, self.records * self.record_bytes);
        let is_ours = |found: io::Result<u64>, expected: u64| match found.at("write", &self.path)? == expected {
            true => Ok(()),
            false => Err(Error::file(&self.path, "something else writes to it; give each rank a file of its own")),
        };
        is_ours(Ok(self.linked_len()?), end)?;
        expect_write(&file, end, self.record_bytes);
        if let Err(cause) = write_all(&file, parts) {
            // A part of a record would misplace every later one.
            let _ = file.set_len(end);
            return Err(cause).at("write", &self.path);
        }
        is_ours((&*file).stream_position(), end + self.record_bytes)?;
        self.records += 1;
        Ok(())
    }
}

fn write_all(mut file: &File, parts: &[&[u8]]) -> io::Result<()> {
    let mut slices: Vec<IoSlice> =
        parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
    let mut left = &mut slices[..];
    while !left.is_empty() {
        match file.write_vectored(left) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut left, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
