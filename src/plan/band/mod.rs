//! Version 2, in which any slice of any step is found without planning another.
//!
//! The bands are laid end to end, longest first, and that line is cut into steps. Each epoch permutes the rows within
//! each band, and the steps. A step keeps its bands in order, so a rank's slice is padded to its own band, however many
//! bands the step spans. Saved states and caches depend on every constant and rounding in this folder.

mod bands;
mod cuts;
mod permutation;
mod shares;
mod spread;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use self::bands::{Bands, Size};
use self::cuts::Cuts;
use self::permutation::Permutation;
use self::shares::{Draws, edges, interleaved};
use crate::error::{Error, Result};
use crate::rng::Stream;

/// Part of the fingerprints of all that follows this plan.
pub(crate) const BAND_VERSION: u32 = 2;

// What a stream of random numbers is for.
const STEP_ORDER: u64 = u64::from_le_bytes(*b"2: steps");
const BAND_ORDER: u64 = u64::from_le_bytes(*b"2: bands");
const PASS_ORDER: u64 = u64::from_le_bytes(*b"2: draws");
const PHASE: u64 = u64::from_le_bytes(*b"2: phase");

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BandSettings {
    pub(crate) seed: u64,
    pub(crate) shuffle: bool,
    pub(crate) size: Size,
    /// Each corpus's share of an epoch's rows. `None` gives each row once.
    pub(crate) shares: Option<Vec<f64>>,
    pub(crate) batch_ranks: usize,
}

/// A row, and what tells apart the times that an epoch holds it.
pub(crate) struct Drawn {
    pub(crate) row: u32,
    pub(crate) pass: u64,
    /// Which of the row's places.
    pub(crate) copy: u32,
}

/// One epoch's steps. Its time and memory go by the number of bands, never of rows or steps.
#[derive(Clone)]
pub(crate) struct BandPlan {
    bands: Arc<Bands>,
    seed: u64,
    epoch: u64,
    /// Where each band starts in the line.
    band_edges: Vec<u64>,
    /// One for each band, if it is shuffled.
    band_orders: Option<Vec<Permutation>>,
    /// Under shares, the line is made of these, which start at those places. Otherwise it is the bands' own list.
    draws: Option<(Vec<Draws>, Vec<u64>)>,
    cuts: Cuts,
    step_order: Option<Permutation>,
}

impl BandPlan {
    /// Epochs count from 0. With no kept rows there are no steps.
    pub(crate) fn new(bands: &Arc<Bands>, settings: &BandSettings, epoch: u64) -> Result<Self> {
        let BandSettings { seed, shuffle, size, ref shares, batch_ranks } = *settings;
        if bands.overflowed {
            return Err(Error::invalid(format!("a plan can hold {} rows at most", u32::MAX)));
        }
        if matches!(size, Size::Rows(0) | Size::Budget(0)) || batch_ranks == 0 {
            return Err(Error::invalid("neither a batch's size nor batch_ranks can be 0"));
        }
        let draws = shares.as_ref().map(|shares| shares::draws(bands, shares, epoch)).transpose()?;
        let count = |draws: &Draws| draws.turns.end - draws.turns.start;
        let mut band_rows: Vec<u64> = bands.bands.iter().map(|band| band.rows.into()).collect();
        if let Some(draws) = &draws {
            band_rows.fill(0);
            draws.iter().for_each(|draws| band_rows[draws.part.band as usize] += count(draws));
        }
        let band_edges = edges(band_rows.iter().copied());
        let band_order = |(band, &rows): (u64, &u64)| Permutation::new(seed, &[BAND_ORDER, epoch, band], rows);
        let cuts = Cuts::new(&bands.bands, &band_edges, size, batch_ranks as u64);
        let step_order = match size {
            Size::Rows(_) => None,
            Size::Budget(_) if shuffle => Some(Permutation::new(seed, &[STEP_ORDER, epoch], cuts.steps)),
            // Even then the steps do not go by length, so that the start of an epoch is a fair sample of it.
            Size::Budget(_) => Some(Permutation::new(0, &[STEP_ORDER, 0], cuts.steps)),
        };
        Ok(Self {
            bands: Arc::clone(bands),
            seed,
            epoch,
            band_edges,
            band_orders: shuffle.then(|| (0..).zip(&band_rows).map(band_order).collect()),
            draws: draws.map(|draws| {
                let starts = edges(draws.iter().map(count));
                (draws, starts)
            }),
            cuts,
            step_order,
        })
    }

    pub(crate) fn steps(&self) -> u64 {
        self.cuts.steps
    }

    /// The rows in `step`: at least one, or 0 past the epoch's end.
    pub(crate) fn step_len(&self, step: u64) -> usize {
        let line = self.places_in_line(step);
        (line.end - line.start) as usize
    }

    /// The rows at those of `places` that `step` has.
    pub(crate) fn rows(&self, step: u64, places: Range<usize>) -> Vec<u32> {
        self.drawn(step, places).map(|drawn| drawn.row).collect()
    }

    pub(crate) fn drawn(&self, step: u64, places: Range<usize>) -> impl Iterator<Item = Drawn> {
        self.places_in_line(step).skip(places.start).take(places.len()).map(|place| {
            let (place, pass) = self.listed(place);
            let round = if self.draws.is_some() { pass } else { self.epoch };
            let phase = |run| Stream::new(self.seed, &[PHASE, round, run]).next_u64();
            let (listed, copy) =
                self.bands.spread.as_ref().map_or((place as usize, 0), |spread| spread.at(place, phase));
            Drawn { row: self.bands.rows[listed], pass, copy }
        })
    }

    fn places_in_line(&self, step: u64) -> Range<u64> {
        if step >= self.steps() {
            return 0..0;
        }
        self.cuts.places(self.step_order.map_or(step, |order| order.at(step)))
    }

    /// The bands' own place that comes at `place` of the line, and its pass.
    fn listed(&self, place: u64) -> (u64, u64) {
        let band = containing(&self.band_edges, place);
        let (start, end) = (self.band_edges[band], self.band_edges[band + 1]);
        let shuffled = self.band_orders.as_ref().map(|orders| start + orders[band].at(place - start));
        let Some((draws, starts)) = &self.draws else { return (shuffled.unwrap_or(place), 0) };

        let place = shuffled.unwrap_or_else(|| {
            interleaved(place - start, &starts[containing(starts, start)..=containing(starts, end)])
        });
        let number = containing(starts, place);
        let Draws { corpus, ref part, pass, ref turns } = draws[number];
        let (turn, len) = (turns.start + (place - starts[number]), u64::from(part.places.end - part.places.start));
        // Passes run across epochs, so the epoch is no part of their order.
        let pass = pass.wrapping_add(turn / len);
        let path = [PASS_ORDER, corpus, band as u64, pass];
        let own = if shuffled.is_some() { Permutation::new(self.seed, &path, len).at(turn % len) } else { turn % len };
        (u64::from(part.places.start) + own, pass)
    }
}

/// The last edge that is not past `place`.
fn containing(edges: &[u64], place: u64) -> usize {
    edges.partition_point(|&edge| edge <= place) - 1
}
