//! Opus packets (RFC 6716), in whatever container, and the header that says how to decode them.

use opus_pure::{OpusDecoder, OpusMSDecoder};

use super::sink::Sink;
use super::unread::unread;
use crate::format::Cursor;
use crate::io::{Fault, Parsed, malformed};

pub(super) const MAGIC: &[u8] = b"OpusHead";
/// Lengths and positions count at this rate, whatever is decoded.
pub(super) const RATE: u32 = 48_000;
/// 120 ms.
const LONGEST_PACKET: usize = 5760;
/// The RFC asks for 80 ms, after which no difference is heard. After this much, hardly any is left.
pub(super) const PRE_ROLL: i64 = 28_800;

pub(super) struct Head {
    channels: usize,
    /// Samples at the start that only warm the decoder up.
    pub(super) pre_skip: usize,
    /// Of what was encoded, or 0.
    source_rate: u32,
    gain: f32,
    /// How several streams make the channels: their count, how many are pairs, and each channel's source.
    surround: Option<Vec<u8>>,
}

impl Head {
    pub(super) fn parse(packet: &[u8]) -> Parsed<Self> {
        let mut fields = Cursor::new(packet.strip_prefix(MAGIC).unwrap_or_default());
        let ([version, channels], pre_skip, source_rate) =
            (fields.read::<[u8; 2]>()?, fields.read::<u16>()?, fields.read()?);
        let (gain, mapping) = (fields.read::<i16>()?, fields.read::<u8>()?);
        let surround = match (version, mapping, channels) {
            (..=15, 0, 1 | 2) => None,
            (..=15, 1, 1..=8) => Some(fields.take(2 + channels)?.to_vec()),
            _ => return unread(format_args!("Opus of {channels} channels in mapping {mapping}")),
        };
        let gain = 10f32.powf(f32::from(gain) / 5120.0);
        Ok(Self { channels: channels.into(), pre_skip: pre_skip.into(), source_rate, gain, surround })
    }

    /// For audio that is wanted at `wanted`. Opus gives some rates itself, which spares resampling where that loses nothing.
    pub(super) fn decoding_rate(&self, wanted: u32) -> u32 {
        let fits = (1..=wanted).contains(&self.source_rate) && !self.is_surround();
        if fits && matches!(wanted, 8_000 | 12_000 | 16_000) { wanted } else { RATE }
    }

    pub(super) fn is_surround(&self) -> bool {
        self.surround.is_some()
    }
}

fn damaged(cause: impl std::fmt::Display) -> Fault {
    Fault::Malformed(format!("it is damaged ({cause})"))
}

/// At [`RATE`]. A packet of several streams starts as its first stream's does.
pub(super) fn samples_in(packet: &[u8]) -> Parsed<usize> {
    opus_pure::packet::samples_48k(packet).map_err(damaged)
}

enum Streams {
    One(Box<OpusDecoder>),
    Several(Box<OpusMSDecoder>),
    /// Below [`RATE`], opus-pure skips the frames that bridge a change of mode, and is then far from libopus. This
    /// crate is not; but it is the further of the two at the full rate, and misreads several streams.
    Low(Box<rusty_opus::OpusDecoder>),
}

fn low(rate: u32, channels: usize) -> Parsed<Streams> {
    Ok(Streams::Low(Box::new(rusty_opus::OpusDecoder::new(rate as i32, channels).map_err(damaged)?)))
}

pub(super) struct Decoder {
    streams: Streams,
    pub(super) head: Head,
    pub(super) rate: u32,
    pcm: Vec<f32>,
}

impl Decoder {
    pub(super) fn new(head: Head, wanted_rate: u32) -> Parsed<Self> {
        let rate = head.decoding_rate(wanted_rate);
        let streams = match &head.surround {
            None if rate != RATE => low(rate, head.channels)?,
            None => Streams::One(Box::new(OpusDecoder::new(rate as i32, head.channels).map_err(damaged)?)),
            Some(stated) => {
                let decoder = OpusMSDecoder::new(rate as i32, head.channels, 1).map_err(damaged)?;
                let usual = decoder.layout();
                if *stated != [&[usual.nb_streams as u8, usual.nb_coupled_streams as u8], &usual.mapping[..]].concat() {
                    return unread("Opus with its own layout of channels");
                }
                Streams::Several(Box::new(decoder))
            }
        };
        Ok(Self { streams, rate, pcm: vec![0.0; LONGEST_PACKET * head.channels], head })
    }

    /// How many samples at [`RATE`] make one that is decoded.
    pub(super) fn step(&self) -> usize {
        (RATE / self.rate) as usize
    }

    pub(super) fn restart(&mut self) -> Parsed<()> {
        match &mut self.streams {
            Streams::One(decoder) => decoder.reset_state().map_err(damaged),
            Streams::Several(decoder) => decoder.reset_state().map_err(damaged),
            Streams::Low(_) => low(self.rate, self.head.channels).map(|fresh| self.streams = fresh),
        }
    }

    /// Gives `out` what it wants of the packet's samples, which start at `position`, and returns their number.
    pub(super) fn decode(&mut self, packet: &[u8], position: i64, out: &mut Sink) -> Parsed<usize> {
        if packet.is_empty() {
            return malformed("it is damaged: a packet is empty");
        }
        // The end is cut afterwards, so a packet counts against the limit only when the next comes.
        out.admit(self.rate, 0)?;
        let (room, &Head { channels, gain, .. }) = (LONGEST_PACKET / self.step(), &self.head);
        let len = match &mut self.streams {
            Streams::One(decoder) => decoder.decode(packet, room, &mut self.pcm).map_err(damaged)?,
            Streams::Several(decoder) => decoder.decode(packet, room, &mut self.pcm).map_err(damaged)?,
            Streams::Low(decoder) => decoder.decode(packet, room, &mut self.pcm).map_err(damaged)?,
        };
        out.place(position, &self.pcm[..len * channels], channels, gain).map(|()| len)
    }
}
