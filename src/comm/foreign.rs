//! Ranks over a transport that another language owns, such as `torch.distributed`.

use std::time::Duration;

use super::group::Group;
use super::reduce::Reduce;
use super::transport::{Alarm, Part, Transport, Watch};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::tensor::DType;

/// Moves bytes between ranks that make matching calls.
///
/// Only an all-gather waits for ranks to arrive. The other calls follow one, and may block until their `deadline`.
pub trait Wire: Send {
    /// For `doctor`.
    fn name(&self) -> &'static str;
    /// Starts an all-gather of a copy of `own`.
    fn start(&mut self, own: &[u8]) -> Result<()>;
    /// Waits a moment, and says whether it has filled `all`.
    fn poll(&mut self, all: &mut [u8]) -> Result<bool>;
    /// The ranks that are not in that all-gather; `None` if it is done, or if another rank is about to name them.
    fn missing(&mut self, is_last_call: bool) -> Option<Vec<usize>>;
    /// Does all of `transfer`, and no longer uses its bytes when it returns.
    fn transfer(&mut self, transfer: Transfer, deadline: Option<Duration>) -> Result<()>;
    /// Leaves the group. It may print `message` and end the job.
    fn abandon(&mut self, message: &str);
}

/// What a [`Wire`] does once all ranks are there.
#[allow(missing_docs)]
pub enum Transfer<'a> {
    Broadcast { bytes: &'a mut [u8], root: usize },
    AllReduce { bytes: &'a mut [u8], dtype: DType, reduce: Reduce },
    Send { bytes: &'a [u8], to: usize },
    Receive { bytes: &'a mut [u8], from: usize },
}

struct Foreign {
    wire: Box<dyn Wire>,
    process: u32,
}

/// Rank `rank` of `size`, over `wire`. All ranks call it.
pub fn connect(rank: usize, size: usize, wire: Box<dyn Wire>) -> Result<Group> {
    Group::connect(rank, size, Box::new(Foreign { wire, process: std::process::id() }))
}

/// The deadline that a new group has.
pub fn default_deadline() -> Result<Option<Duration>> {
    super::group::deadline_from_environment()
}

impl Foreign {
    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    fn transfer(&mut self, transfer: Transfer, watch: &Watch) -> Result<()> {
        self.wire.transfer(transfer, watch.deadline())
    }
}

impl Transport for Foreign {
    fn name(&self) -> &'static str {
        self.wire.name()
    }

    fn all_gather(&mut self, own: &[u8], all: &mut [u8], watch: &mut Watch) -> Result<()> {
        if !self.is_ours() {
            return Err(Error::invalid("a forked process cannot use its parent's group"));
        }
        self.wire.start(own)?;
        loop {
            match self.wire.poll(all) {
                Ok(true) => return Ok(()),
                Ok(false) => interrupt::check()?,
                // The wire knows only the address of a rank that has gone.
                Err(cause) => {
                    let Some(rank) = self.wire.missing(true).and_then(|ranks| ranks.first().copied()) else {
                        return Err(cause);
                    };
                    return Err(Error::Rank { rank, operation: watch.operation(), cause: Box::new(cause) });
                }
            }
            match watch.alarm(watch.waited()) {
                Some(Alarm::Warning) => self.wire.missing(false).iter().for_each(|missing| watch.warn(missing)),
                Some(Alarm::Deadline) => {
                    if let Some(missing) = self.wire.missing(true) {
                        return Err(watch.stalled(missing));
                    }
                }
                None => {}
            }
        }
    }

    fn broadcast(&mut self, bytes: &mut [u8], root: usize, watch: &mut Watch) -> Result<()> {
        self.transfer(Transfer::Broadcast { bytes, root }, watch)
    }

    fn all_reduce(&mut self, bytes: &mut [u8], dtype: DType, reduce: Reduce, watch: &mut Watch) -> Result<()> {
        self.transfer(Transfer::AllReduce { bytes, dtype, reduce }, watch)
    }

    fn send(&mut self, bytes: &[u8], to: usize, watch: &mut Watch) -> Result<()> {
        self.transfer(Transfer::Send { bytes, to }, watch)
    }

    fn receive(&mut self, bytes: &mut [u8], from: usize, watch: &mut Watch) -> Result<()> {
        self.transfer(Transfer::Receive { bytes, from }, watch)
    }

    fn split(&mut self, _: Part, _: &mut Watch) -> Result<Box<dyn Transport>> {
        Err(Error::invalid(format!("only {} can split its groups", self.name())))
    }

    fn abandon(&mut self, message: &str) {
        if self.is_ours() {
            self.wire.abandon(message);
        }
    }
}
