//! Finding the pickle and the storages in either of `torch.save`'s layouts.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::rebuild::{Rebuilder, StorageRef};
use crate::format::Cursor;
use crate::format::pickle::{Graph, Node, Tree};
use crate::format::zip::{Archive, Entry, is_zip};
use crate::io::{Parsed, malformed};
use crate::tensor::Value;

const LEGACY_MAGIC: [u8; 10] = [0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];
const BIG_ENDIAN: &str = "it was saved on a big-endian machine";

/// Tensors share `file` where they can.
pub(crate) fn decode(file: Bytes) -> Parsed<Value> {
    decode_one_of(file, 1)
}

/// For one of so many `parts` of a larger file, which share what a file may take beyond its size.
pub(crate) fn decode_one_of(file: Bytes, parts: usize) -> Parsed<Value> {
    if is_zip(&file) { decode_zip(file, parts) } else { decode_legacy(&file, parts) }
}

fn decode_zip(file: Bytes, parts: usize) -> Parsed<Value> {
    let (file_len, archive) = (file.len(), Archive::open_one_of(file, parts)?);
    // The top folder is named after the file, which may have been renamed since.
    let entries: BTreeMap<&[u8], &Entry> = archive
        .entries
        .iter()
        .filter_map(|entry| Some((&entry.name[memchr::memchr(b'/', &entry.name)? + 1..], entry)))
        .collect();
    let read = |name: &str| {
        let Some(entry) = entries.get(name.as_bytes()) else { return malformed(format!("it has no entry {name:?}")) };
        // torch can be told to leave its checksums zero.
        let content = if entry.crc == 0 { entry.read_unchecked(&archive.source) } else { archive.read(entry) };
        content.map_err(|fault| fault.within(format_args!("entry {name:?}")))
    };
    if entries.contains_key(&b"byteorder"[..]) && read("byteorder")? != "little" {
        return malformed(BIG_ENDIAN);
    }
    let pickle = read("data.pkl")?;
    let graph = Graph::parse(&mut Cursor::new(&pickle))?;
    Tree::build(&graph, Rebuilder::new(file_len, parts, |key| read(&format!("data/{key}"))), parts)
}

fn decode_legacy(file: &Bytes, parts: usize) -> Parsed<Value> {
    let mut input = Cursor::new(file);
    let is_magic = |graph: Graph| matches!(graph.nodes[graph.root], Node::BigInt(bytes) if bytes == LEGACY_MAGIC);
    if !Graph::parse(&mut input).is_ok_and(is_magic) {
        return malformed("it is not a torch.save file");
    }
    let [_protocol, system, graph, keys] = [(); 4].map(|()| Graph::parse(&mut input));
    let (system, graph, keys) = (system?, graph?, keys?);
    if Tree::build(&system, Rebuilder::new(0, parts, |_| malformed("")), parts)?.get("little_endian")
        == Some(&Value::Bool(false))
    {
        return malformed(BIG_ENDIAN);
    }
    // The data gives its length in elements, and only the pickle knows their size.
    let mut element_sizes = BTreeMap::new();
    for id in (0..graph.nodes.len()).filter(|&id| matches!(graph.nodes[id], Node::Persistent(_))) {
        let storage = StorageRef::parse(&graph, id)?;
        element_sizes.insert(storage.key, storage.dtype.size() as u64);
    }
    let mut storages = BTreeMap::new();
    for &key in keys.sequence(keys.root).unwrap_or_default() {
        let Some((key, size)) = keys.str(key).and_then(|key| element_sizes.get_key_value(key)) else {
            return malformed("it lists a storage that nothing uses");
        };
        let data = input.read::<u64>().and_then(|count| input.take(count.saturating_mul(*size)));
        storages.insert(*key, file.slice_ref(data.map_err(|fault| fault.within(format_args!("storage {key:?}")))?));
    }
    let find =
        |key: &str| storages.get(key).cloned().map_or_else(|| malformed(format!("storage {key:?} is missing")), Ok);
    Tree::build(&graph, Rebuilder::new(file.len(), parts, find), parts)
}
