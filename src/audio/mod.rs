//! From a clip to features: locate, decode, downmix, resample, fbank.
//!
//! A clip is returned whole or not at all: whatever a format offers to notice a cut or a gap is checked. For a window
//! of a recording, only the bytes that it needs are checked.

mod adpcm;
mod ahead;
mod aiff;
mod au;
mod bare;
mod clip;
mod container;
mod cut;
mod extent;
mod fbank;
mod fft;
mod flac_bits;
mod flac_lanes;
mod flac_part;
mod flac_quick;
mod flac_tail;
mod format;
mod locator;
mod mp3;
#[cfg(test)]
mod odd_tests;
mod ogg;
mod ogg_chain;
mod ogg_flac;
mod ogg_part;
mod opus;
mod opus_packets;
mod packets;
mod pcm;
mod reader;
mod resample;
mod search;
mod sink;
mod sniff;
mod span;
mod sphere;
mod stored_features;
mod tags;
#[cfg(test)]
mod tests;
mod unread;
mod vorbis;
mod wav;

pub(crate) use self::clip::{Clip, Window};
pub(crate) use self::cut::at_speed;
pub(crate) use self::extent::owned;
pub(crate) use self::fbank::WhisperMel;
pub use self::fbank::{Fbank, FbankOptions};
pub(crate) use self::reader::AudioReader;
pub use self::sink::Channels;
pub(crate) use self::sink::Downmix;
pub(crate) use self::stored_features::StoredFeatures;
pub(crate) use self::wav::wav_file;
