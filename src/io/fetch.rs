//! Ranges of an object or a file, from the disk cache or else in as few requests as may be.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::location::{is_url, without_secrets};
use super::persist::{give_up, on_disk, was_given_up};
use super::piece::{Part, Piece};
use super::remote;
use super::stamp::Stamp;
use super::storage::Storage;
use crate::error::{IoContext, Result};
use crate::tensor::Buffer;

/// Ranges this near are joined. In a tar, headers and a transcript lie between two clips.
const LONGEST_GAP: u64 = 8 << 10;
const LONGEST_JOINED: u64 = 8 << 20;
/// Of a tokenizer, a card or a list.
const LARGEST_SMALL_FILE: u64 = 256 << 20;
const CHANGED: &str = "it has changed since this job first read it, so its rows may no longer be where the index says; \
                       start the job again";

/// All of a small file, as it is now.
pub(crate) fn read(path: &Path) -> Result<Bytes> {
    if !is_url(path) {
        return on_disk(&path.into(), 0, |_| std::fs::read(path)).map(Bytes::from).at("read", path);
    }
    match Storage::with(|storage| request(storage, &path.into(), Part::Range(0..LARGEST_SMALL_FILE))) {
        Ok(piece) if piece.end() < piece.stamp.len => Err(io::Error::other("it is over 256 MiB")),
        piece => piece.map(|piece| piece.bytes),
    }
    .at("read", path)
}

/// Only an object that is missing, or that cannot have such a name, is its row's fault.
pub(super) fn unless_missing(path: &Path, error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename | io::ErrorKind::IsADirectory => error,
        _ if was_given_up(&error) => error,
        kind => give_up(path, kind, &error.to_string()),
    }
}

fn request(storage: &Storage, path: &Arc<Path>, part: Part) -> io::Result<Piece> {
    remote::get(storage, path, part).map_err(|error| unless_missing(path, error))
}

pub(super) fn expect_unchanged(storage: &Storage, path: &Path, stamp: &Stamp) -> io::Result<()> {
    let is_unchanged = storage.known().is_unchanged(&without_secrets(path), stamp);
    if is_unchanged { Ok(()) } else { Err(give_up(path, io::ErrorKind::InvalidData, CHANGED)) }
}

/// With no cache.
pub(super) fn fetch_from_source(storage: &Storage, path: &Arc<Path>, part: Part) -> io::Result<Piece> {
    if is_url(path) {
        let piece = request(storage, path, part)?;
        return expect_unchanged(storage, path, &piece.stamp).map(|()| piece);
    }
    let piece = on_disk(path, 0, |_| {
        let file = File::open(path)?;
        let stamp = Stamp::from_metadata(&file.metadata()?);
        let Range { start, end } = part.within(stamp.len);
        let mut buffer = Buffer::for_overwrite((end - start) as usize).map_err(io::Error::other)?;
        file.read_exact_at(&mut buffer, start).map(|()| Piece { start, bytes: buffer.freeze(), stamp })
    })?;
    storage.count_request(piece.bytes.len());
    Ok(piece)
}

fn find_copy(storage: &Storage, path: &Arc<Path>, range: &Range<u64>) -> io::Result<Option<Piece>> {
    let bare = without_secrets(path);
    let Some(copy) = storage.disk_cache.as_ref().and_then(|cache| cache.find(&bare, range)) else { return Ok(None) };
    // What was copied earlier may be out of date. A shard's stamp is known already.
    let has_seen = storage.known().has_seen(&bare);
    if !copy.is_checked && !has_seen && fetch_from_source(storage, path, Part::Range(0..1))?.stamp != copy.piece.stamp {
        return Ok(None);
    }
    let is_current = !is_url(path) || storage.known().is_unchanged(&bare, &copy.piece.stamp);
    if is_current && !copy.is_checked {
        copy.adopt();
    }
    Ok(is_current.then_some(copy.piece))
}

/// One piece for each of `ranges`, which are in order and not empty. With `caches`, the disk cache serves and keeps them.
pub(super) fn fetch(
    storage: &Storage,
    path: &Arc<Path>,
    ranges: &[Range<u64>],
    caches: bool,
) -> io::Result<Vec<Piece>> {
    let copy = |range| if caches { find_copy(storage, path, range) } else { Ok(None) };
    let mut found = ranges.iter().map(copy).collect::<io::Result<Vec<_>>>()?;
    for first in 0..ranges.len() {
        if found[first].is_some() {
            continue;
        }
        let (mut whole, mut last) = (ranges[first].clone(), first);
        while let Some(next) = ranges.get(last + 1).filter(|_| found[last + 1].is_none())
            && next.start <= whole.end.saturating_add(LONGEST_GAP)
            && next.end - whole.start <= LONGEST_JOINED
        {
            (whole.end, last) = (whole.end.max(next.end), last + 1);
        }
        let joined = fetch_from_source(storage, path, Part::Range(whole))?;
        for (slot, range) in found[first..=last].iter_mut().zip(&ranges[first..]) {
            let piece = slot.insert(joined.part(range));
            if let Some(cache) = storage.disk_cache.as_ref().filter(|_| caches) {
                cache.keep(&without_secrets(path), range, piece);
            }
        }
    }
    Ok(found.into_iter().flatten().collect())
}

/// Clips of one object, each as its offset and length. Nothing comes of clips that are not neighbours, or that fail,
/// and those are then read one by one.
pub(crate) fn fetch_together(path: &Path, clips: &[(u64, u64)]) -> Vec<Piece> {
    let ranges: Vec<_> = clips.iter().map(|&(offset, len)| offset..offset.saturating_add(len)).collect();
    let are_near = |pair: &[Range<u64>]| pair[1].start.checked_sub(pair[0].end).is_some_and(|gap| gap <= LONGEST_GAP);
    let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { return Vec::new() };
    if !ranges.windows(2).all(are_near) || ranges.iter().any(Range::is_empty) || last.end - first.start > LONGEST_JOINED
    {
        return Vec::new();
    }
    Storage::with(|storage| fetch(storage, &path.into(), &ranges, true)).unwrap_or_default()
}
