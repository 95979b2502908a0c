//! The core's wire, over `rankwise._gloo_wire` or `rankwise._mpi_wire`.

use std::time::Duration;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rankwise::binding::{self, Roll, Transfer, Wire};

use crate::call::tell;

thread_local! {
    static IN_COLLECTIVE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Whether this thread holds the group. Signal handlers run meanwhile, and would wait for it for ever.
#[pyfunction]
pub(crate) fn is_in_collective() -> bool {
    IN_COLLECTIVE.get()
}

pub(crate) struct PythonWire {
    wire: Py<PyAny>,
    name: &'static str,
    /// What a roll call raised, such as Ctrl-C. The next poll reports it.
    failure: Option<rankwise::Error>,
}

impl PythonWire {
    pub(crate) fn new(wire: Py<PyAny>, name: &'static str) -> Self {
        Self { wire, name, failure: None }
    }

    fn with<T>(&self, call: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> rankwise::Result<T> {
        Python::attach(|py| call(self.wire.bind(py)).map_err(|exception| tell(py, exception)))
    }

    /// If nobody can be asked, nobody is named.
    fn or_nobody<T: Default>(&mut self, call: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> T {
        self.with(call).map_err(|error| _ = self.failure.get_or_insert(error)).unwrap_or_default()
    }
}

impl Roll for PythonWire {
    fn call(&mut self) {
        self.or_nobody(|wire| wire.call_method0("call").map(drop))
    }

    fn answer(&mut self) -> bool {
        self.or_nobody(|wire| wire.call_method0("answer")?.extract())
    }

    fn absent(&mut self) -> Vec<usize> {
        self.or_nobody(|wire| wire.call_method0("absent")?.extract())
    }
}

impl Wire for PythonWire {
    fn name(&self) -> &'static str {
        self.name
    }

    fn start(&mut self, own: &[u8]) -> rankwise::Result<()> {
        IN_COLLECTIVE.set(true);
        self.with(|wire| wire.call_method1("start", (PyBytes::new(wire.py(), own),)).map(drop))
    }

    fn poll(&mut self, all: &mut [u8]) -> rankwise::Result<bool> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.with(|wire| match wire.call_method0("poll")?.extract::<Option<Bound<PyBytes>>>()? {
            Some(bytes) if bytes.as_bytes().len() == all.len() => {
                all.copy_from_slice(bytes.as_bytes());
                IN_COLLECTIVE.set(false);
                Ok(Ok(true))
            }
            Some(_) => Ok(Err(binding::invalid("an all-gather gave another size"))),
            None => Ok(Ok(false)),
        })?
    }

    fn transfer(&mut self, transfer: Transfer, deadline: Option<Duration>) -> rankwise::Result<()> {
        let seconds = deadline.map(|deadline| deadline.as_secs_f64());
        IN_COLLECTIVE.set(true);
        self.with(|wire| {
            // SAFETY: a wire is done with the view when its call returns, and writes to none that it sends.
            let view = |start: *const u8, len: usize| unsafe {
                let made = ffi::PyMemoryView_FromMemory(start.cast_mut().cast(), len as isize, WRITABLE);
                Bound::from_owned_ptr_or_err(wire.py(), made)
            };
            let lend = |bytes: &mut [u8]| view(bytes.as_mut_ptr(), bytes.len());
            match transfer {
                Transfer::Broadcast { bytes, root } => wire.call_method1("broadcast", (lend(bytes)?, root, seconds)),
                Transfer::AllReduce { bytes, dtype, reduce } => {
                    let reduce = format!("{reduce:?}").to_uppercase();
                    wire.call_method1("all_reduce", (lend(bytes)?, dtype.to_string(), reduce, seconds))
                }
                Transfer::Send { bytes, to } => {
                    wire.call_method1("send", (view(bytes.as_ptr(), bytes.len())?, to, seconds))
                }
                Transfer::Receive { bytes, from } => wire.call_method1("receive", (lend(bytes)?, from, seconds)),
            }
            .map(|_| IN_COLLECTIVE.set(false))
        })
    }

    fn abandon(&mut self, message: &str) {
        IN_COLLECTIVE.set(false);
        let _ = self.with(|wire| wire.call_method1("abandon", (message,)).map(drop));
    }
}

/// `PyBUF_WRITE`. torch wraps no other kind of buffer without a warning.
const WRITABLE: std::ffi::c_int = 0x200;
