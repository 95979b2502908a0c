//! Where the line of an epoch's rows, longest first, is cut into steps.

use std::ops::Range;

use super::bands::{Band, Size};

/// The steps that start in one band. The last of them is topped up with the shorter rows that follow.
#[derive(Clone, Copy, Debug)]
struct Run {
    first_step: u64,
    start: u64,
    step_len: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Cuts {
    runs: Vec<Run>,
    pub(super) steps: u64,
    rows: u64,
    /// The rows that the last step takes over from the one before it.
    borrowed: u64,
}

impl Cuts {
    /// `edges` are the bands' places in the line. Neither `size` nor `ranks` may be 0.
    pub(super) fn new(bands: &[Band], edges: &[u64], size: Size, ranks: u64) -> Self {
        let (mut runs, mut steps, mut start, rows) = (Vec::new(), 0, 0, edges[bands.len()]);
        for (band, &end) in bands.iter().zip(&edges[1..]) {
            if start < end {
                let step_len = size.rows_for_a_rank(band.longest).saturating_mul(ranks).min(rows);
                runs.push(Run { first_step: steps, start, step_len });
                let count = (end - start).div_ceil(step_len);
                (steps, start) = (steps + count, start + count * step_len);
            }
        }
        let mut cuts = Self { runs, steps, rows, borrowed: 0 };
        if steps >= 2 {
            let [before, last] = [steps - 2, steps - 1].map(|step| cuts.places(step)).map(|step| step.end - step.start);
            // A stated number of rows is kept to, unless that would leave a rank with none.
            let enough = if let Size::Rows(_) = size { ranks } else { before };
            // A step with one row for each rank has none to spare, and then no earlier step has.
            if last < enough && before > ranks {
                cuts.borrowed = (before - last) / 2;
            }
        }
        cuts
    }

    /// `step` must be under `steps`.
    pub(super) fn places(&self, step: u64) -> Range<u64> {
        self.start(step)..self.start(step + 1)
    }

    fn start(&self, step: u64) -> u64 {
        if step == self.steps {
            return self.rows;
        }
        let run = self.runs[self.runs.partition_point(|run| run.first_step <= step) - 1];
        run.start + (step - run.first_step) * run.step_len - if step + 1 == self.steps { self.borrowed } else { 0 }
    }
}
