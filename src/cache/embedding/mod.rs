//! AudioCraft's embedding cache: a bare `torch.save` tensor for each key, under the key's SHA-1.

mod key;
mod memory;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

pub use self::key::EmbeddingKey;
use self::key::{Name, name_of};
use self::memory::Memory;
use crate::digest::{digest, hex};
use crate::error::{Error, IoContext, Result, warn};
use crate::format::torch;
use crate::io::atomic::AtomicFile;
use crate::io::{OpenFile, Source, malformed};
use crate::tensor::{Tensor, Value, stack};
use crate::workers::Workers;

/// How an [`EmbeddingCache`] works.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EmbeddingOptions {
    /// The most bytes kept in memory beside the current batch: 1 GiB. The least recently used go first.
    pub memory_bytes: usize,
    /// Files read at once: 8, since on a network file system they wait and do not compute.
    pub threads: usize,
    /// Names the model. Embeddings with a tag go in a folder of their own, where AudioCraft does not look.
    pub version: Option<String>,
}

impl Default for EmbeddingOptions {
    fn default() -> Self {
        Self { memory_bytes: 1 << 30, threads: 8, version: None }
    }
}

/// Embeddings of whole files, computed once and kept on disk. Any number of ranks may fill one folder.
///
/// ```
/// use rankwise::Tensor;
/// use rankwise::cache::EmbeddingCache;
///
/// # let folder = tempfile::tempdir()?;
/// let mut cache = EmbeddingCache::new(folder.path(), &Default::default())?;
/// let (songs, seconds) = (["a.flac", "a.flac"], [0, 2]);
/// let compute = |_item| Ok(Tensor::from_vec(vec![10f32, 11.0, 12.0], &[3, 1])?);
/// let batch = cache.get(&songs, compute, |whole, item| Ok(whole.row(seconds[item])?))?;
/// assert_eq!(batch.as_slice::<f32>()?, [10.0, 12.0]);
/// # Ok::<(), anyhow::Error>(())
/// ```
pub struct EmbeddingCache {
    folder: PathBuf,
    memory: Memory,
    /// The latest batch, whatever the budget.
    batch: HashMap<Name, Tensor>,
    /// Started when they are first needed, and again in a forked child.
    workers: Option<Workers>,
    threads: usize,
}

/// An embedding, and the size of its file, which it keeps in memory.
pub(crate) fn read_embedding(path: &Path) -> Result<(Tensor, usize)> {
    let read = |file: OpenFile| match torch::decode(file.read_all()?)?.as_tensor() {
        Some(tensor) => Ok((tensor.clone(), tensor.as_bytes().len().max(file.len() as usize))),
        None => malformed("it holds no tensor"),
    };
    OpenFile::open(path).and_then(read).map_err(|fault| fault.in_file(path))
}

impl EmbeddingCache {
    /// A cache in `folder`, which is created when the first embedding is saved.
    pub fn new(folder: impl Into<PathBuf>, options: &EmbeddingOptions) -> Result<Self> {
        let mut folder = folder.into();
        if let Some(version) = &options.version {
            let legible: String = version.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
            folder.push(format!("version-{legible}-{}", hex(&digest([version])[..8])));
        }
        let (memory, threads) = (Memory::new(options.memory_bytes), options.threads);
        Ok(Self { folder, memory, batch: HashMap::new(), workers: None, threads })
    }

    /// Reads the batch's embeddings in parallel, and holds them for [`get`](Self::get). Returns those that there are.
    ///
    /// A damaged file counts as absent, with a warning.
    pub fn populate(&mut self, keys: &[impl EmbeddingKey]) -> Result<Vec<Option<Tensor>>> {
        let workers = self.workers.take().filter(|workers| !workers.is_inherited());
        let workers = self.workers.insert(workers.map_or_else(|| Workers::new(self.threads), Ok)?);
        let names: Vec<Name> = keys.iter().map(name_of).collect();
        let (mut held, mut reads) = (std::mem::take(&mut self.batch), HashMap::new());
        for &name in &names {
            if let Some(tensor) = self.memory.get(name).or_else(|| held.remove(&name)) {
                self.batch.insert(name, tensor);
            } else if !self.batch.contains_key(&name) {
                let path = self.folder.join(hex(&name));
                reads.entry(name).or_insert_with(|| workers.submit(move |()| read_embedding(&path)));
            }
        }
        drop(held);
        // The last first, so that this thread sleeps once and not once a file.
        for (&name, read) in names.iter().rev().filter_map(|name| Some((name, reads.remove(name)?))) {
            match read.wait() {
                Ok((tensor, bytes)) => self.keep(name, tensor, bytes),
                Err(error) if error.is_not_found() => {}
                Err(error @ Error::Interrupted) => return Err(error),
                Err(error) => warn(format_args!("this embedding will be computed again: {error}")),
            }
        }
        Ok(names.iter().map(|name| self.batch.get(name).cloned()).collect())
    }

    /// Stacks a chunk for each of `keys`. Both callbacks are told the item's place in the batch.
    ///
    /// `compute` makes the whole embedding of a key that is neither in memory nor on disk, and `extract` takes an item's
    /// chunk from it.
    pub fn get(
        &mut self,
        keys: &[impl EmbeddingKey],
        mut compute: impl FnMut(usize) -> anyhow::Result<Tensor>,
        mut extract: impl FnMut(&Tensor, usize) -> anyhow::Result<Tensor>,
    ) -> Result<Tensor> {
        let mut chunks = Vec::<Tensor>::new();
        for (item, (found, key)) in self.populate(keys)?.into_iter().zip(keys).enumerate() {
            let whole = match found.or_else(|| self.batch.get(&name_of(key)).cloned()) {
                Some(whole) => whole,
                None => compute(item).inspect(|whole| {
                    self.insert(key, whole)
                        .unwrap_or_else(|error| warn(format_args!("an embedding is not saved: {error}")));
                    self.batch.insert(name_of(key), whole.clone());
                })?,
            };
            let chunk = extract(&whole, item)?;
            if let Some(first) =
                chunks.first().filter(|first| (first.dtype(), first.shape()) != (chunk.dtype(), chunk.shape()))
            {
                return Err(Error::mismatch(
                    format!("the chunk of item {item}"),
                    format!("{first:?}"),
                    format!("{chunk:?}"),
                ));
            }
            chunks.push(chunk);
        }
        stack(&chunks.iter().collect::<Vec<_>>())?.ok_or_else(|| Error::invalid("there are no keys to get"))
    }

    /// Keeps a copy of an embedding, and saves it. If it cannot be saved, it is kept all the same.
    pub fn insert(&mut self, key: impl EmbeddingKey, embedding: &Tensor) -> Result<()> {
        // A row of some batch would keep all of that alive, beyond the budget.
        let (name, embedding) =
            (name_of(&key), Tensor::from_bytes(embedding.dtype(), embedding.shape(), embedding.as_bytes())?);
        // Not synced: what a power cut damages fails its checksum, and is computed again.
        let save = |path: &Path| {
            std::fs::create_dir_all(&self.folder).at("create", &self.folder)?;
            let (encoded, file) = (torch::encode(&Value::Tensor(embedding.clone()))?, AtomicFile::create(path)?);
            encoded.write_to(std::io::BufWriter::new(file.file())).at("write", path).and_then(|_| file.commit())
        };
        let saved = save(&self.folder.join(hex(&name)));
        // Not in `batch`, which a caller that only inserts would never empty.
        self.memory.insert(name, embedding.clone(), embedding.as_bytes().len());
        self.batch.entry(name).and_modify(|held| *held = embedding.clone());
        saved
    }

    fn keep(&mut self, name: Name, tensor: Tensor, bytes: usize) {
        self.memory.insert(name, tensor.clone(), bytes);
        self.batch.insert(name, tensor);
    }
}

impl fmt::Debug for EmbeddingCache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("EmbeddingCache").field("folder", &self.folder).finish_non_exhaustive()
    }
}
