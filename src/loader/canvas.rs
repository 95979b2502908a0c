//! A batch's waveforms, each written where the batch will have it, so that collating copies nothing.
//!
//! The width comes from the index. Where a row fails or has another length, the rows are collated as usual.

use std::sync::Mutex;

use super::dataset::Dataset;
use super::item::Loaded;
use crate::error::Result;
use crate::plan::Pick;
use crate::tensor::{Buffer, DType, Tensor, Value};
use crate::timing::{Stage, in_stage};
use crate::workers::lock;

/// A stated duration can be absurd, and must not size an allocation.
const MOST_SAMPLES: u64 = 24 << 20;

pub(super) struct Canvas {
    /// The place of the output that it holds.
    pub(super) output: usize,
    width: usize,
    rows: Mutex<Rows>,
}

struct Rows {
    /// Taken when the first row comes.
    buffer: Option<Buffer>,
    /// Of those that are in it.
    lens: Vec<Option<usize>>,
}

/// An output that needs no collating: its place, its padded tensor and its lengths.
pub(super) struct Ready {
    pub(super) output: usize,
    pub(super) padded: Tensor,
    pub(super) lengths: Tensor,
}

impl Canvas {
    pub(super) fn for_picks(Dataset { job, catalog, .. }: &Dataset, picks: &[Pick]) -> Option<Self> {
        let output = job.outputs.iter().position(|(_, maker)| maker.is_plain_waveform())?;
        let len = |pick: &Pick| job.transforms.len(catalog.record(pick.row).samples.into(), pick.speed);
        let width = picks.iter().map(len).max().filter(|width| *width <= MOST_SAMPLES / picks.len() as u64)?;
        Some(Self::new(output, picks.len(), width as usize))
    }

    fn new(output: usize, rows: usize, width: usize) -> Self {
        Self { output, width, rows: Mutex::new(Rows { buffer: None, lens: vec![None; rows] }) }
    }

    pub(super) fn has_room_for(&self, samples: &[f32]) -> bool {
        samples.len() <= self.width
    }

    /// Returns what stands for the row's value until [`finish`](Self::finish).
    pub(super) fn put(&self, place: usize, samples: &[f32]) -> Result<Value> {
        in_stage(Stage::Collate, || {
            let Rows { buffer, lens } = &mut *lock(&self.rows);
            let buffer = match buffer {
                Some(buffer) => buffer,
                None => buffer.insert(Buffer::for_overwrite(lens.len() * self.width * size_of::<f32>())?),
            };
            let (row, padding) = buffer.elements_mut()[place * self.width..][..self.width].split_at_mut(samples.len());
            row.copy_from_slice(samples);
            padding.fill(0.0);
            lens[place] = Some(samples.len());
            Ok(Value::None)
        })
    }

    /// Gives each of the `loaded` rows its value, and returns the batch's if that is all here.
    pub(super) fn finish(&self, loaded: &mut [Loaded]) -> Result<Option<Ready>> {
        let Rows { buffer, lens } = &mut *lock(&self.rows);
        let Some(bytes) = buffer.take().map(Buffer::freeze) else { return Ok(None) };
        let mut lengths = Vec::new();
        for (place, (row, len)) in loaded.iter_mut().zip(&*lens).enumerate() {
            if let (Loaded::Item(item), &Some(len)) = (row, len) {
                let [start, end] = [0, len].map(|sample| (place * self.width + sample) * size_of::<f32>());
                item.values[self.output] = Tensor::from_shared(DType::F32, vec![len], bytes.slice(start..end))?.into();
                lengths.push(len as i64);
            }
        }
        if lengths.len() < lens.len() || !lengths.contains(&(self.width as i64)) {
            return Ok(None);
        }
        let padded = Tensor::from_shared(DType::F32, vec![lens.len(), self.width], bytes)?;
        Ok(Some(Ready { output: self.output, padded, lengths: Tensor::vector(lengths) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loader::item::Item;

    #[test]
    fn padding_is_zero_in_a_buffer_that_held_something_else() {
        let canvas = Canvas::new(0, 1, 4);
        lock(&canvas.rows).buffer = Some(Buffer::copy_of(&[0xff; 16]).unwrap());
        assert!(canvas.has_room_for(&[1.0; 4]) && !canvas.has_room_for(&[1.0; 5]));
        canvas.put(0, &[1.0]).unwrap();
        assert_eq!(lock(&canvas.rows).buffer.as_mut().unwrap().elements_mut::<f32>(), [1.0, 0.0, 0.0, 0.0]);
    }

    #[test]
    fn it_is_the_batch_only_if_every_row_loads_and_one_fills_it() {
        let rows = [&[1.0, 2.0][..], &[3.0]];
        for (width, second_fails) in [(2, false), (2, true), (3, false)] {
            let canvas = Canvas::new(0, 2, width);
            let item = |place| Item { id: String::new(), values: vec![canvas.put(place, rows[place]).unwrap()] };
            let mut loaded = [0, 1].map(|place| Loaded::Item(item(place)));
            if second_fails {
                loaded[1] = Loaded::Failed { id: String::new(), cause: String::new() };
            }
            let ready = canvas.finish(&mut loaded).unwrap().map(|ready| (ready.padded, ready.lengths));
            let whole = (Tensor::from_vec(vec![1f32, 2.0, 3.0, 0.0], &[2, 2]).unwrap(), Tensor::vector(vec![2i64, 1]));
            assert_eq!(ready, (width == 2 && !second_fails).then_some(whole));
            for (row, samples) in loaded.iter().zip(rows) {
                if let Loaded::Item(item) = row {
                    assert_eq!(item.values, [Tensor::vector(samples.to_vec()).into()]);
                }
            }
        }
    }
}
