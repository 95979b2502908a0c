//! NIST SPHERE: a header of text, and then plain samples.

use super::pcm::{Encoding, Kind, Samples};
use super::span::Span;
use crate::io::{Parsed, malformed};

const LONGEST_HEADER: u64 = 1 << 20;

/// Also says whether the first release refused such a file.
pub(super) fn read_header(span: Span) -> Parsed<(Samples, bool)> {
    let start = span.read_up_to(0, 16)?;
    let len = String::from_utf8_lossy(&start).lines().nth(1).and_then(|len| len.trim().parse().ok());
    let Some(offset) = len.filter(|&len: &u64| len <= LONGEST_HEADER.min(span.len)) else {
        return malformed("its SPHERE header is damaged or cut short");
    };
    let header = span.read_up_to(0, offset)?;
    let header = String::from_utf8_lossy(&header);
    if !header.lines().any(|line| line.trim() == "end_head") {
        return malformed("its SPHERE header has no end");
    }
    // A line is a name, a type and a value.
    let text = |name: &str| {
        let lines = header.lines().take_while(|line| line.trim() != "end_head");
        lines.map(str::split_ascii_whitespace).find_map(|mut words| (words.next()? == name).then(|| words.nth(1))?)
    };
    let number = |name: &str| match text(name).and_then(|value| value.parse::<f64>().ok()) {
        Some(number @ 0.0..) if number.fract() == 0.0 => Ok(number as u64),
        _ => malformed(format!("its SPHERE header has no {name}")),
    };
    let (coding, order) = (text("sample_coding").unwrap_or("pcm"), text("sample_byte_format").unwrap_or_default());
    let (kind, sample_bytes) = match (coding, order) {
        ("ulaw" | "mu-law", _) | ("pcm", "mu-law") => (Kind::MuLaw, 1),
        ("alaw", _) => (Kind::ALaw, 1),
        ("pcm", "" | "1" | "01" | "10") if number("sample_n_bytes")? == 1 => (Kind::BigEndian, 1),
        ("pcm", "01" | "012" | "0123") => (Kind::Integer, number("sample_n_bytes")?),
        ("pcm", "10" | "210" | "3210") => (Kind::BigEndian, number("sample_n_bytes")?),
        _ => {
            return malformed(format!(
                "SPHERE in {coding:?}, byte order {order:?}, is not read; convert it with `sph2pipe -f wav IN OUT.wav`"
            ));
        }
    };
    let (channels @ 1..=0xffff, 1..=4) = (number("channel_count")?, sample_bytes) else {
        return malformed("its SPHERE header has no usable channel count or sample size");
    };
    let rate = number("sample_rate")?.try_into().unwrap_or(u32::MAX);
    let encoding = Encoding { kind, channels: channels as usize, rate, sample_bytes: sample_bytes as usize };
    // A writer to a pipe leaves the count out.
    let is_piped = text("sample_count").is_none() && !span.open_ended;
    let len =
        if is_piped { span.len - offset } else { number("sample_count")?.saturating_mul(channels * sample_bytes) };
    Ok((Samples::new(span, encoding, offset, len)?, is_piped))
}
