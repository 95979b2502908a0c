//! Places for rows in proportion to their weights, in memory that goes by the rows and not by the places.
//!
//! A run of rows is laid end to end, each as wide as its weight, and its places are evenly spaced over that. A random
//! phase moves them all. So a row has its share of the places rounded up or down, and on average just its share.

use std::ops::Range;

pub(super) struct Spread {
    /// Where each listed row starts, and where the last ends.
    row_edges: Vec<u64>,
    /// The first place and the first row of each run, and the ends of the last.
    runs: Vec<(u64, usize)>,
}

impl Spread {
    /// No weight is 0. `run_ends` rise, to the number of rows. A run has a place for each `unit` of weight.
    pub(super) fn new(weights: impl Iterator<Item = u64>, run_ends: impl Iterator<Item = usize>, unit: u64) -> Self {
        let (mut row_edges, mut runs) = (vec![0], vec![(0, 0)]);
        weights.for_each(|weight| row_edges.push(row_edges[row_edges.len() - 1] + weight));
        for end in run_ends {
            let (place, start) = runs[runs.len() - 1];
            runs.push((place + ((row_edges[end] - row_edges[start] + unit / 2) / unit).max(1), end));
        }
        Self { row_edges, runs }
    }

    /// Those of the run that starts with the listed row `first`.
    pub(super) fn places(&self, first: usize) -> Range<u64> {
        let run = self.runs.partition_point(|&(_, row)| row < first);
        self.runs[run].0..self.runs[run + 1].0
    }

    /// The listed row at `place`, and how many of its places come before. `phase` gives random bits for a run's number.
    pub(super) fn at(&self, place: u64, phase: impl FnOnce(u64) -> u64) -> (usize, u32) {
        let run = self.runs.partition_point(|&(first, _)| first <= place) - 1;
        let [(first_place, first_row), (end_place, end_row)] = [self.runs[run], self.runs[run + 1]];
        let (start, places) = (self.row_edges[first_row], u128::from(end_place - first_place));
        let (width, nth) = (u128::from(self.row_edges[end_row] - start), u128::from(place - first_place));
        let shift = (u128::from(phase(run as u64)) * width) >> 64;
        let point = start + ((nth * width + shift) / places) as u64;
        let row = self.row_edges.partition_point(|&edge| edge <= point) - 1;
        let first_in_row = (u128::from(self.row_edges[row] - start) * places).saturating_sub(shift).div_ceil(width);
        (row, (nth - first_in_row) as u32)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_row_has_its_share_of_places_and_they_are_numbered(
            weights in prop::collection::vec(1..500u64, 2..30), unit in 1..300u64, phase: u64
        ) {
            let runs = [0..1, 1..weights.len()];
            let spread = Spread::new(weights.iter().copied(), runs.iter().map(|run| run.end), unit);
            for run in runs {
                let (places, mut counts) = (spread.places(run.start), vec![0; weights.len()]);
                for (row, copy) in places.clone().map(|place| spread.at(place, |_| phase)) {
                    prop_assert!(run.contains(&row) && copy == counts[row]);
                    counts[row] += 1;
                }
                let each = (places.end - places.start) as f64 / weights[run.clone()].iter().sum::<u64>() as f64;
                prop_assert!(run.into_iter().all(|row| (f64::from(counts[row]) - each * weights[row] as f64).abs() < 1.0));
            }
        }
    }
}
