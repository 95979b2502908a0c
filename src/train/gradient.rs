//! One parameter's gradient.

use crate::tensor::{TensorMut, TensorRef};

/// One parameter's gradient on this rank, or the room for it.
#[derive(Debug)]
pub struct Gradient<'a> {
    pub(super) tensor: TensorMut<'a>,
    pub(super) present: bool,
}

impl<'a> Gradient<'a> {
    /// A gradient that this rank computed.
    pub fn new(tensor: TensorMut<'a>) -> Self {
        Self { tensor, present: true }
    }

    /// For a parameter that took no part here. It counts as zeros, whatever `room` holds.
    pub fn absent(room: TensorMut<'a>) -> Self {
        Self { tensor: room, present: false }
    }

    /// After [`GradientSync::average`](super::GradientSync::average), whether any rank had this gradient. If none did, it holds zeros, and an
    /// optimizer should pass over its parameter as it would on one rank.
    pub fn is_present(&self) -> bool {
        self.present
    }

    pub(super) fn values(&self) -> Option<TensorRef<'_>> {
        self.present.then(|| TensorRef::from(&self.tensor))
    }
}
