//! Copies of a manifest that can be read by offset, a line a row, with the original's line numbers.

use std::fs;
use std::io::BufReader;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::plain_text::PlainText;
use super::quoted;
use super::shelf::{NewFile, Shelf};
use crate::error::{Error, Result};
use crate::io::{OpenFile, Stamp, Stream, each_block, is_url};
use crate::progress::Progress;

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

    /// The manifest itself, or a copy if it is at a URL, is gzip or UTF-16, or ends its first line with CR alone.
    pub(super) fn plain_text(&self) -> Result<PathBuf> {
        let mut text = PlainText::open(self.path)?;
        match (text.is_plain, is_url(self.path)) {
            (true, false) => return Ok(self.path.into()),
            // Byte for byte, so that it has the index that the file would have.
            (true, true) => {
                let open = || OpenFile::open(self.path).map_err(|fault| fault.in_file(self.path));
                return self.copy("plain", &mut |out| {
                    each_block(open()?, self.path, self.progress, &mut |block| out.write(block))
                });
            }
            (false, _) => {}
        }
        self.copy("plain", &mut |out| {
            while let Some(block) = text.next_block()? {
                out.write(block)?;
            }
            Ok(())
        })
    }

    /// A copy of the rows of `text` from `header_line` on, without their quoting.
    pub(super) fn unquoted(&self, text: &Path, separator: u8, header_line: u64) -> Result<PathBuf> {
        self.copy(&format!("cells{separator}at{header_line}"), &mut |out| {
            let mut text = BufReader::with_capacity(
                64 << 10,
                Stream::new(OpenFile::open(text).map_err(|fault| fault.in_file(text))?, 0),
            );
            quoted::rewrite(&mut text, separator, header_line, self.path, &mut |bytes| out.write(bytes))
        })
    }

    fn copy(&self, kind: &str, write: &mut dyn FnMut(&mut NewFile) -> Result<()>) -> Result<PathBuf> {
        let shelf = Shelf::new(self.folder, kind, &[self.path.as_os_str().as_bytes()], self.progress);
        let note = shelf.note(&self.stamp);
        let find = || {
            let name = fs::read_to_string(&note).ok().filter(|name| shelf.holds(name));
            Ok(name.map(|name| shelf.folder.join(name)).or_else(|| self.copy_of_first_release(&shelf, &note)))
        };
        shelf.find_or_make(find, || {
            let mut file = shelf.create_text("tsv", self.path)?;
            write(&mut file)?;
            if Stamp::of(self.path)? != self.stamp {
                return Err(Error::file(self.path, "it changed while it was being read"));
            }
            let name = file.name();
            shelf.keep(vec![file], &self.stamp, name.as_bytes(), Default::default()).map(|()| shelf.folder.join(name))
        })
    }

    /// It kept its notes and copies in the index folder itself, which may since have been made read-only.
    fn copy_of_first_release(&self, shelf: &Shelf, note: &Path) -> Option<PathBuf> {
        let note = self.folder.join(format!("{}-{}", shelf.folder.file_name()?.display(), note.file_name()?.display()));
        Some(self.folder.join(fs::read_to_string(note).ok()?)).filter(|copy| copy.is_file())
    }
}
