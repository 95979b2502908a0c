//! From a pick of a row to its values: read, crop, speed, noise, gain, and each output.

use std::borrow::Cow;

use super::canvas::Canvas;
use super::dataset::Dataset;
use super::item::{Item, Loaded};
use super::rows::{Scratch, clip_of};
use super::sound::read_window;
use crate::audio::{StoredFeatures, owned};
use crate::error::{Error, Result};
use crate::output::{Maker, amplify, mix};
use crate::plan::{Pick, RowRef};
use crate::scope;
use crate::table::{Cell, Row};
use crate::tensor::Value;
use crate::timing::{Stage, in_stage};

/// What the outputs are made from.
pub(super) struct Sound<'a> {
    pub(super) samples: Cow<'a, [f32]>,
    /// Where they start in the recording, in seconds.
    pub(super) offset: f64,
    /// The row of the noise corpus that was mixed in, and the ratio in decibels.
    pub(super) noise: Option<(RowRef, f64)>,
    pub(super) gain_db: Option<f64>,
}

/// Where a row's waveform may go, in place of a value of its own.
type Slot<'a> = Option<(&'a Canvas, usize)>;

impl Dataset {
    /// The row as a cache holds it, with no masks. Fails only for what is not the row's fault.
    pub(super) fn load(&self, pick: &Pick, slot: Slot, scratch: &mut Scratch) -> Result<Loaded> {
        self.load_and_show(pick, slot, scratch, &mut |_, _| ())
    }

    /// The same; `show` is given what the values were made from.
    pub(super) fn load_and_show(
        &self,
        pick: &Pick,
        slot: Slot,
        scratch: &mut Scratch,
        show: &mut dyn FnMut(&Row, &Sound),
    ) -> Result<Loaded> {
        self.clock.job(Stage::Decode, || {
            let (table, line) = (&self.job.tables[pick.row.source as usize], self.read_line(pick.row, scratch)?);
            let mut row = table.row(&line).map_err(|cause| self.blame(pick.row, cause))?;
            row.clip.as_ref().map_or(Ok(()), |clip| table.restore(&clip.path))?;
            let id = match row.id.is_empty() {
                true => format!("{}:{}", table.name, self.catalog.record(pick.row).line),
                false => row.id.to_string(),
            };
            drop(scratch.audio.take_features());
            let values = self.sound(pick, &row, scratch)?.and_then(|sound| {
                show(&row, &sound);
                row.cells.extend(self.job.transforms.crop.map(|_| Cell::Json(sound.offset.into())));
                self.values(&row, &sound.samples, slot)
            });
            let values = values.or_else(|cause| {
                scratch
                    .audio
                    .take_features()
                    .and_then(|features| self.stored(pick, &row, &features))
                    .unwrap_or(Err(cause))
            });
            // Another job may collate this row before this job's own end has shown an outage.
            scope::check()?;
            Ok(match values {
                Ok(values) => Loaded::Item(Item { id, values }),
                Err(cause) if cause.is_for_lack_of_memory() => return Err(self.blame(pick.row, cause)),
                Err(cause) => Loaded::Failed { id, cause: cause.to_string() },
            })
        })
    }

    /// Applies what comes after a cache.
    pub(super) fn masked(&self, mut loaded: Loaded, pick: &Pick) -> Result<Loaded> {
        if let (Loaded::Item(item), Some(_)) = (&mut loaded, &self.job.transforms.augment.spec_augment) {
            self.clock.job(Stage::Features, || self.job.transforms.mask(&self.job.outputs, &mut item.values, pick))?;
        }
        Ok(loaded)
    }

    /// The inner error is the row's fault.
    fn sound<'a>(&self, pick: &Pick, row: &Row, scratch: &'a mut Scratch) -> Result<Result<Sound<'a>>> {
        let (transforms, channels) = (&self.job.transforms, self.job.channels());
        let (noise, gain_db) = (transforms.noise(pick).zip(self.noise.as_ref()), transforms.gain_db(pick));
        if pick.speed == 1.0 && noise.is_none() && gain_db.is_none() {
            return Ok(self.cropped(pick, row, scratch));
        }
        let cropped = self.cropped(pick, row, scratch).and_then(|sound| Ok((owned(sound.samples)?, sound.offset)));
        let sped = cropped.and_then(|(mut samples, offset)| {
            scratch.audio.change_speed(&mut samples, channels, self.job.sample_rate, pick.speed, clip_of(row)?)?;
            Ok((samples, offset))
        });
        let (mut samples, offset) = match sped {
            Ok(sped) => sped,
            Err(cause) => return Ok(Err(cause)),
        };
        let mut mixed = None;
        if let Some((mut draw, source)) = noise {
            let (chosen, noise) = source.stretch(samples.len() / channels, &mut draw.stream, scratch)?;
            mixed =
                in_stage(Stage::Features, || mix(&mut samples, &noise, draw.snr_db)).then_some((chosen, draw.snr_db));
        }
        if let Some(decibels) = gain_db {
            in_stage(Stage::Features, || amplify(&mut samples, decibels));
        }
        Ok(Ok(Sound { samples: samples.into(), offset, noise: mixed, gain_db }))
    }

    fn cropped<'a>(&self, pick: &Pick, row: &Row, scratch: &'a mut Scratch) -> Result<Sound<'a>> {
        let (job, record) = (&self.job, self.catalog.record(pick.row));
        let (table, window) =
            (&job.tables[pick.row.source as usize], job.transforms.window(record.samples.into(), pick));
        let (mut samples, first) = read_window(job, table, row, record, window, &mut scratch.audio)?;
        // A clip may be a little longer than it was stated to be.
        let len = samples.len() / job.channels();
        if let Some(crop) = job.transforms.crop.filter(|&crop| crop < len as u64) {
            samples = samples.chunks(len).flat_map(|channel| &channel[..crop as usize]).copied().collect();
        }
        let offset = clip_of(row)?.start_of(first, job.sample_rate);
        Ok(Sound { samples, offset, noise: None, gain_db: None })
    }

    /// The values of a row that has features in place of audio, if this job can use those.
    fn stored(&self, pick: &Pick, row: &Row, features: &StoredFeatures) -> Option<Result<Vec<Value>>> {
        let (path, rate) = (&row.clip.as_ref().ok()?.path, self.job.sample_rate);
        if self.job.transforms.changes_samples() {
            return None;
        }
        let made = self.job.outputs.iter().map(|(_, maker)| maker.make_from_features(&row.cells, features));
        let values = made.collect::<Option<Result<Vec<_>>>>()?.map_err(|cause| Error::file(path, cause));
        let samples = (features.seconds * f64::from(rate)) as u64;
        Some(self.catalog.record(pick.row).check_length(samples, rate, path).and(values))
    }

    fn values(&self, row: &Row, samples: &[f32], slot: Slot) -> Result<Vec<Value>> {
        let (clip, len) = (clip_of(row)?, (samples.len() / self.job.channels()) as u64);
        let make = |(output, (name, maker)): (usize, &(String, Box<dyn Maker>))| match maker.samples() {
            range if len < *range.start() => Err(Error::invalid(format!("it is shorter than one frame of {name}"))),
            range if len > *range.end() => Err(Error::invalid(format!("it is too long for {name}"))),
            _ => match slot.filter(|(canvas, _)| canvas.output == output && canvas.has_room_for(samples)) {
                Some((canvas, place)) => maker.check(samples).and_then(|()| canvas.put(place, samples)),
                None => maker.make(&row.cells, samples),
            },
        };
        self.job
            .outputs
            .iter()
            .enumerate()
            .map(make)
            .collect::<Result<_>>()
            .map_err(|cause| Error::file(&clip.path, cause))
    }
}
