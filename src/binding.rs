//! What the Python package needs beyond the public API. It is no part of that API, and changes with the package.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use bytes::Bytes;

pub use crate::cache::last_epoch::finish_last_epoch;
pub use crate::comm::foreign::{Transfer, Wire, connect, default_deadline};
pub use crate::comm::launch::Meeting;
pub use crate::comm::roll_call::Roll;
use crate::comm::{Group, Launch};
pub use crate::error::send_warnings_to;
use crate::error::{Error, Result};
pub use crate::interrupt::interruptible;
pub use crate::loader::engine::{Cursor, Observer};
use crate::loader::{Batch, Loader, Settings};
#[cfg(feature = "cuda")]
pub use crate::sample::cuda::GpuCall;
use crate::speech::SpeechLoader;
pub use crate::store::records::gather::send_buffer;
use crate::store::{Record, RecordStore, Schema};
use crate::tensor::{DType, Strided, Tensor, TensorRef};
pub use crate::train::buckets::{Bucket, Role, Slot};
pub use crate::train::replicas::ModelHasher;
pub use crate::train::schedule::{Finish, Schedule, Task};
pub use crate::train::weights::{loss_scale, share};

/// An [`Error::Invalid`].
pub fn invalid(cause: impl Display) -> Error {
    Error::invalid(cause)
}

/// An [`Error::Other`].
pub fn other(cause: impl Display) -> Error {
    Error::other(cause)
}

/// The launcher's name, and this process's rank, rank count and local rank; `None` unless it is one of several.
pub fn launch() -> Result<Option<(&'static str, usize, usize, usize)>> {
    Ok(Launch::detect()?.map(|launch| (launch.launcher, launch.rank, launch.size, launch.local_rank)))
}

/// A rank that cannot reach the others, for the reason given.
pub fn detached(rank: usize, size: usize, cause: &str) -> Result<Group> {
    Group::detached_because(rank, size, cause)
}

/// A tensor over memory that `owner` keeps alive.
pub fn tensor_over(dtype: DType, shape: Vec<usize>, owner: impl AsRef<[u8]> + Send + 'static) -> Result<Tensor> {
    Tensor::from_shared(dtype, shape, Bytes::from_owner(owner))
}

/// A copy in C order of a view that starts where `source` does. Its `strides` count elements.
pub fn compact_copy(dtype: DType, shape: Vec<usize>, strides: &[usize], source: &[u8]) -> Result<Tensor> {
    match Strided::new(dtype, &shape, strides) {
        Some(view) if strides.len() == shape.len() && view.span() <= source.len() => {
            Tensor::build(dtype, shape, |out| view.copy(out, source))
        }
        _ => Err(Error::invalid(format!("sizes {shape:?} and strides {strides:?} do not fit their memory"))),
    }
}

/// Gives every rank `root`'s bytes, or its failure to make them.
pub fn broadcast(group: &Group, operation: &str, own: Result<Vec<u8>>, root: usize) -> Result<Vec<u8>> {
    group.broadcast_as(operation, own, root)
}

/// Gives `root`, or else every rank, all ranks' bytes; or any rank's failure to make them.
pub fn gather(group: &Group, operation: &str, own: Result<&[u8]>, root: Option<usize>) -> Result<Option<Vec<Vec<u8>>>> {
    match root {
        Some(root) => group.gather_bytes_as(operation, own, root),
        None => group.all_gather_bytes_as(operation, own).map(Some),
    }
}

/// Fails unless `root` is one of the ranks.
pub fn check_root(group: &Group, root: usize) -> Result<()> {
    group.check_root(root)
}

/// Fails on every rank unless all have the same `value`.
pub fn expect_same(group: &Group, what: &str, value: &str) -> Result<()> {
    group.expect_same(what, value)
}

/// Checks a whole record, and returns its fields' bytes in the order stored.
pub fn encode_record<'a>(schema: &Schema, record: &'a BTreeMap<String, Tensor>) -> Result<Vec<&'a [u8]>> {
    schema.encode(record.iter().map(|(name, tensor)| (name, TensorRef::from(tensor))))
}

/// `record` is one record's bytes.
pub fn decode_record(schema: &Schema, record: &Tensor) -> Result<Record> {
    if record.as_bytes().len() != schema.record_bytes() {
        return Err(Error::mismatch("a record's bytes", schema.record_bytes(), record.as_bytes().len()));
    }
    schema.decode(record.shared_bytes())
}

/// A store's file; for one that was sent, the folder of the nameless file that holds it.
pub fn store_path(store: &RecordStore) -> Option<PathBuf> {
    store.path()
}

/// The first epoch that a batch cache has a folder for.
pub fn first_epoch(cache: &Path) -> Result<Option<u64>> {
    Ok(crate::cache::EpochFolder::epochs(cache)?.first().copied())
}

/// Settings from Python's keywords, checked with no file opened. Paths are made absolute.
pub fn check_settings(json: &str) -> Result<Settings> {
    Settings::from_json(json)
}

/// Goes to the epoch's start, unless a state has just been restored.
pub fn begin_epoch(loader: &mut Loader) {
    loader.begin_epoch();
}

/// `None` comes once after an epoch's last batch, with which the epoch has moved on.
pub fn next_batch(loader: &mut Loader) -> Result<Option<Batch>> {
    loader.next_batch()
}

/// Counts the next batch as delivered, where another process has made it.
pub fn count_batch(loader: &mut Loader) {
    loader.count_batch();
}

/// What both loaders can do.
pub trait Front {
    /// They start again with the next batch.
    fn stop_threads(&mut self);

    /// Where it stands.
    fn cursor(&self) -> Cursor;

    /// Goes to where it once stood, with no collective.
    fn seek(&mut self, cursor: Cursor);

    /// Names and digests that are equal on ranks which follow one plan.
    fn agreement(&self) -> Vec<(String, String)>;

    /// Its counts, which can be read while it is busy.
    fn observer(&self) -> Observer;
}

macro_rules! fronts {
    ($($front:ty: $seek:expr),*) => {$(
        impl Front for $front {
            fn stop_threads(&mut self) {
                self.engine.stop_threads();
            }

            fn cursor(&self) -> Cursor {
                self.engine.cursor()
            }

            fn seek(&mut self, cursor: Cursor) {
                $seek(self, cursor);
            }

            fn agreement(&self) -> Vec<(String, String)> {
                self.engine.agreement()
            }

            fn observer(&self) -> Observer {
                self.engine.observer.clone()
            }
        }
    )*};
}

fronts!(Loader: |loader: &mut Loader, cursor| loader.engine.seek(cursor), SpeechLoader: SpeechLoader::seek);

/// The loader's manifests.
pub fn manifest_paths(loader: &SpeechLoader) -> Vec<PathBuf> {
    loader.manifest_paths()
}

/// The ids of `text` and then eos, with no prefix.
pub fn encode_text(loader: &SpeechLoader, text: &str) -> Result<Vec<i64>> {
    loader.encode_text(text)
}

/// Queues a sampler's call on a GPU.
///
/// # Safety
///
/// As for [`GpuSampler::sample`](crate::sample::GpuSampler::sample), with the input's rows where their stride puts them.
#[cfg(feature = "cuda")]
pub unsafe fn sample_on_gpu(
    gpu: &crate::sample::GpuSampler,
    sampler: &crate::sample::Sampler,
    randomness: &crate::sample::Randomness,
    call: GpuCall,
) -> Result<()> {
    // SAFETY: the caller vouches for it all.
    unsafe { gpu.queue(sampler, randomness, call) }
}

/// Merges these blocks, which need not be a whole set.
#[cfg(feature = "hdf5")]
pub fn merge_blocks(paths: Vec<PathBuf>, load_fraction: f64) -> Result<ndarray::Array2<f32>> {
    crate::store::blocks::merge_some(paths, load_fraction)
}

/// Runs the `rankwise` command on `group`, and says whether it succeeded.
#[cfg(feature = "cli")]
pub fn run_command(arguments: Vec<std::ffi::OsString>, group: &Group) -> bool {
    crate::cli::main_on(arguments, group)
}
