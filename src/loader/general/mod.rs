//! The general front: [`Loader`], and how its settings become a job.

mod blueprint;
mod loader;
mod plan;
mod rules;
mod settings;
mod state;

pub use self::loader::{Batches, Loader};
pub use self::settings::{Channels, Settings};
pub use self::state::State;
