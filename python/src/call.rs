//! Calling the core: with the GIL released, Ctrl-C heard, its warnings logged, and its errors as exceptions.

use std::cell::RefCell;
use std::sync::Mutex;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rankwise::{Error, binding};

/// Only threads that Python called may call Python, so other threads' warnings wait here.
static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

thread_local! {
    /// What Python raised during this thread's call, which wins over the core's own account of it.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

pub(crate) fn collect_warnings() {
    // Never waited for, since a forked child may inherit it locked.
    rankwise::binding::send_warnings_to(|message| match WARNINGS.try_lock() {
        Ok(mut warnings) => warnings.push(message),
        Err(_) => eprintln!("rankwise: warning: {message}"),
    });
}

fn log_warnings(py: Python) -> PyResult<()> {
    let warnings = WARNINGS.try_lock().map(|mut warnings| std::mem::take(&mut *warnings)).unwrap_or_default();
    for message in warnings {
        py.import("logging")?.call_method1("getLogger", ("rankwise",))?.call_method1("warning", ("%s", message))?;
    }
    Ok(())
}

fn should_stop() -> bool {
    let heard = Python::try_attach(|py| log_warnings(py).and_then(|()| py.check_signals()));
    heard.and_then(Result::err).map(keep).is_some()
}

/// Keeps an exception for the end of the call, and gives the core an error that says the same.
pub(crate) fn keep(exception: PyErr) -> Error {
    let error = binding::other(&exception);
    RAISED.with_borrow_mut(|raised| _ = raised.get_or_insert(exception));
    error
}

/// As [`keep`] for a signal handler's exception. A transport's is only told, so that the core can add which rank it concerns.
pub(crate) fn tell(py: Python, exception: PyErr) -> Error {
    let kind = exception.get_type(py);
    let is_theirs =
        kind.module().is_ok_and(|module| ["torch", "mpi4py"].iter().any(|name| module.to_string().starts_with(name)));
    if is_theirs || kind.is(py.get_type::<PyRuntimeError>()) { binding::other(exception) } else { keep(exception) }
}

pub(crate) fn call<T: Send>(py: Python, work: impl FnOnce() -> rankwise::Result<T> + Send) -> PyResult<T> {
    let outer = RAISED.take();
    let outcome = py.detach(|| rankwise::binding::interruptible(should_stop, work));
    let raised = RAISED.replace(outer);
    log_warnings(py)?;
    raised.map_or_else(|| outcome.map_err(raise), Err)
}

/// Drops `value` with the GIL released, since that may wait for threads.
pub(crate) fn drop_detached(value: impl Send) {
    Python::try_attach(|py| py.detach(|| drop(value)));
}

pub(crate) fn raise(error: Error) -> PyErr {
    Python::attach(|py| exception(py, &error).map_or_else(|failure| failure, PyErr::from_value))
}

pub(crate) fn invalid(cause: impl std::fmt::Display) -> PyErr {
    raise(binding::invalid(cause))
}

fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let class = match error {
        Error::Io { cause, .. } if cause.kind() == std::io::ErrorKind::NotFound => "MissingFileError",
        Error::Io { cause, .. } if cause.kind() == std::io::ErrorKind::PermissionDenied => "ForbiddenFileError",
        Error::Io { .. } => "FileAccessError",
        Error::File { .. } => "BadFileError",
        Error::Line { .. } | Error::TooManyBadRows { .. } => "BadRowError",
        Error::Invalid { .. } => "InvalidArgumentError",
        Error::Mismatch { .. } => "MismatchError",
        Error::Rank { .. } => "RankError",
        Error::OutOfStep { .. } => "OutOfStepError",
        Error::Stalled { .. } => "StalledError",
        Error::NoTransport { .. } => "NoGroupError",
        Error::Row { .. } => "SamplingError",
        Error::Gpu { .. } => "GpuError",
        _ => "RankwiseError",
    };
    let made = py.import("rankwise.errors")?.getattr(class)?.call1((error.to_string(),))?;
    match error {
        Error::Io { path, cause, .. } => made.setattr("errno", cause.raw_os_error()).and(made.setattr("path", path))?,
        Error::File { path, .. } => made.setattr("path", path)?,
        Error::Line { path, line, .. } => made.setattr("path", path).and(made.setattr("line", line))?,
        Error::Rank { rank, cause, .. } => {
            made.setattr("rank", rank).and(made.setattr("__cause__", exception(py, cause)?))?
        }
        Error::Stalled { ranks, .. } => made.setattr("ranks", ranks)?,
        Error::Row { row, .. } => made.setattr("row", row)?,
        _ => {}
    }
    Ok(made)
}
