//! What the two loaders share.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use rankwise::binding;

use crate::call::{drop_detached, invalid, raise};

/// A loader that is dropped with the GIL released. The mutex is never locked: it makes this `Sync`, as a class has to be.
pub(crate) struct Held<T: Send>(Mutex<Option<T>>);

impl<T: Send> Held<T> {
    pub(crate) fn new(loader: T) -> Self {
        Self(Mutex::new(Some(loader)))
    }

    pub(crate) fn get(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().expect("it is taken only when it is dropped")
    }
}

impl<T: Send> Drop for Held<T> {
    fn drop(&mut self) {
        drop_detached(std::mem::take(&mut self.0));
    }
}

/// Python keeps the cursor of the last batch that reached the trainer, since an exception can lose one on the way.
#[pyclass(frozen, module = "rankwise._native")]
pub(crate) struct Cursor(pub(crate) binding::Cursor);

/// Answers any thread, even while the loader is busy.
#[pyclass(frozen, module = "rankwise._native")]
pub(crate) struct Observer(pub(crate) binding::Observer);

#[pymethods]
impl Observer {
    fn decode_text(&self, output: &str, ids: Vec<i64>) -> PyResult<String> {
        self.0.decode_text(output, &ids).map_err(raise)
    }

    fn row_counts(&self, py: Python) -> PyResult<String> {
        py.detach(|| serde_json::to_string(&self.0.row_counts())).map_err(invalid)
    }

    fn skipped_rows(&self, py: Python) -> PyResult<String> {
        py.detach(|| serde_json::to_string(&self.0.skipped_rows())).map_err(invalid)
    }

    fn timings(&self) -> PyResult<String> {
        serde_json::to_string(&self.0.timings()).map_err(invalid)
    }
}

pub(crate) fn not_a_state(cause: serde_json::Error) -> PyErr {
    invalid(format!("this is not a loader's state: {cause}"))
}
