//! Copies of a manifest that can be read by offset, a line a row, with the original's line numbers.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{LONGEST_LINE, Stamp, quoted};
use crate::comm::Progress;
use crate::error::{Error, IoContext, Result};
use crate::format::atomic::{self, AtomicFile};
use crate::format::text::utf8_reader;
use crate::format::{FileLock, digest, hex, most_inflated};

const BLOCK: usize = 64 << 10;

/// `path` itself, or a copy in `folder` if it is gzip or UTF-16, or ends its lines with CR alone.
pub(super) fn plain_text(path: &Path, folder: &Path, progress: &Progress) -> Result<PathBuf> {
    let (file, mut start) = (File::open(path).at("read", path)?, Vec::new());
    (&file).take(BLOCK as u64).read_to_end(&mut start).at("read", path)?;
    let (mut room, whole) = (most_inflated(Stamp::of(path)?.len, 1), start.as_slice().chain(file));
    let source: Box<dyn Read> = match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Box::new(whole),
        _ if ends_lines_with_cr(&start) => Box::new(whole),
        _ => return Ok(path.into()),
    };
    copy(path, "plain", folder, progress, |out| {
        let (mut source, mut block, mut only_cr, mut line_len) = (utf8_reader(source), Vec::new(), None, 0);
        while source.by_ref().take(BLOCK as u64).read_to_end(&mut block).at("read", path)? > 0 {
            if *only_cr.get_or_insert_with(|| ends_lines_with_cr(&block)) {
                block.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
            }
            line_len = memchr::memrchr(b'\n', &block).map_or(line_len + block.len(), |end| block.len() - end);
            room = room.saturating_sub(block.len() as u64);
            if line_len > LONGEST_LINE || room == 0 {
                let cause = if room == 0 {
                    "it expands beyond the limit; unpack it first"
                } else {
                    "a line is over 16 MiB long"
                };
                return Err(Error::file(path, cause));
            }
            out.write_all(&block).at("write in", folder)?;
            block.clear();
        }
        Ok(())
    })
}

fn ends_lines_with_cr(start: &[u8]) -> bool {
    !start.contains(&b'\n') && start.trim_ascii().contains(&b'\r')
}

/// A copy in `folder` of the rows of `text` from `header_line` on, without their quoting. Errors name `path`.
pub(super) fn unquoted(
    (path, text): (&Path, &Path),
    separator: u8,
    header_line: u64,
    folder: &Path,
    progress: &Progress,
) -> Result<PathBuf> {
    copy(path, &format!("cells{separator}at{header_line}"), folder, progress, |out| {
        quoted::rewrite(BufReader::new(File::open(text).at("read", text)?), separator, header_line, path, out)
    })
}

/// Made once for each state of `path`, by whichever rank comes first.
fn copy(
    path: &Path,
    kind: &str,
    folder: &Path,
    progress: &Progress,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<PathBuf> {
    let family = format!("{kind}-{}-", hex(&digest([path.as_os_str().as_bytes()])));
    let copy = folder.join(format!("{family}{}.tsv", hex(&digest([bytemuck::bytes_of(&Stamp::of(path)?)]))));
    if copy.is_file() {
        return Ok(copy);
    }
    let _lock = FileLock::wait(folder, &family, progress)?;
    if !copy.is_file() {
        let is_older = |name: &str| name.starts_with(&family) && (name.ends_with(".tsv") || atomic::is_temporary(name));
        for older in fs::read_dir(folder).at("list", folder)?.flatten() {
            if older.file_name().to_str().is_some_and(is_older) {
                let _ = fs::remove_file(older.path());
            }
        }
        let file = AtomicFile::create(&copy)?;
        let mut out = BufWriter::with_capacity(BLOCK, progress.writer(file.file()));
        write(&mut out)?;
        out.into_inner().map_err(io::IntoInnerError::into_error).at("write", &copy)?;
        file.commit_durably()?;
    }
    Ok(copy)
}
