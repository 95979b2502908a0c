//! Random numbers: Philox streams, torch's CPU generator, and the row orders that AudioCraft draws from it.

mod philox;
mod rows;
mod scope;
mod torch;

pub use self::philox::Stream;
pub(crate) use self::philox::{halves, philox};
pub use self::rows::{evaluation_order, hash_trick, random_subset, training_order};
pub use self::scope::{manual_seed, with_generator, with_rank_rng};
pub use self::torch::Generator;
