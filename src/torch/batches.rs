//! A loader's batches as tch tensors, sent to their device a step ahead.

use tch::Device;

use super::convert::to_tch;
use crate::error::Result;
use crate::speech::{SpeechBatch, SpeechLoader};

/// The rest of a loader's epoch, on a device. It ends after an error.
///
/// While a batch is in use, the next is already on its way from pinned memory. That one does not count as delivered:
/// the loader's cursor stays right, and dropping this loses no batch.
#[derive(Debug)]
pub struct DeviceBatches<'a> {
    loader: &'a mut SpeechLoader,
    device: Device,
    ahead: Option<SpeechBatch<tch::Tensor>>,
    ended: bool,
}

impl<'a> DeviceBatches<'a> {
    /// From the loader's cursor on.
    pub fn new(loader: &'a mut SpeechLoader, device: Device) -> Self {
        Self { loader, device, ahead: None, ended: false }
    }

    /// The loader, for its [state](SpeechLoader::state).
    pub fn loader(&self) -> &SpeechLoader {
        self.loader
    }

    fn send_next(&mut self) -> Result<Option<SpeechBatch<tch::Tensor>>> {
        self.loader.peek().map(|batch| batch.try_map(|tensor| to_tch(tensor, self.device))).transpose()
    }

    fn next_batch(&mut self) -> Result<Option<SpeechBatch<tch::Tensor>>> {
        let batch = self.ahead.take().map_or_else(|| self.send_next(), |batch| Ok(Some(batch)))?;
        if self.loader.next_batch()?.is_some() {
            // A failure here is met again when that batch is due.
            self.ahead = self.send_next().unwrap_or_default();
        }
        Ok(batch)
    }
}

impl Iterator for DeviceBatches<'_> {
    type Item = Result<SpeechBatch<tch::Tensor>>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = if self.ended { None } else { self.next_batch().transpose() };
        self.ended = !matches!(batch, Some(Ok(_)));
        batch
    }
}
