//! The library's one error type, and its warnings.

use std::any::Any;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::secrets::{hidden, hidden_path};

/// The result of a fallible rankwise call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How the error for a caught panic starts.
pub(crate) const PANICKED: &str = "panicked: ";

/// How the error for memory that cannot be had starts.
const NO_MEMORY: &str = "cannot allocate ";

/// What went wrong, and where.
///
/// An error can be serialised, which is how every rank gets the typed cause of one rank's failure.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused a file operation.
    #[error("cannot {action} {}: {cause}", escaped(path.display()))]
    #[non_exhaustive]
    Io {
        /// What was tried, such as `read`.
        action: String,
        /// The file or folder.
        path: PathBuf,
        /// The system's answer.
        #[serde(with = "portable_io")]
        cause: io::Error,
    },
    /// A file is damaged, or is not what it has to be.
    #[error("{}: {}", escaped(path.display()), escaped(cause))]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// One line of a manifest or of a manifest list cannot be used.
    #[error("{}:{line}: {}", escaped(path.display()), escaped(cause))]
    #[non_exhaustive]
    Line {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: u64,
        /// What is wrong with it.
        cause: String,
    },
    /// More rows failed than `max_bad_fraction` allows.
    #[error(
        "{bad} of {rows} rows cannot be used, more than max_bad_fraction allows (fix the rows, or raise that \
         setting); the first is {first}"
    )]
    #[non_exhaustive]
    TooManyBadRows {
        /// Rows that failed.
        bad: u64,
        /// Rows that they are measured against.
        rows: u64,
        /// The first failure.
        first: Box<Error>,
    },
    /// An argument or a setting makes no sense.
    #[error("{}", escaped(cause))]
    #[non_exhaustive]
    Invalid {
        /// What is wrong with it.
        cause: String,
    },
    /// Two things that have to agree do not.
    #[error("{}", escaped(format_args!("{what}: expected {expected}, found {found}")))]
    #[non_exhaustive]
    Mismatch {
        /// What was compared.
        what: String,
        /// What it had to be.
        expected: String,
        /// What it was.
        found: String,
    },
    /// One rank's part of a shared operation failed. Every rank gets this error.
    #[error("rank {rank} failed in {operation}: {cause}")]
    #[non_exhaustive]
    Rank {
        /// The lowest rank that failed.
        rank: usize,
        /// The shared operation.
        operation: String,
        /// That rank's error.
        cause: Box<Error>,
    },
    /// Ranks entered different collectives. Every rank gets this error.
    #[error("ranks are out of step: rank 0 entered {expected}, but rank {rank} entered {found}")]
    #[non_exhaustive]
    OutOfStep {
        /// The lowest rank that differs from rank 0.
        rank: usize,
        /// What rank 0 entered.
        expected: String,
        /// What that rank entered.
        found: String,
    },
    /// A shared operation made no progress until its deadline.
    #[error("{operation} stalled for {seconds:.1} s, waiting for {}", name_ranks(ranks))]
    #[non_exhaustive]
    Stalled {
        /// The shared operation.
        operation: String,
        /// How long it waited.
        seconds: f64,
        /// The ranks that it waited for.
        ranks: Vec<usize>,
    },
    /// This process is one of several ranks, but cannot reach the others.
    #[error("{operation} needs the other ranks, and rank {rank} of {size} cannot reach them: {cause}")]
    #[non_exhaustive]
    NoTransport {
        /// The shared operation.
        operation: String,
        /// This process's rank.
        rank: usize,
        /// The rank count.
        size: usize,
        /// Why there is no transport.
        cause: String,
    },
    /// One row of a batch cannot be sampled from.
    #[error("cannot sample from row {row}: {cause}")]
    #[non_exhaustive]
    Row {
        /// The first such row, counted from 0 over all leading dimensions.
        row: usize,
        /// What is wrong with it.
        cause: String,
    },
    /// There is no GPU to use, or its driver refused a call.
    #[error("CUDA: {cause}")]
    #[non_exhaustive]
    Gpu {
        /// What was tried, and the answer.
        cause: String,
    },
    /// libtorch refused a call.
    #[error("torch: {cause}")]
    #[non_exhaustive]
    Torch {
        /// Its message.
        cause: String,
    },
    /// The program asked a waiting call to stop.
    #[error("it was interrupted")]
    Interrupted,
    /// The caller's own code returned an error, or something panicked.
    #[error("{cause}")]
    #[non_exhaustive]
    Other {
        /// Its message, with those of its causes.
        cause: String,
    },
}

impl Error {
    pub(crate) fn invalid(cause: impl Display) -> Self {
        Self::Invalid { cause: safe(cause) }
    }

    #[cfg(any(feature = "cuda", feature = "cli"))]
    pub(crate) fn gpu(cause: impl Display) -> Self {
        Self::Gpu { cause: cause.to_string() }
    }

    pub(crate) fn other(cause: impl Display) -> Self {
        Self::Other { cause: safe(cause) }
    }

    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: hidden_path(path), cause: safe(cause) }
    }

    pub(crate) fn io(action: &str, path: &Path, cause: io::Error) -> Self {
        Self::Io { action: action.into(), path: hidden_path(path), cause }
    }

    pub(crate) fn line(path: &Path, line: u64, cause: impl Display) -> Self {
        Self::Line { path: hidden_path(path), line, cause: safe(cause) }
    }

    pub(crate) fn mismatch(what: impl Display, expected: impl Display, found: impl Display) -> Self {
        Self::Mismatch { what: safe(what), expected: safe(expected), found: safe(found) }
    }

    pub(crate) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Self::other(format!("{PANICKED}{}", text.unwrap_or("no message")))
    }

    pub(crate) fn no_memory(bytes: usize) -> Self {
        Self::invalid(format!("{NO_MEMORY}{bytes} bytes"))
    }

    /// That is this host's lack, and so never makes a bad row.
    pub(crate) fn is_for_lack_of_memory(&self) -> bool {
        let text = self.to_string();
        text.rsplit_once(NO_MEMORY)
            .and_then(|(_, end)| end.strip_suffix(" bytes"))
            .is_some_and(|count| count.parse::<usize>().is_ok())
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        // `downcast` looks through added context, which would then be lost.
        match error.chain().count() {
            1 => error.downcast().unwrap_or_else(Self::other),
            _ => Self::other(format!("{error:#}")),
        }
    }
}

/// Names the file in an I/O error.
pub(crate) trait IoContext<T> {
    fn at(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn at(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(action, path, cause))
    }
}

fn safe(text: impl Display) -> String {
    hidden(&text.to_string()).into_owned()
}

/// Text from a file, with no secret in its URLs, and with whatever could move a terminal's cursor, break a log's line or reorder it spelt out.
pub(crate) fn escaped(text: impl Display) -> String {
    let mut safe = String::new();
    for letter in hidden(&text.to_string()).chars() {
        match letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => safe.extend(letter.escape_default()),
            false => safe.push(letter),
        }
    }
    safe
}

/// `rank 1`, or `ranks 1, 4, 5`.
pub(crate) fn name_ranks(ranks: &[usize]) -> String {
    const SHOWN: usize = 32;
    let list = ranks.iter().take(SHOWN).map(usize::to_string).collect::<Vec<_>>().join(", ");
    match ranks.len() {
        0 => "the network (every rank answers)".into(),
        1 => format!("rank {list}"),
        count if count > SHOWN => format!("ranks {list} and {} more", count - SHOWN),
        _ => format!("ranks {list}"),
    }
}

static WARNING_SINK: std::sync::OnceLock<fn(String)> = std::sync::OnceLock::new();

/// Gives all later warnings to `sink`, on whichever thread they arise.
pub fn send_warnings_to(sink: fn(String)) {
    WARNING_SINK.get_or_init(|| sink);
}

/// Warns through `tracing`, or on standard error where the program has no subscriber, so that no warning is lost.
pub(crate) fn warn(message: impl Display) {
    let message = escaped(message);
    if let Some(sink) = WARNING_SINK.get() {
        sink(message);
    } else if tracing::dispatcher::get_default(|dispatch| dispatch.is::<tracing::subscriber::NoSubscriber>()) {
        print_line(format_args!("rankwise: warning: {message}"));
    } else {
        tracing::warn!("{message}");
    }
}

/// One write, so that ranks sharing a terminal do not interleave; and no panic when the stream is closed.
pub(crate) fn print_line(message: impl Display) {
    let line = format!("{message}\n");
    if cfg!(test) {
        eprint!("{line}"); // the test harness captures only the macros
    } else {
        let _ = io::Write::write_all(&mut io::stderr(), line.as_bytes());
    }
}

/// An `io::Error` travels as its error number, or else as its text.
mod portable_io {
    use super::{Deserialize, Serialize, io};

    pub(super) fn serialize<S: serde::Serializer>(error: &io::Error, serializer: S) -> Result<S::Ok, S::Error> {
        (error.raw_os_error(), error.to_string()).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<io::Error, D::Error> {
        let (code, text) = <(Option<i32>, String)>::deserialize(deserializer)?;
        Ok(code.map_or_else(|| io::Error::other(text), io::Error::from_raw_os_error))
    }
}
