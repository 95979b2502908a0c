//! The bits of a FLAC frame, and its Rice codes.

/// What [`Bits::word`] is sure to hold.
const WORD_BITS: u32 = 57;

/// Past its end it reads zeros, so the caller checks [`bytes_read`](Self::bytes_read) afterwards.
pub(super) struct Bits<'a> {
    bytes: &'a [u8],
    place: usize,
}

impl<'a> Bits<'a> {
    pub(super) fn new(bytes: &'a [u8], first_byte: usize) -> Self {
        Self { bytes, place: 8 * first_byte }
    }

    pub(super) fn bytes_read(&self) -> usize {
        self.place.div_ceil(8)
    }

    /// The next bits, from the top down.
    #[inline(always)]
    fn word(&self) -> u64 {
        let rest = self.bytes.get(self.place / 8..).unwrap_or_default();
        let bytes = rest.first_chunk().copied().unwrap_or_else(|| padded(rest));
        u64::from_be_bytes(bytes) << (self.place % 8)
    }

    /// Of up to 32 bits.
    #[inline(always)]
    pub(super) fn unsigned(&mut self, bits: u32) -> u32 {
        let value = self.word() >> 1 >> (63 - bits);
        self.place += bits as usize;
        value as u32
    }

    #[inline(always)]
    pub(super) fn signed(&mut self, bits: u32) -> i32 {
        let value = if bits == 0 { 0 } else { self.word() as i64 >> (64 - bits) };
        self.place += bits as usize;
        value as i32
    }

    /// The zeros before the next one.
    #[inline(always)]
    pub(super) fn unary(&mut self) -> Option<u32> {
        let start = self.place;
        while self.word() == 0 {
            self.place += WORD_BITS as usize;
            self.bytes.get(self.place / 8)?;
        }
        self.place += self.word().leading_zeros() as usize + 1;
        Some((self.place - start - 1) as u32)
    }

    /// Fills `out` from Rice codes of `low_bits`, which is under 31.
    #[inline(always)]
    pub(super) fn rice(&mut self, low_bits: u32, out: &mut [i32]) -> Option<()> {
        // As many as nearly always fit one word.
        let rest = if low_bits <= 10 { self.rice_by::<4>(low_bits, out)? } else { self.rice_by::<2>(low_bits, out)? };
        for slot in rest {
            *slot = self.one_rice(low_bits)?;
        }
        out.iter_mut().for_each(|code| *code = (*code as u32 >> 1) as i32 ^ -(*code & 1));
        Some(())
    }

    /// Returns the slots that make no whole run.
    #[inline(always)]
    fn rice_by<'o, const RUN: usize>(&mut self, low_bits: u32, out: &'o mut [i32]) -> Option<&'o mut [i32]> {
        let ((runs, rest), mut own) = (out.as_chunks_mut::<RUN>(), Self { ..*self });
        for run in runs {
            let (mut word, mut used) = (own.word(), 0);
            for slot in &mut *run {
                let zeros = word.leading_zeros();
                let len = zeros + (low_bits + 1);
                // The code's closing one is among these bits, and counts for one of the zeros.
                let low = word.wrapping_shr(len.wrapping_neg()) as u32;
                *slot = low.wrapping_add(zeros.wrapping_sub(1) << low_bits) as i32;
                (word, used) = (word.wrapping_shl(len), used + len);
            }
            if used <= WORD_BITS {
                own.place += used as usize;
            } else {
                for slot in run {
                    *slot = own.one_rice(low_bits)?;
                }
            }
        }
        self.place = own.place;
        Some(rest)
    }

    #[inline(always)]
    fn one_rice(&mut self, low_bits: u32) -> Option<i32> {
        Some((self.unary()? << low_bits | self.unsigned(low_bits)) as i32)
    }
}

#[cold]
fn padded(rest: &[u8]) -> [u8; 8] {
    std::array::from_fn(|place| rest.get(place).copied().unwrap_or(0))
}
