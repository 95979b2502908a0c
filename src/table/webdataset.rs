//! WebDataset: a tar in which neighbouring members of one name, up to its first dot, are a row.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use super::archive::{self, Member};
use super::extensions::is_audio;
use super::fields::Object;
use super::listing::{Audio, Entry, Listing};
use super::origin::file_name;
use crate::error::{Error, Result};

const TEXT: [&str; 3] = ["txt", "text", "transcript"];
const NUMBERS: [&str; 5] = ["cls", "cls2", "index", "inx", "id"];
const JSON: [&str; 2] = ["json", "jsn"];
const MOST_CELL_BYTES: u64 = 4 << 20;
/// A member of an unknown kind is read, to see whether it is text, only if it is this small.
const MOST_UNKNOWN_BYTES: u64 = 4096;
const MOST_FIELDS: usize = 1024;

pub(super) fn detects(path: &Path, _: Option<&Object>) -> bool {
    let name = file_name(path).to_string().to_ascii_lowercase();
    crate::io::is_file(path)
        && ([".tar", ".tar.gz", ".tgz"].iter().any(|end| name.ends_with(end)) || archive::is_tar(path))
}

pub(super) fn list(listing: &mut Listing) -> Result<()> {
    let path = listing.path().to_owned();
    let chosen = listing.column("audio").map(|field| field.trim_start_matches('.').to_lowercase());
    let mut sample = Sample::default();
    archive::each_member(listing, &path, &mut |listing, member| {
        let Some((key, field)) = key_and_field(&member.name) else { return Ok(()) };
        if key != sample.key {
            std::mem::replace(&mut sample, Sample { key, ..Sample::default() }).push(listing, chosen.as_deref())?;
        }
        if sample.fields.len() == MOST_FIELDS {
            return Err(Error::file(&path, format!("over {MOST_FIELDS} members have the key {:?}", sample.key)));
        }
        if !sample.fields.insert(field.clone()) {
            sample.flaw.get_or_insert(format!("the member {:?} is there twice", member.name));
        } else if chosen.as_ref().map_or(field == "audio" || is_audio(extension(&field)), |chosen| *chosen == field) {
            if let Some((first, _)) = &sample.audio {
                let cause = format!("{:?} has both {first:?} and {field:?}", sample.key);
                return Err(Error::file(&path, format!("{cause}; choose one, as in `columns: {{audio: {first}}}`")));
            }
            sample.audio = Some((field, member.audio(listing)?));
        } else {
            match cell(extension(&field), member)? {
                Ok(cell) => sample.cells.extend(cell.map(|cell| (field, cell))),
                Err(cause) => _ = sample.flaw.get_or_insert(format!("the member {:?} {cause}", member.name)),
            }
        }
        Ok(())
    })?;
    sample.push(listing, chosen.as_deref())
}

/// `None` for a member that is no part of any sample, such as `__meta__/a.json` or macOS's `._a.wav`.
fn key_and_field(name: &str) -> Option<(String, String)> {
    let top = name.split('/').next()?;
    let last = name.rfind('/').map_or(0, |slash| slash + 1);
    let dot = last + name[last..].find('.').filter(|&dot| dot > 0)?;
    let is_meta = top.starts_with("__") && (top.ends_with("__") || top == "__MACOSX");
    (!is_meta).then(|| (name[..dot].into(), name[dot + 1..].to_lowercase()))
}

fn extension(field: &str) -> &str {
    field.rsplit('.').next().unwrap_or(field)
}

/// The inner error makes a bad row.
fn cell(extension: &str, member: &mut Member) -> Result<Result<Option<Value>, String>> {
    let is_known = [&TEXT[..], &NUMBERS, &JSON].iter().any(|kinds| kinds.contains(&extension));
    if !is_known && (member.len > MOST_UNKNOWN_BYTES || is_audio(extension)) {
        return Ok(Ok(None));
    }
    if member.len > MOST_CELL_BYTES {
        return Ok(Err("is over 4 MiB".into()));
    }
    let Some(text) = String::from_utf8(member.bytes()?).ok().filter(|text| !text.contains('\0')) else {
        return Ok(if is_known { Err("is not UTF-8 text".into()) } else { Ok(None) });
    };
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    Ok(match text.trim().parse::<i64>() {
        _ if JSON.contains(&extension) => {
            serde_json::from_str(text).map(Some).map_err(|error| format!("is not JSON: {error}"))
        }
        Ok(number) if NUMBERS.contains(&extension) => Ok(Some(number.into())),
        _ => Ok(Some(text.into())),
    })
}

#[derive(Default)]
struct Sample {
    key: String,
    fields: HashSet<String>,
    /// With its field.
    audio: Option<(String, Audio)>,
    cells: Object,
    flaw: Option<String>,
}

impl Sample {
    fn push(self, listing: &mut Listing, chosen: Option<&str>) -> Result<()> {
        let Self { key, fields, audio, mut cells, flaw } = self;
        let cause = match (audio, flaw) {
            _ if fields.is_empty() => return Ok(()),
            (Some((_, audio)), None) => {
                if let Some(text) = cells.get("txt").cloned() {
                    cells.entry("text").or_insert(text);
                }
                // The keys of the usual `.json` are cells too, where no member has their name.
                for (name, value) in cells.get("json").and_then(Value::as_object).cloned().unwrap_or_default() {
                    cells.entry(name).or_insert(value);
                }
                return listing.push(Entry { cells, ..Entry::new(key, audio) });
            }
            (_, Some(flaw)) => flaw,
            (None, None) => {
                let mut fields = Vec::from_iter(fields);
                fields.sort();
                let wanted = chosen.map_or("known audio".into(), |chosen| format!("{chosen:?}"));
                format!(
                    "{key:?} has the fields {fields:?}, and no {wanted}; a sample's members have to be neighbours, \
                     and `columns: {{audio: FIELD}}` names the audio"
                )
            }
        };
        listing.push_bad(&key, &format!("{}: {cause}", file_name(listing.path())))
    }
}
