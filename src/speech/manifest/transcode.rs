//! Copies of a manifest that can be read by offset, a line a row, with the original's line numbers.
//!
//! A copy is named by its content, and found by a note that is named by the manifest's stamp. So a manifest that was
//! only touched, or that several hosts hold under one path, keeps the copy that running jobs are reading.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{LONGEST_LINE, Stamp, quoted};
use crate::comm::Progress;
use crate::error::{Error, IoContext, Result};
use crate::format::atomic::{self, AtomicFile};
use crate::format::text::utf8_reader;
use crate::format::{FileLock, digest, hex, list_names, most_inflated};

const BLOCK: usize = 64 << 10;

/// A manifest in one state, and the folder that its copies go to.
pub(super) struct Original<'a> {
    path: &'a Path,
    stamp: Stamp,
    folder: &'a Path,
    progress: &'a Progress,
}

impl<'a> Original<'a> {
    pub(super) fn new(path: &'a Path, folder: &'a Path, progress: &'a Progress) -> Result<Self> {
        Ok(Self { path, stamp: Stamp::of(path)?, folder, progress })
    }

    /// The manifest itself, or a copy if it is gzip or UTF-16, or ends its first line with CR alone.
    pub(super) fn plain_text(&self) -> Result<PathBuf> {
        let (path, mut start) = (self.path, Vec::new());
        let file = File::open(path).at("read", path)?;
        (&file).take(BLOCK as u64).read_to_end(&mut start).at("read", path)?;
        let (mut room, whole) = (most_inflated(self.stamp.len, 1), start.as_slice().chain(file));
        let source: Box<dyn Read> = match start[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Box::new(whole),
            _ if ends_lines_with_cr(&start) => Box::new(whole),
            _ => return Ok(path.into()),
        };
        self.copy("plain", |out| {
            let (mut source, mut block, mut line_len) = (utf8_reader(source), Vec::new(), 0);
            let (mut has_lone_cr, mut after_cr) = (None, false);
            while source.by_ref().take(BLOCK as u64).read_to_end(&mut block).at("read", path)? > 0 {
                if *has_lone_cr.get_or_insert_with(|| ends_lines_with_cr(&block)) {
                    block.retain(|&byte| !(std::mem::replace(&mut after_cr, byte == b'\r') && byte == b'\n'));
                    block.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
                }
                line_len = memchr::memrchr(b'\n', &block).map_or(line_len + block.len(), |end| block.len() - end);
                room = room.saturating_sub(block.len() as u64);
                if room == 0 {
                    return Err(Error::file(path, "it expands beyond the limit; unpack it first"));
                }
                if line_len > LONGEST_LINE {
                    return Err(Error::file(path, "a line is over 16 MiB long"));
                }
                out.write_all(&block).at("write in", self.folder)?;
                block.clear();
            }
            Ok(())
        })
    }

    /// A copy of the rows of `text` from `header_line` on, without their quoting.
    pub(super) fn unquoted(&self, text: &Path, separator: u8, header_line: u64) -> Result<PathBuf> {
        self.copy(&format!("cells{separator}at{header_line}"), |out| {
            let text = BufReader::new(File::open(text).at("read", text)?);
            quoted::rewrite(text, separator, header_line, self.path, out)
        })
    }

    /// Made by whichever rank comes first.
    fn copy(&self, kind: &str, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<PathBuf> {
        let family = format!("{kind}-{}-", hex(&digest([self.path.as_os_str().as_bytes()])));
        let note = self.folder.join(format!("{family}{}.note", hex(&digest([bytemuck::bytes_of(&self.stamp)]))));
        let noted = || Some(self.folder.join(fs::read_to_string(&note).ok()?)).filter(|copy| copy.is_file());
        if let Some(copy) = noted() {
            return Ok(copy);
        }
        let _lock = FileLock::wait(self.folder, &family, self.progress)?;
        if let Some(copy) = noted() {
            return Ok(copy);
        }
        let file = AtomicFile::create(&self.folder.join(format!("{family}new")))?;
        let mut out = BufWriter::with_capacity(BLOCK, flate2::CrcWriter::new(self.progress.writer(file.file())));
        write(&mut out)?;
        let crc = out.into_inner().map_err(io::IntoInnerError::into_error).at("write", file.path())?.crc().sum();
        if Stamp::of(self.path)? != self.stamp {
            return Err(Error::file(self.path, "it changed while it was being read"));
        }
        let name = format!("{family}{}-{crc:08x}.tsv", file.file().metadata().at("write", file.path())?.len());
        let (copy, new) = (self.folder.join(&name), file.path().to_owned());
        if !copy.is_file() {
            file.commit_durably()?;
            fs::rename(new, &copy).at("write", &copy)?;
            let names = list_names(self.folder)?.into_iter();
            for outdated in names.filter(|other| other.starts_with(&family) && *other != name) {
                let _ = fs::remove_file(self.folder.join(outdated));
            }
        }
        atomic::write(&note, name.as_bytes()).map(|()| copy)
    }
}

fn ends_lines_with_cr(start: &[u8]) -> bool {
    let first_line = start.trim_ascii().split(|&byte| byte == b'\n').next();
    first_line.is_some_and(|line| line.trim_ascii().contains(&b'\r'))
}
