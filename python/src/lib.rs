//! `rankwise._native`: the core, for the package's Python modules. Each file here mirrors a part of the core.

mod blocks;
mod cache;
mod call;
mod dlpack;
mod exit;
mod front;
mod group;
mod loader;
mod meeting;
mod sample;
mod sampler;
mod schedule;
mod speech;
mod storage;
mod tensor;
mod value;
mod wire;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::blocks::{block_ranges, fill_blocks, index_dir, list_blocks, merge, merge_blocks, merge_to_npy};
    #[pymodule_export]
    use crate::cache::{BatchLoader, BatchWriter, Embeddings, first_epoch};
    #[pymodule_export]
    use crate::exit::finish_at_exit;
    #[pymodule_export]
    use crate::front::{Cursor, Observer};
    #[pymodule_export]
    use crate::group::{Group, default_deadline, launch, run_command};
    #[pymodule_export]
    use crate::loader::{Loader, check_settings, read_settings};
    #[pymodule_export]
    use crate::meeting::{Meeting, meeting};
    #[pymodule_export]
    use crate::sample::{GpuSampler, hash_trick, sample, vae_sample};
    #[pymodule_export]
    use crate::sampler::{Sampler, SamplerPass};
    #[pymodule_export]
    use crate::schedule::Schedule;
    #[pymodule_export]
    use crate::speech::{SpeechLoader, empty_recipe, read_recipe};
    #[pymodule_export]
    use crate::storage::{FileStore, Schema};
    #[pymodule_export]
    use crate::tensor::model_hash;
    #[pymodule_export]
    use crate::value::{load, save};
    #[pymodule_export]
    use crate::wire::is_in_collective;

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        crate::call::collect_warnings();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
