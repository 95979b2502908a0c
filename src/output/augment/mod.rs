//! Crops and augmentation: their settings, their draws and their arithmetic. One file for each transform.
//!
//! Each transform draws from a stream of its own for each pick of a row. Caches hold the results, so a change to a
//! stream's name or to the order of its draws needs a new `VERSION`.

mod gain;
mod masks;
mod noise;
mod range;
mod settings;
mod transforms;
mod warp;

pub(crate) use self::gain::amplify;
pub use self::masks::SpecAugment;
pub use self::noise::Noise;
pub(crate) use self::noise::mix;
pub use self::settings::{Augment, Crops};
pub(crate) use self::transforms::Transforms;
