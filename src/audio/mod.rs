//! From a manifest's audio cell to features: locate, decode, downmix, resample, fbank.
//!
//! A clip is returned whole or not at all: whatever a format offers to notice a cut or a gap is checked.

mod fbank;
mod flac_tail;
mod locator;
mod mono;
mod ogg;
mod opus;
mod packets;
mod pcm;
mod resample;
mod span;
mod sphere;
mod vorbis;
mod wav;

use std::path::Path;

pub use self::fbank::{Fbank, FbankOptions};
use self::locator::Locator;
pub use self::mono::Channels;
use self::mono::Mono;
use self::packets::Codec;
use self::resample::Resamplers;
use self::span::Span;
use self::vorbis::Vorbis;
use crate::error::{Error, Result};
use crate::format::{Fault, OpenFiles, Parsed, malformed};
use crate::workers::catch;

/// A clip's length at its own rate.
#[derive(Clone, Copy)]
struct Extent {
    rate: u32,
    samples: u64,
}

impl Extent {
    fn at(self, rate: u32) -> Parsed<u64> {
        check_rate(self.rate)?;
        Ok(self.samples.saturating_mul(rate.into()).div_ceil(self.rate.into()))
    }
}

fn check_rate(rate: u32) -> Parsed<()> {
    match rate {
        1_000..=768_000 => Ok(()),
        _ => malformed(format!("a sample rate of {rate} Hz is outside 1,000 to 768,000")),
    }
}

enum Format {
    Plain(pcm::Samples),
    Vorbis,
    Opus,
    Packets(Codec),
}

/// Goes by content, not by name; and by the first bytes only, so that an offset that is a little off is noticed.
fn sniff(mut span: Span) -> Parsed<(Format, Span)> {
    loop {
        let format = match *span.read_up_to(0, 10)? {
            [] => return malformed("it is empty"),
            [b'I', b'D', b'3', _, _, flags, a, b, c, d] => {
                let len = [a, b, c, d].iter().fold(0, |len, &byte| len << 7 | u64::from(byte & 0x7f));
                span = span.skip(len + if flags & 0x10 == 0 { 10 } else { 20 })?;
                // Some taggers leave padding that the tag's length does not count.
                span = span.skip(span.read_up_to(0, 16 << 10)?.iter().take_while(|&&byte| byte == 0).count() as u64)?;
                continue;
            }
            [b'R', b'I', b'F', b'F', ..] | [b'R', b'F', b'6', b'4', ..] => Format::Plain(wav::read_header(span)?),
            [b'N', b'I', b'S', b'T', b'_', b'1', b'A', ..] => Format::Plain(sphere::read_header(span)?),
            // A first page of one packet has a header of 28 bytes.
            [b'O', b'g', b'g', b'S', ..] if span.read_up_to(28, 8)? == opus::MAGIC => Format::Opus,
            [b'O', b'g', b'g', b'S', ..] => Format::Vorbis,
            [b'f', b'L', b'a', b'C', ..] => Format::Packets(Codec::Flac),
            [0xff, second, ..] if second & 0xe6 == 0xe2 => Format::Packets(Codec::Mp3),
            _ => return malformed("it does not start as WAV, SPHERE, FLAC, Ogg or MP3 does"),
        };
        return Ok((format, span));
    }
}

/// One thread's means of reading clips. It keeps what the next clip can use: open files, decoders and buffers.
#[derive(Default)]
pub(crate) struct AudioReader {
    files: OpenFiles,
    vorbis: Vorbis,
    resamplers: Resamplers,
    mono: Mono,
}

impl AudioReader {
    /// How many samples the clip has at `rate`, from its headers where they say.
    pub(crate) fn measure(&mut self, root: &Path, cell: &str, rate: u32) -> Result<u64> {
        self.with_clip(root, cell, |format, span, vorbis, _, mono| {
            let declared = match format {
                Format::Plain(samples) => Some(samples.extent()),
                Format::Opus => opus::declared_extent(span)?,
                Format::Vorbis => vorbis::declared_extent(span)?,
                Format::Packets(codec) => packets::declared_extent(codec, span)?,
            };
            mono.start(Channels::First, None);
            declared.map_or_else(|| decode(format, span, vorbis, mono), Ok)?.at(rate)
        })
    }

    /// The clip as one channel at `rate`, with a full scale of 1. Decoding stops with an error past `most_seconds`.
    pub(crate) fn read(
        &mut self,
        root: &Path,
        cell: &str,
        rate: u32,
        channels: Channels,
        most_seconds: f64,
    ) -> Result<&[f32]> {
        self.with_clip(root, cell, |format, span, vorbis, resamplers, mono| {
            mono.start(channels, Some(most_seconds));
            let extent = decode(format, span, vorbis, mono)?;
            resamplers.convert(&mut mono.samples, extent.rate, rate, mono::check_len(extent.at(rate)? as usize)?)
        })?;
        Ok(&self.mono.samples)
    }

    fn with_clip<T>(
        &mut self,
        root: &Path,
        cell: &str,
        work: impl FnOnce(&Format, Span, &mut Vorbis, &mut Resamplers, &mut Mono) -> Parsed<T>,
    ) -> Result<T> {
        let locator = Locator::parse(cell)?;
        let path = root.join(locator.path);
        let Self { files, vorbis, resamplers, mono } = self;
        // Decoders meet every kind of damage, and a panic in one must cost a row, not the job.
        let outcome = catch(|| {
            let span = files.open(&path).and_then(|file| Span::new(file, locator.offset, locator.len));
            Ok(span.and_then(sniff).and_then(|(format, span)| work(&format, span, vorbis, resamplers, mono)))
        });
        outcome.unwrap_or_else(|panic: Error| Err(Fault::from(panic).within("the decoder"))).map_err(|fault| {
            // It may be mended or replaced before it is next wanted.
            files.close(&path);
            match locator.offset {
                0 => fault.in_file(&path),
                offset => fault.within(format_args!("the clip at byte {offset}")).in_file(&path),
            }
        })
    }
}

fn decode(format: &Format, span: Span, vorbis: &mut Vorbis, mono: &mut Mono) -> Parsed<Extent> {
    match format {
        Format::Plain(samples) => samples.decode(span, mono)?,
        Format::Opus => opus::decode(span, mono)?,
        Format::Vorbis => vorbis.decode(span, mono)?,
        Format::Packets(codec) => packets::decode(codec, span, mono)?,
    }
    Ok(mono.extent())
}

impl From<symphonia::core::errors::Error> for Fault {
    fn from(error: symphonia::core::errors::Error) -> Self {
        match error {
            symphonia::core::errors::Error::IoError(cause) if cause.raw_os_error().is_some() => Self::Io(cause),
            other => Self::Malformed(format!("it is damaged or cut short ({other})")),
        }
    }
}
