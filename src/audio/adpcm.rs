//! IMA's and Microsoft's ADPCM in WAV, with symphonia's decoder. Each block decodes alone.

use symphonia::core::audio::Channels;
use symphonia::core::codecs::audio::well_known::{CODEC_ID_ADPCM_IMA_WAV, CODEC_ID_ADPCM_MS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::core::packet::PacketRef;
use symphonia::core::units::{Duration, Timestamp};
use symphonia::default::codecs::AdpcmDecoder;

use super::ahead::Ahead;
use super::extent::Extent;
use super::sink::Sink;
use super::span::Span;
use super::unread::unread;
use crate::io::Parsed;

#[derive(Clone, Copy)]
pub(super) struct Adpcm {
    pub(super) is_ima: bool,
    pub(super) channels: u16,
    pub(super) rate: u32,
    pub(super) block_bytes: u64,
}

pub(super) struct Blocks {
    adpcm: Adpcm,
    offset: u64,
    len: u64,
    samples: u64,
}

impl Adpcm {
    /// In a block of so many bytes, which may be a short last one. Its header holds the first one or two.
    fn samples_in(self, bytes: u64) -> u64 {
        let (header, first, group) = if self.is_ima { (4, 1, 4) } else { (7, 2, 1) };
        (bytes / u64::from(self.channels)).checked_sub(header).map_or(0, |rest| first + rest / group * group * 2)
    }

    /// `len` bytes at `offset`. The last block is padded, and `stated` may say by how much.
    pub(super) fn blocks(self, offset: u64, len: u64, stated: Option<u64>) -> Parsed<Blocks> {
        if !matches!(self.channels, 1 | 2) || self.samples_in(self.block_bytes) == 0 {
            return unread(format_args!("ADPCM of {} channels in blocks of {} bytes", self.channels, self.block_bytes));
        }
        let block = self.samples_in(self.block_bytes);
        let held = len / self.block_bytes * block + self.samples_in(len % self.block_bytes);
        let samples = stated.filter(|&stated| stated <= held && held - stated < block).unwrap_or(held);
        Ok(Blocks { adpcm: self, offset, len, samples })
    }
}

impl Blocks {
    /// The place of the byte after the last block.
    pub(super) fn end(&self) -> u64 {
        self.offset + self.len
    }

    pub(super) fn extent(&self) -> Extent {
        Extent { rate: self.adpcm.rate, samples: self.samples }
    }

    /// Decodes what `out` wants.
    pub(super) fn decode(&self, span: Span, out: &mut Sink) -> Parsed<()> {
        let Adpcm { is_ima, channels, rate, block_bytes } = self.adpcm;
        let (block, mut parameters) = (self.adpcm.samples_in(block_bytes), AudioCodecParameters::new());
        parameters
            .for_codec(if is_ima { CODEC_ID_ADPCM_IMA_WAV } else { CODEC_ID_ADPCM_MS })
            .with_sample_rate(rate)
            .with_channels(Channels::Discrete(channels))
            .with_frames_per_block(block)
            .with_max_frames_per_packet(block);
        let mut decoder = AdpcmDecoder::try_new(&parameters, &Default::default())?;
        out.admit(rate, 0)?;
        out.wanted.end = out.wanted.end.min(self.samples as i64);
        let numbers = out.wanted.start as u64 / block..(out.wanted.end as u64).div_ceil(block);
        let (mut ahead, mut bytes) =
            (Ahead::new(span, self.offset + numbers.start * block_bytes, 64 << 10), Vec::new());
        for number in numbers {
            ahead.peek(block_bytes as usize)?.clone_into(&mut bytes);
            ahead.skip(bytes.len());
            bytes.resize(block_bytes as usize, 0);
            let packet = PacketRef::new(0, Timestamp::ZERO, Duration::new(block), &bytes);
            out.push_decoded(&decoder.decode_ref(&packet)?, Some((number * block) as i64))?;
        }
        Ok(())
    }
}
