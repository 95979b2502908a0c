//! What ranks keep of their results: DensePose's record stores, and Retro's blocks.

#[cfg(feature = "hdf5")]
pub mod blocks;
pub(crate) mod records;

pub(crate) use self::records::SIDE_FILE_SUFFIX;
pub use self::records::{RankStores, Record, RecordStore, Schema, storage_gather};
