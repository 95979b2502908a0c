//! Ranks and their collectives.

use std::collections::BTreeMap;
use std::ffi::OsString;

use pyo3::prelude::*;
use rankwise::train::{self, Gradient, GradientSync};
use rankwise::{DType, Error, Reduce, binding};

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
        let wire = PythonWire { wire, name: if is_mpi { "mpi4py" } else { "torch.distributed" } };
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

    fn sum(&self, py: Python, mut values: Vec<f64>) -> PyResult<Vec<f64>> {
        call(py, || self.0.all_reduce(&mut values, Reduce::Sum)).map(|()| values)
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
        call(py, || binding::hand_over(&self.0, len, (from, outgoing.as_bytes()), (to, incoming.bytes())))
    }

    fn broadcast_tensors(&self, py: Python, tensors: Vec<(String, Bound<PyAny>)>, root: usize) -> PyResult<()> {
        let lent = tensors.iter().map(|(name, tensor)| Ok((name.clone(), Writable::new(tensor)?)));
        let mut lent = agreed(py, &self.0, "broadcast_tensors", lent.collect::<PyResult<Vec<_>>>())?;
        call(py, || {
            let tensors = lent.iter_mut().map(|(name, tensor)| Ok((name.clone(), tensor.lend()?)));
            train::broadcast_tensors(&self.0, tensors.collect::<Result<Vec<_>, Error>>()?, root)
        })
    }

    fn average_metrics(&self, py: Python, metrics: Vec<(String, f64)>, weight: f64) -> PyResult<BTreeMap<String, f64>> {
        call(py, || train::average_metrics(&self.0, metrics, weight))
    }
}

type Parameters = Vec<(String, DType, Vec<usize>)>;

/// Compares the ranks' parameter lists only when one of them changes.
#[pyclass(module = "rankwise._native")]
pub(crate) struct Gradients {
    group: rankwise::Group,
    known: Option<(Parameters, GradientSync)>,
}

impl Gradients {
    fn sync_for(&mut self, parameters: Parameters) -> rankwise::Result<&mut GradientSync> {
        let mut changed = [u32::from(self.known.as_ref().is_none_or(|(known, _)| *known != parameters))];
        self.group.all_reduce(&mut changed, Reduce::Sum)?;
        let known = match self.known.take().filter(|_| changed == [0]) {
            Some(known) => known,
            None => (parameters.clone(), GradientSync::new(&self.group, parameters)?),
        };
        Ok(&mut self.known.insert(known).1)
    }
}

#[pymethods]
impl Gradients {
    #[new]
    fn new(group: &Group) -> Self {
        Self { group: group.0.clone(), known: None }
    }

    /// Fails on every rank unless all have these names, dtypes and shapes.
    fn compare(&mut self, py: Python, tensors: Vec<(String, Bound<PyAny>)>) -> PyResult<()> {
        let describe = |(name, tensor): (String, Bound<PyAny>)| {
            Ok((name, crate::tensor::dtype_from(&tensor.getattr("dtype")?)?, tensor.getattr("shape")?.extract()?))
        };
        let parameters = tensors.into_iter().map(describe).collect::<PyResult<_>>()?;
        call(py, || self.sync_for(parameters).map(drop))
    }

    /// Takes each name, tensor and whether it holds a gradient; returns whether any rank's did.
    fn average(
        &mut self,
        py: Python,
        gradients: Vec<(String, Bound<PyAny>, bool)>,
        weight: f64,
    ) -> PyResult<Vec<bool>> {
        let lend = |(name, tensor, present): (String, Bound<PyAny>, bool)| Ok((name, Writable::new(&tensor)?, present));
        let mut lent = gradients.into_iter().map(lend).collect::<PyResult<Vec<_>>>()?;
        call(py, || {
            let layouts = lent.iter().map(|(name, tensor, _)| (name.clone(), tensor.layout()));
            let sync = self.sync_for(layouts.map(|(name, (dtype, shape))| (name, dtype, shape)).collect())?;
            let gradients = lent
                .iter_mut()
                .map(|(_, tensor, present)| tensor.lend().map(if *present { Gradient::new } else { Gradient::absent }));
            let mut gradients = gradients.collect::<Result<Vec<_>, Error>>()?;
            sync.average(&mut gradients, weight)?;
            Ok(gradients.iter().map(Gradient::is_present).collect())
        })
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
