//! The codecs that MP4 and Matroska hold.

use symphonia::core::codecs::audio::well_known::{
    CODEC_ID_AAC, CODEC_ID_ALAC, CODEC_ID_FLAC, CODEC_ID_MP2, CODEC_ID_MP3, CODEC_ID_OPUS, CODEC_ID_VORBIS,
};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::core::errors::Error::Unsupported;
use symphonia::core::packet::Packet;
use symphonia::default::codecs::{AacDecoder, AlacDecoder, FlacDecoder, MpaDecoder, VorbisDecoder};

use super::Container;
use crate::audio::bare::bare;
use crate::audio::flac_part::WIDEST_STEREO;
use crate::audio::opus_packets::{self, Head};
use crate::audio::sink::Sink;
use crate::audio::unread::unread;
use crate::io::{Parsed, malformed};

const AAC_PACKET: usize = 1024;
/// Enough for the longest Vorbis block, and for all that an MP3 frame may borrow from.
const PRE_ROLL: i64 = 32_768;

pub(super) enum Decoder {
    Opus(opus_packets::Decoder),
    Other(Box<dyn AudioDecoder>, u32),
}

impl Decoder {
    pub(super) fn new(parameters: &AudioCodecParameters, container: Container, opus_rate: u32) -> Parsed<Self> {
        let options = Default::default();
        let decoder: Box<dyn AudioDecoder> = match parameters.codec {
            CODEC_ID_OPUS => {
                let mut head = parameters.extra_data.as_deref().unwrap_or_default().to_vec();
                if container == Container::Mp4 && head.len() >= 18 {
                    // Its numbers are big-endian there.
                    [10..12, 12..16, 16..18].into_iter().for_each(|field| head[field].reverse());
                }
                return opus_packets::Decoder::new(Head::parse(&head)?, opus_rate).map(Self::Opus);
            }
            // symphonia passes over this way of saying so, which is meant for old decoders to pass over.
            CODEC_ID_AAC if matches!(parameters.extra_data.as_deref(), Some([_, _, 0x56, 0xe5, 0x80..=0xff, ..])) => {
                return unread("HE-AAC");
            }
            CODEC_ID_AAC => match AacDecoder::try_new(parameters, &options) {
                Err(Unsupported(_)) => {
                    return unread("AAC that is not LC in one or two channels, such as HE-AAC or 5.1,");
                }
                decoder => Box::new(decoder?),
            },
            CODEC_ID_ALAC => Box::new(AlacDecoder::try_new(parameters, &options)?),
            CODEC_ID_FLAC => Box::new(FlacDecoder::try_new(parameters, &options)?),
            CODEC_ID_MP2 | CODEC_ID_MP3 => Box::new(MpaDecoder::try_new(parameters, &options)?),
            CODEC_ID_VORBIS => Box::new(VorbisDecoder::try_new(parameters, &options)?),
            _ => return unread("an audio track that is not AAC, ALAC, FLAC, MP2, MP3, Opus or Vorbis"),
        };
        let found = decoder.codec_params();
        let is_lossless = [CODEC_ID_ALAC, CODEC_ID_FLAC].contains(&found.codec);
        let is_stereo = found.channels.as_ref().is_none_or(|channels| channels.count() > 1);
        if is_lossless && is_stereo && found.bits_per_sample.is_some_and(|bits| u64::from(bits) > WIDEST_STEREO) {
            return unread("lossless stereo of 32 bits");
        }
        // A header has only 16 bits for the rate, so a codec's own comes first.
        let own = (found.codec == CODEC_ID_ALAC).then(|| decoder.last_decoded().spec().rate());
        match own.or(found.sample_rate) {
            Some(rate) if found.codec == CODEC_ID_AAC && parameters.sample_rate == Some(2 * rate) => unread("HE-AAC"),
            Some(rate) => Ok(Self::Other(decoder, rate)),
            None => malformed("its audio track has no sample rate"),
        }
    }

    pub(super) fn rate(&self) -> u32 {
        match self {
            Self::Opus(decoder) => decoder.rate,
            Self::Other(_, rate) => *rate,
        }
    }

    pub(super) fn is_aac(&self) -> bool {
        matches!(self, Self::Other(decoder, _) if decoder.codec_params().codec == CODEC_ID_AAC)
    }

    /// Whether times in ticks of so many samples are exact.
    pub(super) fn counts_in(&self, tick: f64) -> bool {
        match self {
            Self::Opus(decoder) => (tick * decoder.step() as f64 - 1.0).abs() < 1e-9,
            Self::Other(..) => tick == 1.0,
        }
    }

    /// The samples before the recording's first, where the codec itself says.
    pub(super) fn delay(&self) -> Option<i64> {
        match self {
            Self::Opus(decoder) => Some((decoder.head.pre_skip / decoder.step()) as i64),
            // Its first packet gives no samples, and that is all its delay.
            Self::Other(decoder, _) => (decoder.codec_params().codec == CODEC_ID_VORBIS).then_some(0),
        }
    }

    pub(super) fn pre_roll(&self) -> i64 {
        match self {
            Self::Opus(decoder) => opus_packets::PRE_ROLL / decoder.step() as i64,
            Self::Other(..) if self.is_aac() => 2 * AAC_PACKET as i64,
            Self::Other(..) => PRE_ROLL,
        }
    }

    /// Where that is known without decoding.
    pub(super) fn samples_in(&self, packet: &Packet) -> Parsed<Option<usize>> {
        Ok(match self {
            Self::Opus(decoder) => Some(opus_packets::samples_in(&packet.data)? / decoder.step()),
            Self::Other(..) => self.is_aac().then_some(AAC_PACKET),
        })
    }

    /// Gives `out` what it wants of the packet's samples, which start at `position`, and returns their number.
    pub(super) fn decode(&mut self, packet: &Packet, position: i64, out: &mut Sink) -> Parsed<usize> {
        match self {
            Self::Opus(decoder) => decoder.decode(&packet.data, position, out),
            Self::Other(decoder, _) => {
                let decoded = decoder.decode_ref(&bare(&packet.data))?;
                out.push_decoded(&decoded, Some(position)).map(|()| decoded.frames())
            }
        }
    }
}
