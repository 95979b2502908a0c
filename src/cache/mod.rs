//! AudioCraft's caches, on its own files: batches, written once and replayed; and embeddings, computed once a file.

mod batch_file;
mod column;
mod embedding;
mod epoch;
pub(crate) mod last_epoch;
mod loader;
mod writer;

pub(crate) use self::batch_file::{BatchFile, BatchFileWriter, DEFAULT_RETRY, EncodedItem, retry};
pub use self::column::Column;
pub(crate) use self::embedding::read_embedding;
pub use self::embedding::{EmbeddingCache, EmbeddingKey, EmbeddingOptions};
pub(crate) use self::epoch::{EpochFolder, Origin};
pub use self::loader::{CachedBatch, CachedBatchLoader, CachedBatches, ReplayOptions};
pub use self::writer::CachedBatchWriter;
