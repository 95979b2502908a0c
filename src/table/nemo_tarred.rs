//! NeMo's tarred sets: a manifest whose rows name a member of `audio_N.tar`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::fields::{Object, is_skipped};
use super::listing::{Audio, Entry, Listing};
use super::origin::{Flaw, damaged, file_name, is_time, refused};
use super::{archive, extensions};
use crate::audio::Window;
use crate::error::{Error, Result};
use crate::io::{exists, is_file, is_folder, list_names};

const WHOLE_MANIFEST: &str = "tarred_audio_manifest";
const SHARDED_MANIFESTS: &str = "sharded_manifests";

pub(super) fn detects(path: &Path, first_object: Option<&Object>) -> bool {
    match first_object {
        Some(row) => row.contains_key("audio_filepath") && row.contains_key("shard_id"),
        None => {
            is_folder(path)
                && (is_file(&path.join(format!("{WHOLE_MANIFEST}.json"))) || is_folder(&path.join(SHARDED_MANIFESTS)))
        }
    }
}

pub(super) fn list(listing: &mut Listing) -> Result<()> {
    let path = listing.path().to_owned();
    let (manifests, own_folder) = match path.parent().filter(|_| !is_folder(&path)) {
        Some(folder) if folder.ends_with(SHARDED_MANIFESTS) => (vec![path.clone()], folder.parent().unwrap_or(folder)),
        Some(folder) => (vec![path.clone()], folder),
        None => (manifests_in(listing, &path)?, &*path),
    };
    listing.resolve_from(own_folder);
    let mut tars = Tars { folder: listing.root().unwrap_or(own_folder).into(), ..Tars::default() };
    for manifest in manifests {
        listing.each_line(&manifest, &mut |listing, number, line| {
            let row = match serde_json::from_str::<Object>(line) {
                Ok(row) if is_skipped(&row) => return Ok(()),
                Ok(row) => row,
                Err(_) if line.trim().is_empty() => return Ok(()),
                Err(error) => {
                    let cause = format!("it is not a JSON object: {error}").replace(" line 1 column ", " column ");
                    return Flaw::Damaged(cause).report(listing, "", &manifest, number);
                }
            };
            let name = row.get("audio_filepath").and_then(Value::as_str).unwrap_or_default().to_owned();
            let shard = match row.get("shard_id") {
                Some(Value::String(number)) => number.parse().ok(),
                Some(number) => number.as_u64(),
                None => numbered(&file_name(&manifest).to_string(), "manifest", ".json"),
            };
            let audio = match shard {
                Some(shard) => tars.audio(listing, shard, &name)?,
                None => damaged("its `shard_id` is not the number of a tar"),
            };
            match audio.and_then(|audio| entry(&name, audio, row)) {
                Ok(entry) => listing.push(entry),
                Err(flaw) => flaw.report(listing, &name, &manifest, number),
            }
        })?;
    }
    Ok(())
}

fn manifests_in(listing: &mut Listing, folder: &Path) -> Result<Vec<PathBuf>> {
    listing.depends_on(folder)?;
    let mut whole = list_names(folder)?;
    whole.retain(|name| name.starts_with(WHOLE_MANIFEST) && name.ends_with(".json"));
    whole.sort();
    match &whole[..] {
        [] => {}
        [name] => return Ok(vec![folder.join(name)]),
        _ => return Err(Error::file(folder, format!("it has the manifests {whole:?}; name the one to read"))),
    }
    let sharded = folder.join(SHARDED_MANIFESTS);
    listing.depends_on(&sharded)?;
    let with_number = |name: String| Some((numbered(&name, "manifest", ".json")?, sharded.join(name)));
    let mut manifests: Vec<_> = list_names(&sharded)?.into_iter().filter_map(with_number).collect();
    manifests.sort();
    match manifests.is_empty() || manifests.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        true => Err(Error::file(folder, "it does not have one manifest for each tar; name the manifests to read")),
        false => Ok(manifests.into_iter().map(|(_, path)| path).collect()),
    }
}

/// The 7 of `audio_7.tar`, `audio_007.tar.gz` or `audio_en_7.tar`.
fn numbered(name: &str, start: &str, extension: &str) -> Option<u64> {
    let (stem, rest) = name.strip_prefix(start)?.rsplit_once(extension)?;
    stem.rsplit('_').find_map(|part| part.parse().ok()).filter(|_| ["", ".gz", "l", "l.gz"].contains(&rest))
}

fn entry(name: &str, audio: Audio, row: Object) -> Result<Entry, Flaw> {
    let time = |key: &str| match row.get(key).filter(|time| !time.is_null()).map(Value::as_f64) {
        None => Ok(None),
        Some(Some(seconds)) if is_time(&seconds) => Ok(Some(seconds)),
        Some(_) => damaged(format!("its `{key}` is not a time in seconds")),
    };
    let (offset, duration) = (time("offset")?, time("duration")?);
    if row.get("channel_selector").is_some_and(|channel| !channel.is_null() && channel != "average") {
        return refused("`channel_selector` is not read; rename it, and name it in `columns: {channel: NAME}`");
    }
    let window = offset.map(|start| Window { start, seconds: duration });
    Ok(Entry { window, duration, cells: row, ..Entry::new(name.into(), audio) })
}

/// `None` for a name that two members have.
type Members = BTreeMap<String, Option<Audio>>;

#[derive(Default)]
struct Tars {
    folder: PathBuf,
    open: HashMap<u64, Members>,
    seen: HashSet<u64>,
    /// NeMo writes the rows tar by tar, so one tar's names are enough to keep until the manifest goes back to one.
    keeps_all: bool,
}

impl Tars {
    fn audio(&mut self, listing: &mut Listing, shard: u64, name: &str) -> Result<Result<Audio, Flaw>> {
        if !self.open.contains_key(&shard) {
            self.keeps_all |= !self.seen.insert(shard);
            if !self.keeps_all {
                self.open.clear();
            }
            let Some(path) = self.path(listing, shard)? else {
                return Ok(refused(format!(
                    "its shard_id is {shard}, and {} does not have exactly one audio_{shard}.tar; `root` names the \
                     folder of the tars, and `format: jsonl` reads audio that has been taken out of them",
                    self.folder.display()
                )));
            };
            let mut members = Members::new();
            archive::each_member(listing, &path, &mut |listing, member| {
                let audio = member.audio(listing)?;
                let name = member.name.trim_start_matches("./").to_owned();
                members.entry(name).and_modify(|first| *first = None).or_insert(Some(audio));
                Ok(())
            })?;
            self.open.insert(shard, members);
        }
        Ok(match find(&self.open[&shard], name.trim_start_matches("./")) {
            Some(Some(audio)) => Ok(audio.clone()),
            Some(None) => damaged(format!("tar {shard} has several members for the `audio_filepath` {name:?}")),
            None => damaged(format!("tar {shard} has no member for the `audio_filepath` {name:?}")),
        })
    }

    fn path(&self, listing: &mut Listing, shard: u64) -> Result<Option<PathBuf>> {
        let usual = self.folder.join(format!("audio_{shard}.tar"));
        listing.depends_on(&usual)?;
        if exists(&usual) {
            return Ok(Some(usual));
        }
        let mut names = list_names(&self.folder)?;
        names.retain(|name| numbered(name, "audio", ".tar") == Some(shard));
        Ok(names.pop().filter(|_| names.is_empty()).map(|name| self.folder.join(name)))
    }
}

/// `x-sub3.wav` is a further row of `x.wav`. And NeMo's `force_codec` changes a member's extension, but not the row's.
fn find<'a>(members: &'a Members, name: &str) -> Option<&'a Option<Audio>> {
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let whole = stem.rsplit_once("-sub").filter(|(_, number)| is_number(number)).map(|(whole, _)| whole);
    [Some(stem), whole].into_iter().flatten().find_map(|stem| {
        members.get(&format!("{stem}{extension}")).or_else(|| {
            // A slash sorts just after a dot.
            let alike = members.range(format!("{stem}.")..format!("{stem}/"));
            let mut alike = alike.filter(|(name, _)| extensions::is_audio(&name[stem.len() + 1..]));
            alike.next().map(|(_, audio)| if alike.next().is_none() { audio } else { &None })
        })
    })
}
