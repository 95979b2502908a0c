//! Sun's AU files.

use super::pcm::{Encoding, Kind, Samples};
use super::span::Span;
use super::unread::unread;
use crate::format::Cursor;
use crate::io::Parsed;

pub(super) fn read_header(span: Span) -> Parsed<Samples> {
    let fields = Cursor::new(&span.read_up_to(4, 20)?).read::<[[u8; 4]; 5]>()?;
    let [offset, len, code, rate, channels] = fields.map(u32::from_be_bytes);
    let (kind, sample_bytes) = match code {
        1 => (Kind::MuLaw, 1),
        2..=5 => (Kind::BigEndian, code as usize - 1),
        6 => (Kind::BigEndianFloat, 4),
        7 => (Kind::BigEndianFloat, 8),
        27 => (Kind::ALaw, 1),
        _ => return unread(format_args!("AU in encoding {code}")),
    };
    let is_unstated = len == u32::MAX || (len == 0 && !span.open_ended);
    let len = if is_unstated { span.len.saturating_sub(offset.into()) } else { len.into() };
    Samples::new(span, Encoding { kind, channels: channels as usize, rate, sample_bytes }, offset.into(), len)
}
