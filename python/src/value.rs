//! Value trees between the core and Python. What is not a plain value goes through `rankwise._rebuild` or `_describe`.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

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
    /// From a module, a name and a construction to a [`Class`]'s `maker` and `plain`, or else an exception.
    resolve: Py<PyAny>,
    classes: Vec<Class>,
    keys: HashMap<String, Py<PyString>>,
}

struct Class {
    known_as: (String, String, Construction),
    maker: Py<PyAny>,
    /// The class itself, if its objects are nothing but their `__dict__`.
    plain: Option<Py<PyAny>>,
    /// Those of the first such object.
    fields: Option<Arc<Fields>>,
}

/// Field names, and a dict with `None` for each: a copy of it is quicker than a new dict.
struct Fields {
    names: Vec<(String, Py<PyString>)>,
    blank: Py<PyDict>,
}

impl Fields {
    fn of(py: Python, entries: &[(Value, Value)]) -> PyResult<Option<Arc<Self>>> {
        let (blank, mut names) = (PyDict::new(py), Vec::new());
        for name in entries.iter().take(MOST_KEPT_KEYS).filter_map(|(key, _)| key.as_str()) {
            let key = PyString::intern(py, name);
            blank.set_item(&key, py.None())?;
            names.push((name.into(), key.unbind()));
        }
        Ok((blank.len() == entries.len()).then(|| Arc::new(Self { names, blank: blank.unbind() })))
    }

    fn fit(&self, entries: &[(Value, Value)]) -> bool {
        self.names.iter().map(|(name, _)| Some(name.as_str())).eq(entries.iter().map(|(key, _)| key.as_str()))
    }
}

impl Builder {
    pub(crate) fn new(resolve: Py<PyAny>) -> Self {
        Self { resolve, classes: Vec::new(), keys: HashMap::new() }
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
                let class = self.class(py, object)?;
                if let Some(made) = self.plain_object(py, class, object)? {
                    return Ok(made);
                }
                let maker = self.classes[class].maker.bind(py).clone();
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

    /// What the class's maker would make, without its call and its copy of the state.
    fn plain_object<'py>(
        &mut self,
        py: Python<'py>,
        class: usize,
        object: &Object,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Class { plain: Some(plain), fields, .. } = &mut self.classes[class] else { return Ok(None) };
        let Some(Value::Dict(entries)) = &object.state else { return Ok(None) };
        if fields.is_none() {
            *fields = Fields::of(py, entries)?;
        }
        let Some(fields) = fields.clone().filter(|fields| fields.fit(entries)) else { return Ok(None) };
        let made = py.get_type::<PyAny>().call_method1(pyo3::intern!(py, "__new__"), (&*plain,))?;
        let state = fields.blank.bind(py).copy()?;
        for ((_, name), (_, value)) in fields.names.iter().zip(entries).filter(|(_, (_, value))| *value != Value::None)
        {
            state.set_item(name, self.build(py, value)?)?;
        }
        // SAFETY: both are live objects. Unlike an assignment, this runs no `__setattr__`.
        match unsafe { pyo3::ffi::PyObject_GenericSetDict(made.as_ptr(), state.as_ptr(), std::ptr::null_mut()) } {
            0 => Ok(Some(made)),
            _ => Err(PyErr::fetch(py)),
        }
    }

    /// Its place in `classes`.
    fn class(&mut self, py: Python, Object { module, name, construction, .. }: &Object) -> PyResult<usize> {
        let is_it =
            |Class { known_as: known, .. }: &Class| (&known.1, &known.0, &known.2) == (name, module, construction);
        if let Some(place) = self.classes.iter().position(is_it) {
            return Ok(place);
        }
        let (maker, plain) = self.resolve.bind(py).call1((module, name, format!("{construction:?}")))?.extract()?;
        self.classes.push(Class {
            known_as: (module.clone(), name.clone(), *construction),
            maker,
            plain,
            fields: None,
        });
        Ok(self.classes.len() - 1)
    }
}

fn objects(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: pyo3::sync::PyOnceLock<Py<PyModule>> = pyo3::sync::PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("rankwise._describe").map(Bound::unbind))?.bind(py))
}

/// A part that a value holds in several places is saved once for each, which a few levels of can make endless.
#[derive(Default)]
struct Visits {
    count: Cell<usize>,
    seen: RefCell<HashSet<usize>>,
}

impl Visits {
    const UNWATCHED: usize = 1 << 16;
    const MOST_REPEATS: usize = 1 << 22;

    fn note(&self, container: &Bound<PyAny>) -> PyResult<()> {
        // There is only one empty tuple.
        if container.is_empty().unwrap_or(true) {
            return Ok(());
        }
        self.count.update(|count| count + 1);
        if self.count.get() > Self::UNWATCHED {
            let mut seen = self.seen.borrow_mut();
            seen.insert(container.as_ptr().addr());
            if self.count.get() - seen.len() > Self::MOST_REPEATS {
                return Err(invalid(
                    "cannot save a value that holds the same lists, tuples or dicts millions of times",
                ));
            }
        }
        Ok(())
    }
}

/// Its tensors are shared, and so are for the length of one call.
pub(crate) fn take_apart(value: &Bound<PyAny>) -> PyResult<Value> {
    take_apart_at(value, 0, &Visits::default())
}

fn take_apart_at(value: &Bound<PyAny>, depth: usize, visits: &Visits) -> PyResult<Value> {
    let py = value.py();
    if depth > MOST_DEPTH {
        return Err(invalid("cannot save a value that contains itself, or nests so deep"));
    }
    let all = |items: &Bound<PyAny>| {
        visits.note(items)?;
        items.try_iter()?.map(|item| take_apart_at(&item?, depth + 1, visits)).collect::<PyResult<Vec<_>>>()
    };
    let pair = |(key, value): (Bound<PyAny>, Bound<PyAny>)| {
        Ok((take_apart_at(&key, depth + 1, visits)?, take_apart_at(&value, depth + 1, visits)?))
    };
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
        visits.note(value)?;
        Value::Dict(dict.copy()?.iter().map(pair).collect::<PyResult<_>>()?)
    } else if value.get_type().is(&Torch::get(py)?.tensor_class) {
        from_torch(value)?.into()
    } else {
        let is_tensor = value.is_instance(Torch::get(py)?.tensor_class.bind(py))?;
        let value = if is_tensor { &py.import("rankwise._dtensor")?.call_method1("whole", (value,))? } else { value };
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
        object.state = state.map(|state| take_apart_at(&state, depth + 1, visits)).transpose()?;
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
    let value = take_apart(value)?;
    call(py, || rankwise::save(path, &value))
}
