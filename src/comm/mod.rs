//! Ranks and collectives.
//!
//! [`Group`] holds all the logic, over a small [`transport::Transport`] that only moves bytes. Every collective
//! starts by exchanging a fixed-size header, so ranks learn of a failure or a disagreement before any of them
//! commits to a transfer that the others would not match.

mod collectives;
mod exchange;
mod folder;
pub(crate) mod foreign;
#[cfg(feature = "cuda")]
mod gpu;
mod group;
mod header;
pub(crate) mod launch;
#[cfg(feature = "mpi")]
mod mpi;
mod placement;
mod reduce;
pub(crate) mod roll_call;
mod run;
mod split;
mod status;
mod supervise;
mod threads;
mod transport;

pub(crate) use self::exchange::Exchange;
#[cfg(feature = "cuda")]
pub use self::gpu::GpuGroup;
#[cfg(feature = "cuda")]
pub(crate) use self::gpu::{CollectiveCheck, check_collectives};
pub use self::group::Group;
pub(crate) use self::placement::{Launch, own_cores};
pub(crate) use self::reduce::RING_CHUNK;
pub use self::reduce::{Number, Reduce};
pub(crate) use self::run::run_on;
pub use self::run::{run, run_threads};
pub(crate) use self::status::Status;
