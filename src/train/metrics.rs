//! Metrics over all ranks.

use std::collections::BTreeMap;

use super::weights::check_weight;
use crate::comm::Group;
use crate::error::{Error, Result};

/// Each metric's mean over the ranks that have it, weighted by their `weight`s and summed in `f64`.
///
/// Metrics are matched by name. A rank with weight 0 does not count, whatever its values; a metric that only such
/// ranks have is NaN.
///
/// ```
/// let means = rankwise::run_threads(2, |group| {
///     let (loss, rows) = [(1.0, 3.0), (5.0, 1.0)][group.rank()];
///     Ok(rankwise::train::average_metrics(group, [("loss", loss)], rows)?)
/// })?;
/// assert_eq!(means[0]["loss"], 2.0);
/// # Ok::<(), rankwise::Error>(())
/// ```
pub fn average_metrics(
    group: &Group,
    metrics: impl IntoIterator<Item = (impl Into<String>, f64)>,
    weight: f64,
) -> Result<BTreeMap<String, f64>> {
    let (mut own, mut checked) = ((weight, BTreeMap::<String, f64>::new()), check_weight(weight));
    for (name, value) in metrics {
        let name = name.into();
        if own.1.insert(name.clone(), value).is_some() {
            checked = Err(Error::invalid(format!("two metrics are named {name:?}")));
        }
    }
    let mut sums = BTreeMap::<String, (f64, f64)>::new();
    for (weight, metrics) in group.all_gather_as("average_metrics", checked.map(|()| &own))? {
        for (name, value) in metrics {
            let (sum, total) = sums.entry(name).or_default();
            if weight > 0.0 {
                (*sum, *total) = (*sum + weight * value, *total + weight);
            }
        }
    }
    Ok(sums.into_iter().map(|(name, (sum, total))| (name, sum / total)).collect())
}
