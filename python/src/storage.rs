//! Record stores.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use rankwise::binding;
use rankwise::store::{self, RankStores, Record, RecordStore, storage_gather};

use crate::call::{call, raise};
use crate::group::Group;
use crate::tensor::{from_torch, to_torch};

type Fields<'py> = BTreeMap<String, Bound<'py, PyAny>>;

fn from_fields(fields: Fields) -> PyResult<Record> {
    fields.into_iter().map(|(name, tensor)| Ok((name, from_torch(&tensor)?))).collect()
}

fn to_dict(py: Python<'_>, record: Record) -> PyResult<Bound<'_, PyDict>> {
    let dict = PyDict::new(py);
    record.into_iter().try_for_each(|(name, tensor)| dict.set_item(name, to_torch(py, tensor)?)).map(|()| dict)
}

#[pyclass(frozen, module = "rankwise._native")]
pub(crate) struct Schema(store::Schema);

#[pymethods]
impl Schema {
    #[new]
    fn new(fields: Vec<(String, String, Vec<usize>)>) -> PyResult<Self> {
        let fields = fields.into_iter().map(|(name, dtype, shape)| Ok((name, dtype.parse()?, shape)));
        fields.collect::<Result<Vec<_>, _>>().and_then(store::Schema::new).map(Self).map_err(raise)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }

    fn field_bytes(&self) -> BTreeMap<&str, usize> {
        self.0.fields().map(|(name, dtype, shape)| (name, dtype.size() * shape.iter().product::<usize>())).collect()
    }

    fn encode<'py>(&self, py: Python<'py>, fields: Fields) -> PyResult<Bound<'py, PyBytes>> {
        let record = from_fields(fields)?;
        let parts = binding::encode_record(&self.0, &record).map_err(raise)?;
        PyBytes::new_with(py, self.0.record_bytes(), |mut rest| {
            Ok(parts.iter().try_for_each(|part| std::io::Write::write_all(&mut rest, part))?)
        })
    }

    /// The tensors are copies.
    fn decode<'py>(&self, py: Python<'py>, record: &[u8]) -> PyResult<Bound<'py, PyDict>> {
        let copy = || rankwise::Tensor::from_bytes(rankwise::DType::U8, &[record.len()], record);
        to_dict(py, call(py, || binding::decode_record(&self.0, &copy()?))?)
    }
}

/// One of some stores, which are one rank's own or those that were gathered.
#[pyclass(frozen, module = "rankwise._native")]
pub(crate) struct FileStore(Arc<RankStores>, usize);

impl FileStore {
    fn store(&self) -> &RecordStore {
        &self.0.stores()[self.1]
    }
}

#[pymethods]
impl FileStore {
    #[new]
    fn new(py: Python, path: PathBuf, schema: &Schema, mode: char) -> PyResult<Self> {
        let store = call(py, || match mode {
            'w' => RecordStore::create(path, schema.0.clone()),
            'a' => RecordStore::append(path, Some(&schema.0)),
            _ => RecordStore::open(path, Some(&schema.0)),
        })?;
        Ok(Self(Arc::new(RankStores::new(vec![store])), 0))
    }

    fn __len__(&self) -> usize {
        self.store().len() as usize
    }

    fn put(&self, py: Python, fields: Fields) -> PyResult<u64> {
        let record = from_fields(fields)?;
        call(py, || self.store().put(&record))
    }

    fn get<'py>(&self, py: Python<'py>, id: u64) -> PyResult<Bound<'py, PyDict>> {
        to_dict(py, call(py, || self.store().get(id))?)
    }

    fn path(&self) -> Option<PathBuf> {
        binding::store_path(self.store())
    }

    fn sync(&self, py: Python) -> PyResult<()> {
        call(py, || self.store().sync())
    }

    fn gather(&self, py: Python, group: &Group, destination: usize) -> PyResult<Option<Vec<Self>>> {
        let all = call(py, || storage_gather(self.store(), &group.0, destination))?.map(Arc::new);
        Ok(all.map(|all| (0..all.stores().len()).map(|rank| Self(Arc::clone(&all), rank)).collect()))
    }
}
