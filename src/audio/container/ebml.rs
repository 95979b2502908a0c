//! The outline of a Matroska file. One that was written to a pipe states no size, and symphonia takes its end for a cut.

use crate::audio::ahead::Ahead;
use crate::audio::span::Span;
use crate::audio::unread::goes_on;
use crate::io::Parsed;

const HEADER_ID: u64 = 0x1a45_dfa3;
/// A segment's and a cluster's.
const OUTER_IDS: [u64; 2] = [0x1853_8067, 0x1f43_b675];

/// A number whose leading zeros give its length, and the bit that ends those.
fn number(ahead: &mut Ahead) -> Parsed<Option<(u64, u64)>> {
    let bytes = ahead.peek(8)?;
    let len = bytes.first().map_or(1, |first| first.leading_zeros() as usize + 1);
    let found = bytes.get(..len).map(|bytes| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)));
    ahead.skip(len);
    Ok(found.map(|number| (number, 1 << (7 * len))))
}

/// Whether every element that states its size is all there. It fails if another file follows.
pub(super) fn is_whole(file: Span) -> Parsed<bool> {
    let mut ahead = Ahead::new(file, 0, 64 << 10);
    while ahead.rest() > 0 {
        let is_first = ahead.offset() == 0;
        let (Some((id, _)), Some((coded, mark))) = (number(&mut ahead)?, number(&mut ahead)?) else { return Ok(false) };
        if id == HEADER_ID && !is_first {
            return goes_on();
        }
        match (coded - mark, OUTER_IDS.contains(&id)) {
            (size, true) if size == mark - 1 => {}
            (size, _) if size > ahead.rest() => return Ok(false),
            (size, _) => ahead.skip(size as usize),
        }
    }
    Ok(true)
}
