//! What a rank's mean is a mean of.

use crate::comm::Group;
use crate::error::{Error, Result};

pub(crate) fn check_weight(weight: f64) -> Result<()> {
    if weight >= 0.0 && weight.is_finite() {
        return Ok(());
    }
    Err(Error::mismatch("the weight", "a finite number from 0 up", weight))
}

/// `weight` over `total`, or 0 for a rank that does not count.
pub fn share(weight: f64, total: f64) -> f64 {
    if weight > 0.0 { weight / total } else { 0.0 }
}

/// The factor for this rank's loss that turns a plain mean of the ranks' gradients into their mean by `weight`.
pub fn loss_scale(group: &Group, weight: Result<f64>) -> Result<f64> {
    let own = weight.and_then(|weight| check_weight(weight).map(|()| weight));
    let (_, weights) = group.compare_notes("scaling the loss", own)?;
    Ok(share(weights[group.rank()] * group.size() as f64, weights.iter().sum()))
}
