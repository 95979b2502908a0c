//! Telling the file system of a write that is coming.

use std::fs::File;

/// Says that `len` bytes are about to be written at `offset`. On ext4, which otherwise reserves each block by itself,
/// allocating them at once saves a third of the write. Elsewhere that can cost a round trip or a zeroing.
#[cfg(target_os = "linux")]
pub(crate) fn expect_write(file: &File, offset: u64, len: u64) {
    use rustix::fs::{FallocateFlags, FsWord, fallocate, fstatfs};

    const EXT4: FsWord = 0xEF53;
    const LEAST_BYTES: u64 = 512 << 10;
    if len >= LEAST_BYTES && fstatfs(file).is_ok_and(|system| system.f_type == EXT4) {
        // Only a hint: a full disk fails the write too.
        let _ = fallocate(file, FallocateFlags::KEEP_SIZE, offset, len);
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn expect_write(_: &File, _: u64, _: u64) {}

#[cfg(test)]
mod tests {
    use super::*;

    /// A store's length is its record count, so a kill before the write must not add a record of zeros.
    #[test]
    fn the_file_does_not_grow_before_the_write() {
        let file = tempfile::tempfile().unwrap();
        expect_write(&file, 0, 1 << 20);
        assert_eq!(file.metadata().unwrap().len(), 0);
    }
}
