//! The batch sampler. Settings and states cross as JSON.

use pyo3::prelude::*;
use rankwise::sampler::{self, Batch, Settings};
use rankwise::{BatchSampler, Group};

use crate::call::{call, invalid, raise};

/// It is never borrowed while the GIL is released, so any thread may ask for a state.
#[pyclass(module = "rankwise._native")]
pub(crate) struct Sampler(BatchSampler);

#[pyclass(module = "rankwise._native")]
pub(crate) struct SamplerPass(sampler::Pass);

fn pair(batch: Batch) -> (Vec<usize>, bool) {
    (batch.indices, batch.is_filler)
}

#[pymethods]
impl Sampler {
    /// `lengths` holds little-endian 32-bit numbers.
    #[new]
    fn new(py: Python, lengths: &[u8], settings: &str) -> PyResult<Self> {
        let settings: Settings = serde_json::from_str(settings).map_err(invalid)?;
        let lengths: Vec<u32> = lengths.as_chunks::<4>().0.iter().copied().map(u32::from_le_bytes).collect();
        call(py, || BatchSampler::new(&lengths, &settings, &Group::detached(0, 1)?)).map(Self)
    }

    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    fn take_place(&mut self, rank: usize, size: usize) -> PyResult<()> {
        self.0.take_place(rank, size).map_err(raise)
    }

    fn steps(&self, rank: usize, size: usize) -> PyResult<usize> {
        let mut placed = self.0.clone();
        placed.take_place(rank, size).map_err(raise)?;
        Ok(placed.len())
    }

    fn begin(this: &Bound<Self>) -> PyResult<SamplerPass> {
        let pass = this.try_borrow_mut()?.0.begin();
        // This logs its warning.
        call(this.py(), || Ok(SamplerPass(pass)))
    }

    fn deliver(&mut self, mut pass: PyRefMut<SamplerPass>) -> Option<(Vec<usize>, bool)> {
        self.0.deliver(&mut pass.0).map(pair)
    }

    fn epoch(&self) -> u64 {
        self.0.epoch()
    }

    fn set_epoch(&mut self, epoch: u64) {
        self.0.set_epoch(epoch);
    }

    fn state(&self) -> PyResult<String> {
        serde_json::to_string(&self.0.state()).map_err(invalid)
    }

    fn restore(&mut self, state: &str) -> PyResult<()> {
        let state =
            serde_json::from_str(state).map_err(|cause| invalid(format!("this is not a sampler's state: {cause}")))?;
        self.0.restore(&state).map_err(raise)
    }

    fn cursor(&self) -> PyResult<String> {
        serde_json::to_string(&self.0.cursor()).map_err(invalid)
    }

    fn seek(&mut self, cursor: &str) -> PyResult<()> {
        serde_json::from_str(cursor).map(|cursor| self.0.seek(cursor)).map_err(invalid)
    }

    fn agreement(&self) -> Vec<(&'static str, String)> {
        self.0.agreement()
    }
}

#[pymethods]
impl SamplerPass {
    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    /// The next batch, which no sampler counts.
    fn read_ahead(&mut self) -> Option<(Vec<usize>, bool)> {
        self.0.next().map(pair)
    }
}
