//! Receiving a part of an object, over as many answers as that takes.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use ureq::Body;
use ureq::http::{Response, StatusCode};

use super::client::header;
use crate::io::persist::{Failure, outage};
use crate::io::piece::{Part, Piece};
use crate::io::stamp::Stamp;
use crate::io::storage::Storage;
use crate::tensor::Buffer;

/// An answer that states no length has to be read to its end, to learn the object's.
const LONGEST_UNSTATED: u64 = 256 << 20;

pub(super) struct Download {
    part: Part,
    /// What an answer that broke off has brought.
    begun: Option<Begun>,
}

struct Begun {
    stamp: Stamp,
    start: u64,
    buffer: Buffer,
    filled: usize,
}

/// A bucket's list and its answers spell an ETag in different ways. That of an empty object comes with no range of it.
pub(super) fn stamp(len: u64, version: &str) -> Stamp {
    Stamp::from_version(len, if len == 0 { "" } else { version.trim_start_matches("W/").trim_matches('"') })
}

/// From `bytes 5-9/20`.
fn content_range(response: &Response<Body>) -> Option<(Range<u64>, u64)> {
    let (range, len) = header(response, "content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    Some((first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, len.parse().ok()?))
}

fn broke_off(cause: io::Error) -> Failure {
    outage(format!("the answer broke off: {cause}"))
}

impl Download {
    pub(super) fn new(part: Part) -> Self {
        Self { part, begun: None }
    }

    pub(super) fn range_header(&self) -> String {
        match (&self.begun, &self.part) {
            (Some(Begun { start, buffer, filled, .. }), _) => {
                format!("bytes={}-{}", start + *filled as u64, start + buffer.len() as u64 - 1)
            }
            (None, Part::Range(range)) => format!("bytes={}-{}", range.start, range.end.max(range.start + 1) - 1),
            (None, Part::End(last)) => format!("bytes=-{last}"),
        }
    }

    pub(super) fn receive(
        &mut self,
        storage: &Storage,
        response: Response<Body>,
        on_ignored_range: impl FnOnce(),
    ) -> Result<Piece, Failure> {
        let version = header(&response, "etag").or(header(&response, "last-modified")).unwrap_or_default().to_owned();
        let (status, range, stated) = (response.status(), content_range(&response), response.body().content_length());
        let mut body = response.into_body().into_reader();
        let count = |bytes: u64| storage.bytes.fetch_add(bytes, Relaxed);
        match (status, range, stated) {
            (StatusCode::RANGE_NOT_SATISFIABLE, ..) => self.past_the_end(),
            (StatusCode::PARTIAL_CONTENT, Some((sent, len)), _) => {
                self.fill(&mut body, sent, stamp(len, &version), &count)
            }
            (StatusCode::OK, _, Some(len)) => {
                (self.part.within(len).start > 0).then(on_ignored_range);
                self.fill(&mut body, 0..len, stamp(len, &version), &count)
            }
            (StatusCode::OK, _, None) => {
                let mut whole = Vec::new();
                let len = body.take(LONGEST_UNSTATED).read_to_end(&mut whole).map_err(broke_off)? as u64;
                if len == LONGEST_UNSTATED {
                    return Err(Failure::Settled(io::Error::other("the server gives neither ranges nor a length")));
                }
                self.fill(&mut &whole[..], 0..len, stamp(len, &version), &count)
            }
            _ => Err(Failure::Doubtful(io::Error::other(format!("the server answers {status}, with no range")))),
        }
    }

    /// Such an answer does not tell the object's stamp, so its first byte is asked for. If there is none, it is empty.
    fn past_the_end(&mut self) -> Result<Piece, Failure> {
        let was_first_byte = matches!(self.part, Part::Range(Range { start: 0, .. }) | Part::End(_));
        if self.begun.take().is_none() && was_first_byte {
            return Ok(Piece { start: 0, bytes: Default::default(), stamp: stamp(0, "") });
        }
        if !was_first_byte {
            self.part = Part::Range(0..0);
        }
        Err(Failure::Doubtful(io::Error::other("the server has no such range")))
    }

    /// `body` has the bytes `sent` of the object.
    fn fill(
        &mut self,
        body: &mut dyn Read,
        sent: Range<u64>,
        stamp: Stamp,
        count: &dyn Fn(u64) -> u64,
    ) -> Result<Piece, Failure> {
        let mut begun = match self.begun.take().filter(|begun| begun.stamp == stamp) {
            Some(begun) => begun,
            None => {
                let Range { start, end } = self.part.within(stamp.len);
                let buffer = Buffer::for_overwrite((end - start) as usize);
                let buffer =
                    buffer.map_err(|cause| Failure::Settled(io::Error::new(io::ErrorKind::OutOfMemory, cause)))?;
                Begun { stamp, start, buffer, filled: 0 }
            }
        };
        if !begun.buffer.is_empty() {
            let next = begun.start + begun.filled as u64;
            if !sent.contains(&next) {
                return Err(Failure::Doubtful(io::Error::other("the server sends another range than was asked for")));
            }
            let outcome = begun.read_from(body, next - sent.start, count);
            if let Err(cause) = outcome {
                self.begun = Some(begun);
                return Err(broke_off(cause));
            }
        }
        // The connection is kept once its end has been seen.
        if sent.end == begun.start + begun.buffer.len() as u64 {
            let _ = body.read(&mut [0]);
        }
        Ok(Piece { start: begun.start, bytes: begun.buffer.freeze(), stamp })
    }
}

impl Begun {
    fn read_from(&mut self, body: &mut dyn Read, skipped: u64, count: &dyn Fn(u64) -> u64) -> io::Result<()> {
        count(io::copy(&mut body.take(skipped), &mut io::sink())?);
        while self.filled < self.buffer.len() {
            match body.read(&mut self.buffer[self.filled..])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                len => {
                    self.filled += len;
                    count(len as u64);
                }
            }
        }
        Ok(())
    }
}
