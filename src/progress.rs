//! Signs of life from long work.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};

/// How long work shows that it is alive, and learns that it should stop.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<Counters>);

#[derive(Default)]
struct Counters {
    done: AtomicU64,
    beats: AtomicU64,
    cancelled: AtomicBool,
}

impl Progress {
    /// Counts `units` as done; 0 only shows life. Fails once the work is no longer wanted.
    pub(crate) fn advance(&self, units: u64) -> Result<()> {
        self.0.done.fetch_add(units, Relaxed);
        self.0.beats.fetch_add(1, Relaxed);
        self.check()
    }

    /// Fails once the work is no longer wanted, and shows no life.
    pub(crate) fn check(&self) -> Result<()> {
        if self.0.cancelled.load(Relaxed) { Err(Error::invalid("cancelled")) } else { Ok(()) }
    }

    pub(crate) fn done(&self) -> u64 {
        self.0.done.load(Relaxed)
    }

    /// Grows with each sign of life.
    pub(crate) fn beats(&self) -> u64 {
        self.0.beats.load(Relaxed)
    }

    pub(crate) fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
    }

    /// `out`, showing life as it is written to.
    pub(crate) fn writer<W: Write>(&self, out: W) -> impl Write + use<W> {
        Reporting(out, self.clone())
    }
}

struct Reporting<W>(W, Progress);

impl<W: Write> Write for Reporting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.advance(0).map_err(io::Error::other)?;
        self.0.write(&bytes[..bytes.len().min(16 << 20)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
