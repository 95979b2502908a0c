//! Value trees between the core and Python. What is not a plain value goes through `rankwise._objects`.

use std::collections::HashMap;
use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use rankwise::{Construction, Object, Value};

use crate::call::{call, invalid};
use crate::tensor::{Torch, from_torch, to_torch};

/// Past the core's own limit, and well within the stack.
const MOST_DEPTH: usize = 128;
/// Keys repeat from item to item; a file with more than this many has data for keys.
const MOST_KEPT_KEYS: usize = 4096;

/// Makes Python's values. It remembers keys and classes, so one serves a whole epoch.
pub(crate) struct Builder {
    /// From a module, a name and a construction to what makes such an object, or else an exception.
    resolve: Py<PyAny>,
    makers: Vec<(String, String, Construction, Py<PyAny>)>,
    keys: HashMap<String, Py<PyString>>,
}

impl Builder {
    pub(crate) fn new(resolve: Py<PyAny>) -> Self {
        Self { resolve, makers: Vec::new(), keys: HashMap::new() }
    }

    pub(crate) fn build<'py>(&mut self, py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
        match value {
            Value::None => Ok(py.None().into_bound(py)),
            Value::Bool(flag) => flag.into_bound_py_any(py),
            Value::Int(number) => number.into_bound_py_any(py),
            Value::BigInt(bytes) => objects(py)?.call_method1("integer_from", (PyBytes::new(py, bytes),)),
            Value::Float(number) => number.into_bound_py_any(py),
            Value::Str(text) => text.into_bound_py_any(py),
            Value::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
            Value::List(items) => Ok(PyList::new(py, self.all(py, items)?)?.into_any()),
            Value::Tuple(items) => self.tuple(py, items),
            Value::Dict(entries) => self.dict(py, entries),
            Value::Tensor(tensor) => to_torch(py, tensor.clone()),
            Value::Object(object) => {
                let maker = self.maker(py, object)?;
                let state = object.state.as_ref().map(|state| self.build(py, state)).transpose()?;
                let entries = (!object.entries.is_empty()).then(|| self.dict(py, &object.entries)).transpose()?;
                maker.call1((self.tuple(py, &object.args)?, state, self.tuple(py, &object.items)?, entries))
            }
            _ => Err(invalid("a value of an unknown kind")),
        }
    }

    fn all<'py>(&mut self, py: Python<'py>, items: &[Value]) -> PyResult<Vec<Bound<'py, PyAny>>> {
        items.iter().map(|item| self.build(py, item)).collect()
    }

    pub(crate) fn tuple<'py>(&mut self, py: Python<'py>, items: &[Value]) -> PyResult<Bound<'py, PyAny>> {
        Ok(PyTuple::new(py, self.all(py, items)?)?.into_any())
    }

    fn dict<'py>(&mut self, py: Python<'py>, entries: &[(Value, Value)]) -> PyResult<Bound<'py, PyAny>> {
        let dict = PyDict::new(py);
        for (key, value) in entries {
            let value = self.build(py, value)?;
            match key.as_str().map(|text| (text, self.keys.get(text))) {
                Some((_, Some(kept))) => dict.set_item(kept, value)?,
                Some((text, None)) if self.keys.len() < MOST_KEPT_KEYS => {
                    let made = PyString::new(py, text);
                    dict.set_item(&made, value)?;
                    self.keys.insert(text.into(), made.unbind());
                }
                _ => dict.set_item(self.build(py, key)?, value)?,
            }
        }
        Ok(dict.into_any())
    }

    fn maker<'py>(&mut self, py: Python<'py>, object: &Object) -> PyResult<Bound<'py, PyAny>> {
        let Object { module, name, construction, .. } = object;
        if let Some((.., maker)) =
            self.makers.iter().find(|known| (&known.1, &known.0, &known.2) == (name, module, construction))
        {
            return Ok(maker.bind(py).clone());
        }
        let maker = self.resolve.bind(py).call1((module, name, format!("{construction:?}")))?;
        self.makers.push((module.clone(), name.clone(), *construction, maker.clone().unbind()));
        Ok(maker)
    }
}

fn objects(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: pyo3::sync::PyOnceLock<Py<PyModule>> = pyo3::sync::PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("rankwise._describe").map(Bound::unbind))?.bind(py))
}

/// Its tensors are shared, and so are for the length of one call.
pub(crate) fn take_apart(value: &Bound<PyAny>, depth: usize) -> PyResult<Value> {
    let py = value.py();
    if depth > MOST_DEPTH {
        return Err(invalid("cannot save a value that contains itself, or nests so deep"));
    }
    let all = |items: &Bound<PyAny>| {
        items.try_iter()?.map(|item| take_apart(&item?, depth + 1)).collect::<PyResult<Vec<_>>>()
    };
    let pair =
        |(key, value): (Bound<PyAny>, Bound<PyAny>)| Ok((take_apart(&key, depth + 1)?, take_apart(&value, depth + 1)?));
    Ok(if value.is_none() {
        Value::None
    } else if let Ok(text) = value.cast_exact::<PyString>() {
        text.to_str()?.into()
    } else if value.is_exact_instance_of::<PyInt>() {
        match value.extract() {
            Ok(number) => Value::Int(number),
            Err(_) => Value::BigInt(objects(py)?.call_method1("integer_bytes", (value,))?.extract()?),
        }
    } else if let Ok(number) = value.cast_exact::<PyFloat>() {
        Value::Float(number.value())
    } else if let Ok(flag) = value.cast_exact::<PyBool>() {
        Value::Bool(flag.is_true())
    } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
        Value::Bytes(bytes.as_bytes().into())
    } else if value.is_exact_instance_of::<PyList>() {
        Value::List(all(value)?)
    } else if value.is_exact_instance_of::<PyTuple>() {
        Value::Tuple(all(value)?)
    } else if let Ok(dict) = value.cast_exact::<PyDict>() {
        Value::Dict(dict.copy()?.iter().map(pair).collect::<PyResult<_>>()?)
    } else if value.get_type().is(&Torch::get(py)?.tensor_class) {
        from_torch(value)?.into()
    } else {
        let parts = objects(py)?.call_method1(pyo3::intern!(py, "describe"), (value,))?;
        if !parts.is_exact_instance_of::<PyTuple>() {
            return Ok(from_torch(&parts)?.into());
        }
        let (module, name, construction, args, state, items, entries): (
            String,
            String,
            String,
            Bound<_>,
            Option<Bound<_>>,
            Bound<_>,
            Vec<_>,
        ) = parts.extract()?;
        let construction = match construction.as_str() {
            "New" => Construction::New,
            "Call" => Construction::Call,
            _ => Construction::Reference,
        };
        let mut object = Object::new(module, name, construction);
        (object.args, object.items) = (all(&args)?, all(&items)?);
        object.state = state.map(|state| take_apart(&state, depth + 1)).transpose()?;
        object.entries = entries.into_iter().map(pair).collect::<PyResult<_>>()?;
        object.into()
    })
}

#[pyfunction]
pub(crate) fn load(py: Python<'_>, path: PathBuf, resolve: Py<PyAny>) -> PyResult<Bound<'_, PyAny>> {
    Builder::new(resolve).build(py, &call(py, || rankwise::load(path))?)
}

#[pyfunction]
pub(crate) fn save(py: Python, value: &Bound<PyAny>, path: PathBuf) -> PyResult<()> {
    let value = take_apart(value, 0)?;
    call(py, || rankwise::save(path, &value))
}
