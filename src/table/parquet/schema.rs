//! Which column of a Parquet file is the audio, and which others can be cells.

use std::collections::HashSet;
use std::sync::Arc;

use parquet::basic::{ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::{ColumnDescriptor, SchemaDescPtr, SchemaDescriptor, Type, TypePtr};
use serde_json::Value;

use crate::io::text::suggest;
use crate::io::{Parsed, malformed};

/// Longer lists are samples or features, which would fill the listing.
const MOST_VALUES_A_ROW: i64 = 10_000;

pub(super) struct Layout {
    /// The place among the leaf columns of the one that holds encoded files.
    pub(super) bytes: Option<usize>,
    /// The names that lead to the column of paths.
    pub(super) path: Option<Vec<String>>,
    /// The columns to read: no bytes but the audio's, and no long lists.
    pub(super) wanted: SchemaDescPtr,
}

impl Layout {
    /// `named` is what `columns` says of `audio`.
    pub(super) fn new(file: &ParquetMetaData, named: Option<&str>) -> Parsed<Self> {
        let metadata = file.file_metadata();
        let (root, leaves) = (metadata.schema(), metadata.schema_descr().columns());
        let mut seen = HashSet::new();
        if let Some(leaf) = leaves.iter().find(|leaf| !seen.insert(leaf.path().parts())) {
            return malformed(format!("it has two columns named {:?}", leaf.path().string()));
        }
        let name = named.map_or_else(|| audio_column(metadata), Ok)?;
        let below = |names: &str| {
            let is_there = |leaf: &Arc<ColumnDescriptor>| leaf.path().string() == names;
            leaves.iter().position(is_there).filter(|&place| leaves[place].max_rep_level() == 0)
        };
        let places = [name.into(), format!("{name}.bytes"), format!("{name}.path")].map(|names: String| below(&names));
        let with_type = |wanted| {
            let has_type = |leaf: &Type| leaf.get_physical_type() == Physical::BYTE_ARRAY && converted(leaf) == wanted;
            places.into_iter().flatten().find(|&place| has_type(leaves[place].self_type()))
        };
        let (bytes, path) = (with_type(ConvertedType::NONE), with_type(ConvertedType::UTF8));
        let has_part =
            |part: &str| leaves.iter().any(|leaf| leaf.path().string().starts_with(&format!("{name}.{part}")));
        if bytes.is_none() && has_part("array.") {
            return malformed(format!(
                "its column {name:?} holds decoded samples; cast it to datasets' Audio and save it"
            ));
        }
        if bytes.is_none() && path.is_none() {
            return malformed(match places[0].is_some() || has_part("") {
                true => format!("its column {name:?} is not one clip a row, as bytes, a path or {{bytes, path}}"),
                false => format!("it has no column {name:?}{}", suggest(name, names(root))),
            });
        }
        let audio = bytes.map(|place| leaves[place].self_type());
        let columns =
            file.row_groups().iter().flat_map(|group| group.columns().iter().map(move |column| (group, column)));
        let wide = columns.filter(|(group, column)| column.num_values() / MOST_VALUES_A_ROW > group.num_rows());
        let wide: HashSet<_> = wide.map(|(_, column)| std::ptr::from_ref(column.column_descr().self_type())).collect();
        let is_wanted = |leaf: &Type| {
            audio.is_some_and(|audio| std::ptr::eq(audio, leaf))
                || !(is_bytes(leaf) || wide.contains(&std::ptr::from_ref(leaf)))
        };
        let fields = root.get_fields().iter().filter_map(|field| pruned(field, &is_wanted)).collect();
        let wanted = Type::group_type_builder(root.name()).with_fields(fields).build().or_else(malformed)?;
        let path = path.map(|place| leaves[place].path().parts().to_vec());
        Ok(Self { bytes, path, wanted: Arc::new(SchemaDescriptor::new(Arc::new(wanted))) })
    }
}

fn names(group: &Type) -> impl Iterator<Item = &str> {
    group.get_fields().iter().map(|field| field.name())
}

fn converted(field: &Type) -> ConvertedType {
    field.get_basic_info().converted_type()
}

fn audio_column(metadata: &FileMetaData) -> Parsed<&str> {
    let stated = metadata.key_value_metadata().into_iter().flatten().find(|pair| pair.key == "huggingface");
    let stated: Value = stated.and_then(|pair| serde_json::from_str(pair.value.as_ref()?).ok()).unwrap_or_default();
    let feature = |field: &Type| stated["info"]["features"][field.name()]["_type"].as_str();
    let is_file =
        |field: &Type| field.is_group() && ["bytes", "path"].iter().all(|&part| names(field).any(|name| name == part));
    let signs: [&dyn Fn(&Type) -> bool; 4] = [
        &|field| feature(field) == Some("Audio"),
        // Images and videos are such structs too.
        &|field| feature(field).is_none() && is_file(field),
        &|field| field.name() == "file_name" || field.name().ends_with("_file_name"),
        &|field| field.name() == "audio",
    ];
    let root = metadata.schema();
    for sign in signs {
        let found: Vec<&str> = root.get_fields().iter().filter(|field| sign(field)).map(|field| field.name()).collect();
        match found[..] {
            [] => {}
            [name] => return Ok(name),
            _ => {
                return malformed(format!("the audio may be any of {found:?}; choose with `columns: {{audio: NAME}}`"));
            }
        }
    }
    let all: Vec<&str> = names(root).collect();
    malformed(format!("none of its columns {all:?} is known as audio; name one with `columns: {{audio: NAME}}`"))
}

fn is_bytes(leaf: &Type) -> bool {
    matches!(leaf.get_physical_type(), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY)
        && matches!(converted(leaf), ConvertedType::NONE | ConvertedType::BSON | ConvertedType::INTERVAL)
        && leaf.get_basic_info().logical_type_ref() != Some(&LogicalType::Float16)
}

/// What is left of `field` with only the leaves that are wanted.
fn pruned(field: &TypePtr, is_wanted: &dyn Fn(&Type) -> bool) -> Option<TypePtr> {
    let info = field.get_basic_info();
    if field.is_primitive() {
        return is_wanted(field).then(|| Arc::clone(field));
    }
    let kept: Vec<TypePtr> = field.get_fields().iter().filter_map(|part| pruned(part, is_wanted)).collect();
    if kept.is_empty() || !info.has_repetition() {
        return None;
    }
    if kept.len() == field.get_fields().len() && kept.iter().zip(field.get_fields()).all(|(a, b)| Arc::ptr_eq(a, b)) {
        return Some(Arc::clone(field));
    }
    // A list or a map is kept whole or not at all.
    let is_struct = converted(field) == ConvertedType::NONE && info.repetition() != Repetition::REPEATED;
    let rebuilt = Type::group_type_builder(field.name()).with_repetition(info.repetition()).with_fields(kept).build();
    rebuilt.ok().filter(|_| is_struct).map(Arc::new)
}
