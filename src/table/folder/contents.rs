//! What the names in one folder stand for.

use std::collections::BTreeMap;
use std::path::Path;

use super::texts::Sidecar;
use crate::error::{Error, IoContext, Result};
use crate::io::{self, Kind};
use crate::table::extensions;
use crate::table::listing::Listing;

/// Hugging Face's audiofolder has one of these in each split, and Common Voice the last.
const TABLES: [&str; 4] = ["metadata.csv", "metadata.jsonl", "metadata.parquet", "validated.tsv"];

/// The stem and the extension.
pub(super) fn split_name(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or((name, ""))
}

pub(super) enum Item {
    Folder(String),
    Clip(String),
    /// With its cause.
    Bad(String),
}

#[derive(Default)]
pub(super) struct Contents {
    /// Each under its stem, or a folder under its name and a slash: to sort by these is to sort the ids.
    pub(super) items: Vec<(String, Item)>,
    /// The names of LibriSpeech's transcripts.
    pub(super) transcripts: Vec<String>,
    pub(super) sidecars: Sidecars,
}

impl Contents {
    pub(super) fn read(listing: &mut Listing, folder: &Path, prefix: &str) -> Result<Self> {
        listing.depends_on(folder)?;
        let mut entries = io::list(folder)?;
        entries.retain(|(name, _)| !name.as_encoded_bytes().starts_with(b".") && name != "lost+found");
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut contents = Self::default();
        for (raw_name, kind) in entries {
            let kind = if kind == Kind::Link { follow(listing, &folder.join(&raw_name))? } else { Some(kind) };
            let name = raw_name.to_string_lossy().into_owned();
            let (stem, extension) = split_name(&name);
            let is_audio = extensions::is_audio(extension);
            let bad = |cause: &str| (stem.to_owned(), Item::Bad(format!("{prefix}{name}: {cause}")));
            match (kind, raw_name.to_str().is_some()) {
                // Whatever its name, it may be a folder of clips on a disk that is not mounted.
                (None, _) => contents.items.push(bad("this link leads nowhere")),
                (Some(Kind::Folder), false) => {
                    return Err(Error::file(&folder.join(raw_name), "its name is not UTF-8"));
                }
                (Some(Kind::Folder), true) => contents.items.push((format!("{name}/"), Item::Folder(name))),
                (_, false) if is_audio => contents.items.push(bad("its name is not UTF-8")),
                (Some(kind), _) if is_audio && kind != Kind::File => {
                    contents.items.push(bad("it is not a regular file"))
                }
                _ if is_audio => contents.items.push((stem.to_owned(), Item::Clip(name))),
                _ if TABLES.contains(&name.as_str()) && !listing.has_stated_format() => {
                    let cause = "this table describes the folder's clips; give it as the corpus, or say `format: \
                                 folder` to read the clips without it";
                    return Err(Error::file(&folder.join(name), cause));
                }
                (Some(Kind::File), true) => contents.add_text(name),
                _ => {}
            }
        }
        Ok(contents)
    }

    fn add_text(&mut self, name: String) {
        let lower = name.to_ascii_lowercase();
        let kind = match split_name(&lower) {
            (stem, "txt") if stem.ends_with(".trans") => return self.transcripts.push(name),
            (_, "txt") => Sidecar::Text,
            (_, "json") => Sidecar::Json,
            _ => return,
        };
        self.sidecars.0.insert((split_name(&name).0.to_owned(), kind), (name, false));
    }
}

/// What a link leads to, if anything.
fn follow(listing: &mut Listing, link: &Path) -> Result<Option<Kind>> {
    listing.progress().advance(0)?;
    match io::metadata(link) {
        // Its target may appear without any change to this folder.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => listing.depends_on(link).map(|()| None),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOTDIR | libc::ELOOP)) => Ok(None),
        target => target.map(|target| Some(target.kind)).at("read", link),
    }
}

/// By stem and kind: the name, and whether a clip has claimed it.
#[derive(Default)]
pub(super) struct Sidecars(BTreeMap<(String, Sidecar), (String, bool)>);

impl Sidecars {
    /// The name of a clip's sidecar: `a.wav.txt` or `a.txt` for `a.wav`.
    pub(super) fn claim(&mut self, clip: &str, kind: Sidecar) -> Option<String> {
        [clip, split_name(clip).0].into_iter().find_map(|stem| {
            let (name, is_claimed) = self.0.get_mut(&(stem.to_owned(), kind))?;
            *is_claimed = true;
            Some(name.clone())
        })
    }

    /// The names of those that a clip would claim.
    pub(super) fn of(&self, clip: &str) -> impl Iterator<Item = &String> {
        let find =
            move |kind| [clip, split_name(clip).0].into_iter().find_map(|stem| self.0.get(&(stem.to_owned(), kind)));
        [Sidecar::Json, Sidecar::Text].into_iter().filter_map(find).map(|(name, _)| name)
    }

    /// The stem, kind and name of each.
    pub(super) fn unclaimed(self) -> impl Iterator<Item = (String, Sidecar, String)> {
        self.0.into_iter().filter_map(|((stem, kind), (name, is_claimed))| (!is_claimed).then_some((stem, kind, name)))
    }
}
