//! Tables that find a Huffman code from the next bits.

use super::bits::top;
use super::tables::{PAIR_CODES, QUAD_CODES};

/// Longer codes are rare, and take a second look-up.
const MOST_FIRST_BITS: u32 = 10;

#[derive(Clone, Copy, Default)]
#[repr(align(4))]
pub(super) struct Code {
    /// With the signs that follow it; 0 if this only leads to a further table.
    pub(super) signed_bits: u8,
    /// Or how many bits the further table is looked up with.
    pub(super) bits: u8,
    /// Or the further table's place. Four values are the bits of the last.
    pub(super) values: [u8; 2],
}

#[derive(Default)]
pub(super) struct Table {
    first_bits: u32,
    /// Empty where the values are all zero, and take no bits.
    codes: Vec<Code>,
}

impl Table {
    /// `signs` counts a symbol's values that are not zero.
    fn new(listing: &str, signs: fn(u8) -> u32) -> Self {
        // Each code with its bits at the top of a word.
        let (mut listed, mut word, mut bits) = (Vec::new(), 0u64, 0);
        for entry in listing.split(' ') {
            let (stated, symbol) = entry.split_once(':').unwrap_or(("", entry));
            bits = stated.parse().unwrap_or(bits);
            let symbol = u8::from_str_radix(symbol, 16).expect("the listings are hexadecimal");
            let values = [symbol >> 4, symbol & 15];
            listed.push((word, Code { signed_bits: bits + signs(symbol) as u8, bits, values }));
            word = word.wrapping_add(1 << (64 - bits));
        }
        let longest = |codes: &[(u64, Code)]| codes.iter().map(|(_, code)| u32::from(code.bits)).fold(0, u32::max);
        let first_bits = longest(&listed).min(MOST_FIRST_BITS);
        let (mut codes, mut further) = (Vec::new(), Vec::new());
        for alike in listed.chunk_by(|(a, _), (b, _)| top(*a, first_bits) == top(*b, first_bits)) {
            let bits = longest(alike).max(first_bits);
            let spread = alike.iter().flat_map(|&(_, code)| std::iter::repeat_n(code, 1 << (bits - code.bits as u32)));
            if bits == first_bits {
                codes.extend(spread);
            } else {
                let place = (1 << first_bits) + further.len() as u16;
                codes.push(Code { signed_bits: 0, bits: (bits - first_bits) as u8, values: place.to_le_bytes() });
                further.extend(spread);
            }
        }
        codes.append(&mut further);
        Self { first_bits, codes }
    }

    pub(super) fn is_all_zero(&self) -> bool {
        self.codes.is_empty()
    }

    /// The code at the top of `word`. `early` has the same first ten bits, and is ready sooner.
    #[inline(always)]
    pub(super) fn find(&self, early: u64, word: u64) -> Code {
        let code = self.codes[(early >> (64 - self.first_bits)) as usize];
        match code.signed_bits {
            0 => {
                let place = usize::from(u16::from_le_bytes(code.values));
                self.codes[place + top(word << self.first_bits, code.bits.into())]
            }
            _ => code,
        }
    }
}

pub(super) struct Tables {
    pairs: [Table; 25],
    pub(super) quads: [Table; 2],
}

impl Tables {
    pub(super) fn new() -> Self {
        let mut pairs: [Table; 25] = Default::default();
        for (number, listing) in PAIR_CODES {
            pairs[number] = Table::new(listing, |symbol| u32::from(symbol >> 4 != 0) + u32::from(symbol & 15 != 0));
        }
        Self { pairs, quads: QUAD_CODES.map(|listing| Table::new(listing, u8::count_ones)) }
    }

    /// From 16 on, eight tables share their codes.
    pub(super) fn for_pairs(&self, number: usize) -> &Table {
        &self.pairs[if number < 16 { number } else { number & !7 }]
    }
}
