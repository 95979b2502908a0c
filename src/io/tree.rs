//! What is at a path, in a file system or in a bucket.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fetch::{expect_unchanged, fetch_from_source};
use super::known::Names;
use super::location::{can_be_listed, is_url};
use super::persist::{on_disk, was_given_up};
use super::piece::{Part, Piece};
use super::remote;
use super::stamp::{Kind, Metadata, Object, Stamp};
use super::storage::{Storage, map_reads};
use crate::digest::digest;
use crate::error::{IoContext, Result};

fn not_found() -> io::Error {
    io::Error::from_raw_os_error(libc::ENOENT)
}

/// Links are followed.
pub(crate) fn metadata(path: &Path) -> io::Result<Metadata> {
    if !is_url(path) {
        let file = on_disk(&path.into(), 0, |_| std::fs::metadata(path))?;
        let (kind, stamp) = (file.file_type().into(), Stamp::from_metadata(&file));
        return Ok(Metadata { kind, stamp, identity: [file.dev(), file.ino()] });
    }
    let name = path.components().map(|part| part.as_os_str().as_encoded_bytes());
    let (object, identity) = (Storage::with(|storage| object(storage, path))?, bytemuck::cast(digest(name)));
    Ok(Metadata { kind: kind_of(object), stamp: object.unwrap_or(bytemuck::Zeroable::zeroed()), identity })
}

// As in `std`, these say no to what may not be looked at. An outage ends the job, whatever they say.
pub(crate) fn exists(path: &Path) -> bool {
    metadata(path).is_ok()
}

pub(crate) fn is_file(path: &Path) -> bool {
    metadata(path).is_ok_and(|found| found.kind == Kind::File)
}

pub(crate) fn is_folder(path: &Path) -> bool {
    can_be_listed(path) && metadata(path).is_ok_and(|found| found.kind == Kind::Folder)
}

impl Stamp {
    /// A folder's changes with the names in it.
    pub(crate) fn of(path: &Path) -> Result<Self> {
        let found = metadata(path).at("read", path)?;
        if found.kind != Kind::Folder || !is_url(path) {
            return Ok(found.stamp);
        }
        let names = Storage::with(|storage| names_under(storage, path)).at("list", path)?;
        Ok(Self::from_version(0, digest(names.iter().map(|(name, _)| name))))
    }
}

fn kind_of(object: Object) -> Kind {
    if object.is_some() { Kind::File } else { Kind::Folder }
}

pub(super) fn object_stamp(path: &Path) -> io::Result<Stamp> {
    Storage::with(|storage| object(storage, path))?.ok_or(io::Error::from_raw_os_error(libc::EISDIR))
}

fn object(storage: &Storage, path: &Path) -> io::Result<Object> {
    let known = storage.known().answers.as_ref().and_then(|answers| answers.object(path));
    let found = known.map_or_else(|| ask_for_object(storage, path), Ok)?;
    if let (None, Some(answers)) = (known, &mut storage.known().answers) {
        answers.objects.insert(path.into(), found);
    }
    found.flatten().map_or(Ok(()), |stamp| expect_unchanged(storage, path, &stamp))?;
    found.ok_or_else(not_found)
}

fn ask_for_object(storage: &Storage, path: &Path) -> io::Result<Option<Object>> {
    let shared = path.into();
    // A URL that is signed for GET is refused for HEAD, whose errors also have no body to say why.
    let error = match remote::get(storage, &shared, Part::Range(0..1)) {
        Ok(piece) => return Ok(Some(Some(piece.stamp))),
        Err(error) => error,
    };
    let is_missing = error.kind() == ErrorKind::NotFound;
    // Where only a prefix may be read, its own name is forbidden.
    if can_be_listed(path) && !was_given_up(&error) && (is_missing || error.kind() == ErrorKind::PermissionDenied) {
        match remote::list(storage, &shared, remote::Depth::Any) {
            Ok(first) if !first.is_empty() => return Ok(Some(None)),
            Err(other) if is_missing && other.kind() == ErrorKind::PermissionDenied => {
                let cause = format!("there is no such object, and it cannot be listed as a folder: {other}");
                return Err(io::Error::new(ErrorKind::NotFound, cause));
            }
            Err(other) if is_missing && other.kind() != ErrorKind::NotFound => return Err(other),
            Err(other) if was_given_up(&other) => return Err(other),
            _ => {}
        }
    }
    if is_missing { Ok(None) } else { Err(error) }
}

fn names_under(storage: &Storage, folder: &Path) -> io::Result<Names> {
    if let Some(names) = storage.known().answers.as_ref().and_then(|answers| answers.folders.get(folder)) {
        return Ok(Arc::clone(names));
    }
    let names = remote::list(storage, &folder.into(), remote::Depth::One)?;
    Ok(remember(storage, folder.into(), names))
}

fn remember(storage: &Storage, folder: PathBuf, mut names: Vec<(String, Object)>) -> Names {
    // Some tools mark a folder with an empty object of its name. The folder then comes first, and stays.
    names.sort_by(|a, b| (&a.0, a.1.is_some()).cmp(&(&b.0, b.1.is_some())));
    names.dedup_by(|later, first| later.0 == first.0);
    let names = Arc::new(names);
    if let Some(answers) = &mut storage.known().answers {
        answers.folders.insert(folder, Arc::clone(&names));
    }
    names
}

/// What is in `folder`, in no order. A web server's is taken to hold nothing.
pub(crate) fn list(folder: &Path) -> Result<Vec<(OsString, Kind)>> {
    if !is_url(folder) {
        let entry = |entry: io::Result<std::fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name(), entry.file_type()?.into()))
        };
        return on_disk(&folder.into(), 0, |_| std::fs::read_dir(folder)?.map(entry).collect()).at("list", folder);
    }
    if !can_be_listed(folder) {
        return Ok(Vec::new());
    }
    let names = Storage::with(|storage| names_under(storage, folder)).at("list", folder)?;
    Ok(names.iter().map(|(name, object)| (name.into(), kind_of(*object))).collect())
}

/// The names in `folder` that are UTF-8; none if there is no such folder.
pub(crate) fn list_names(folder: &Path) -> Result<Vec<String>> {
    match list(folder) {
        Ok(entries) => Ok(entries.into_iter().filter_map(|(name, _)| name.into_string().ok()).collect()),
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Learns all that is below a prefix of a bucket. That takes a request for each thousand objects, and spares one for
/// each folder that is then listed.
pub(crate) fn list_tree(top: &Path) -> Result<()> {
    Storage::with(|storage| {
        let mut folders = BTreeMap::<String, Vec<_>>::from([(String::new(), Vec::new())]);
        for (key, object) in remote::list(storage, &top.into(), remote::Depth::All).at("list", top)? {
            let (mut path, mut object) = (key.as_str(), object);
            loop {
                let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
                let is_new = !folders.contains_key(folder);
                folders.entry(folder.into()).or_default().extend((!name.is_empty()).then(|| (name.to_owned(), object)));
                if !is_new {
                    break;
                }
                (path, object) = (folder, None);
            }
        }
        for (folder, names) in folders {
            remember(storage, top.join(folder), names);
        }
        Ok(())
    })
}

/// Asks for small objects all at once, since each is about to be opened.
pub(crate) fn read_ahead(paths: &[PathBuf]) -> Result<()> {
    const LARGEST: u64 = 256 << 10;
    let read = |number: usize| {
        let path = &paths[number];
        Storage::with(|storage| {
            // Opening it will say what is wrong.
            let piece = fetch_from_source(storage, &path.as_path().into(), Part::Range(0..LARGEST));
            if let (Ok(piece), Some(answers)) = (piece, &mut storage.known().answers) {
                answers.contents.insert(path.clone(), piece);
            }
        });
        Ok(())
    };
    map_reads((1, 1), paths.len(), read).map(drop)
}

pub(super) fn take_read_ahead(path: &Path) -> Option<Piece> {
    Storage::current()?.known().answers.as_mut()?.contents.remove(path)
}
