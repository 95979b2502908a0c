//! Retro's blocks.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rankwise::ndarray::Array2;
use rankwise::store::blocks::{self, BlockSet, MergeOptions};

use crate::call::{call, keep, raise};
use crate::group::Group;
use crate::tensor::from_torch;

/// Owns what `numpy.asarray` then uses, with no copy.
#[pyclass(module = "rankwise._native")]
pub(crate) struct Matrix(Array2<f32>);

#[pymethods]
impl Matrix {
    #[getter]
    fn __array_interface__<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "<f4")?;
        interface.set_item("shape", self.0.dim())?;
        interface.set_item("data", (self.0.as_mut_ptr() as usize, false)).map(|()| interface)
    }
}

/// The load fraction, the rows, the width, and whether gaps are allowed.
type Options = (f64, Option<u64>, Option<usize>, bool);

fn options(given: Options) -> MergeOptions {
    let mut options = MergeOptions::default();
    (options.load_fraction, options.rows, options.width, options.allow_gaps) = given;
    options
}

#[pyfunction]
pub(crate) fn merge(py: Python, folder: PathBuf, given: Options) -> PyResult<Matrix> {
    call(py, || blocks::merge(folder, &options(given))).map(Matrix)
}

#[pyfunction]
pub(crate) fn merge_to_npy(py: Python, folder: PathBuf, out: PathBuf, given: Options) -> PyResult<(usize, usize)> {
    call(py, || blocks::merge_to_npy(folder, out, &options(given))).map(Into::into)
}

#[pyfunction]
pub(crate) fn merge_blocks(py: Python, paths: Vec<PathBuf>, load_fraction: f64) -> PyResult<Matrix> {
    call(py, || rankwise::binding::merge_blocks(paths, load_fraction)).map(Matrix)
}

#[pyfunction]
pub(crate) fn index_dir(workdir: PathBuf, index_type: &str, index_str: &str) -> PyResult<PathBuf> {
    blocks::index_dir(workdir, index_type, index_str).map_err(raise)
}

#[pyfunction]
pub(crate) fn block_ranges(rows: u64, block_size: u64) -> PyResult<Vec<(u64, u64)>> {
    Ok(blocks::block_ranges(rows, block_size).map_err(raise)?.map(|rows| (rows.start, rows.end)).collect())
}

/// Each block's path and row count, in groups that end once they have `least_rows`.
#[pyfunction]
pub(crate) fn list_blocks(py: Python, folder: PathBuf, least_rows: u64) -> PyResult<Vec<Vec<(PathBuf, u64)>>> {
    let all = call(py, || blocks::list_blocks(folder))?;
    let describe = |group: &[blocks::Block]| {
        group.iter().map(|block| (block.path.clone(), block.rows.end - block.rows.start)).collect()
    };
    Ok(blocks::block_groups(&all, least_rows).into_iter().map(describe).collect())
}

#[pyfunction]
pub(crate) fn fill_blocks(
    py: Python,
    folder: PathBuf,
    rows: u64,
    width: usize,
    block_size: u64,
    compute: Py<PyAny>,
    group: &Group,
) -> PyResult<usize> {
    let compute = |rows: std::ops::Range<u64>| {
        let computed = Python::attach(|py| from_torch(&compute.bind(py).call1((rows.start, rows.end))?));
        computed.map_err(|exception| anyhow::Error::new(keep(exception)))
    };
    call(py, || BlockSet::new(folder, rows, width, block_size)?.fill(&group.0, compute))
}
