//! The core's schedule of buckets. Roles and tasks cross as their names in lower case.

use pyo3::prelude::*;
use rankwise::binding::{self, Role, Slot};

use crate::call::{call, invalid};
use crate::group::Group;
use crate::tensor::{Writable, dtype_from};

/// A role, a dtype, a place, each tensor's number with its first element's place, and a length.
type Bucket = (String, String, usize, Vec<(usize, usize)>, usize);
/// A name, a dtype, a shape, a role and a place.
type Described<'py> = (String, Bound<'py, PyAny>, Vec<usize>, String, usize);

#[pyclass(module = "rankwise._native")]
pub(crate) struct Schedule {
    core: binding::Schedule,
    group: rankwise::Group,
    root: usize,
}

fn name(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

#[pymethods]
impl Schedule {
    #[new]
    fn new(group: &Group, operation: &str, slots: Vec<Described>, root: usize) -> PyResult<Self> {
        let slot = |(name, dtype, shape, role, place): Described| {
            let known = [Role::Gradient, Role::Mean, Role::Copy].into_iter().find(|known| self::name(known) == role);
            let role = known.ok_or_else(|| invalid(format!("there is no role {role:?}")))?;
            Ok(Slot { name, dtype: dtype_from(&dtype)?, shape, role, place })
        };
        let core = binding::Schedule::new(&group.0, operation, slots.into_iter().map(slot).collect::<PyResult<_>>()?);
        Ok(Self { core, group: group.0.clone(), root })
    }

    fn buckets(&self) -> Vec<Bucket> {
        let buckets = self.core.buckets().iter();
        buckets
            .map(|each| (name(each.role), each.dtype.to_string(), each.place, each.members.clone(), each.len))
            .collect()
    }

    /// This rank's share of the weight, if the step overlaps.
    fn begin(&mut self, py: Python, weight: f64) -> PyResult<Option<f64>> {
        Ok(call(py, || self.core.begin(Ok(weight)))?.map(|total| binding::share(weight, total)))
    }

    fn ready(&mut self, slot: usize) -> Vec<usize> {
        self.core.ready(slot)
    }

    fn rest(&mut self) -> Vec<usize> {
        self.core.rest()
    }

    /// Calls `transfer` with this rank's share of the weight, which tensors any rank has, and each bucket's task.
    /// The group is held meanwhile, and left if that raises. False if the ranks' tensors are on different devices.
    fn finish(slf: &Bound<Self>, weight: f64, present: Vec<bool>, transfer: &Bound<PyAny>) -> PyResult<bool> {
        let (py, mut borrowed) = (slf.py(), slf.try_borrow_mut()?);
        let Self { core, group, root } = &mut *borrowed;
        let checked = binding::check_root(group, *root).map(|()| weight);
        let binding::Finish { total, present, tasks, placed_alike } = call(py, || core.finish(checked, present))?;
        if !placed_alike {
            return Ok(false);
        }
        // Another thread may have the group's lock, and want the GIL.
        py.detach(|| core.hold());
        drop(borrowed);
        let tasks: Vec<String> = tasks.into_iter().map(name).collect();
        let outcome = transfer.call1((binding::share(weight, total), present, tasks));
        let (failure, core) = (outcome.as_ref().err().map(PyErr::to_string), &mut slf.try_borrow_mut()?.core);
        py.detach(|| core.release(failure));
        outcome.map(|_| true)
    }

    fn sum(&self, bucket: &Bound<PyAny>) -> PyResult<()> {
        let mut lent = Writable::new(bucket)?;
        call(bucket.py(), || self.core.sum(lent.lend()?))
    }

    fn copy(&self, bucket: &Bound<PyAny>) -> PyResult<()> {
        let mut lent = Writable::new(bucket)?;
        call(bucket.py(), || self.core.copy(lent.bytes(), self.root))
    }
}
