//! The scalar rule: the specification that the other paths are compared with. It is plain, not fast.

use std::cmp::Reverse;

use super::fault::RowFault;
use super::rule::{FULL_SCALE, Settings, Softener, TRIES, exponent, key, mass, pick};

/// `bits` gives the random bits of a draw and an attempt.
pub(super) fn sample_row(
    values: &[f32],
    settings: &Settings,
    bits: impl Fn(usize, u32) -> u64,
    tokens: &mut [i64],
) -> Result<(), RowFault> {
    let keys: Vec<i32> = values.iter().map(|&value| key(value)).collect();
    let (least, most) = keys.iter().fold((i32::MAX, i32::MIN), |(least, most), &key| (least.min(key), most.max(key)));
    settings.check(least, most)?;
    let best = keys.iter().take_while(|&&key| key < most).count();
    if settings.is_greedy() {
        tokens.fill(best as i64);
        return Ok(());
    }
    if settings.distinct {
        return without_replacement(values.to_vec(), bits, tokens);
    }

    let threshold = *keys.clone().select_nth_unstable(keys.len().saturating_sub(settings.top_k as usize)).1;
    let weigh = |(&key, &value): (&i32, &f32)| match settings.temperature {
        _ if key < threshold => 0,
        Some(temperature) => mass(Softener::new(most, temperature).weight(key), Softener::TOP),
        None => mass(value, exponent(values[best])),
    };
    let masses: Vec<u64> = keys.iter().zip(values).map(weigh).collect();

    let kept = within_top_p(&keys, &masses, settings);
    for (number, token) in tokens.iter_mut().enumerate() {
        let accepted = (0..TRIES).map(|attempt| draw(&masses, bits(number, attempt))).find(|&token| kept[token] > 0);
        *token = accepted.unwrap_or_else(|| draw(&kept, bits(number, TRIES))) as i64;
    }
    Ok(())
}

/// The masses of the tokens that top-p keeps, and 0 for the others.
fn within_top_p(keys: &[i32], masses: &[u64], settings: &Settings) -> Vec<u64> {
    let total = masses.iter().sum();
    let limit = settings.limit(total);
    if limit >= total {
        return masses.to_vec();
    }
    let mut order: Vec<usize> = (0..keys.len()).filter(|&token| masses[token] > 0).collect();
    order.sort_by_key(|&token| Reverse(keys[token]));
    let (mut ahead, mut kept) = (0, vec![0; masses.len()]);
    for token in order {
        if ahead <= limit {
            kept[token] = masses[token];
        }
        ahead += masses[token];
    }
    kept
}

/// The first token whose prefix sum is above the pick.
fn draw(masses: &[u64], bits: u64) -> usize {
    let (target, mut sum) = (pick(bits, masses.iter().sum()), 0);
    let passed = masses.iter().take_while(|&&mass| {
        sum += mass;
        sum <= target
    });
    passed.count()
}

fn without_replacement(
    mut weights: Vec<f32>,
    bits: impl Fn(usize, u32) -> u64,
    tokens: &mut [i64],
) -> Result<(), RowFault> {
    if weights.iter().filter(|&&weight| key(weight) > 0).count() < tokens.len() {
        return Err(RowFault::TooFewTokens);
    }
    let mut masses = Vec::new();
    for (number, token) in tokens.iter_mut().enumerate() {
        if masses.iter().sum::<u64>() < FULL_SCALE {
            let top = weights.iter().map(|&weight| exponent(weight)).fold(1, i32::max);
            masses = weights.iter().map(|&weight| mass(weight, top)).collect();
        }
        let drawn = draw(&masses, bits(number, 0));
        (weights[drawn], masses[drawn], *token) = (0.0, 0, drawn as i64);
    }
    Ok(())
}
