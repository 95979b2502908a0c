//! One stream of rows from several sources.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::order::{Order, Shuffle};
use super::{Lengths, RowRef};

/// Rows that are kept, with their lengths.
pub(super) type Rows = Box<dyn Iterator<Item = (RowRef, u32)> + Send + Sync>;

#[derive(Clone, Debug)]
pub(crate) enum Mixing {
    /// A row from each source in turn; short ones start again until the longest ends.
    RoundRobin,
    /// The same, but a source that ends is left out.
    Once,
    /// So many rows from each source an epoch, evenly interleaved. A source goes on where the last epoch left it.
    Quotas(Vec<Quota>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Quota {
    pub(crate) per_epoch: u64,
    /// Rows that the source keeps.
    pub(crate) kept: u64,
}

/// Shares out an epoch as long as all `kept` rows, in proportion to `weights`. `None` if no weighted source has rows.
pub(crate) fn quotas(weights: &[f64], kept: &[u64]) -> Option<Vec<Quota>> {
    let weights: Vec<f64> =
        weights.iter().zip(kept).map(|(&weight, &kept)| if kept > 0 { weight } else { 0.0 }).collect();
    let heaviest = weights.iter().copied().reduce(f64::max).filter(|&weight| weight > 0.0)?;
    let (rows, total) = (kept.iter().sum::<u64>() as f64, weights.iter().map(|weight| weight / heaviest).sum::<f64>());
    let quota = |(&weight, &kept): (&f64, &u64)| Quota {
        // At least one, or a light source would never be seen in any epoch.
        per_epoch: ((rows * (weight / heaviest) / total).round() as u64).max((weight > 0.0).into()),
        kept,
    };
    Some(weights.iter().zip(kept).map(quota).collect())
}

impl Mixing {
    pub(super) fn rows(&self, lengths: Arc<dyn Lengths>, shuffle: Shuffle, epoch: u64) -> Rows {
        match self {
            Self::RoundRobin => in_turns(lengths, shuffle, epoch, true),
            Self::Once => in_turns(lengths, shuffle, epoch, false),
            Self::Quotas(quotas) => by_quotas(lengths, shuffle, epoch, quotas.clone()),
        }
    }
}

/// Rows that are left out still take their turn, as they do upstream, where filtering follows mixing.
fn in_turns(lengths: Arc<dyn Lengths>, shuffle: Shuffle, epoch: u64, repeat: bool) -> Rows {
    let rows = lengths.rows();
    let longest = rows.iter().copied().max().unwrap_or(0);
    let source = |(source, rows)| {
        (source as u32, if repeat { longest } else { rows }, Order::new(shuffle, epoch, source, 0, rows))
    };
    let mut sources: Vec<_> = rows.into_iter().enumerate().filter(|&(_, rows)| rows > 0).map(source).collect();
    let (mut round, mut turn) = (0, 0);
    Box::new(std::iter::from_fn(move || {
        loop {
            if turn == sources.len() && turn > 0 {
                (round, turn) = (round + 1, 0);
                sources.retain(|&(_, rounds, _)| rounds > round);
            }
            let (source, _, order) = sources.get_mut(turn)?;
            turn += 1;
            let row = RowRef { source: *source, row: order.next_row(&*lengths) };
            if let Some(length) = lengths.length(row) {
                return Some((row, length));
            }
        }
    }))
}

fn by_quotas(lengths: Arc<dyn Lengths>, shuffle: Shuffle, epoch: u64, quotas: Vec<Quota>) -> Rows {
    let rows = lengths.rows();
    let next_kept = move |source: usize, order: &mut Order| loop {
        let row = RowRef { source: source as u32, row: order.next_row(&*lengths) };
        if let Some(length) = lengths.length(row) {
            return (row, length);
        }
    };
    // Draw `taken` of a source is due at (taken + ½) / quota of the way through the epoch.
    let due = |taken: u64, quota: &Quota| (u128::from(2 * taken + 1) << 63) / u128::from(quota.per_epoch);
    let (mut orders, mut queue) = (Vec::new(), BinaryHeap::new());
    for (source, quota) in quotas.iter().enumerate() {
        let (used, kept) = (u128::from(epoch - 1) * u128::from(quota.per_epoch), u128::from(quota.kept.max(1)));
        // Passes run across epochs, so the epoch is no part of their order.
        let mut order = Order::new(shuffle, 0, source, (used / kept) as u64, rows[source]);
        for _ in 0..used % kept {
            next_kept(source, &mut order);
        }
        orders.push(order);
        queue.extend((quota.per_epoch > 0).then(|| Reverse((due(0, quota), source, 1))));
    }
    Box::new(std::iter::from_fn(move || {
        let Reverse((_, source, taken)) = queue.pop()?;
        if taken < quotas[source].per_epoch {
            queue.push(Reverse((due(taken, &quotas[source]), source, taken + 1)));
        }
        Some(next_kept(source, &mut orders[source]))
    }))
}
