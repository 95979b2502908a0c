//! A tar's members, found by seeking from header to header.

use std::cell::Cell;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::listing::{Audio, Listing};
use crate::error::{Error, IoContext, Result};
use crate::format::most_inflated;
use crate::io::{self as storage, OpenFile, Parsed, Source};

/// For one member's headers, long name and pax records.
const MOST_HEADER_BYTES: u64 = 1 << 20;
/// Writers pad a tar to a record of some kilobytes. Far more zeros are room that a download never filled.
const MOST_PADDING: u64 = 16 << 20;
const MOST_UNPACKED_MEMBER: u64 = 1 << 30;
const CUT: &str = "it is cut short";

/// Whether the file starts as a tar does, gzipped or not.
pub(super) fn is_tar(path: &Path) -> bool {
    let mut header = [0; 512];
    Bytes::open(path).is_ok_and(|(mut bytes, _)| bytes.read_exact(&mut header).is_ok())
        && [&b"ustar\0"[..], b"ustar  \0"].iter().any(|magic| header[257..].starts_with(magic))
}

/// A regular file in a tar. Its content can be taken once.
pub(super) struct Member<'a> {
    pub(super) name: String,
    pub(super) len: u64,
    archive: &'a Path,
    /// Where its bytes are in the archive, unless that is gzipped.
    offset: Option<u64>,
    content: &'a mut dyn Read,
}

impl Member<'_> {
    /// The caller has checked `len`.
    pub(super) fn bytes(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.content.read_to_end(&mut bytes).map_err(|cause| failure(self.archive, &self.name, cause))?;
        match bytes.len() as u64 == self.len {
            true => Ok(bytes),
            false => Err(Error::file(self.archive, format!("{CUT} in the member {:?}", self.name))),
        }
    }

    pub(super) fn audio(&mut self, listing: &mut Listing) -> Result<Audio> {
        match self.offset {
            Some(offset) => Ok(within(listing, self.archive, offset, self.len)),
            None if self.len <= MOST_UNPACKED_MEMBER => listing.unpack(&self.bytes()?),
            None => {
                let cause = format!("the member {:?} is over 1 GiB, too large to unpack; gunzip the tar", self.name);
                Err(Error::file(self.archive, cause))
            }
        }
    }
}

/// A range of `file`, which is the shard or lies in the folder where the listing's relative paths start.
pub(super) fn within(listing: &Listing, file: &Path, offset: u64, len: u64) -> Audio {
    let is_found_by_name = listing.root().is_none_or(|root| file.parent() == Some(root));
    let path = file.file_name().filter(|_| is_found_by_name).map_or(file, Path::new);
    Audio::Within { path: path.into(), offset, len: Some(len) }
}

/// Gives `each` the regular files in order. A tar that does not end as a tar should is an error.
pub(super) fn each_member(
    listing: &mut Listing,
    path: &Path,
    each: &mut dyn FnMut(&mut Listing, &mut Member) -> Result<()>,
) -> Result<()> {
    listing.depends_on(path)?;
    let (bytes, file_len) = Bytes::open(path).map_err(|fault| fault.in_file(path))?;
    let is_gzip = matches!(bytes, Bytes::Gzip(_));
    if is_gzip {
        // Its own trailer states its size only up to 4 GiB, and audio hardly shrinks.
        listing.expect_to_unpack(file_len)?;
    }
    let (allowance, ran_out) = (Cell::new(MOST_HEADER_BYTES), Cell::new(false));
    let mut archive = tar::Archive::new(Stream { bytes, position: 0, allowance: &allowance, ran_out: &ran_out });
    let mut last = String::new();
    for entry in archive.entries_with_seek().at("read", path)? {
        let mut entry = entry.map_err(|cause| match ran_out.get() {
            true => failure(path, &last, io::ErrorKind::UnexpectedEof.into()),
            false => failure(path, &last, cause),
        })?;
        last = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let (kind, offset, len) = (entry.header().entry_type(), entry.raw_file_position(), entry.size());
        let mut records = entry.pax_extensions().map_err(|cause| failure(path, &last, cause))?.into_iter().flatten();
        if kind.is_gnu_sparse() || records.any(|pax| pax.is_ok_and(|pax| pax.key_bytes().starts_with(b"GNU.sparse."))) {
            return Err(Error::file(path, format!("the member {last:?} is sparse; pack it without --sparse")));
        }
        if !is_gzip && offset.saturating_add(len) > file_len {
            return Err(Error::file(path, format!("{CUT} in the member {last:?}")));
        }
        if is_gzip && offset.saturating_add(len) > most_inflated(file_len, 1) {
            return Err(Error::file(path, "it unpacks to over 100 times its size; if that is right, gunzip it"));
        }
        if (kind.is_file() || kind.is_contiguous()) && !last.ends_with('/') {
            allowance.set(u64::MAX);
            let offset = (!is_gzip).then_some(offset);
            each(listing, &mut Member { name: last.clone(), len, archive: path, offset, content: &mut entry })?;
        }
        allowance.set(MOST_HEADER_BYTES);
        listing.progress().advance(0)?;
    }
    if ran_out.get() {
        return Err(failure(path, &last, io::ErrorKind::UnexpectedEof.into()));
    }
    // The crate stops at the first block of zeros. Reading on also checks a gzip's checksum.
    let mut padding = Vec::new();
    let rest = archive.into_inner().bytes.take(MOST_PADDING).read_to_end(&mut padding);
    match rest.map_err(|cause| failure(path, &last, cause))? as u64 {
        len if len < MOST_PADDING && padding.iter().all(|&byte| byte == 0) => Ok(()),
        _ => Err(Error::file(
            path,
            format!(
                "it goes on after its end mark{}: it has a hole, or is two tars that were concatenated",
                near(&last)
            ),
        )),
    }
}

fn near(member: &str) -> String {
    if member.is_empty() { String::new() } else { format!(", near the member {member:?}") }
}

fn failure(path: &Path, member: &str, cause: io::Error) -> Error {
    match cause.kind() {
        _ if cause.raw_os_error().is_some() => Error::io("read", path, cause),
        io::ErrorKind::UnexpectedEof => Error::file(path, format!("{CUT}{}", near(member))),
        _ => Error::file(path, format!("it is not a valid tar, plain or gzipped{}: {cause}", near(member))),
    }
}

enum Bytes {
    Plain(BufReader<storage::Stream>),
    Gzip(Box<MultiGzDecoder<storage::Stream>>),
}

impl Bytes {
    /// With the file's length.
    fn open(path: &Path) -> Parsed<(Self, u64)> {
        let file = OpenFile::open(path)?;
        let (len, magic) = (file.len(), file.read(0, file.len().min(2))?);
        let file = storage::Stream::new(file, 0);
        let bytes = match magic[..] {
            [0x1f, 0x8b] => Self::Gzip(Box::new(MultiGzDecoder::new(file))),
            // Enough for a transcript, its headers and those of the next clip.
            _ => Self::Plain(BufReader::with_capacity(4096, file)),
        };
        Ok((bytes, len))
    }
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.read(buffer),
            Self::Gzip(gzip) => gzip.read(buffer),
        }
    }
}

/// What the crate reads from. By itself it would take a name of any length, and the end of the file for an end mark.
struct Stream<'a> {
    bytes: Bytes,
    position: u64,
    allowance: &'a Cell<u64>,
    ran_out: &'a Cell<bool>,
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.read(buffer)?;
        self.position += len as u64;
        self.ran_out.set(self.ran_out.get() || (len == 0 && !buffer.is_empty()));
        let left = self.allowance.get().checked_sub(len as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a member's headers are over 1 MiB"))?);
        Ok(len)
    }
}

impl Seek for Stream<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Current(ahead @ 0..) = to else { return Err(io::ErrorKind::Unsupported.into()) };
        self.position += match &mut self.bytes {
            Bytes::Plain(file) => file.seek_relative(ahead).map(|()| ahead as u64)?,
            Bytes::Gzip(gzip) => io::copy(&mut gzip.by_ref().take(ahead as u64), &mut io::sink())?,
        };
        Ok(self.position)
    }
}
