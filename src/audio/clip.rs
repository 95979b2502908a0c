//! What a row says of its audio: where the bytes are, and which time and channels of them are meant.

use std::path::{Path, PathBuf};

use super::locator::Locator;
use crate::error::Result;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Clip {
    pub(crate) path: PathBuf,
    /// Where the encoded file starts within `path`, in bytes.
    pub(crate) offset: u64,
    /// `None` runs to the end of `path`.
    pub(crate) len: Option<u64>,
    /// Its cell gives an offset and no length, so other clips may follow it, even if that offset is 0.
    pub(crate) is_among_others: bool,
    /// The offset was read from an archive's own listing.
    pub(crate) is_listed: bool,
    /// `None` is all of the recording.
    pub(crate) window: Option<Window>,
    /// The file's channels to use, from 0. None means all.
    pub(crate) channels: Vec<u16>,
    /// Above 1, the recording plays faster and higher.
    pub(crate) speed: f64,
    pub(crate) gain: f32,
}

/// Seconds of a recording, as it plays at its clip's `speed`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    pub(crate) start: f64,
    /// `None` runs to the end.
    pub(crate) seconds: Option<f64>,
}

impl Clip {
    pub(crate) fn whole(path: PathBuf) -> Self {
        Self {
            path,
            offset: 0,
            len: None,
            is_among_others: false,
            is_listed: false,
            window: None,
            channels: Vec::new(),
            speed: 1.0,
            gain: 1.0,
        }
    }

    /// From `path`, `path:offset` or `path:offset:length`.
    pub(crate) fn from_cell(root: &Path, cell: &str) -> Result<Self> {
        let Locator { path, offset, len } = Locator::parse(cell)?;
        let is_among_others = offset.is_some() && len.is_none();
        Ok(Self { offset: offset.unwrap_or(0), len, is_among_others, ..Self::whole(crate::io::join(root, path)) })
    }

    /// The samples in a window that states its length. Reading gives fewer if the recording ends first.
    pub(crate) fn window_len(&self, rate: u32) -> Option<u64> {
        Some(nearest(self.window?.seconds? * f64::from(rate)))
    }

    /// Where the clip's sample `first` is in its recording.
    pub(super) fn place_of(&self, first: u64, rate: u32) -> u64 {
        // No window starts this late, and no sum overflows from here.
        first + self.window.map_or(0, |window| nearest(window.start * f64::from(rate))).min(1 << 60)
    }

    /// The same, in seconds.
    pub(crate) fn start_of(&self, first: u64, rate: u32) -> f64 {
        self.place_of(first, rate) as f64 / f64::from(rate)
    }

    /// `len` of its samples, from `first` on.
    pub(super) fn part(&self, first: u64, len: u64, rate: u32) -> Self {
        let window = Window { start: self.start_of(first, rate), seconds: Some(len as f64 / f64::from(rate)) };
        Self { window: Some(window), ..self.clone() }
    }
}

/// Lhotse's rounding of samples: to 8 decimals, and then half up.
pub(super) fn nearest(samples: f64) -> u64 {
    (samples as u64).saturating_add((samples.fract() >= 0.499_999_995).into())
}
