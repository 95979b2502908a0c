//! The speech loader. Recipes, states and vocabularies cross as JSON.

use std::path::PathBuf;

use pyo3::prelude::*;
use rankwise::Tensor;
use rankwise::binding::{self, Front};
use rankwise::speech::{self, Recipe, SeqsBatch};

use crate::call::{call, invalid, raise};
use crate::front::{Cursor, Held, Observer, not_a_state};
use crate::group::Group;
use crate::tensor::{dtype_from, to_torch};

#[pyfunction]
pub(crate) fn read_recipe(py: Python, path: PathBuf, section: &str) -> PyResult<String> {
    serde_json::to_string(&call(py, || Recipe::load(path, section))?).map_err(invalid)
}

#[pyfunction]
pub(crate) fn empty_recipe() -> PyResult<String> {
    serde_json::to_string(&Recipe::default()).map_err(invalid)
}

#[pyclass(module = "rankwise._native")]
pub(crate) struct SpeechLoader(Held<speech::SpeechLoader>);

type Half<'py> = Vec<Option<Bound<'py, PyAny>>>;
type Batch<'py> = (Half<'py>, Option<Half<'py>>, Vec<String>, Bound<'py, PyAny>, u64, usize);

fn half(py: Python<'_>, half: SeqsBatch) -> PyResult<Half<'_>> {
    let SeqsBatch { src_tokens, src_lengths, target_tokens, prev_output_tokens, target_lengths, prefix_tokens, .. } =
        half;
    let tensors = [src_tokens, src_lengths]
        .into_iter()
        .chain([target_tokens, prev_output_tokens, target_lengths, prefix_tokens].map(Some));
    tensors.map(|tensor| tensor.map(|tensor| to_torch(py, tensor)).transpose()).collect()
}

impl SpeechLoader {
    fn inner(&mut self) -> &mut speech::SpeechLoader {
        self.0.get()
    }

    fn call<T: Send>(
        &mut self,
        py: Python,
        work: impl FnOnce(&mut speech::SpeechLoader) -> rankwise::Result<T> + Send,
    ) -> PyResult<T> {
        call(py, || work(self.inner()))
    }
}

#[pymethods]
impl SpeechLoader {
    #[new]
    fn new(recipe: &str, group: &Group, dtype: &Bound<PyAny>) -> PyResult<Self> {
        let (py, dtype) = (dtype.py(), dtype_from(dtype)?);
        let recipe: Recipe =
            serde_json::from_str(recipe).map_err(|cause| invalid(format!("the configuration: {cause}")))?;
        call(py, || speech::SpeechLoader::new(&recipe, &group.0, dtype)).map(Held::new).map(Self)
    }

    fn next<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Batch<'py>>> {
        let Some(batch) = self.call(py, speech::SpeechLoader::next_batch)? else { return Ok(None) };
        let is_filler = to_torch(py, Tensor::from_vec(batch.is_filler, &[batch.row_ids.len()]).map_err(raise)?)?;
        let (speech, units) =
            (half(py, batch.speech_to_text)?, batch.text_to_units.map(|units| half(py, units)).transpose()?);
        Ok(Some((speech, units, batch.row_ids, is_filler, batch.step, batch.micro_batch)))
    }

    fn stop_threads(&mut self, py: Python) {
        py.detach(|| self.inner().stop_threads());
    }

    fn cursor(&mut self) -> Cursor {
        Cursor(self.inner().cursor())
    }

    fn seek(&mut self, py: Python, cursor: &Cursor) {
        py.detach(|| self.inner().seek(cursor.0));
    }

    fn reset(&mut self, py: Python) {
        py.detach(|| self.inner().reset());
    }

    fn set_epoch(&mut self, py: Python, epoch: u64) -> PyResult<()> {
        self.call(py, |loader| loader.set_epoch(epoch))
    }

    fn epoch(&mut self) -> u64 {
        self.inner().epoch()
    }

    fn steps(&mut self, py: Python) -> u64 {
        py.detach(|| self.inner().steps())
    }

    fn state(&mut self) -> PyResult<String> {
        serde_json::to_string(&self.inner().state().map_err(raise)?).map_err(invalid)
    }

    fn restore(&mut self, py: Python, state: &str, strict: bool) -> PyResult<()> {
        let state = serde_json::from_str(state).map_err(not_a_state)?;
        self.call(py, |loader| if strict { loader.restore(&state) } else { loader.restore_next_epoch(&state) })
    }

    fn agreement(&mut self) -> Vec<(String, String)> {
        self.inner().agreement()
    }

    fn observer(&mut self) -> Observer {
        Observer(self.inner().observer())
    }

    fn vocabularies(&mut self) -> PyResult<String> {
        let loader = self.inner();
        serde_json::to_string(&(loader.text_vocabulary(), loader.unit_vocabulary())).map_err(invalid)
    }

    fn manifest_paths(&mut self) -> Vec<PathBuf> {
        binding::manifest_paths(self.inner())
    }

    fn encode_text(&mut self, text: &str) -> PyResult<Vec<i64>> {
        binding::encode_text(self.inner(), text).map_err(raise)
    }
}
