//! What to tell a user whose file is not read.

use std::fmt::Display;

use crate::io::{Parsed, malformed};

const CONVERSION: &str = "`ffmpeg -i IN OUT.flac`";

/// For a kind of audio that ffmpeg reads.
pub(super) fn unread<T>(kind: impl Display) -> Parsed<T> {
    malformed(format!("{kind} is not read; convert it with {CONVERSION}"))
}

/// For a file that holds more audio than its header accounts for.
pub(super) fn goes_on<T>() -> Parsed<T> {
    malformed(format!(
        "more audio follows the end that its header gives, as when files are joined; join the originals with \
         `ffmpeg -f concat`, or try {CONVERSION} and check the length of the result"
    ))
}
