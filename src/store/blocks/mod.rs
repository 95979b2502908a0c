//! Retro's blocks: `START-END.hdf5`, each with the embeddings of those rows. Writing them, and merging them.

mod hdf5;
mod job;
mod layout;
mod merge;

pub(crate) use self::hdf5::BlockReader;
pub use self::job::BlockSet;
pub(crate) use self::layout::range_faults;
pub use self::layout::{Block, added_codes_dir, block_groups, block_ranges, index_dir, list_blocks, training_data_dir};
pub(crate) use self::merge::{Merge, merge_some};
pub use self::merge::{MergeOptions, merge, merge_to_npy};
