//! The part of the zip format (PKWARE's APPNOTE 6.3) that caches and `torch.save` use.
//!
//! The `zip` crate streams each entry through a reader. Replay needs more: entries read straight into aligned
//! buffers, nested archives opened in place, and output whose bytes no dependency's update can change.

mod read;
mod write;

pub(crate) use self::read::{Archive, Entry};
pub(crate) use self::write::ZipWriter;

const LOCAL_HEADER: u32 = 0x0403_4b50;
const CENTRAL_HEADER: u32 = 0x0201_4b50;
const END: u32 = 0x0605_4b50;
const END_64: u32 = 0x0606_4b50;
const END_64_LOCATOR: u32 = 0x0706_4b50;
const EXTRA_64: u16 = 1;
const LOCAL_HEADER_LEN: usize = 30;
const STORED: u16 = 0;
const DEFLATED: u16 = 8;

pub(crate) fn is_zip(bytes: &[u8]) -> bool {
    bytes.starts_with(&LOCAL_HEADER.to_le_bytes())
}
