//! Ranks and their collectives.

use std::collections::BTreeMap;
use std::ffi::OsString;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use rankwise::{binding, train};

use crate::call::{call, keep, raise};
use crate::tensor::{Writable, from_torch};
use crate::wire::PythonWire;

#[pyclass(frozen, module = "rankwise._native")]
pub(crate) struct Group(pub(crate) rankwise::Group);

/// Lets every rank know whether `own` is an exception. On its own rank it is raised as it is.
pub(crate) fn agreed<T: Send>(py: Python, group: &rankwise::Group, operation: &str, own: PyResult<T>) -> PyResult<T> {
    call(py, || group.agree(operation, own.map_err(keep)))
}

#[pymethods]
impl Group {
    #[new]
    fn new(rank: usize, size: usize, why_detached: &str) -> PyResult<Self> {
        binding::detached(rank, size, why_detached).map(Self).map_err(raise)
    }

    #[staticmethod]
    fn connect(py: Python, rank: usize, size: usize, wire: Py<PyAny>, is_mpi: bool) -> PyResult<Self> {
        let wire = PythonWire::new(wire, if is_mpi { "mpi4py" } else { "torch.distributed" });
        call(py, || binding::connect(rank, size, Box::new(wire))).map(Self)
    }

    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    fn barrier(&self, py: Python) -> PyResult<()> {
        call(py, || self.0.barrier())
    }

    /// Returns what `work` does, if it does on every rank.
    fn agree(&self, operation: &str, work: &Bound<PyAny>) -> PyResult<Py<PyAny>> {
        agreed(work.py(), &self.0, operation, work.call0().map(Bound::unbind))
    }

    fn expect_same(&self, py: Python, what: &str, value: &str) -> PyResult<()> {
        call(py, || binding::expect_same(&self.0, what, value))
    }

    /// Gives every rank the bytes that `make` returns on `root`.
    fn broadcast(&self, make: &Bound<PyAny>, root: usize) -> PyResult<Vec<u8>> {
        let own = if self.0.rank() == root { make.call0().and_then(|bytes| bytes.extract()) } else { Ok(Vec::new()) };
        call(make.py(), || binding::broadcast(&self.0, "broadcast_object", own.map_err(keep), root))
    }

    fn all_gather(&self, py: Python, number: u64) -> PyResult<Vec<u64>> {
        call(py, || self.0.all_gather(&number))
    }

    /// Gives `root`, or else every rank, what `load` makes of the bytes that `make` returns on each rank.
    fn gather(
        &self,
        operation: &str,
        make: &Bound<PyAny>,
        load: &Bound<PyAny>,
        root: Option<usize>,
    ) -> PyResult<Option<Vec<Py<PyAny>>>> {
        let (py, own) = (make.py(), make.call0().and_then(|bytes| Ok(bytes.extract::<PyBackedBytes>()?)));
        let own = own.as_deref().map_err(|exception| exception.clone_ref(py));
        let parts = call(py, || binding::gather(&self.0, operation, own.map_err(keep), root))?;
        let loaded = |part: Vec<u8>| {
            // Unlike `PyBytes::new`, this raises if there is no room.
            let bytes = PyBytes::new_with(py, part.len(), |room| {
                room.copy_from_slice(&part);
                Ok(())
            });
            drop(part);
            load.call1((bytes?,)).map(Bound::unbind)
        };
        agreed(py, &self.0, operation, parts.map(|parts| parts.into_iter().map(loaded).collect()).transpose())
    }

    fn loss_scale(&self, weight: &Bound<PyAny>) -> PyResult<f64> {
        let own: PyResult<f64> = weight.extract();
        call(weight.py(), || binding::loss_scale(&self.0, own.map_err(keep)))
    }

    fn hand_over(
        &self,
        len: usize,
        from: usize,
        outgoing: &Bound<PyAny>,
        to: usize,
        incoming: &Bound<PyAny>,
    ) -> PyResult<()> {
        let (py, outgoing, mut incoming) = (outgoing.py(), from_torch(outgoing)?, Writable::new(incoming)?);
        call(py, || binding::send_buffer(&self.0, len, (from, outgoing.as_bytes()), (to, incoming.bytes())))
    }

    fn average_metrics(&self, py: Python, metrics: Vec<(String, f64)>, weight: f64) -> PyResult<BTreeMap<String, f64>> {
        call(py, || train::average_metrics(&self.0, metrics, weight))
    }
}

#[pyfunction]
pub(crate) fn launch() -> PyResult<Option<(&'static str, usize, usize, usize)>> {
    binding::launch().map_err(raise)
}

#[pyfunction]
pub(crate) fn default_deadline() -> PyResult<Option<f64>> {
    Ok(binding::default_deadline().map_err(raise)?.map(|deadline| deadline.as_secs_f64()))
}

#[pyfunction]
pub(crate) fn run_command(py: Python, arguments: Vec<OsString>, group: &Group) -> PyResult<bool> {
    call(py, || Ok(binding::run_command(arguments, &group.0)))
}
