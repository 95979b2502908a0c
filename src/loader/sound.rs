//! A row's samples: all of its clip, or a window of it.

use std::borrow::Cow;

use super::job::Job;
use super::record::Record;
use super::rows::clip_of;
use crate::audio::AudioReader;
use crate::error::Result;
use crate::table::{Row, Table};

/// The samples, and their first's place in the clip. `window` is that place, and the samples in each channel.
pub(super) fn read_window<'a>(
    job: &Job,
    table: &Table,
    row: &Row,
    record: &Record,
    window: Option<(u64, u64)>,
    audio: &'a mut AudioReader,
) -> Result<(Cow<'a, [f32]>, u64)> {
    let Some(window) = window else { return Ok((job.rules.read(job, table, row, record, audio)?, 0)) };
    let clip = clip_of(row)?;
    let crop = audio.read_crop(clip, window, job.sample_rate, job.downmix)?;
    if let (None, Some(found)) = (clip.window, crop.recording_len) {
        record.check_length(found, job.sample_rate, &clip.path)?;
    }
    Ok((crop.samples.into(), crop.first))
}
