//! Compact tensors from torch's descriptions: a storage, an offset, sizes and strides.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::STORAGE_CLASSES;
use crate::format::pickle::{Graph, Id, Instance, Node, Tensors};
use crate::io::{Parsed, malformed};
use crate::tensor::{DType, Strided, Tensor, byte_len};

/// Views may be copied out to this many bytes, and [`EXPANSION`] more for each byte of the file. A stride of 0 lets a
/// tiny file describe any size.
const BASE_BYTES: usize = 256 << 20;
const EXPANSION: usize = 16;
/// As in torch's kernels.
const MAX_DIMENSIONS: usize = 64;

/// A persistent id: `("storage", class, key, device, count)`, and in the legacy layout one more item.
pub(super) struct StorageRef<'a> {
    pub(super) key: &'a str,
    /// Bytes, for an untyped storage.
    pub(super) dtype: DType,
    /// Very old files can refer to a part of a storage, from this element on.
    offset: usize,
}

impl<'a> StorageRef<'a> {
    pub(super) fn parse(graph: &Graph<'a>, id: Id) -> Parsed<Self> {
        let fields = if let Node::Persistent(tuple) = graph.nodes[id] { graph.sequence(tuple) } else { None };
        let Some(&[kind, class, key, _, _, ref view @ ..]) = fields else {
            return malformed("a tensor has no storage");
        };
        let (Some("storage"), Node::Global(_, class), Some(key)) =
            (graph.str(kind), &graph.nodes[class], graph.str(key))
        else {
            return malformed("it refers to something that is no storage");
        };
        let dtype = match STORAGE_CLASSES.iter().find(|(_, known)| known == class) {
            Some((dtype, _)) => *dtype,
            None if *class == "UntypedStorage" => DType::U8,
            None => return malformed(format!("the storage class {class:?} is not supported")),
        };
        let offset = view.first().and_then(|&view| graph.count(*graph.sequence(view)?.get(1)?));
        Ok(Self { key, dtype, offset: offset.unwrap_or(0) })
    }
}

pub(super) struct Rebuilder<F> {
    read_storage: F,
    storages: BTreeMap<String, Bytes>,
    /// Tied weights are one node, referred to several times.
    built: BTreeMap<Id, Tensor>,
    budget: usize,
}

impl<F: FnMut(&str) -> Parsed<Bytes>> Rebuilder<F> {
    pub(super) fn new(file_len: usize, parts: usize, read_storage: F) -> Self {
        let budget = (BASE_BYTES / parts).saturating_add(file_len.saturating_mul(EXPANSION));
        Self { read_storage, storages: BTreeMap::new(), built: BTreeMap::new(), budget }
    }

    fn tensor(&mut self, graph: &Graph, args: &[Id], names_dtype: bool) -> Parsed<Tensor> {
        let &[storage, offset, shape, strides, ref rest @ ..] = args else {
            return malformed("a tensor's description is too short");
        };
        let storage = StorageRef::parse(graph, storage)?;
        let dtype = match rest.get(2).map(|&id| &graph.nodes[id]) {
            _ if !names_dtype => storage.dtype,
            Some(Node::Global(_, name)) => {
                DType::from_name(name).map_or_else(|| malformed(format!("the dtype {name:?} is not supported")), Ok)?
            }
            _ => return malformed("a tensor does not name its dtype"),
        };
        if let Some(Node::Dict(flags)) = rest.get(2 + usize::from(names_dtype)).map(|&id| &graph.nodes[id])
            && !flags.is_empty()
        {
            return malformed(
                "a tensor is a lazy conjugate or negation; save it after resolve_conj() or resolve_neg()",
            );
        }
        let counts = |id| {
            graph.sequence(id).filter(|ids| ids.len() <= MAX_DIMENSIONS)?.iter().map(|&id| graph.count(id)).collect()
        };
        let offset = graph.count(offset).and_then(|offset| offset.checked_add(storage.offset));
        let (Some(offset), Some::<Vec<_>>(shape), Some::<Vec<_>>(strides)) = (offset, counts(shape), counts(strides))
        else {
            return malformed("a tensor's offset, sizes or strides are not counts");
        };
        if !self.storages.contains_key(storage.key) {
            self.storages.insert(storage.key.into(), (self.read_storage)(storage.key)?);
        }
        compact(&self.storages[storage.key], dtype, offset, shape, &strides, &mut self.budget)
    }
}

impl<F: FnMut(&str) -> Parsed<Bytes>> Tensors for Rebuilder<F> {
    fn rebuild(&mut self, graph: &Graph, id: Id, call: &Instance) -> Parsed<Option<Tensor>> {
        let args = graph.sequence(call.args).unwrap_or_default();
        let (function, args) = match (call.module, call.name, args) {
            // A subclass, or a tensor with attributes: the data is kept, and the rest is not.
            ("torch._tensor", "_rebuild_from_type_v2", &[function, _, args, _]) => match graph.nodes[function] {
                Node::Global("torch._utils", name) => (name, graph.sequence(args).unwrap_or_default()),
                _ => return Ok(None),
            },
            ("torch._utils", name, _) => (name, args),
            _ => return Ok(None),
        };
        if !matches!(function, "_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3") {
            return Ok(None);
        }
        if !self.built.contains_key(&id) {
            let tensor = self.tensor(graph, args, function.ends_with("v3"))?;
            self.built.insert(id, tensor);
        }
        Ok(self.built.get(&id).cloned())
    }
}

fn compact(
    storage: &Bytes,
    dtype: DType,
    offset: usize,
    shape: Vec<usize>,
    strides: &[usize],
    budget: &mut usize,
) -> Parsed<Tensor> {
    let (Some(len), true) = (byte_len(dtype, &shape), strides.len() == shape.len()) else {
        return malformed(format!("sizes {shape:?} and strides {strides:?} describe no tensor"));
    };
    if len == 0 {
        return Ok(Tensor::build(dtype, shape, |_| {})?);
    }
    let view = Strided::new(dtype, &shape, strides);
    let start = offset.saturating_mul(dtype.size());
    let Some(view) = view.filter(|view| start.saturating_add(view.span()) <= storage.len()) else {
        return malformed(format!("a tensor of shape {shape:?} reaches past its storage of {} bytes", storage.len()));
    };
    let source = storage.slice(start..);
    // A small view must not keep its whole storage alive.
    if view.is_compact() && len >= storage.len() / 2 && source.as_ptr().addr().is_multiple_of(dtype.size()) {
        return Ok(Tensor::from_shared(dtype, shape, source.slice(..len))?);
    }
    let Some(left) = budget.checked_sub(len) else {
        return malformed("its tensors are views far larger than the file, beyond the limit");
    };
    *budget = left;
    Ok(Tensor::build(dtype, shape, |out| view.copy(out, &source))?)
}
