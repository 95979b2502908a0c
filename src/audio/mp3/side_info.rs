//! What a frame says of each granule of each channel.

use super::bits::Bits;
use super::frames::Kind;

/// The window of a block, by its code.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Block {
    #[default]
    Long,
    Start,
    Short,
    Stop,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Granule {
    /// Of its scale factors and its Huffman codes.
    pub(super) bits: usize,
    /// How many pairs come before the values that are coded in fours.
    pub(super) pairs: usize,
    pub(super) global_gain: i32,
    pub(super) scale_factor_code: usize,
    /// For each of four groups of bands, whether it keeps the first granule's scale factors.
    pub(super) reused: [bool; 4],
    pub(super) block: Block,
    pub(super) pair_tables: [usize; 3],
    /// The bands at which the second table and the third take over.
    pub(super) region_bands: [usize; 2],
    pub(super) window_gains: [i32; 3],
    pub(super) preemphasis: bool,
    pub(super) coarse_scale: bool,
    pub(super) quad_table: usize,
}

pub(super) struct SideInfo {
    /// How many bytes of earlier frames the main data starts with.
    pub(super) borrowed: usize,
    /// By granule, and then by channel.
    pub(super) granules: [[Granule; 2]; 2],
}

impl SideInfo {
    /// `None` if it is damaged or has mixed blocks.
    pub(super) fn read(bits: &mut Bits, kind: Kind) -> Option<Self> {
        let (borrowed_bits, private_bits) = match (kind.is_mpeg1(), kind.mono) {
            (true, mono) => (9, if mono { 5 } else { 3 }),
            (false, mono) => (8, if mono { 1 } else { 2 }),
        };
        let mut info = Self { borrowed: bits.read(borrowed_bits), granules: Default::default() };
        bits.read(private_bits);
        if kind.is_mpeg1() {
            for granule in &mut info.granules[1][..kind.channels()] {
                granule.reused = std::array::from_fn(|_| bits.read(1) == 1);
            }
        }
        for channels in &mut info.granules[..kind.granules()] {
            for granule in &mut channels[..kind.channels()] {
                granule.read(bits, kind)?;
            }
        }
        Some(info)
    }
}

impl Granule {
    fn read(&mut self, bits: &mut Bits, kind: Kind) -> Option<()> {
        (self.bits, self.pairs, self.global_gain) = (bits.read(12), bits.read(9), bits.read(8) as i32);
        self.scale_factor_code = bits.read(if kind.is_mpeg1() { 4 } else { 9 });
        if bits.read(1) == 1 {
            self.block = [None, Some(Block::Start), Some(Block::Short), Some(Block::Stop)][bits.read(2)]?;
            if bits.read(1) == 1 {
                return None;
            }
            self.pair_tables = [bits.read(5), bits.read(5), 0];
            self.window_gains = std::array::from_fn(|_| bits.read(3) as i32);
            self.region_bands = [if self.block == Block::Short { 9 } else { 8 }, usize::MAX];
        } else {
            self.pair_tables = std::array::from_fn(|_| bits.read(5));
            let second = bits.read(4) + 1;
            self.region_bands = [second, second + bits.read(3) + 1];
        }
        self.preemphasis = if kind.is_mpeg1() { bits.read(1) == 1 } else { self.scale_factor_code >= 500 };
        (self.coarse_scale, self.quad_table) = (bits.read(1) == 1, bits.read(1));
        (self.pairs <= super::GRANULE / 2).then_some(())
    }
}
