//! The rows and indices that AudioCraft's helpers pick.

use sha2::Digest;

use super::Generator;
use crate::error::{Error, Result};

/// The rows of a dataset of `len` that AudioCraft's `random_subset` keeps: all, in order, if they are few enough.
pub fn random_subset(len: usize, max_samples: usize, seed: u64) -> Vec<usize> {
    if max_samples >= len {
        return (0..len).collect();
    }
    Generator::manual_seed(seed).randperm(len)[..max_samples].to_vec()
}

/// One rank's rows for training, as from torch's `DistributedSampler`: shuffled by `seed + epoch`, and repeated so that
/// all ranks get as many. AudioCraft's `get_loader` uses a `seed` of 0.
pub fn training_order(len: usize, rank: usize, ranks: usize, seed: u64, epoch: u64) -> Result<Vec<usize>> {
    check_rank(rank, ranks)?;
    let order = Generator::manual_seed(seed.wrapping_add(epoch)).randperm(len);
    Ok((0..len.div_ceil(ranks)).map(|turn| order[(turn * ranks + rank) % len]).collect())
}

/// One rank's rows for evaluation, as from AudioCraft's `get_loader`: each row once, so ranks may differ by one.
pub fn evaluation_order(len: usize, rank: usize, ranks: usize) -> Result<Vec<usize>> {
    check_rank(rank, ranks).map(|()| (rank..len).step_by(ranks).collect())
}

fn check_rank(rank: usize, ranks: usize) -> Result<()> {
    if rank < ranks { Ok(()) } else { Err(Error::invalid(format!("there is no rank {rank} among {ranks}"))) }
}

/// The SHA-256 of `word`, as one big-endian number, modulo `vocab_size`.
pub fn hash_trick(word: &str, vocab_size: u64) -> Result<u64> {
    if vocab_size == 0 {
        return Err(Error::mismatch("vocab_size", "at least 1", 0));
    }
    let reduce = |rest: u128, byte: u8| (rest << 8 | u128::from(byte)) % u128::from(vocab_size);
    Ok(sha2::Sha256::digest(word).into_iter().fold(0, reduce) as u64)
}
