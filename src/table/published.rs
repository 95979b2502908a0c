//! A shard's listing in a portable index, where it is found without reading the shard through.
//!
//! Nothing in it says where the shard lay. It holds for a shard of the same name whose files are alike: text files in
//! all their bytes, and archives in their size and their two ends.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::digest::{digest, hex};
use crate::error::{Error, IoContext, Result};
use crate::io::atomic::{self, AtomicFile};
use crate::io::{self, Kind, OpenFile, Source, each_block};
use crate::progress::Progress;

/// It reaches past a tar's first headers and its padding, which are alike in many, into the clips.
const END_BYTES: u64 = 16 << 10;

/// What is known of a finished listing without reading it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Note {
    /// This and `unpacked` are names on the shelf. Audio that a portable index holds is named by its path there.
    pub(super) lines: String,
    pub(super) unpacked: Option<String>,
    /// Where relative paths start, unless the corpus states a root.
    pub(super) folder: OsString,
    pub(super) cell_names: Vec<String>,
    /// Not counting bad ones.
    pub(super) has_rows: bool,
    /// Some row's audio is a file of its own.
    pub(super) has_files: bool,
    pub(super) has_windows: bool,
    /// The working folder, if another would give other rows.
    pub(super) working_folder: Option<OsString>,
    pub(super) inputs: Vec<OsString>,
    pub(super) stamps: [u8; 16],
}

/// Where a shard's listing would be.
pub(super) struct Slot<'a> {
    pub(super) folder: &'a Path,
    pub(super) shard: &'a Path,
    pub(super) root: Option<&'a Path>,
    /// All else that the listing depends on.
    pub(super) settings: String,
    pub(super) progress: &'a Progress,
}

/// So many folders above the shard, or else the root; and the way down from there.
type Place = (Option<usize>, PathBuf);
/// `None` for what is not there.
type Mark = Option<[u8; 16]>;

#[derive(Serialize, Deserialize)]
struct Published {
    lines: String,
    unpacked: Option<String>,
    folder: Place,
    cell_names: Vec<String>,
    /// Whether it has rows, files and windows.
    has: [bool; 3],
    inputs: Vec<(Place, Mark)>,
}

impl Slot<'_> {
    fn path(&self) -> Result<PathBuf> {
        let mut key = vec![format!("{} {} {:?}", self.settings, self.root.is_some(), self.mark(self.shard)?)];
        match io::is_folder(self.shard) {
            // Its own name may be that of a mount point.
            true => {
                for name in data_names(self.shard)? {
                    let path = self.shard.join(name);
                    key.push(io::metadata(&path).at("read", &path)?.stamp.len.to_string());
                }
            }
            false => key.push(self.shard.file_name().unwrap_or_default().to_string_lossy().into()),
        }
        Ok(self.folder.join(hex(&digest(key)) + ".listing"))
    }

    fn mark(&self, path: &Path) -> Result<Mark> {
        self.progress.advance(0)?;
        match io::metadata(path).map(|found| found.kind) {
            Err(_) => return Ok(None),
            Ok(Kind::Folder) => return Ok(Some(digest(data_names(path)?))),
            Ok(_) => {}
        }
        let file = OpenFile::open(path).map_err(|fault| fault.in_file(path))?;
        let len = file.len();
        if !path.file_name().is_some_and(|name| name.to_string_lossy().contains(".json")) {
            let end = |start: u64| file.read_alone(start, END_BYTES.min(len)).map_err(|fault| fault.in_file(path));
            return Ok(Some(digest([&len.to_le_bytes()[..], &end(0)?, &end(len.saturating_sub(END_BYTES))?])));
        }
        let mut crc = crc32fast::Hasher::new();
        each_block(file, path, self.progress, &mut |block| {
            crc.update(block);
            Ok(())
        })?;
        Ok(Some(digest([len.to_le_bytes(), u64::from(crc.finalize()).to_le_bytes()])))
    }

    fn place_of(&self, path: &Path) -> Place {
        let above = self.shard.ancestors().enumerate().map(|(count, folder)| (Some(count), folder));
        let mut starts = self.root.map(|root| (None, root)).into_iter().chain(above);
        starts.find_map(|(start, folder)| Some((start, path.strip_prefix(folder).ok()?.into()))).unwrap_or_default()
    }

    fn path_at(&self, (start, rest): &Place) -> Option<PathBuf> {
        let folder = start.map_or(self.root, |count| self.shard.ancestors().nth(count))?;
        Some(if rest.as_os_str().is_empty() { folder.into() } else { folder.join(rest) })
    }

    /// Copies a listing here from its `shelf`, and returns where it is found.
    pub(super) fn publish(&self, note: &Note, shelf: &Path) -> Result<PathBuf> {
        for name in note.unpacked.iter().chain([&note.lines]) {
            copy(&shelf.join(name), &self.folder.join(name), self.progress)?;
        }
        let input = |path: &Path| Ok((self.place_of(path), self.mark(path)?));
        let published = Published {
            lines: note.lines.clone(),
            unpacked: note.unpacked.clone(),
            folder: self.place_of(note.folder.as_ref()),
            cell_names: note.cell_names.clone(),
            has: [note.has_rows, note.has_files, note.has_windows],
            inputs: note.inputs.iter().map(Path::new).map(input).collect::<Result<_>>()?,
        };
        let path = self.path()?;
        atomic::write(&path, &rmp_serde::to_vec(&published).map_err(Error::invalid)?).map(|()| path)
    }

    /// The note for the shard as it lies here, if it has one. Its files are named by their paths.
    pub(super) fn find(&self) -> Result<Option<Note>> {
        let path = self.path()?;
        // To those who may not list a bucket, what is missing is forbidden.
        if !io::is_file(&path) {
            return Ok(None);
        }
        let bytes = io::read(&path)?;
        let damaged = |cause| Error::file(&path, format!("it is damaged: {cause}"));
        let published: Published = rmp_serde::from_slice(&bytes).map_err(damaged)?;
        let mut inputs = Vec::new();
        for (place, mark) in &published.inputs {
            match self.path_at(place) {
                Some(input) if self.mark(&input)? == *mark => inputs.push(input.into()),
                _ => return Ok(None),
            }
        }
        let Published { lines, unpacked, folder, cell_names, has: [has_rows, has_files, has_windows], .. } = published;
        let whole = |name: String| self.folder.join(name).to_string_lossy().into_owned();
        Ok(self.path_at(&folder).map(|folder| Note {
            lines: whole(lines),
            unpacked: unpacked.map(whole),
            folder: folder.into(),
            cell_names,
            has_rows,
            has_files,
            has_windows,
            inputs,
            ..Note::default()
        }))
    }
}

/// In order. Notes and recipes beside them make no difference to a listing.
fn data_names(folder: &Path) -> Result<Vec<String>> {
    let mut names = io::list_names(folder)?;
    names.retain(|name| [".json", ".jsonl", ".gz", ".tar"].iter().any(|end| name.ends_with(end)));
    names.sort();
    Ok(names)
}

/// Unpacked audio is large, so a second name is tried first.
fn copy(from: &Path, to: &Path, progress: &Progress) -> Result<()> {
    if std::fs::hard_link(from, to).is_ok() {
        return Ok(());
    }
    let mut file = AtomicFile::create(to)?;
    each_block(OpenFile::open(from).map_err(|fault| fault.in_file(from))?, from, progress, &mut |block| {
        file.write(block)
    })?;
    file.commit_durably()
}
