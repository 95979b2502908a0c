//! What a batch holds: one file for each kind of output, and in `augment/` for each random transform.

mod augment;
mod column;
pub(crate) mod fbank;
mod maker;
mod offset;
mod tokens;
mod waveform;
mod whisper;

use serde::{Deserialize, Serialize};

pub use self::augment::{Augment, Crops, Noise, SpecAugment};
pub(crate) use self::augment::{Transforms, amplify, mix};
pub use self::column::ColumnOutput;
pub use self::fbank::{FbankOutput, FbankPreset};
pub(crate) use self::maker::{Context, Frames, Maker, WantedCells, tensors_of};
pub(crate) use self::offset::Offset;
pub use self::tokens::TokensOutput;
pub use self::waveform::WaveformOutput;
pub use self::whisper::WhisperOutput;
use crate::error::Result;

/// One entry of a batch, with its options. Each padded tensor `NAME` comes with `NAME_lengths`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Output {
    /// The samples.
    Waveform(WaveformOutput),
    /// Log-mel filterbanks.
    Fbank(FbankOutput),
    /// Whisper's input features.
    Whisper(WhisperOutput),
    /// A cell's SentencePiece ids.
    Tokens(TokensOutput),
    /// A list of cells.
    Column(ColumnOutput),
}

impl Output {
    /// Adds the cells that it reads to `cells`.
    pub(crate) fn maker(&self, name: &str, context: &Context, cells: &mut WantedCells) -> Result<Box<dyn Maker>> {
        match self {
            Self::Waveform(output) => output.maker(context),
            Self::Fbank(output) => output.maker(context),
            Self::Whisper(output) => output.maker(context),
            Self::Tokens(output) => output.maker(cells),
            Self::Column(output) => Ok(output.maker(name, cells)),
        }
    }
}
