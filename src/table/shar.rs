//! Lhotse Shar: line n of `cuts.N.jsonl.gz` has pair n of `recording.N.tar`, and line n of each `FIELD.N.jsonl.gz`.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::fields::Object;
use super::listing::{Audio, Listing};
use super::origin::{Flaw, file_name};
use super::{archive, lhotse};
use crate::error::{Error, Result};
use crate::io::{exists, list_names};

const LINES: [&str; 2] = [".jsonl.gz", ".jsonl"];
const TARS: [&str; 2] = [".tar", ".tar.gz"];

/// The field, and the shard's number with its dot. That is empty in a set that is not sharded.
fn field_and_shard<'a>(name: &'a str, extensions: [&str; 2]) -> Option<(&'a str, &'a str)> {
    let stem = extensions.iter().find_map(|extension| name.strip_suffix(extension))?;
    Some(stem.split_at(stem.find('.').unwrap_or(stem.len())))
}

fn shard_of<'a>(field: &str, name: &'a str, extensions: [&str; 2]) -> Option<&'a str> {
    field_and_shard(name, extensions).filter(|found| found.0 == field).map(|(_, shard)| shard)
}

/// The tar that belongs to a file of cuts.
fn recordings(cuts: &Path) -> Option<PathBuf> {
    let shard = shard_of("cuts", cuts.file_name()?.to_str()?, LINES)?;
    TARS.iter().map(|end| cuts.with_file_name(format!("recording{shard}{end}"))).find(|tar| exists(tar))
}

pub(super) fn detects(path: &Path, first_object: Option<&Object>) -> bool {
    let source = first_object.and_then(|cut| cut.get("recording")).map(|recording| &recording["sources"][0]["type"]);
    source.map_or_else(|| recordings(path).is_some(), |source| source == "shar")
}

/// The files of cuts, in order; none if the folder is no Shar set.
pub(super) fn shards(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut names = list_names(folder)?;
    names.sort();
    let cuts: Vec<_> = names.iter().filter_map(|name| Some((shard_of("cuts", name, LINES)?, name))).collect();
    let tars: Vec<_> = names.iter().filter_map(|name| shard_of("recording", name, TARS)).collect();
    if cuts.is_empty() || tars.is_empty() {
        return Ok(Vec::new());
    }
    let shards: std::collections::HashSet<_> = cuts.iter().map(|(shard, _)| shard).collect();
    if let Some(shard) = tars.iter().find(|shard| !shards.contains(shard)) {
        return Err(Error::file(folder, format!("it has recording{shard}.tar, but no cuts{shard}.jsonl.gz")));
    }
    if shards.len() < cuts.len() {
        return Err(Error::file(folder, "it has a shard's cuts both plain and gzipped; name the files to read"));
    }
    Ok(cuts.iter().map(|(_, name)| folder.join(name)).collect())
}

/// What one file holds for each cut, with the cut's id.
struct Field<T> {
    path: PathBuf,
    items: VecDeque<(String, Option<T>)>,
}

impl<T> Field<T> {
    /// A wrong id ends the shard, since all that follows may be out of step. `id` is `None` for a damaged cut.
    fn next(&mut self, id: Option<&str>, cuts: &Path, line: u64) -> Result<Option<T>> {
        let found = match self.items.pop_front() {
            Some((own, item)) if id.is_none_or(|id| id == own) => return Ok(item),
            Some((own, _)) => format!("{own:?}"),
            None => "nothing".into(),
        };
        let (id, field) = (id.unwrap_or_default(), file_name(&self.path));
        Err(Error::line(cuts, line, format!("this cut is {id:?}, and {field} has {found} in its place")))
    }

    fn expect_end(&self, cuts: &Path) -> Result<()> {
        let Some((id, _)) = self.items.front() else { return Ok(()) };
        Err(Error::file(cuts, format!("it ends before the cut {id:?}, which {} has", file_name(&self.path))))
    }
}

pub(super) fn list(listing: &mut Listing) -> Result<()> {
    let (path, sample_rate) = (listing.path().to_owned(), listing.sample_rate());
    let mut customs = custom_fields(listing, &path)?;
    let Some(tar) = recordings(&path) else {
        return Err(Error::file(&path, "Shar's cuts.N.jsonl.gz needs its recording.N.tar beside it"));
    };
    let mut audio = read_pairs(listing, tar)?;
    listing.each_line(&path, &mut |listing, number, line| {
        if line.trim().is_empty() {
            return Ok(());
        }
        let mut cut = serde_json::from_str::<Object>(line).unwrap_or_default();
        let id = cut.get("id").and_then(Value::as_str).map(str::to_owned);
        let audio = audio.next(id.as_deref(), &path, number)?;
        for (name, field) in &mut customs {
            let value = field.next(id.as_deref(), &path, number)?;
            if let Value::Object(custom) = cut.entry("custom").or_insert_with(|| Object::new().into()) {
                custom.extend(value.map(|value| (name.clone(), value)));
            }
        }
        let flaw = match (lhotse::refusal(&cut), audio) {
            _ if id.is_none() => Flaw::Damaged("it is not a JSON object with an `id`".into()),
            (Some(cause), _) => Flaw::Refused(cause),
            (None, None) => Flaw::Damaged("it has no recording".into()),
            (None, audio) => match lhotse::read_cut(&cut, audio, sample_rate) {
                Ok(entry) => return listing.push(entry),
                Err(flaw) => flaw,
            },
        };
        flaw.report(listing, &id.unwrap_or_default(), &path, number)
    })?;
    customs.iter().try_for_each(|(_, field)| field.expect_end(&path))?;
    audio.expect_end(&path)
}

/// Each pair is `ID.EXT` and `ID.json`, or `ID.nodata` and `ID.nometa`. The JSON only repeats the cut's recording.
fn read_pairs(listing: &mut Listing, path: PathBuf) -> Result<Field<Audio>> {
    let (mut items, mut is_second) = (VecDeque::<(String, _)>::new(), false);
    archive::each_member(listing, &path, &mut |listing, member| {
        let name = member.name.clone();
        let (id, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
        if !is_second {
            items.push_back((id.into(), if extension == "nodata" { None } else { Some(member.audio(listing)?) }));
        }
        if is_second != matches!(extension, "json" | "nometa") || items.back().is_none_or(|(first, _)| first != id) {
            return Err(Error::file(
                &path,
                format!("the member {name:?} is out of place among pairs of audio and JSON"),
            ));
        }
        is_second = !is_second;
        Ok(())
    })?;
    match is_second {
        true => Err(Error::file(&path, "its last member has no JSON after it")),
        false => Ok(Field { path, items }),
    }
}

fn custom_fields(listing: &mut Listing, cuts: &Path) -> Result<Vec<(String, Field<Value>)>> {
    let (folder, own_name) = (cuts.parent().unwrap_or(cuts), file_name(cuts).to_string());
    let own_shard = shard_of("cuts", &own_name, LINES);
    listing.depends_on(folder)?;
    let (mut names, mut fields) = (list_names(folder)?, Vec::new());
    names.sort();
    for name in &names {
        let is_custom = |&(field, shard): &(&str, &str)| !matches!(field, "" | "cuts") && Some(shard) == own_shard;
        let Some((field, _)) = field_and_shard(name, LINES).filter(is_custom) else { continue };
        let (path, mut items) = (folder.join(name), VecDeque::new());
        listing.each_line(&path, &mut |_, number, line| {
            let mut object = serde_json::from_str::<Object>(line).unwrap_or_default();
            match object.remove("cut_id") {
                Some(Value::String(id)) => items.push_back((id, object.remove(field))),
                _ if line.trim().is_empty() => {}
                _ => return Err(Error::line(&path, number, "a Shar field's line is a JSON object with a `cut_id`")),
            }
            Ok(())
        })?;
        fields.push((field.to_owned(), Field { path, items }));
    }
    Ok(fields)
}
