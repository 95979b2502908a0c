//! Ogg pages (RFC 3533). Unlike a player, this never looks for the next good page: any gap is an error.

use std::io::{BufReader, ErrorKind, Read};
use std::ops::Range;

use symphonia::core::checksum::Crc32;
use symphonia::core::io::Monitor;

use super::ahead::Ahead;
use super::search::{PROBE_BYTES, Point};
use super::span::Span;
use crate::format::Cursor;
use crate::io::{Parsed, malformed};

const MAGIC: &[u8] = b"OggS\0";
const HEADER_LEN: usize = 27;
const CONTINUED: u8 = 1;
const FIRST_PAGE: u8 = 2;
const LAST_PAGE: u8 = 4;
const LONGEST_PAGE: u64 = 65_307;
/// Cover art comes as one packet.
const LONGEST_PACKET: usize = 64 << 20;

struct Page<'a> {
    /// It starts with the rest of a packet.
    continued: bool,
    last: bool,
    granule: i64,
    serial: u32,
    sequence: u32,
    lacing: &'a [u8],
    body: &'a [u8],
}

fn body_len(lacing: &[u8]) -> usize {
    lacing.iter().map(|&len| usize::from(len)).sum()
}

impl<'a> Page<'a> {
    /// `bytes` are one page exactly.
    fn parse(bytes: &'a [u8]) -> Parsed<Self> {
        let mut cursor = Cursor::new(bytes);
        let (_, flags, granule) = (cursor.take(MAGIC.len())?, cursor.read::<u8>()?, cursor.read()?);
        let ([serial, sequence, checksum], segments) = (cursor.read::<[u32; 3]>()?, cursor.read::<u8>()?);
        let (lacing, body) = (cursor.take(segments)?, cursor.rest());
        let mut crc = Crc32::new(0);
        [&bytes[..22], &[0; 4], &bytes[26..]].iter().for_each(|part| crc.process_buf_bytes(part));
        if body.len() != body_len(lacing) || crc.crc() != checksum {
            return malformed(format!("Ogg page {sequence} is damaged"));
        }
        let (continued, last) = (flags & CONTINUED != 0, flags & LAST_PAGE != 0);
        Ok(Self { continued, last, granule, serial, sequence, lacing, body })
    }
}

/// The packets that end on one page, and the stream's position after them.
pub(super) struct PageEnd {
    pub(super) granule: i64,
    pub(super) last: bool,
}

pub(super) struct Pages<'a> {
    span: Span<'a>,
    source: BufReader<Span<'a>>,
    /// Of the next page.
    offset: u64,
    page: Vec<u8>,
    packet: Vec<u8>,
    /// The stream's serial number, and the next page's sequence number.
    expected: Option<(u32, u32)>,
    allows_a_chain: bool,
    /// Where another stream starts, once this one has ended.
    pub(super) next_stream: Option<u64>,
    /// The stream does not end with one page that says so, or another follows it.
    pub(super) is_irregular: bool,
    /// In a clip of no stated length, more of the stream follows its first end. The first release's plans stop there.
    pub(super) goes_on: bool,
}

impl<'a> Pages<'a> {
    pub(super) fn new(span: Span<'a>, buffer: usize) -> Self {
        Self {
            span,
            source: BufReader::with_capacity(buffer, span),
            offset: 0,
            page: Vec::new(),
            packet: Vec::new(),
            expected: None,
            allows_a_chain: false,
            next_stream: None,
            is_irregular: false,
            goes_on: false,
        }
    }

    pub(super) fn allowing_a_chain(self) -> Self {
        Self { allows_a_chain: true, ..self }
    }

    fn fill(&mut self, more: usize) -> Parsed<()> {
        let start = self.page.len();
        self.page.resize(start + more, 0);
        match self.source.read_exact(&mut self.page[start..]) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => malformed("it is cut short"),
            result => Ok(result?),
        }
    }

    /// Reads a page, and gives `take` each packet that ends on it.
    pub(super) fn next(&mut self, mut take: impl FnMut(&[u8]) -> Parsed<()>) -> Parsed<PageEnd> {
        self.next_with_end(&mut |packet, _| take(packet))
    }

    pub(super) fn next_with_end(&mut self, take: &mut dyn FnMut(&[u8], &PageEnd) -> Parsed<()>) -> Parsed<PageEnd> {
        self.page.clear();
        self.fill(HEADER_LEN)?;
        if !self.page.starts_with(MAGIC) {
            return malformed("there is no Ogg page where one should start");
        }
        self.fill(self.page[HEADER_LEN - 1].into())?;
        self.fill(body_len(&self.page[HEADER_LEN..]))?;
        let page = Page::parse(&self.page)?;
        match self.expected.replace((page.serial, page.sequence.wrapping_add(1))) {
            Some((serial, _)) if serial != page.serial => return malformed("it holds several Ogg streams"),
            Some((_, sequence)) if sequence != page.sequence => {
                return malformed(format!("Ogg page {sequence} is missing"));
            }
            _ if self.packet.len() > LONGEST_PACKET => return malformed("an Ogg packet is over 64 MiB long"),
            _ => {}
        }
        self.offset += self.page.len() as u64;
        // Some writers mark no page as the last, and some mark two.
        let is_complete = page.granule > 0 && page.lacing.last() != Some(&u8::MAX);
        let mut last = page.last || (self.offset == self.span.len && is_complete);
        if page.last
            && let Some(fields) = self.span.read_up_to(self.offset, 18)?.strip_prefix(MAGIC)
        {
            let is_ours = fields.get(9..) == Some(&page.serial.to_le_bytes()) && fields[0] & FIRST_PAGE == 0;
            match (is_ours, self.span.open_ended) {
                (true, true) if self.allows_a_chain => self.goes_on = true,
                (true, _) => last = false,
                (false, true) => {}
                (false, false) if self.allows_a_chain => self.next_stream = Some(self.offset),
                (false, false) => return malformed("it holds several Ogg streams"),
            }
        }
        self.is_irregular |= last != page.last || self.next_stream.is_some();
        let (mut body, end) = (Cursor::new(page.body), PageEnd { granule: page.granule, last });
        for &len in page.lacing {
            self.packet.extend_from_slice(body.take(len)?);
            if len < u8::MAX {
                take(&self.packet, &end)?;
                self.packet.clear();
            }
        }
        Ok(end)
    }

    /// The first page that starts within `bytes` and that decoding can follow on from: it has a position and a whole
    /// packet, and is not the last.
    pub(super) fn find(&self, span: Span, bytes: Range<u64>) -> Parsed<Option<Point>> {
        let mut ahead = Ahead::new(span, bytes.start, PROBE_BYTES);
        while ahead.skip_to(MAGIC, bytes.end)? {
            let segments = ahead.peek(HEADER_LEN)?.get(HEADER_LEN - 1).map_or(0, |&segments| usize::from(segments));
            let body = ahead.peek(HEADER_LEN + segments)?.get(HEADER_LEN..).map_or(0, body_len);
            let byte = ahead.offset();
            if let Ok(page) = Page::parse(ahead.peek(HEADER_LEN + segments + body)?) {
                if self.expected.is_some_and(|(serial, _)| serial != page.serial) {
                    return malformed("it holds several Ogg streams");
                }
                let ends = page.lacing.iter().filter(|&&len| len < u8::MAX).count();
                if page.granule > 0 && !page.last && ends > usize::from(page.continued) {
                    return Ok(Some(Point { byte, sample: page.granule as u64 }));
                }
            }
            ahead.skip(1);
        }
        Ok(None)
    }

    /// The position at the end, if that can be the stream's length.
    pub(super) fn plausible_end(&self, span: Span, rate: u32) -> Parsed<Option<u64>> {
        if self.is_irregular {
            return Ok(None);
        }
        // A piece of a broadcast starts at a late position. It would seem to take under 2 kbit/s, and has to be decoded.
        Ok(self.last_granule(span)?.filter(|samples| samples / u64::from(rate.max(1)) <= span.len / 250))
    }

    /// The position at the end, if `span` ends with the last page of the stream that is being read.
    pub(super) fn last_granule(&self, span: Span) -> Parsed<Option<u64>> {
        for len in [8 << 10, LONGEST_PAGE] {
            let tail = span.read_up_to(span.len.saturating_sub(len), len)?;
            let mut starts = memchr::memmem::rfind_iter(&tail, MAGIC);
            if let Some(page) = starts.find_map(|start| Page::parse(&tail[start..]).ok()) {
                let ours =
                    page.last && !span.open_ended && self.expected.is_some_and(|(serial, _)| serial == page.serial);
                return Ok(page.granule.try_into().ok().filter(|_| ours));
            }
        }
        Ok(None)
    }
}
