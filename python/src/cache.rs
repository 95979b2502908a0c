//! The batch and embedding caches.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use rankwise::Tensor;
use rankwise::cache::{
    CachedBatchLoader, CachedBatchWriter, CachedBatches, Column, EmbeddingCache, EmbeddingKey, EmbeddingOptions,
    ReplayOptions,
};

use crate::call::{call, drop_detached, invalid, raise};
use crate::group::{Group, agreed};
use crate::tensor::{Torch, from_torch, to_torch};
use crate::value::{Builder, take_apart};

#[pyclass(module = "rankwise._native")]
pub(crate) struct BatchWriter(CachedBatchWriter, rankwise::Group);

fn column(part: &Bound<PyAny>) -> PyResult<Column> {
    if part.is_instance(Torch::get(part.py())?.tensor_class.bind(part.py()))? {
        return Ok(from_torch(part)?.into());
    }
    Ok(part.try_iter()?.map(|value| take_apart(&value?)).collect::<PyResult<Vec<_>>>()?.into())
}

#[pymethods]
impl BatchWriter {
    #[new]
    fn new(folder: PathBuf, group: &Group) -> Self {
        Self(CachedBatchWriter::new(folder, &group.0), group.0.clone())
    }

    fn start_epoch(&mut self, py: Python, epoch: u64) -> PyResult<()> {
        call(py, || self.0.start_epoch(epoch))
    }

    fn save(&mut self, py: Python, content: Vec<Bound<PyAny>>) -> PyResult<()> {
        let columns = agreed(py, &self.1, "saving a batch", content.iter().map(column).collect::<PyResult<Vec<_>>>())?;
        call(py, || self.0.save(&columns))
    }

    fn finish(&mut self, py: Python) -> PyResult<()> {
        call(py, || self.0.finish())
    }
}

/// One epoch of a cache.
#[pyclass(frozen, module = "rankwise._native")]
pub(crate) struct BatchLoader(CachedBatchLoader);

#[pymethods]
impl BatchLoader {
    #[new]
    fn new(
        py: Python,
        folder: PathBuf,
        group: &Group,
        epoch: u64,
        batch_size: Option<usize>,
        threads: usize,
        min_length: u64,
    ) -> PyResult<Self> {
        let mut options = ReplayOptions::default();
        (options.batch_size, options.threads, options.min_length) = (batch_size, Some(threads), min_length);
        call(py, || {
            let mut loader = CachedBatchLoader::new(folder, &group.0, &options)?;
            loader.start_epoch(epoch).map(|()| Self(loader))
        })
    }

    fn steps(&self) -> PyResult<u64> {
        self.0.steps().map_err(raise)
    }

    fn timings(&self) -> PyResult<String> {
        serde_json::to_string(&self.0.timings()).map_err(invalid)
    }

    fn iterate(&self, py: Python, step: u64, resolve: Py<PyAny>) -> PyResult<Batches> {
        Ok(Batches(Mutex::new(Some(call(py, || self.0.iter_from(step))?)), Builder::new(resolve)))
    }
}

/// The columns, the step, and whether it is filler.
type Batch<'py> = (Vec<Bound<'py, PyAny>>, u64, bool);

/// The mutex is never locked. It only makes this `Sync`, as a class has to be.
#[pyclass(module = "rankwise._native")]
struct Batches(Mutex<Option<CachedBatches>>, Builder);

#[pymethods]
impl Batches {
    fn next<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Batch<'py>>> {
        let batches = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        let Some(batch) = call(py, || batches.as_mut().and_then(Iterator::next).transpose())? else { return Ok(None) };
        let build = |column: &Column| match column {
            Column::Stacked(tensor) => to_torch(py, tensor.clone()),
            Column::Values(values) => self.1.tuple(py, values),
            other => self.1.tuple(py, &other.to_values().map_err(raise)?),
        };
        Ok(Some((batch.columns.iter().map(build).collect::<PyResult<_>>()?, batch.step, batch.is_filler)))
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        drop_detached(std::mem::take(&mut self.0));
    }
}

#[pyfunction]
pub(crate) fn first_epoch(py: Python, folder: PathBuf) -> PyResult<Option<u64>> {
    call(py, || rankwise::binding::first_epoch(&folder))
}

#[derive(FromPyObject)]
struct Key(Vec<u8>);

impl EmbeddingKey for Key {
    fn key_bytes(&self) -> Cow<'_, [u8]> {
        self.0.as_slice().into()
    }
}

#[pyclass(module = "rankwise._native")]
pub(crate) struct Embeddings(EmbeddingCache);

#[pymethods]
impl Embeddings {
    #[new]
    fn new(folder: PathBuf, memory_bytes: usize, version: Option<String>) -> PyResult<Self> {
        let mut options = EmbeddingOptions::default();
        (options.memory_bytes, options.version) = (memory_bytes, version);
        EmbeddingCache::new(folder, &options).map(Self).map_err(raise)
    }

    /// Reads them, and keeps them for `get`.
    fn populate(&mut self, py: Python, keys: Vec<Key>) -> PyResult<()> {
        call(py, || self.0.populate(&keys).map(drop))
    }

    /// Each is a copy, since the caller's code may change it.
    fn get<'py>(&mut self, py: Python<'py>, keys: Vec<Key>) -> PyResult<Vec<Option<Bound<'py, PyAny>>>> {
        let found = call(py, || {
            self.0
                .populate(&keys)?
                .iter()
                .map(|found| found.as_ref().map(copy).transpose())
                .collect::<Result<Vec<_>, _>>()
        })?;
        found.into_iter().map(|found| found.map(|tensor| to_torch(py, tensor)).transpose()).collect()
    }

    fn insert(&mut self, key: Key, embedding: &Bound<PyAny>) -> PyResult<()> {
        let (py, embedding) = (embedding.py(), from_torch(embedding)?);
        call(py, || self.0.insert(key, &embedding))
    }
}

fn copy(tensor: &Tensor) -> rankwise::Result<Tensor> {
    Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.as_bytes())
}
