//! A folder of audio at any depth, with LibriSpeech's transcripts, a `.txt` or `.json` beside each clip, or no text.

mod contents;
mod texts;

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Map, Value};

use self::contents::{Contents, Item, split_name};
use self::texts::{Sidecar, Transcripts};
use super::listing::{Audio, Entry, Listing};
use crate::error::{Error, IoContext, Result};
use crate::io;

/// Stems of text files that are no clip's transcript.
const NOTES: [&str; 6] = ["readme", "license", "licence", "copying", "notes", "metadata"];
const DEEPEST: usize = 100;
/// In a bucket, the sidecars of so many clips are asked for at once.
const READ_AHEAD: usize = 512;

pub(super) fn detects(path: &Path, _: Option<&Map<String, Value>>) -> bool {
    io::is_folder(path)
}

pub(super) fn list(listing: &mut Listing) -> Result<()> {
    let top = listing.path().to_owned();
    let mut walk = Walk::default();
    if !io::is_url(&top) {
        // A link to a folder above is a loop too, and would bring in the corpus's neighbours.
        let real = top.canonicalize().at("list", &top)?;
        walk.seen.extend(real.ancestors().skip(1).filter_map(|above| identity(above).ok()));
    }
    walk.visit(listing, &top, "", 0)?;
    if !walk.has_clips {
        let cause =
            "it has no audio files; for manifests or shards in it, name those, as in FOLDER/*.tar or FOLDER/*.parquet";
        return Err(Error::file(&top, cause));
    }
    for (_, path) in walk.strays.iter().filter(|(place, _)| walk.sidecars.contains(place)) {
        listing.push_bad(split_name(path).0, &format!("{path}: it has no clip beside it"))?;
    }
    Ok(())
}

fn identity(folder: &Path) -> Result<[u64; 2]> {
    io::metadata(folder).map(|folder| folder.identity).at("list", folder)
}

#[derive(Default)]
struct Walk {
    /// Each folder is listed once, however many links lead to it.
    seen: HashSet<[u64; 2]>,
    has_clips: bool,
    /// The depths at which clips have sidecars, and of what kind. Only there is a stray one a sign of a lost clip.
    sidecars: HashSet<(usize, Sidecar)>,
    strays: Vec<((usize, Sidecar), String)>,
}

impl Walk {
    /// `prefix` is the folder's path within the corpus, with a slash at its end unless it is empty.
    fn visit(&mut self, listing: &mut Listing, folder: &Path, prefix: &str, depth: usize) -> Result<()> {
        if !self.seen.insert(identity(folder)?) {
            return Ok(());
        }
        if depth > DEEPEST {
            return Err(Error::file(folder, format!("it is over {DEEPEST} folders deep")));
        }
        let Contents { mut items, transcripts, mut sidecars } = Contents::read(listing, folder, prefix)?;
        let transcripts = Transcripts::read(listing, prefix, transcripts)?;
        let stems: HashSet<&str> = items.iter().map(|(stem, _)| stem.as_str()).collect();
        let lost = transcripts.lines().filter(|(id, _)| !stems.contains(id));
        let lost: Vec<_> =
            lost.map(|(id, line)| (id.into(), Item::Bad(format!("{line}: {id:?} has no clip")))).collect();
        items.extend(lost);
        items.sort_by(|a, b| a.0.cmp(&b.0));
        for (place, (stem, item)) in items.iter().enumerate() {
            listing.progress().advance(0)?;
            if place % READ_AHEAD == 0 && io::is_url(folder) {
                let next = items[place..].iter().take(READ_AHEAD);
                let clips = next.filter_map(|(_, item)| if let Item::Clip(name) = item { Some(name) } else { None });
                io::read_ahead(
                    &clips.flat_map(|clip| sidecars.of(clip)).map(|name| folder.join(name)).collect::<Vec<_>>(),
                )?;
            }
            let id = |own: &str| if transcripts.has(stem) { own.into() } else { format!("{prefix}{own}") };
            let name = match item {
                Item::Folder(name) => {
                    self.visit(listing, &folder.join(name), &format!("{prefix}{name}/"), depth + 1)?;
                    continue;
                }
                Item::Bad(cause) => {
                    listing.push_bad(&id(stem), cause)?;
                    continue;
                }
                Item::Clip(name) => name,
            };
            self.has_clips = true;
            // Ids stay distinct where `a.wav` is beside `a.flac`.
            let has_twin = [place.wrapping_sub(1), place + 1]
                .iter()
                .any(|&next| items.get(next).is_some_and(|next| next.0 == *stem));
            let mut entry =
                Entry::new(id(if has_twin { name } else { stem }), Audio::File(format!("{prefix}{name}").into()));
            entry.cells.insert("folder".into(), prefix.trim_end_matches('/').into());
            let mut flaw = None;
            for kind in [Sidecar::Json, Sidecar::Text] {
                if let Some(sidecar) = sidecars.claim(name, kind) {
                    self.sidecars.insert((depth, kind));
                    flaw = flaw.or(kind.read(listing, &format!("{prefix}{sidecar}"), &mut entry.cells)?.err());
                }
            }
            match flaw.or(transcripts.describe(stem, &mut entry.cells).err()) {
                Some(cause) => listing.push_bad(&entry.id, &cause)?,
                None => listing.push(entry)?,
            }
        }
        for (stem, kind, name) in sidecars.unclaimed() {
            let is_reported = items.binary_search_by(|item| item.0.cmp(&stem)).is_ok();
            if !is_reported && !NOTES.contains(&stem.to_ascii_lowercase().as_str()) {
                self.strays.push(((depth, kind), format!("{prefix}{name}")));
            }
        }
        Ok(())
    }
}
