//! Why a row cannot be sampled from. Its tokens say so, which lets a GPU report it with no sync.

use crate::error::{Error, Result};

/// The value is the row's token. Where several apply, the first counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RowFault {
    Parameter = -1,
    NotANumber = -2,
    Infinite = -3,
    Negative = -4,
    NoMass = -5,
    TooFewTokens = -6,
}

const CAUSES: [&str; 6] = [
    "its temperature is negative or not finite, its top_k is 0, or its top_p is outside 0 to 1",
    "it holds NaN",
    "it holds +inf",
    "it holds a negative weight",
    "it has no mass",
    "it has fewer positive weights than there are draws without replacement",
];

/// Turns the first negative token into its [`Error::Row`]. Each row has `draws` of the `tokens`.
///
/// Tokens from a GPU need this once they are on the host; sampling on the CPU does it by itself.
pub fn check_tokens(tokens: &[i64], draws: usize) -> Result<()> {
    let Some(place) = tokens.iter().position(|&token| token < 0) else { return Ok(()) };
    let cause = CAUSES.get(!tokens[place] as usize).unwrap_or(&"its token is none that a sampler gives");
    Err(Error::Row { row: place / draws.max(1), cause: cause.to_string() })
}
