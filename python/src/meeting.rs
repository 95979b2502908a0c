//! Where the ranks meet.

use std::path::PathBuf;

use pyo3::prelude::*;
use rankwise::binding;

use crate::call::raise;

#[pyclass(frozen, get_all, module = "rankwise._native")]
pub(crate) struct Meeting {
    launcher: String,
    local_rank: Option<usize>,
    has_mpi: bool,
    host: Option<String>,
    port: u16,
    job: Option<String>,
    file: Option<PathBuf>,
}

#[pyfunction]
pub(crate) fn meeting() -> PyResult<Option<Meeting>> {
    let found = binding::Meeting::find().map_err(raise)?;
    Ok(found.map(|binding::Meeting { launcher, local_rank, has_mpi, host, port, job, file }| Meeting {
        launcher,
        local_rank,
        has_mpi,
        host,
        port,
        job,
        file,
    }))
}
