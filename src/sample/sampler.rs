//! What to draw, and from what kind of input.

use super::PerRow;
use super::rule::{MOST_TOKENS, Settings, is_share, is_temperature};
use crate::error::{Error, Result};
use crate::tensor::{DType, byte_len};

/// How tokens are drawn from each row. Top-k comes before top-p, whose total is what top-k left.
#[derive(Clone, Copy, Debug)]
pub struct Sampler<'a> {
    pub(crate) temperature: Option<PerRow<'a, f32>>,
    pub(crate) top_k: PerRow<'a, u32>,
    pub(crate) top_p: PerRow<'a, f32>,
    pub(crate) draws: usize,
    pub(crate) replacement: bool,
    pub(crate) threads: Option<usize>,
}

/// An input's rows, and the shape of its tokens.
pub(crate) struct Batch {
    pub(crate) rows: usize,
    pub(super) vocabulary: usize,
    pub(crate) tokens_shape: Vec<usize>,
}

pub(super) fn check_float(dtype: DType) -> Result<()> {
    match dtype {
        DType::F32 | DType::F16 | DType::BF16 => Ok(()),
        _ => Err(Error::mismatch("the dtype to sample from", "float32, float16 or bfloat16", dtype)),
    }
}

impl<'a> Sampler<'a> {
    /// One draw from rows of weights, such as probabilities.
    pub fn weights() -> Self {
        let (top_k, top_p) = (PerRow::All(u32::MAX), PerRow::All(1.0));
        Self { temperature: None, top_k, top_p, draws: 1, replacement: true, threads: None }
    }

    /// One draw from rows of logits. A temperature of 0 takes the greatest, and of equal ones the first.
    pub fn logits(temperature: impl Into<PerRow<'a, f32>>) -> Self {
        Self { temperature: Some(temperature.into()), ..Self::weights() }
    }

    /// Keeps every value that is at least the `k`-th greatest. A `k` past the vocabulary keeps all.
    pub fn top_k(self, k: impl Into<PerRow<'a, u32>>) -> Self {
        Self { top_k: k.into(), ..self }
    }

    /// Keeps a token if those ahead of it (greater, or equal and earlier) hold at most the share `p` of the mass.
    pub fn top_p(self, p: impl Into<PerRow<'a, f32>>) -> Self {
        Self { top_p: p.into(), ..self }
    }

    /// Draws `count` tokens from each row. Without replacement the input must be weights, with no top-k or top-p.
    pub fn draws(self, count: usize, replacement: bool) -> Self {
        Self { draws: count, replacement, ..self }
    }

    /// Limits the CPU threads. The default is this rank's cores, where the input is large enough to gain.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    pub(super) fn is_distinct(&self) -> bool {
        !self.replacement && self.draws > 1
    }

    /// Checks all that does not differ from row to row.
    pub(crate) fn batch(&self, dtype: DType, shape: &[usize]) -> Result<Batch> {
        check_float(dtype)?;
        let Some((&vocabulary @ 1..=MOST_TOKENS, leading)) = shape.split_last() else {
            let expected = format!("a last dimension of 1 to {MOST_TOKENS}");
            return Err(Error::mismatch("the shape to sample from", expected, format!("{shape:?}")));
        };
        let tokens_shape = [leading, &[self.draws]].concat();
        if !(1..=i32::MAX as usize).contains(&self.draws) || byte_len(DType::I64, &tokens_shape).is_none() {
            return Err(Error::mismatch("the number of draws", format!("1 to {}", i32::MAX), self.draws));
        }
        match (self.temperature, self.top_k, self.top_p) {
            (Some(PerRow::All(heat)), ..) if !is_temperature(heat) => {
                Err(Error::mismatch("the temperature", "a finite number from 0 up", heat))
            }
            (_, PerRow::All(0), _) => Err(Error::mismatch("top_k", "at least 1", 0)),
            (.., PerRow::All(p)) if !is_share(p) => Err(Error::mismatch("top_p", "0 to 1", p)),
            (None, PerRow::All(u32::MAX), PerRow::All(1.0)) => Ok(()),
            _ if self.is_distinct() => {
                Err(Error::invalid("draws without replacement take plain weights, with no top_k or top_p"))
            }
            _ => Ok(()),
        }?;
        Ok(Batch { rows: leading.iter().product(), vocabulary, tokens_shape })
    }

    pub(super) fn check_on_host(&self, rows: usize) -> Result<()> {
        self.temperature.map_or(Ok(()), |temperature| temperature.check_on_host("the temperature", rows))?;
        self.top_k.check_on_host("top_k", rows).and(self.top_p.check_on_host("top_p", rows))
    }

    pub(super) fn settings(&self, row: usize) -> Settings {
        Settings {
            temperature: self.temperature.map(|temperature| temperature.of(row)),
            top_k: self.top_k.of(row),
            top_p: self.top_p.of(row),
            distinct: self.is_distinct(),
        }
    }
}
