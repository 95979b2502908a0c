//! Decoding the frames of a stream, one after another.

use super::bits::Bits;
use super::frames::{Header, Kind};
use super::hybrid::Hybrid;
use super::product::{Row, ZEROS};
use super::side_info::{Block, Granule, SideInfo};
use super::spectrum::{ScaleFactors, Spectra, gains, read_scale_factors};
use super::synthesis::{History, Synthesis};
use super::{GRANULE, SLOTS, SUBBANDS};
use crate::audio::sink::Planes;
use crate::simd::{InstructionSet, Kernel, Lanes};

/// What a channel keeps from one granule to the next.
#[derive(Clone, Copy)]
struct Channel {
    factors: ScaleFactors,
    overlap: [Row; SLOTS],
    /// How many subbands of `overlap` may hold more than zeros.
    subbands: usize,
    history: History,
}

const SILENT: Channel = Channel { factors: [0; _], overlap: [ZEROS; _], subbands: 0, history: [ZEROS; _] };

pub(in crate::audio) struct Layer3 {
    pub(super) instructions: InstructionSet,
    spectra: Spectra,
    hybrid: Hybrid,
    synthesis: Synthesis,
    /// Of the stream's first frame.
    kind: Option<Kind>,
    side_info: Bits,
    reservoir: Bits,
    channels: [Channel; 2],
    /// By channel, and then by granule.
    samples: [[[f32; GRANULE]; 2]; 2],
}

impl Layer3 {
    pub(in crate::audio) fn new() -> Box<Self> {
        Box::new(Self {
            instructions: InstructionSet::best(),
            spectra: Spectra::new(),
            hybrid: Hybrid::new(),
            synthesis: Synthesis::new(),
            kind: None,
            side_info: Bits::new(),
            reservoir: Bits::new(),
            channels: [SILENT; 2],
            samples: [[[0.0; GRANULE]; 2]; 2],
        })
    }

    /// Forgets the last stream.
    pub(in crate::audio) fn start(&mut self) {
        (self.kind, self.channels) = (None, [SILENT; 2]);
        self.reservoir.refill(0, &[]);
    }

    /// Keeps what later frames may borrow of this one, which is not decoded.
    pub(super) fn pass(&mut self, header: &Header, frame: &[u8]) {
        let kept = self.reservoir.len().min(header.kind.reservoir_bytes());
        self.reservoir.refill(kept, &frame[frame.len() - header.main_data_bytes()..]);
    }

    /// The frame's rate and its two channels' samples, or its one; `None` unless it is sound and ordinary.
    pub(in crate::audio) fn decode(&mut self, frame: &[u8]) -> Option<(u32, Planes<'_>)> {
        let header = Header::parse(frame).filter(|header| header.frame_bytes == frame.len())?;
        let kind = *self.kind.get_or_insert_with(|| {
            self.spectra.start(header.kind.rate);
            header.kind
        });
        if kind != header.kind || header.intensity {
            return None;
        }
        let (side_info, main_data) = frame[header.header_bytes..].split_at_checked(kind.side_info_bytes())?;
        self.side_info.refill(0, side_info);
        let info = SideInfo::read(&mut self.side_info, kind)?;
        if info.borrowed > self.reservoir.len() - self.reservoir.position.div_ceil(8) {
            return None;
        }
        self.reservoir.refill(info.borrowed, main_data);
        self.instructions.run(Frame { decoder: self, header: &header, info: &info })?;
        let [left, right] = self.samples.each_ref().map(|own| own[..kind.granules()].as_flattened());
        Some((kind.rate, (left, (!kind.mono).then_some(right))))
    }
}

struct Frame<'a> {
    decoder: &'a mut Layer3,
    header: &'a Header,
    info: &'a SideInfo,
}

impl Kernel for Frame<'_> {
    type Output = Option<()>;

    #[inline(always)]
    fn run(self, s: impl Lanes) -> Option<()> {
        let Layer3 { spectra, hybrid, synthesis, reservoir, channels, samples, .. } = self.decoder;
        let (kind, mid_side, mut rows) = (self.header.kind, self.header.mid_side, [[ZEROS; SLOTS]; 2]);
        for (nth, granules) in self.info.granules[..kind.granules()].iter().enumerate() {
            let (granules, mut subbands) = (&granules[..kind.channels()], 0);
            for (side, granule) in granules.iter().enumerate() {
                let (end, factors) = (reservoir.position + granule.bits, &mut channels[side].factors);
                read_scale_factors(reservoir, kind, granule, factors);
                if reservoir.position > end || end > 8 * reservoir.len() || reuses_short(self.info, granule, side) {
                    return None;
                }
                let (coded, gains) = ((&*reservoir, reservoir.position, end), gains(granule, factors, mid_side));
                subbands = subbands.max(spectra.read(coded, granule, &gains, bytemuck::cast_mut(&mut rows[side]))?);
                reservoir.position = end;
            }
            if mid_side {
                if granules[0].block != granules[1].block {
                    return None;
                }
                let [mid, side] = &mut rows;
                for (mid, side) in mid.as_flattened_mut().iter_mut().zip(side.as_flattened_mut()) {
                    (*mid, *side) = (s.add(*mid, *side), s.sub(*mid, *side));
                }
            }
            // The butterflies reach into one more.
            let subbands = SUBBANDS.min(subbands + 1);
            for (side, (granule, channel)) in granules.iter().zip(&mut *channels).enumerate() {
                hybrid.run(s, granule.block, &mut rows[side], &mut channel.overlap);
                let sounding = subbands.max(std::mem::replace(&mut channel.subbands, subbands));
                synthesis.run(s, (&rows[side], sounding), &mut channel.history, &mut samples[side][nth]);
            }
        }
        Some(())
    }
}

/// The standard forbids that, and decoders differ on it.
fn reuses_short(info: &SideInfo, granule: &Granule, side: usize) -> bool {
    granule.reused.contains(&true) && info.granules[0][side].block == Block::Short
}
