//! A plain UTF-8 copy of a manifest that cannot be read by offset.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Stamp;
use crate::comm::Progress;
use crate::error::{IoContext, Result};
use crate::format::atomic::AtomicFile;
use crate::format::text::utf8_reader;
use crate::format::{FileLock, digest, hex};

/// `path` itself, or a copy in `folder` if it is gzip or UTF-16.
pub(super) fn plain_text(path: &Path, folder: &Path, progress: &Progress) -> Result<PathBuf> {
    let (mut file, mut start) = (File::open(path).at("read", path)?, Vec::new());
    file.by_ref().take(2).read_to_end(&mut start).at("read", path)?;
    let whole = start.as_slice().chain(file);
    let source: Box<dyn Read> = match start[..] {
        [0x1f, 0x8b] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        [0xff, 0xfe] | [0xfe, 0xff] => Box::new(whole),
        _ => return Ok(path.into()),
    };
    let family = format!("plain-{}-", hex(&digest([path.as_os_str().as_bytes()])));
    let copy = folder.join(format!("{family}{}.tsv", hex(&digest([bytemuck::bytes_of(&Stamp::of(path)?)]))));
    if copy.is_file() {
        return Ok(copy);
    }
    let _lock = FileLock::wait(folder, &family, progress)?;
    if !copy.is_file() {
        for older in fs::read_dir(folder).at("list", folder)?.flatten() {
            if older.file_name().to_str().is_some_and(|name| name.starts_with(&family) && name.ends_with(".tsv")) {
                let _ = fs::remove_file(older.path());
            }
        }
        let (mut source, mut out, mut block) = (utf8_reader(source), AtomicFile::create(&copy)?, vec![0; 1 << 16]);
        while let len @ 1.. = source.read(&mut block).at("read", path)? {
            out.write(&block[..len]).and_then(|()| progress.advance(0))?;
        }
        out.commit_durably()?;
    }
    Ok(copy)
}
