//! numpy's `.npy`.

use super::Cursor;
use crate::io::{Parsed, malformed};

/// All that comes before the elements.
pub(crate) struct Header {
    pub(crate) len: usize,
    /// numpy's name for their type, such as `<f4`.
    pub(crate) descr: String,
    pub(crate) by_columns: bool,
    pub(crate) shape: Vec<usize>,
}

impl Header {
    pub(crate) fn parse(bytes: &[u8]) -> Parsed<Self> {
        let mut fields = Cursor::new(bytes);
        let [.., major, _] = fields.read::<[u8; 8]>()?;
        let len = if major == 1 { fields.read::<u16>()?.into() } else { fields.read::<u32>()? };
        let text = String::from_utf8_lossy(fields.take(len)?).replace(' ', "");
        let between = |start: &str, end: char| Some(text.split_once(start)?.1.split_once(end)?.0);
        let sizes = |text: &str| text.split_terminator(',').map(|size| size.parse().ok()).collect();
        match (between("'descr':'", '\''), between("'shape':(", ')').and_then(sizes)) {
            (Some(descr), Some(shape)) => {
                let by_columns = text.contains("'fortran_order':True");
                Ok(Self { len: bytes.len() - fields.rest().len(), descr: descr.into(), by_columns, shape })
            }
            _ => malformed("its .npy header is damaged, or is of records"),
        }
    }
}

/// The header of an `f32` matrix in C order.
#[cfg(feature = "hdf5")]
pub(crate) fn f32_header([rows, width]: [usize; 2]) -> Vec<u8> {
    // With the ten bytes before it and its newline, the text ends at byte 128, which aligns the data.
    const TEXT_LEN: usize = 117;
    let text = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {width}), }}");
    [&b"\x93NUMPY\x01\x00"[..], &(TEXT_LEN as u16 + 1).to_le_bytes(), format!("{text:TEXT_LEN$}\n").as_bytes()].concat()
}
