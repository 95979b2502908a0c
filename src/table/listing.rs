//! Listing a corpus that is not a file of lines into one that is.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::chunk::LONGEST_LINE;
use super::entry::Line;
pub(super) use super::entry::{Audio, Entry};
use super::fields::{FieldNames, Object};
use super::opened::Opening;
use super::plain_text::PlainText;
use super::published::{Note, Slot};
use super::reading::{Reading, spelt};
use super::row::utf8;
use super::shelf::{NewFile, Shelf, refuse_secrets};
use crate::digest::digest;
use crate::error::{Error, IoContext, Result};
use crate::io::{self, OpenFile, Stamp, each_block, map_reads};
use crate::progress::Progress;
use crate::secrets::hidden;

/// Raise it when a kind of corpus comes to be listed otherwise, or [`Note`] changes.
const VERSION: u32 = 1;
/// How long a folder's earlier listing is kept for the jobs that may be reading it.
const GRACE: Duration = Duration::from_secs(30 * 24 * 3600);

/// What a kind of corpus reads its settings from, and gives its rows to, in an order that depends on nothing else.
pub(super) struct Listing {
    path: PathBuf,
    reading: Reading,
    sample_rate: u32,
    shelf: Shelf,
    /// The index folder, unless the shard is in it. What lies there is no part of the corpus, and changes often.
    ignored: Option<PathBuf>,
    asked_for_audio: AtomicBool,
    lines: NewFile,
    unpacked: Option<NewFile>,
    names: FieldNames,
    /// Of `note.inputs`, from before each was read.
    stamps: Vec<Option<Stamp>>,
    note: Note,
}

impl Listing {
    /// The shard: a file or a folder, by its absolute path.
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// The corpus's `root`, if it states one.
    pub(super) fn root(&self) -> Option<&Path> {
        self.reading.root.as_deref()
    }

    /// What `columns` maps a common name to.
    pub(super) fn column(&self, name: &str) -> Option<&str> {
        self.asked_for_audio.fetch_or(name == "audio", Relaxed);
        self.reading.columns.get(name).map(String::as_str).filter(|column| !column.is_empty())
    }

    /// Whether the user named the format, and so means it.
    pub(super) fn has_stated_format(&self) -> bool {
        self.reading.format.is_some()
    }

    pub(super) fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    pub(super) fn progress(&self) -> &Progress {
        &self.shelf.progress
    }

    /// Says where relative paths start unless `root` is stated. By default that is the shard's folder, or the shard
    /// if it is one.
    pub(super) fn resolve_from(&mut self, folder: &Path) {
        self.note.folder = folder.into();
    }

    /// Call it before reading a file or a folder, be it there or not. When that changes, the shard is listed anew.
    pub(super) fn depends_on(&mut self, path: &Path) -> Result<()> {
        let is_ignored = self.ignored.as_ref().is_some_and(|index| path.starts_with(index) && path.is_dir());
        if !is_ignored && self.note.inputs.last().is_none_or(|last| last != path) {
            self.stamps.push(stamp_if_there(path)?);
            self.note.inputs.push(path.into());
        }
        self.progress().advance(0)
    }

    pub(super) fn depends_on_working_folder(&mut self) {
        self.note.working_folder = working_folder();
    }

    /// Gives `each` every line of a text file, however it was saved, with its number from 1.
    pub(super) fn each_line(&mut self, path: &Path, each: &mut EachLine) -> Result<()> {
        self.depends_on(path)?;
        let (mut text, mut line, mut number) = (PlainText::open(path)?, Vec::new(), 0);
        while text.next_line(&mut line)? {
            number += 1;
            if memchr::memchr(0, &line).is_some() {
                return Err(Error::line(path, number, "this is not UTF-8 text; UTF-16 needs its byte order mark"));
            }
            each(self, number, utf8(&line).map_err(|cause| Error::line(path, number, cause))?)?;
            self.progress().advance(0)?;
        }
        Ok(())
    }

    pub(super) fn push(&mut self, entry: Entry) -> Result<()> {
        if let Audio::File(path) | Audio::Within { path, .. } = &entry.audio {
            refuse_secrets(path.as_os_str().as_bytes(), &self.path)?;
        }
        self.note.has_rows = true;
        self.note.has_files |= matches!(entry.audio, Audio::File(_));
        self.note.has_windows |= entry.window.is_some();
        self.names.add(&entry.cells);
        self.write(&Line::of(entry, &self.path))
    }

    /// A bad row. `cause` names the file, without its folder, and the line or member.
    pub(super) fn push_bad(&mut self, id: &str, cause: &str) -> Result<()> {
        self.write(&Line::bad(&hidden(id), &hidden(cause)))
    }

    fn write(&mut self, line: &Line) -> Result<()> {
        let mut text = serde_json::to_vec(line).map_err(Error::invalid)?;
        text.push(b'\n');
        if text.len() > LONGEST_LINE {
            return self.push_bad(&line.id, "its cells hold over 16 MiB");
        }
        self.progress().advance(0).and_then(|()| self.lines.write(&text))
    }

    /// Keeps audio that cannot be read by offset where it lies, in a file beside the index.
    pub(super) fn unpack(&mut self, bytes: &[u8]) -> Result<Audio> {
        let file = match &mut self.unpacked {
            Some(file) => file,
            none => none.insert(self.shelf.create("audio")?),
        };
        let offset = file.len();
        file.write(bytes).map(|()| Audio::Unpacked { offset, len: bytes.len() as u64 })
    }

    /// Fails if there is no room for so many more bytes.
    pub(super) fn expect_to_unpack(&mut self, bytes: u64) -> Result<()> {
        // Some network and FUSE file systems report no size at all.
        let system = rustix::fs::statvfs(&self.shelf.folder).ok().filter(|system| system.f_blocks > 0);
        let free = system.map_or(u64::MAX, |system| system.f_bavail.saturating_mul(system.f_frsize));
        if bytes <= free {
            return Ok(());
        }
        let (needed, free, folder) = (bytes.div_ceil(1_000_000), free / 1_000_000, self.shelf.folder.display());
        let cause = format!(
            "its audio cannot be read by offset, so it is unpacked beside the index; that takes {needed} MB, and \
             {folder} has {free} MB free; set index_dir to a folder with more room"
        );
        Err(Error::file(&self.path, cause))
    }

    fn start(path: &Path, reading: &Reading, shelf: &Shelf, opening: &Opening) -> Result<Self> {
        let index_dir = std::path::absolute(&opening.index_dir).at("read", &opening.index_dir)?;
        let folder = if io::is_folder(path) { path } else { path.parent().unwrap_or(path) };
        Ok(Self {
            path: path.into(),
            reading: reading.clone(),
            sample_rate: opening.sample_rate,
            shelf: shelf.clone(),
            ignored: Some(index_dir).filter(|index| !path.starts_with(index)),
            asked_for_audio: AtomicBool::new(false),
            lines: shelf.create("jsonl")?,
            unpacked: None,
            names: FieldNames::default(),
            stamps: Vec::new(),
            note: Note { folder: folder.into(), ..Note::default() },
        })
    }

    /// Takes what a portable index has, in place of listing the shard.
    fn adopt(&mut self, published: Note) -> Result<()> {
        published.inputs.iter().try_for_each(|input| self.depends_on(input.as_ref()))?;
        let path = Path::new(&published.lines);
        let file = OpenFile::open(path).map_err(|fault| fault.in_file(path))?;
        each_block(file, path, &self.shelf.progress, &mut |block| self.lines.write(block))?;
        if !path.ends_with(self.lines.name()) {
            return Err(Error::file(path, "it is damaged; copy the index again"));
        }
        self.note = Note { inputs: std::mem::take(&mut self.note.inputs), ..published };
        Ok(())
    }

    fn finish(mut self, stamp: &Stamp) -> Result<Note> {
        for (input, before) in self.note.inputs.iter().map(Path::new).zip(&self.stamps) {
            self.progress().advance(0)?;
            // A folder changes with any log that is written in it, and the next opening sees that from its stamp.
            if stamp_if_there(input)? != *before && !io::is_folder(input) {
                return Err(Error::file(input, "it changed while it was being read"));
            }
        }
        if self.lines.len() == 0 {
            // An index is built from a table's chunks, so there has to be one.
            self.lines.write(b"\n")?;
        }
        let note = Note {
            lines: self.lines.name(),
            unpacked: self.unpacked.as_ref().map(NewFile::name).or(self.note.unpacked),
            cell_names: [self.note.cell_names, self.names.into_vec()].concat(),
            stamps: digest_of(&self.stamps),
            ..self.note
        };
        let files = self.unpacked.into_iter().chain([self.lines]).collect();
        // Clips may be added to a folder while a job trains on the rows that it had.
        let grace = if io::is_folder(&self.path) { GRACE } else { Duration::ZERO };
        self.shelf.keep(files, stamp, &rmp_serde::to_vec(&note).map_err(Error::invalid)?, grace).map(|()| note)
    }
}

type EachLine<'a> = dyn FnMut(&mut Listing, u64, &str) -> Result<()> + 'a;
type List = fn(&mut Listing) -> Result<()>;
/// By name and content. The object is the first line of a file of JSON lines, if the shard is one.
type Detects = fn(&Path, Option<&Object>) -> bool;

/// A kind of corpus that is listed.
pub(super) struct Format {
    pub(super) name: &'static str,
    pub(super) detects: Detects,
    pub(super) list: List,
    /// Its users choose its columns, so `offset`, `duration` and `channel` mean what they do in a text manifest.
    pub(super) has_any_columns: bool,
    /// Listing it means going through its audio, so a portable index has to hold the listing.
    is_archive: bool,
}

impl Format {
    pub(super) const fn new(name: &'static str, detects: Detects, list: List) -> Self {
        Self { name, detects, list, has_any_columns: false, is_archive: false }
    }

    pub(super) const fn with_any_columns(self) -> Self {
        Self { has_any_columns: true, ..self }
    }

    pub(super) const fn in_archives(self) -> Self {
        Self { is_archive: true, ..self }
    }
}

/// The note of the shard's listing, which is made first if need be, and the folder that its files are in.
pub(super) fn find_or_list(
    path: &Path,
    format: &Format,
    reading: &Reading,
    opening: &Opening,
) -> Result<(Note, PathBuf)> {
    let (settings, name) = (settings(reading, opening), format.name);
    let root = reading.root.as_deref().unwrap_or(Path::new(""));
    let key = [path.as_os_str().as_bytes(), root.as_os_str().as_bytes(), settings.as_bytes()];
    let shelf = Shelf::new(&opening.index_dir, name, &key, &opening.progress);
    if name == "folder" && io::is_url(path) {
        io::list_tree(path)?;
    }
    let make = || {
        let (stamp, mut listing) = (Stamp::of(path)?, Listing::start(path, reading, &shelf, opening)?);
        listing.depends_on(path)?;
        let slot = opening.portable_index.as_deref().and_then(|folder| slot_in(folder, path, format, reading, opening));
        match slot.map(|slot| slot.find()).transpose()?.flatten() {
            Some(published) => listing.adopt(published)?,
            None => {
                (format.list)(&mut listing)?;
                if reading.states("audio") && !listing.asked_for_audio.load(Relaxed) {
                    return Err(Error::file(path, format!("`columns` cannot name the audio of the format {name:?}")));
                }
            }
        }
        listing.finish(&stamp)
    };
    Ok((shelf.find_or_make(|| find(path, &shelf), make)?, shelf.folder))
}

fn settings(reading: &Reading, opening: &Opening) -> String {
    format!("{VERSION} {} {} {}", opening.sample_rate, reading.format.is_some(), spelt(&reading.columns))
}

/// `None` where listing reads no audio; and for Shar with a `root`, whose lines name its tars by their whole paths.
pub(super) fn slot_in<'a>(
    folder: &'a Path,
    shard: &'a Path,
    format: &Format,
    reading: &'a Reading,
    opening: &'a Opening,
) -> Option<Slot<'a>> {
    let (root, settings) = (reading.root.as_deref(), format!("{} {}", format.name, settings(reading, opening)));
    let slot = Slot { folder, shard, root, settings, progress: &opening.progress };
    (format.is_archive && !(format.name == "shar" && root.is_some())).then_some(slot)
}

fn find(path: &Path, shelf: &Shelf) -> Result<Option<Note>> {
    let bytes = io::read(&shelf.note(&Stamp::of(path)?)).unwrap_or_default();
    let is_there = |name: &String| if name.contains('/') { io::is_file(name.as_ref()) } else { shelf.holds(name) };
    let is_whole = |note: &Note| note.unpacked.iter().chain([&note.lines]).all(is_there);
    let Some(note) = rmp_serde::from_slice(&bytes).ok().filter(is_whole) else { return Ok(None) };
    let stamp = |input: usize| shelf.progress.advance(0).and_then(|()| stamp_if_there(note.inputs[input].as_ref()));
    let stamps = map_reads((1, 16), note.inputs.len(), stamp)?;
    let is_in_place = note.working_folder.is_none() || note.working_folder == working_folder();
    Ok((is_in_place && digest_of(&stamps) == note.stamps).then_some(note))
}

fn working_folder() -> Option<OsString> {
    std::env::current_dir().ok().map(OsString::from)
}

fn stamp_if_there(path: &Path) -> Result<Option<Stamp>> {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    match Stamp::of(path) {
        Err(Error::Io { cause, .. }) if matches!(cause.kind(), NotFound | NotADirectory | InvalidFilename) => Ok(None),
        stamp => stamp.map(Some),
    }
}

fn digest_of(stamps: &[Option<Stamp>]) -> [u8; 16] {
    digest(stamps.iter().map(|stamp| stamp.as_ref().map_or(&[][..], bytemuck::bytes_of)))
}
