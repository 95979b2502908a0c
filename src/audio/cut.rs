//! From a clip's window and speed to samples of its file, and of what is given.

use std::ops::Range;

use super::clip::{Clip, Window, nearest};
use super::extent::{Extent, check_rate};
use crate::io::{Parsed, malformed};

/// Three years. Within it, no sum of samples overflows.
const MOST_SECONDS: f64 = 1e8;

pub(super) struct Cut {
    window: Window,
    speed: f64,
    file_rate: u32,
    /// The rate that the file's samples are played at.
    pub(super) played_rate: u32,
    rate: u32,
    /// The window's first sample and its stated length, at `rate`.
    pub(super) first: u64,
    pub(super) len: Option<u64>,
}

impl Cut {
    /// `rate` is that of the samples to be given.
    pub(super) fn new(clip: &Clip, file_rate: u32, rate: u32) -> Parsed<Self> {
        check_rate(file_rate)?;
        let (window, speed) = (clip.window.unwrap_or(Window { start: 0.0, seconds: None }), clip.speed);
        for (name, seconds) in [("start", window.start), ("duration", window.seconds.unwrap_or(0.0))] {
            if !(0.0..=MOST_SECONDS).contains(&seconds) {
                return malformed(format!("a span cannot have a {name} of {seconds} s"));
            }
        }
        let played_rate = (f64::from(file_rate) * speed).round_ties_even() as u32;
        check_rate(played_rate).map_err(|fault| fault.within(format_args!("at a speed of {speed}")))?;
        let first = nearest(window.start * f64::from(rate));
        Ok(Self { window, speed, file_rate, played_rate, rate, first, len: clip.window_len(rate) })
    }

    /// How many samples a whole file of `file_samples` gives.
    pub(super) fn total(&self, file_samples: u64) -> Parsed<u64> {
        Extent { rate: self.file_rate, samples: at_speed(file_samples, self.speed) }.at(self.rate)
    }

    /// How many samples the window has, in a file of `file_samples`.
    pub(super) fn len_in(&self, file_samples: u64) -> Parsed<u64> {
        let total = self.total(file_samples)?;
        let (start, seconds) = (self.window.start, total as f64 / f64::from(self.rate));
        match (total.checked_sub(self.first), self.len) {
            (Some(rest), None) => Ok(rest),
            (Some(rest), Some(len)) if len.saturating_sub(rest) <= u64::from(self.rate / 2) => Ok(len.min(rest)),
            (Some(_), Some(_)) => {
                let end = start + self.window.seconds.unwrap_or(0.0);
                malformed(format!("the span ends at {end:.3} s, and the recording at {seconds:.3} s"))
            }
            (None, _) => {
                malformed(format!("the span starts at {start:.3} s, and the recording ends at {seconds:.3} s"))
            }
        }
    }

    /// With a change of speed, the file's samples that make the window's first `len`. They start where Lhotse's do:
    /// `played_rate` is rounded, so that going by it would be tens of milliseconds off after an hour.
    pub(super) fn sped_source(&self, len: u64) -> Range<u64> {
        let file_rate = f64::from(self.file_rate);
        let start = at_speed(nearest(self.window.start * file_rate), 1.0 / self.speed);
        // A few more, so that no rounding can hide the recording's end.
        let samples = (len as f64 * file_rate / f64::from(self.rate) + 2.0) * self.speed + 2.0;
        start..start + samples as u64
    }
}

/// Lhotse's length after a change of speed. Halves go down where it slows.
pub(crate) fn at_speed(samples: u64, speed: f64) -> u64 {
    nearest(samples as f64 / speed - if speed < 1.0 { 1e-6 } else { 0.0 })
}
