//! numpy's `.npy`, version 1.0.

/// All that comes before the elements of an `f32` matrix in C order.
pub(crate) fn f32_header([rows, width]: [usize; 2]) -> Vec<u8> {
    // With the ten bytes before it and its newline, the text ends at byte 128, which aligns the data.
    const TEXT_LEN: usize = 117;
    let text = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {width}), }}");
    [&b"\x93NUMPY\x01\x00"[..], &(TEXT_LEN as u16 + 1).to_le_bytes(), format!("{text:TEXT_LEN$}\n").as_bytes()].concat()
}
