//! What the index holds of one row.

use crate::speech::rows::{Defect, Measure};

const MEASURED: u8 = 0;
const STATED: u8 = 1;
/// The states from 2 on, in the order of their declaration.
const DEFECTS: [Defect; 5] = [Defect::Cells, Defect::Language, Defect::Text, Defect::Units, Defect::Audio];

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(in crate::speech) struct Record {
    pub(in crate::speech) offset: u64,
    /// Counted from 1.
    pub(in crate::speech) line: u32,
    /// Of the line, so that a manifest edited under a running job is noticed.
    pub(in crate::speech) crc: u32,
    pub(in crate::speech) samples: u32,
    pub(in crate::speech) text: u32,
    pub(in crate::speech) units: u32,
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

    pub(in crate::speech) fn len(&self) -> u64 {
        let [a, b, c] = self.len;
        u32::from_le_bytes([a, b, c, 0]).into()
    }

    pub(in crate::speech) fn is_stated(&self) -> bool {
        self.state == STATED
    }

    pub(in crate::speech) fn defect(&self) -> Option<Defect> {
        DEFECTS.get(usize::from(self.state.checked_sub(2)?)).copied()
    }

    /// All but the offset, which line ends and a byte order mark change.
    pub(super) fn content(&self) -> &[u8] {
        &bytemuck::bytes_of(self)[size_of::<u64>()..]
    }
}
