//! AudioCraft's batch cache: `EEEEE/IIIIII.zip`, a file for each step, with a `torch.save` entry for each item.

mod batch_file;
mod column;
mod epoch;
mod loader;
mod verify;
mod writer;

pub(crate) use self::batch_file::{BatchFile, BatchFileWriter, DEFAULT_RETRY, EncodedItem, retry};
pub use self::column::Column;
pub(crate) use self::epoch::{EpochFolder, Origin};
pub use self::loader::{CacheOptions, CachedBatch, CachedBatchLoader, CachedBatches};
pub(crate) use self::verify::{Verification, verify};
pub use self::writer::CachedBatchWriter;
