//! Listing a Parquet file's rows.

use parquet::data_type::ByteArray;
use parquet::record::{Field, Row};
use serde_json::Value;

use super::file::{ParquetFile, guarded};
use super::pages::{self, Chunk};
use super::schema::Layout;
use crate::error::Result;
use crate::io::Fault;
use crate::table::archive::within;
use crate::table::fields::Object;
use crate::table::listing::{Audio, Entry, Listing};
use crate::table::origin::file_name;

pub(in crate::table) fn list(listing: &mut Listing) -> Result<()> {
    let (path, progress) = (listing.path().to_owned(), listing.progress().clone());
    let in_file = |fault: Fault| fault.in_file(&path);
    let file = ParquetFile::open(&path).map_err(in_file)?;
    let layout = Layout::new(&file.metadata, listing.column("audio")).map_err(in_file)?;
    let (mut groups, mut to_unpack) = (Vec::new(), 0_u64);
    for group in file.metadata.row_groups().iter().filter(|group| group.num_rows() != 0) {
        let audio = layout.bytes.map(|place| file.chunk(group, place)).transpose().map_err(in_file)?;
        let packed = audio.as_ref().filter(|audio| !audio.is_plain());
        to_unpack = to_unpack.saturating_add(packed.map_or(0, Chunk::unpacked_len));
        groups.push((group, layout.bytes.filter(|_| packed.is_none())));
        progress.advance(0)?;
    }
    listing.expect_to_unpack(to_unpack)?;
    let mut number = 0_u64;
    for (group, as_ranges) in groups {
        let mut rows = file.rows(group, &layout.wanted, as_ranges, &progress).map_err(in_file)?;
        loop {
            let mut bytes = None;
            let next = guarded(|| Ok(rows.next().transpose()?.map(|row| object(row, &mut bytes))));
            let at_row = |fault: Fault| in_file(fault.within(format!("row {}", number + 1)));
            let Some(cells) = next.map_err(at_row)? else { break };
            let own_path = layout.path.as_deref().and_then(|names| text_at(&cells, names)).unwrap_or_default();
            let audio = match bytes {
                Some(range) if as_ranges.is_some() => {
                    let [offset, len] = pages::range(range.data()).map_err(at_row)?;
                    Some(within(listing, &path, offset, len))
                }
                Some(bytes) => Some(listing.unpack(bytes.data())?),
                None => (!own_path.is_empty()).then(|| Audio::File(own_path.into())),
            };
            number += 1;
            let id = match cells.get("id") {
                Some(Value::String(id)) => id.clone(),
                Some(Value::Number(id)) => id.to_string(),
                // Paths beside bytes are bare names that need not differ, so the row's number serves better.
                _ if matches!(audio, Some(Audio::File(_))) => own_path.into(),
                _ => String::new(),
            };
            match audio {
                Some(audio) => listing.push(Entry { cells, ..Entry::new(id, audio) })?,
                None => listing.push_bad(&id, &format!("{}: row {number} has no audio", file_name(&path)))?,
            }
        }
    }
    Ok(())
}

fn text_at<'a>(cells: &'a Object, names: &[String]) -> Option<&'a str> {
    let (first, rest) = names.split_first()?;
    rest.iter().try_fold(cells.get(first)?, |value, name| value.get(name))?.as_str()
}

/// The only bytes that are read are the audio's, and they go to `audio`.
fn object(row: Row, audio: &mut Option<ByteArray>) -> Object {
    row.into_columns().into_iter().map(|(name, field)| (name, value(field, audio))).collect()
}

fn value(field: Field, audio: &mut Option<ByteArray>) -> Value {
    match field {
        Field::Null => Value::Null,
        Field::Bool(value) => value.into(),
        Field::Byte(number) => number.into(),
        Field::Short(number) => number.into(),
        Field::Int(number) => number.into(),
        Field::Long(number) => number.into(),
        Field::UByte(number) => number.into(),
        Field::UShort(number) => number.into(),
        Field::UInt(number) => number.into(),
        Field::ULong(number) => number.into(),
        Field::Float16(number) => f64::from(number).into(),
        Field::Float(number) => f64::from(number).into(),
        Field::Double(number) => number.into(),
        Field::Str(text) => text.into(),
        Field::Bytes(bytes) => {
            *audio = Some(bytes);
            Value::Null
        }
        Field::Group(row) => object(row, audio).into(),
        Field::ListInternal(list) => list.elements().iter().map(|item| value(item.clone(), audio)).collect(),
        Field::MapInternal(map) => {
            let entry = |(key, item): &(Field, Field)| match value(key.clone(), audio) {
                Value::String(key) => (key, value(item.clone(), audio)),
                key => (key.to_string(), value(item.clone(), audio)),
            };
            Value::Object(map.entries().iter().map(entry).collect())
        }
        // Decimals, dates and times.
        other => other.to_string().into(),
    }
}
