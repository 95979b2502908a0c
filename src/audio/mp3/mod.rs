//! MP3. Ordinary frames are decoded here, in a third of symphonia's time; it decodes the streams that have any other.
//!
//! A frame that looks damaged goes that way too, so only symphonia ever says that one is.

mod bits;
mod frames;
mod huffman;
mod hybrid;
mod layer3;
mod part;
mod points;
mod product;
mod side_info;
mod spectrum;
mod stray;
mod synthesis;
mod tables;
#[cfg(test)]
mod tests;
mod whole;

pub(super) use self::layer3::Layer3;
pub(super) use self::part::{decode_part, kind};
pub(super) use self::stray::lead_in;
pub(super) use self::whole::decode;

const SUBBANDS: usize = 32;
/// Of a granule: each subband's frequency lines, and then its samples.
const SLOTS: usize = 18;
const GRANULE: usize = SUBBANDS * SLOTS;
