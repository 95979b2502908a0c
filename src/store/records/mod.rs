//! DensePose's tensor storage: records of one size, in memory or in a headerless file.

mod file;
pub(crate) mod gather;
mod ram;
mod schema;
mod side_file;

use std::fmt;
use std::path::Path;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use self::file::RecordFile;
pub use self::gather::{RankStores, storage_gather};
use self::ram::Ram;
pub use self::schema::{Record, Schema};
pub(crate) use self::side_file::SIDE_FILE_SUFFIX;
use self::side_file::SideFile;
use crate::error::{Error, IoContext, Result, warn};
use crate::tensor::TensorRef;

/// Records of one [`Schema`], numbered from 0. Any number of threads may use a store at once.
///
/// ```
/// use rankwise::store::{RecordStore, Schema};
/// use rankwise::{DType, Tensor};
///
/// let store = RecordStore::in_memory(Schema::new([("mask", DType::U8, vec![2]), ("score", DType::F32, vec![])])?);
/// let (mask, score) = (Tensor::from_vec(vec![0u8, 1], &[2])?, Tensor::from_vec(vec![0.5f32], &[])?);
/// let id = store.put([("score", &score), ("mask", &mask)])?;
/// assert_eq!(store.get(id)?["score"], score);
/// # Ok::<(), rankwise::Error>(())
/// ```
pub struct RecordStore {
    schema: Schema,
    backing: RwLock<Backing>,
}

#[derive(Clone)]
enum Backing {
    Ram(Ram),
    File(RecordFile),
}

impl Backing {
    fn len(&self) -> u64 {
        match self {
            Self::Ram(ram) => ram.len(),
            Self::File(file) => file.records,
        }
    }
}

impl RecordStore {
    fn new(schema: Schema, backing: Backing) -> Self {
        Self { schema, backing: RwLock::new(backing) }
    }

    /// An empty store in memory.
    pub fn in_memory(schema: Schema) -> Self {
        let ram = Ram::new(schema.record_bytes(), Default::default());
        Self::new(schema, Backing::Ram(ram))
    }

    /// An empty store in the file `path`, which replaces any that is there.
    pub fn create(path: impl AsRef<Path>, schema: Schema) -> Result<Self> {
        RecordFile::create(path.as_ref(), &schema).map(|file| Self::new(schema, Backing::File(file)))
    }

    /// Opens a file for reading. DensePose's own have no side file, and need their `schema`.
    ///
    /// If its last record is torn, that is a warning, and the earlier ones can be read.
    pub fn open(path: impl AsRef<Path>, schema: Option<&Schema>) -> Result<Self> {
        Self::reopen(path.as_ref(), schema, false).inspect(|store| store.damage().into_iter().for_each(warn))
    }

    /// Opens a file to read it and to add to it. A torn last record is cut off, with a warning; or refused, where
    /// no side file vouches for the schema.
    pub fn append(path: impl AsRef<Path>, schema: Option<&Schema>) -> Result<Self> {
        Self::reopen(path.as_ref(), schema, true).inspect(|store| store.damage().into_iter().for_each(warn))
    }

    pub(crate) fn reopen(path: &Path, schema: Option<&Schema>, writable: bool) -> Result<Self> {
        RecordFile::open(path, schema, writable).map(|(file, schema)| Self::new(schema, Backing::File(file)))
    }

    fn backing(&self) -> RwLockReadGuard<'_, Backing> {
        self.backing.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn path(&self) -> Option<std::path::PathBuf> {
        if let Backing::File(file) = &*self.backing() { Some(file.path.clone()) } else { None }
    }

    /// The fields of its records.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The number of whole records.
    pub fn len(&self) -> u64 {
        self.backing().len()
    }

    /// Whether it has no record.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What was wrong with the end of its file when it was opened: a torn record, or fewer than were synced.
    pub fn damage(&self) -> Option<Error> {
        match &*self.backing() {
            Backing::File(file) => file.damage.as_ref().map(|damage| Error::file(&file.path, damage)),
            Backing::Ram(_) => None,
        }
    }

    /// Adds a record, and returns its id. A record that does not fit the schema, or cannot be written, changes nothing.
    pub fn put<'a>(
        &self,
        record: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorRef<'a>>)>,
    ) -> Result<u64> {
        let parts = self.schema.encode(record)?;
        let mut backing = self.backing.write().unwrap_or_else(PoisonError::into_inner);
        match &mut *backing {
            Backing::Ram(ram) => ram.push(&parts),
            Backing::File(file) => file.push(&parts)?,
        }
        Ok(backing.len() - 1)
    }

    /// The record numbered `id`.
    pub fn get(&self, id: u64) -> Result<Record> {
        self.schema.decode(match &*self.backing() {
            backing if id >= backing.len() => {
                return Err(Error::invalid(format!("there is no record {id} among {}", backing.len())));
            }
            Backing::Ram(ram) => ram.read(id)?,
            Backing::File(file) => file.read(id * file.record_bytes, self.schema.record_bytes())?,
        })
    }

    /// Puts a file's records on disk and notes their count in its side file, so that a later loss is noticed.
    /// Without it they outlive a killed process, but not a power cut.
    pub fn sync(&self) -> Result<()> {
        match &*self.backing() {
            Backing::File(file) if file.writable => {
                file.linked_len()?;
                file.file()?.sync_data().at("sync", &file.path)?;
                SideFile::write(&file.path, &self.schema, file.records)
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for RecordStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RecordStore").field("schema", &self.schema).field("len", &self.len()).finish()
    }
}
