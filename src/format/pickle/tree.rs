//! From a pickle's graph to a tree of values, within limits: a few hundred bytes can describe a tree of billions.

use super::MAX_DEPTH;
use super::machine::{Graph, Id, Instance, Node};
use crate::io::{Parsed, malformed};
use crate::tensor::{Construction, Object, Tensor, Value};

/// A tree may take this much memory, and [`EXPANSION`] more for each byte of the pickle.
const BASE_BYTES: usize = 64 << 20;
const EXPANSION: usize = 256;

/// Knows which calls describe tensors, and where their data is.
pub(in crate::format) trait Tensors {
    /// `None` if `call`, which is node `id`, describes no tensor.
    fn rebuild(&mut self, graph: &Graph, id: Id, call: &Instance) -> Parsed<Option<Tensor>>;
}

pub(in crate::format) struct Tree<'g, T> {
    graph: &'g Graph<'g>,
    tensors: T,
    budget: usize,
}

impl<'g, T: Tensors> Tree<'g, T> {
    pub(in crate::format) fn build(graph: &'g Graph<'g>, tensors: T, parts: usize) -> Parsed<Value> {
        Self { graph, tensors, budget: (BASE_BYTES / parts).saturating_add(graph.len.saturating_mul(EXPANSION)) }
            .value(graph.root, 0)
    }

    fn spend(&mut self, bytes: usize) -> Parsed<()> {
        let Some(left) = self.budget.checked_sub(bytes) else {
            return malformed("the pickle repeats its values beyond the limit");
        };
        self.budget = left;
        Ok(())
    }

    fn value(&mut self, id: Id, depth: usize) -> Parsed<Value> {
        if depth > MAX_DEPTH {
            return malformed(format!("the pickle's values contain themselves, or nest deeper than {MAX_DEPTH}"));
        }
        self.spend(size_of::<Value>())?;
        Ok(match &self.graph.nodes[id] {
            Node::None => Value::None,
            Node::Bool(flag) => Value::Bool(*flag),
            Node::Int(number) => Value::Int(*number),
            Node::Float(number) => Value::Float(*number),
            Node::BigInt(bytes) => self.spend(bytes.len()).map(|()| Value::BigInt(bytes.to_vec()))?,
            Node::Bytes(bytes) => self.spend(bytes.len()).map(|()| Value::Bytes(bytes.to_vec()))?,
            Node::Str(text) => self.spend(text.len()).map(|()| Value::from(*text))?,
            Node::List(items) => Value::List(self.values(items, depth)?),
            Node::Tuple(items) => Value::Tuple(self.values(items, depth)?),
            Node::Dict(entries) => Value::Dict(self.pairs(entries, depth)?),
            Node::Global(module, name) => self.object(module, name, Construction::Reference)?.into(),
            Node::Instance(instance) => self.instance(id, instance, depth)?,
            Node::Persistent(_) => return malformed("bare storages and quantised tensors are not supported"),
        })
    }

    fn values(&mut self, ids: &[Id], depth: usize) -> Parsed<Vec<Value>> {
        let mut values = Vec::with_capacity(ids.len().min(1024));
        for &id in ids {
            values.push(self.value(id, depth + 1)?);
        }
        Ok(values)
    }

    fn pairs(&mut self, ids: &[Id], depth: usize) -> Parsed<Vec<(Value, Value)>> {
        let mut pairs = Vec::with_capacity((ids.len() / 2).min(1024));
        for &[key, value] in ids.as_chunks().0 {
            pairs.push((self.value(key, depth + 1)?, self.value(value, depth + 1)?));
        }
        Ok(pairs)
    }

    fn object(&mut self, module: &str, name: &str, construction: Construction) -> Parsed<Object> {
        self.spend(size_of::<Object>() + module.len() + name.len()).map(|()| Object::new(module, name, construction))
    }

    fn instance(&mut self, id: Id, instance: &Instance, depth: usize) -> Parsed<Value> {
        if let Some(tensor) = self.tensors.rebuild(self.graph, id, instance)? {
            return self.spend(size_of_val(tensor.shape())).map(|()| tensor.into());
        }
        let mut object = self.object(instance.module, instance.name, instance.construction)?;
        object.args = self.values(self.graph.sequence(instance.args).unwrap_or_default(), depth)?;
        // Protocol 2 has no opcode for bytes.
        match (instance.module, instance.name, object.args.as_slice()) {
            ("__builtin__" | "builtins", "bytes", []) => return Ok(Value::Bytes(Vec::new())),
            ("_codecs", "encode", [Value::Str(text), Value::Str(codec)]) if codec == "latin1" => {
                if let Ok(bytes) = text.chars().map(u8::try_from).collect() {
                    return Ok(Value::Bytes(bytes));
                }
            }
            _ => {}
        }
        object.state = instance.state.map(|state| self.value(state, depth + 1)).transpose()?;
        object.items = self.values(&instance.items, depth)?;
        object.entries = self.pairs(&instance.entries, depth)?;
        Ok(object.into())
    }
}
