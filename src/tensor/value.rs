//! Python's values, as inert data.

use super::Tensor;

/// What a `torch.save` file holds: Python's plain values, tensors, and objects as inert data.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// `None`.
    None,
    /// A `bool`.
    Bool(bool),
    /// An `int` that fits 64 bits.
    Int(i64),
    /// A larger `int`, in little-endian two's complement.
    BigInt(Vec<u8>),
    /// A `float`.
    Float(f64),
    /// A `str`.
    Str(String),
    /// A `bytes`.
    Bytes(Vec<u8>),
    /// A `list`.
    List(Vec<Value>),
    /// A `tuple`.
    Tuple(Vec<Value>),
    /// A `dict`, in its order. An `OrderedDict` is an [`Object`]; [`Value::as_dict`] reads both.
    Dict(Vec<(Value, Value)>),
    /// A `torch.Tensor`. A `Parameter` is an [`Object`]; [`Value::as_tensor`] reads both.
    Tensor(Tensor),
    /// Anything else.
    Object(Box<Object>),
}

/// How Python would make an [`Object`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Construction {
    /// It is the class, function or constant `module.name` itself, such as `torch.float16`.
    Reference,
    /// By calling `module.name(*args)`, as for paths, sets and numpy's values.
    Call,
    /// By `module.name.__new__(cls, *args)`, as for dataclasses and named tuples.
    New,
}

/// A Python object as its pickle describes it. Nothing is imported or called, and it can be written back.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Object {
    /// The module of its class or function.
    pub module: String,
    /// The name of its class or function.
    pub name: String,
    /// How it is made.
    pub construction: Construction,
    /// The arguments that it is made with: a named tuple's fields.
    pub args: Vec<Value>,
    /// The state that it is then given: a dataclass's fields, as a dict.
    pub state: Option<Value>,
    /// What is appended to it, if it is a kind of list.
    pub items: Vec<Value>,
    /// What is set in it, if it is a kind of dict.
    pub entries: Vec<(Value, Value)>,
}

impl Object {
    /// An object with no arguments, state or content.
    pub fn new(module: impl Into<String>, name: impl Into<String>, construction: Construction) -> Self {
        let (module, name) = (module.into(), name.into());
        Self { module, name, construction, args: Vec::new(), state: None, items: Vec::new(), entries: Vec::new() }
    }
}

impl Value {
    /// A dict with string keys.
    pub fn dict<K: Into<String>>(entries: impl IntoIterator<Item = (K, Value)>) -> Self {
        Self::Dict(entries.into_iter().map(|(key, value)| (Self::Str(key.into()), value)).collect())
    }

    /// The entry `key` of a dict, or the field `key` of a dataclass.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let entries = self.as_dict().or_else(|| match self {
            Self::Object(object) => object.state.as_ref()?.as_dict(),
            _ => None,
        })?;
        // The last of equal keys wins, as in Python.
        entries.iter().rev().find(|(found, _)| found.as_str() == Some(key)).map(|(_, value)| value)
    }

    /// The entries of a `dict`, an `OrderedDict` or another kind of dict.
    pub fn as_dict(&self) -> Option<&[(Value, Value)]> {
        match self {
            Self::Dict(entries) => Some(entries),
            Self::Object(object) if object.name == "OrderedDict" || !object.entries.is_empty() => Some(&object.entries),
            _ => None,
        }
    }

    /// The items of a list or a tuple.
    pub fn as_slice(&self) -> Option<&[Value]> {
        match self {
            Self::List(items) | Self::Tuple(items) => Some(items),
            _ => None,
        }
    }

    /// A tensor, or the data of a `Parameter`.
    pub fn as_tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            Self::Object(object)
                if object.module == "torch._utils" && object.name.starts_with("_rebuild_parameter") =>
            {
                object.args.first()?.as_tensor()
            }
            _ => None,
        }
    }

    /// A `str`.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    /// An `int` that fits 64 bits.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            _ => None,
        }
    }
}

macro_rules! from {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

from!(bool => Bool, i64 => Int, f64 => Float, &str => Str, String => Str, Tensor => Tensor, Object => Object);
