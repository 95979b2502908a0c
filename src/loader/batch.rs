//! One rank's batch.

use super::canvas::Ready;
use super::item::Item;
use crate::error::{Error, Result};
use crate::io::text::suggest;
use crate::output::Maker;
use crate::tensor::{Tensor, Value};

/// This rank's slice of a step, or one micro-batch of it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Batch {
    /// Each row's `id` cell, or else its `manifest:line`.
    pub id: Vec<String>,
    /// True for a row that is here only because this rank had none. Leave it out of losses and metrics.
    pub is_filler: Vec<bool>,
    /// The step within its epoch, from 0.
    pub step: u64,
    /// Which of the step's `micro_batches` this is, from 0.
    pub micro_batch: usize,
    fields: Vec<(String, Value)>,
}

/// Where a batch stands in its epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Place {
    pub(crate) step: u64,
    pub(crate) micro_batch: usize,
}

impl Batch {
    /// There is at least one item.
    pub(super) fn collate(
        items: Vec<Item>,
        outputs: &[(String, Box<dyn Maker>)],
        mut ready: Option<Ready>,
        place: Place,
    ) -> Result<Self> {
        let mut fields = Vec::new();
        for (number, (name, maker)) in outputs.iter().enumerate() {
            let values: Vec<&Value> = items.iter().map(|item| &item.values[number]).collect();
            let entries = match ready.take_if(|ready| ready.output == number) {
                Some(Ready { padded, lengths, .. }) => vec![("", padded.into()), ("_lengths", lengths.into())],
                None => maker.collate(&values)?,
            };
            fields.extend(entries.into_iter().map(|(end, value)| (format!("{name}{end}"), value)));
        }
        Ok(Self {
            is_filler: vec![false; items.len()],
            id: items.into_iter().map(|item| item.id).collect(),
            step: place.step,
            micro_batch: place.micro_batch,
            fields,
        })
    }

    /// An output, or its `NAME_lengths`. A `column` is a [`Value::List`], and the others are tensors.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// The same, for one that is a tensor.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.get(name).and_then(Value::as_tensor).ok_or_else(|| {
            let tensors = self.fields.iter().filter(|(_, value)| value.as_tensor().is_some());
            let nearest = suggest(name, tensors.map(|(known, _)| known.as_str()));
            Error::invalid(format!("the batch has no tensor {name:?}{nearest}"))
        })
    }

    /// All the outputs and their lengths, by name.
    pub fn into_fields(self) -> Vec<(String, Value)> {
        self.fields
    }
}
