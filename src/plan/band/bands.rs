//! The kept rows, listed once by narrow bands of length.

use std::ops::Range;

use super::spread::Spread;

/// Lengths are first counted in bins, of which an octave has two to this power.
const BIN_BITS: u32 = 7;
/// A band reaches down from its longest row by one part in so many. Its padding is about half of that.
const BAND_PARTS: u64 = 40;
/// Where a rank has fewer rows than this, one more matters, so a band never mixes rows that differ in how many fit.
const FEW_ROWS: u64 = 16;
const BINS: usize = ((u32::BITS - BIN_BITS + 1) << BIN_BITS) as usize + FEW_ROWS as usize;

/// How much one rank's batch holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Size {
    Rows(usize),
    /// Rows times the longest's length. A length of 0 counts as 1.
    Budget(u64),
}

impl Size {
    pub(super) fn rows_for_a_rank(self, longest: u32) -> u64 {
        match self {
            Self::Rows(rows) => rows as u64,
            Self::Budget(budget) => (budget / u64::from(longest.max(1))).max(1),
        }
    }

    fn few_rows(self, length: u32) -> u64 {
        self.rows_for_a_rank(length).min(FEW_ROWS)
    }

    /// A longer row never has a lower bin.
    fn bin(self, length: u32) -> usize {
        if let Self::Rows(_) = self {
            return 0;
        }
        let shift = length.max(1).ilog2().saturating_sub(BIN_BITS);
        ((shift << BIN_BITS) + (length >> shift)) as usize + (FEW_ROWS - self.few_rows(length)) as usize
    }

    fn is_one_band(self, longest: u32, length: u32) -> bool {
        u64::from(longest - length) * BAND_PARTS <= u64::from(longest)
            && self.few_rows(longest) == self.few_rows(length)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Band {
    pub(super) longest: u32,
    pub(super) rows: u32,
}

/// The rows that one corpus has in one band.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) band: u32,
    /// In [`Bands::rows`], or in [`Bands::spread`] where there is one; never empty.
    pub(super) places: Range<u32>,
}

/// The kept rows by band and corpus. It serves every seed, epoch and rank count.
pub(crate) struct Bands {
    /// Band after band, each in the rows' own order.
    pub(super) rows: Vec<u32>,
    /// The longest first. None is empty.
    pub(super) bands: Vec<Band>,
    /// Those of each corpus.
    pub(super) parts: Vec<Vec<Part>>,
    /// The corpora have more rows than can be numbered, so none is listed.
    pub(super) overflowed: bool,
    /// Without it, each row has one place.
    pub(super) spread: Option<Spread>,
}

impl Bands {
    /// Rows are numbered from 0 through all corpora. `length` is asked twice for each, and `None` leaves it out.
    pub(crate) fn new(corpus_rows: &[u32], length: &dyn Fn(u32) -> Option<u32>, size: Size, shuffle: bool) -> Self {
        let all_rows = corpus_rows.iter().try_fold(0u32, |all, &rows| all.checked_add(rows));
        let mut bins = vec![Band::default(); BINS];
        for length in (0..all_rows.unwrap_or(0)).filter_map(length) {
            let bin = &mut bins[size.bin(length)];
            (bin.longest, bin.rows) = (bin.longest.max(length), bin.rows + 1);
        }

        let (mut bands, mut band_of_bin) = (Vec::<Band>::new(), vec![0; BINS]);
        for (number, bin) in bins.iter().enumerate().rev().filter(|(_, bin)| bin.rows > 0) {
            match bands.last_mut() {
                // Width buys chance with padding, so with no shuffle each bin is a band.
                Some(band) if shuffle && size.is_one_band(band.longest, bin.longest) => band.rows += bin.rows,
                _ => bands.push(*bin),
            }
            band_of_bin[number] = bands.len() - 1;
        }

        let (mut next_places, mut kept) = (Vec::new(), 0);
        for band in &bands {
            next_places.push(kept);
            kept += band.rows;
        }
        let (mut rows, mut parts, mut first) = (vec![0; kept as usize], Vec::new(), 0);
        for &count in all_rows.map_or(&[][..], |_| corpus_rows) {
            let starts = next_places.clone();
            for (row, length) in (first..first + count).filter_map(|row| Some((row, length(row)?))) {
                let place = &mut next_places[band_of_bin[size.bin(length)]];
                rows[*place as usize] = row;
                *place += 1;
            }
            let own =
                (0..).zip(starts).zip(&next_places).map(|((band, start), &end)| Part { band, places: start..end });
            parts.push(own.filter(|part| !part.places.is_empty()).collect());
            first += count;
        }
        Self { rows, bands, parts, overflowed: all_rows.is_none(), spread: None }
    }

    /// Gives each row a place for every `unit` of its weight, on average. No weight is 0.
    pub(crate) fn spread_by(mut self, weight: &dyn Fn(u32) -> u32, unit: u64) -> Self {
        let mut ends: Vec<usize> = self.parts.iter().flatten().map(|part| part.places.end as usize).collect();
        ends.sort_unstable();
        let spread = Spread::new(self.rows.iter().map(|&row| weight(row).into()), ends.into_iter(), unit);
        self.bands.iter_mut().for_each(|band| band.rows = 0);
        for part in self.parts.iter_mut().flatten() {
            let (places, band) = (spread.places(part.places.start as usize), &mut self.bands[part.band as usize]);
            self.overflowed |= places.end > u32::MAX.into();
            part.places = places.start as u32..places.end as u32;
            band.rows = band.rows.saturating_add(part.places.len() as u32);
        }
        Self { spread: Some(spread), ..self }
    }

    /// The places that each corpus has.
    pub(crate) fn places(&self) -> Vec<u64> {
        self.parts.iter().map(|parts| parts.iter().map(|part| part.places.len() as u64).sum()).collect()
    }
}
