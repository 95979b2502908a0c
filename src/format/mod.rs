//! Codecs: `torch.save`, the zip archives and pickles inside it, and `.npy`.

mod cursor;
pub(crate) mod npy;
mod pickle;
pub(crate) mod torch;
pub(crate) mod zip;

pub(crate) use self::cursor::Cursor;

/// The most that `len` bytes, one of a file's `parts`, may unpack to. Real data reaches about twenty to one.
pub(crate) fn most_inflated(len: u64, parts: usize) -> u64 {
    len.saturating_mul(100).saturating_add((256 << 20) / parts as u64)
}
