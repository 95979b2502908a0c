//! From a clip to features: locate, decode, downmix, resample, fbank.
//!
//! A clip is returned whole or not at all: whatever a format offers to notice a cut or a gap is checked. For a window
//! of a recording, only the bytes that it needs are checked.

mod ahead;
mod bare;
mod clip;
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
mod ogg;
mod ogg_part;
mod opus;
mod packets;
mod pcm;
mod reader;
mod resample;
mod search;
mod sink;
mod span;
mod sphere;
#[cfg(test)]
mod tests;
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
pub(crate) use self::wav::wav_file;
