//! The general loader. Settings and states cross as JSON.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rankwise::Tensor;
use rankwise::binding::{self, Front};
use rankwise::loader::Settings;

use crate::call::{call, invalid, raise};
use crate::front::{Cursor, Held, Observer, not_a_state};
use crate::group::Group;
use crate::tensor::to_torch;
use crate::value::Builder;

#[pyfunction]
pub(crate) fn read_settings(py: Python, path: PathBuf, section: &str) -> PyResult<String> {
    serde_json::to_string(&call(py, || Settings::load(path, section))?).map_err(invalid)
}

#[pyfunction]
pub(crate) fn check_settings(py: Python, settings: &str) -> PyResult<String> {
    serde_json::to_string(&call(py, || binding::check_settings(settings))?).map_err(invalid)
}

#[pyclass(module = "rankwise._native")]
pub(crate) struct Loader(Held<rankwise::Loader>);

#[pymethods]
impl Loader {
    #[new]
    fn new(py: Python, settings: &str, group: &Group) -> PyResult<Self> {
        let open = || {
            let mut settings = binding::check_settings(settings)?;
            // A subgroup knows only its own ranks on this host, whereas the launcher has told of them all.
            let (of_group, of_job) = (group.0.cores(), rankwise::Group::detached(0, 1)?.cores());
            settings.num_threads = settings.num_threads.or((of_job < of_group).then_some(of_job));
            rankwise::Loader::new(&settings, &group.0)
        };
        call(py, open).map(Held::new).map(Self)
    }

    fn next<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let Some(mut batch) = call(py, || binding::next_batch(self.0.get()))? else { return Ok(None) };
        let (id, is_filler) = (std::mem::take(&mut batch.id), std::mem::take(&mut batch.is_filler));
        // A batch holds no objects, so there is no class to resolve.
        let (dict, mut builder) = (PyDict::new(py), Builder::new(py.None()));
        for (name, value) in batch.into_fields() {
            dict.set_item(name, builder.build(py, &value)?)?;
        }
        let is_filler = Tensor::from_vec(is_filler, &[id.len()]).map_err(raise)?;
        dict.set_item("id", id)?;
        dict.set_item("is_filler", to_torch(py, is_filler)?)?;
        Ok(Some(dict))
    }

    fn count_batch(&mut self, py: Python) {
        py.detach(|| binding::count_batch(self.0.get()));
    }

    fn begin_epoch(&mut self, py: Python) {
        py.detach(|| binding::begin_epoch(self.0.get()));
    }

    fn set_epoch(&mut self, py: Python, epoch: u64) {
        py.detach(|| self.0.get().set_epoch(epoch));
    }

    fn stop_threads(&mut self, py: Python) {
        py.detach(|| self.0.get().stop_threads());
    }

    fn seek(&mut self, py: Python, cursor: &Cursor) {
        py.detach(|| self.0.get().seek(cursor.0));
    }

    /// The cursor, the epoch, that epoch's batches, and the state.
    fn position(&mut self) -> PyResult<(Cursor, u64, usize, String)> {
        let loader = self.0.get();
        let state = serde_json::to_string(&loader.state()).map_err(invalid)?;
        Ok((Cursor(loader.cursor()), loader.epoch(), loader.len(), state))
    }

    fn restore(&mut self, py: Python, state: &str, strict: bool) -> PyResult<()> {
        let (loader, state) = (self.0.get(), serde_json::from_str(state).map_err(not_a_state)?);
        call(py, || if strict { loader.restore(&state) } else { loader.restore_next_epoch(&state) })
    }

    fn agreement(&mut self) -> Vec<(String, String)> {
        self.0.get().agreement()
    }

    fn observer(&mut self) -> Observer {
        Observer(self.0.get().observer())
    }
}
