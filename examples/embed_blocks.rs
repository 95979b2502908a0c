//! Embeds each line of a text file into blocks, on all ranks, and merges them. Killed and run again, it goes on.
//!
//! `mpirun -n 2 embed_blocks CORPUS.txt FOLDER`

use std::process::ExitCode;

use anyhow::{Context, Result};
use rankwise::Tensor;
use rankwise::rng::hash_trick;
use rankwise::store::blocks::{BlockSet, MergeOptions, merge};

const WIDTH: usize = 64;
const BLOCK_SIZE: u64 = 50;

/// Stands in for a model: a hashed bag of words.
fn embed(lines: &[&str]) -> Result<Tensor> {
    let mut counts = vec![0f32; lines.len() * WIDTH];
    for (line, counts) in lines.iter().zip(counts.chunks_mut(WIDTH)) {
        for word in line.split_whitespace() {
            counts[hash_trick(word, WIDTH as u64)? as usize] += 1.0;
        }
    }
    Ok(Tensor::from_vec(counts, &[lines.len(), WIDTH])?)
}

fn main() -> ExitCode {
    rankwise::run(|group| {
        let mut arguments = std::env::args().skip(1);
        let (corpus, folder) =
            arguments.next().zip(arguments.next()).context("usage: embed_blocks CORPUS.txt FOLDER")?;
        let text = std::fs::read_to_string(&corpus).with_context(|| format!("cannot read {corpus}"))?;
        let lines: Vec<&str> = text.lines().collect();

        let blocks = BlockSet::new(&folder, lines.len() as u64, WIDTH, BLOCK_SIZE)?;
        let written = blocks.fill(group, |rows| embed(&lines[rows.start as usize..rows.end as usize]))?;
        if group.rank() == 0 {
            let mut options = MergeOptions::default();
            options.rows = Some(lines.len() as u64);
            let all = merge(&folder, &options)?;
            println!(
                "{} ranks wrote {written} blocks; merged, they are {:?} and hold {} words",
                group.size(),
                all.shape(),
                all.sum()
            );
        }
        Ok(())
    })
}
