//! Which rows an epoch draws when corpora have shares.
//!
//! A corpus is gone through pass after pass, and an epoch takes up where the last left off. Its draws are dealt among
//! its bands so that all of them end a pass together. So no row comes again before every other has come.

use std::collections::BinaryHeap;
use std::ops::Range;

use super::bands::{Bands, Part};
use crate::error::{Error, Result};

/// Shares become whole numbers, of which this is the greatest. That also hides the last bits of a platform's `powf`.
const HEAVIEST: f64 = (1u64 << 40) as f64;

/// What an epoch takes from one part.
#[derive(Clone, Debug)]
pub(super) struct Draws {
    pub(super) corpus: u64,
    pub(super) part: Part,
    pub(super) pass: u64,
    /// Counted from the start of that pass, and on through later ones; never empty.
    pub(super) turns: Range<u64>,
}

/// The draws of `epoch`, by band and then by corpus. They are as many as the kept rows.
pub(super) fn draws(bands: &Bands, shares: &[f64], epoch: u64) -> Result<Vec<Draws>> {
    if shares.len() != bands.parts.len() {
        return Err(Error::mismatch("the number of weights", bands.parts.len(), shares.len()));
    }
    let kept = bands.places();
    let mut all = Vec::new();
    for (corpus, quota) in quotas(shares, &kept)?.into_iter().enumerate().filter(|&(_, quota)| quota > 0) {
        let (parts, kept) = (&bands.parts[corpus], u128::from(kept[corpus]));
        let before = u128::from(epoch) * u128::from(quota);
        let (pass, first) = ((before / kept) as u64, (before % kept) as u64);
        let mut dealt = Vec::new();
        deal(first..first + quota, &edges(parts.iter().map(len)), &mut dealt);
        for (part, turns) in parts.iter().zip(dealt).filter(|(_, turns)| !turns.is_empty()) {
            all.push(Draws { corpus: corpus as u64, part: part.clone(), pass, turns });
        }
    }
    all.sort_by_key(|draws| draws.part.band);
    Ok(all)
}

fn len(part: &Part) -> u64 {
    (part.places.end - part.places.start).into()
}

/// Shares out as many draws as there are kept rows.
fn quotas(shares: &[f64], kept: &[u64]) -> Result<Vec<u64>> {
    if let Some(share) = shares.iter().find(|share| !(0.0..f64::INFINITY).contains(*share)) {
        return Err(Error::invalid(format!("a weight must be finite and not negative, and one is {share}")));
    }
    let rows: u64 = kept.iter().sum();
    if rows == 0 {
        return Ok(Vec::new());
    }
    let shares: Vec<f64> = shares.iter().zip(kept).map(|(&share, &kept)| if kept > 0 { share } else { 0.0 }).collect();
    let heaviest = shares.iter().copied().fold(0.0, f64::max);
    if heaviest == 0.0 {
        return Err(Error::invalid("every corpus that has rows has a weight of 0"));
    }
    let weights: Vec<u128> = shares.iter().map(|share| (share / heaviest * HEAVIEST).round() as u128).collect();
    let (total, mut weight_so_far, mut given) = (weights.iter().sum::<u128>(), 0, 0);
    let mut quotas = Vec::new();
    for weight in weights {
        weight_so_far += weight;
        let due = ((u128::from(rows) * weight_so_far + total / 2) / total) as u64;
        quotas.push(due - given);
        given = due;
    }
    // A light corpus would never be seen, so it gets a draw from the one that has most, which has two at least.
    let mut richest: BinaryHeap<(u64, usize)> = quotas.iter().copied().zip(0..).collect();
    for (corpus, &share) in shares.iter().enumerate() {
        if share > 0.0
            && quotas[corpus] == 0
            && let Some(mut giver) = richest.peek_mut()
        {
            giver.0 -= 1;
            (quotas[giver.1], quotas[corpus]) = (giver.0, 1);
        }
    }
    Ok(quotas)
}

/// Where things of these sizes start when laid end to end, and where the last ends.
pub(super) fn edges(sizes: impl Iterator<Item = u64>) -> Vec<u64> {
    let ends = sizes.scan(0, |end, size| {
        *end += size;
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

/// Cuts two or more piles into two sets.
fn halves(edges: &[u64]) -> (&[u64], &[u64]) {
    (&edges[..=edges.len() / 2], &edges[edges.len() / 2..])
}

/// How many of the first `turns` go to the first half of the piles. Neither half ever loses one to a later turn,
/// which rounding each pile's own share would not ensure.
fn first_half(turns: u64, edges: &[u64]) -> u64 {
    let [half, all] = [edges.len() / 2, edges.len() - 1].map(|edge| u128::from(edges[edge] - edges[0]));
    ((u128::from(turns) * half + all / 2) / all) as u64
}

/// Deals `turns` among piles in proportion to their sizes, and lists each pile's own turns.
fn deal(turns: Range<u64>, edges: &[u64], dealt: &mut Vec<Range<u64>>) {
    if edges.len() <= 2 {
        dealt.push(turns);
        return;
    }
    let (start, end) = (first_half(turns.start, edges), first_half(turns.end, edges));
    let (first, second) = halves(edges);
    deal(start..end, first, dealt);
    deal(turns.start - start..turns.end - end, second, dealt);
}

/// The place that comes at `turn` when piles are evenly interleaved, each in its own order.
pub(super) fn interleaved(mut turn: u64, mut edges: &[u64]) -> u64 {
    while edges.len() > 2 {
        let (before, (first, second)) = (first_half(turn, edges), halves(edges));
        (turn, edges) = if first_half(turn + 1, edges) > before { (before, first) } else { (turn - before, second) };
    }
    edges[0] + turn
}
