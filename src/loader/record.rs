//! What the index holds of one row.

use std::path::Path;

use crate::error::{Error, Result};

/// A clip that is further than this from its stated duration is a bad row, as in Lhotse. The hair is for rounding.
pub(super) const TOLERANCE_SECONDS: f64 = 0.5001;

/// The part of a row that is at fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Defect {
    Cells,
    Language,
    Text,
    Units,
    Audio,
}

/// A row's lengths.
pub(super) struct Measure {
    /// At the job's rate.
    pub(super) samples: u32,
    /// The samples come from a `duration` cell, which the clip need not keep to.
    pub(super) stated: bool,
    pub(super) text: u32,
    pub(super) units: u32,
}

const MEASURED: u8 = 0;
const STATED: u8 = 1;
/// The states from 2 on, in the order of their declaration.
const DEFECTS: [Defect; 5] = [Defect::Cells, Defect::Language, Defect::Text, Defect::Units, Defect::Audio];

/// One of these is added to the state of a row that the first release left out for its text or its audio, and that
/// does not have that defect now.
const FORMER_TEXT: u8 = 0x40;
const FORMER_AUDIO: u8 = 0x80;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Record {
    pub(crate) offset: u64,
    /// Counted from 1.
    pub(crate) line: u32,
    /// Of the line, so that a manifest edited under a running job is noticed.
    pub(crate) crc: u32,
    pub(crate) samples: u32,
    pub(crate) text: u32,
    pub(crate) units: u32,
    len: [u8; 3],
    state: u8,
}

impl Record {
    /// `text` is no longer than `LONGEST_LINE`.
    pub(super) fn new(offset: u64, line: u32, text: &[u8], outcome: Result<Measure, Defect>) -> Self {
        let [a, b, c, _] = (text.len() as u32).to_le_bytes();
        let known = Self { offset, line, crc: crc32fast::hash(text), len: [a, b, c], ..bytemuck::Zeroable::zeroed() };
        match outcome {
            Ok(Measure { samples, stated, text, units }) => {
                Self { samples, text, units, state: if stated { STATED } else { MEASURED }, ..known }
            }
            Err(defect) => Self { state: 2 + defect as u8, ..known },
        }
    }

    pub(super) fn with_former_defect(self, defect: Option<Defect>) -> Self {
        let mark = defect.map_or(0, |defect| if defect == Defect::Text { FORMER_TEXT } else { FORMER_AUDIO });
        Self { state: self.state | mark, ..self }
    }

    pub(super) fn former_defect(&self) -> Option<Defect> {
        match self.state & (FORMER_TEXT | FORMER_AUDIO) {
            0 => None,
            FORMER_TEXT => Some(Defect::Text),
            _ => Some(Defect::Audio),
        }
    }

    /// As the first release would have made it.
    pub(super) fn former(self) -> Self {
        self.former_defect().map_or(self, |defect| Self {
            samples: 0,
            text: 0,
            units: 0,
            state: 2 + defect as u8,
            ..self
        })
    }

    /// Whether a row that the first release judged so may be sound now.
    pub(super) fn may_be_mended(&self) -> bool {
        matches!(self.defect(), Some(Defect::Text | Defect::Audio))
    }

    fn present_state(&self) -> u8 {
        self.state & !(FORMER_TEXT | FORMER_AUDIO)
    }

    pub(crate) fn len(&self) -> u64 {
        let [a, b, c] = self.len;
        u32::from_le_bytes([a, b, c, 0]).into()
    }

    pub(crate) fn is_stated(&self) -> bool {
        self.present_state() == STATED
    }

    /// The clip's length, where it is known for certain; and so is whether the first release could measure it.
    pub(super) fn measured_samples(&self) -> Option<u32> {
        (self.state & !FORMER_AUDIO == MEASURED).then_some(self.samples)
    }

    /// Fails if a clip of `found` samples is too far from this length.
    pub(super) fn check_length(&self, found: u64, rate: u32, path: &Path) -> Result<()> {
        let is_near = found.abs_diff(self.samples.into()) as f64 <= TOLERANCE_SECONDS * f64::from(rate);
        if is_near { Ok(()) } else { Err(self.wrong_length(found, rate, path)) }
    }

    pub(super) fn wrong_length(&self, found: u64, rate: u32, path: &Path) -> Error {
        let [found, expected] = [found, self.samples.into()].map(|samples| samples as f64 / f64::from(rate));
        let why =
            if self.is_stated() { "its stated duration is wrong" } else { "it has changed since the index was built" };
        Error::file(path, format!("it lasts {found:.3} s, not {expected:.3} s; {why}"))
    }

    pub(crate) fn defect(&self) -> Option<Defect> {
        DEFECTS.get(usize::from(self.present_state().checked_sub(2)?)).copied()
    }

    /// All but the offset, which line ends and a byte order mark change.
    pub(super) fn content(&self) -> &[u8] {
        &bytemuck::bytes_of(self)[size_of::<u64>()..]
    }
}
