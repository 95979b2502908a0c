//! Ranks over a transport that another language owns, such as `torch.distributed`.

use std::time::Duration;

use super::group::Group;
use super::reduce::Reduce;
use super::roll_call::{Roll, RollCall};
use super::transport::{Alarm, Part, Transport, Watch};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::tensor::DType;

/// Moves bytes between ranks that make matching calls.
///
/// Only an all-gather waits for ranks to arrive. The other calls follow one, and may block until their `deadline`.
pub trait Wire: Roll + Send {
    /// For `doctor`.
    fn name(&self) -> &'static str;
    /// Starts an all-gather of a copy of `own`.
    fn start(&mut self, own: &[u8]) -> Result<()>;
    /// Waits a moment, and says whether it has filled `all`.
    fn poll(&mut self, all: &mut [u8]) -> Result<bool>;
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
    roll_call: RollCall,
    process: u32,
}

/// Rank `rank` of `size`, over `wire`. All ranks call it.
pub fn connect(rank: usize, size: usize, wire: Box<dyn Wire>) -> Result<Group> {
    Group::connect(rank, size, Box::new(Foreign { wire, roll_call: RollCall::new(rank), process: std::process::id() }))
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
        let wire = &mut *self.wire;
        wire.start(own)?;
        loop {
            let (alarm, mut failure) = match wire.poll(all) {
                Ok(true) => return Ok(()),
                Ok(false) => match interrupt::check().map(|()| self.roll_call.alarm(wire, watch))? {
                    None => continue,
                    alarm => (alarm, None),
                },
                // The wire knows only the address of a rank that has gone, so the roll is called for that too.
                Err(cause) => (None, Some(cause)),
            };
            let missing = self
                .roll_call
                .call(wire, |wire| wire.poll(all).map_err(|cause| _ = failure.get_or_insert(cause)) == Ok(true));
            match (missing, alarm, failure) {
                (None, _, None) => return Ok(()),
                (Some(missing), Some(Alarm::Deadline), _) => return Err(watch.stalled(missing)),
                (Some(missing), _, None) => watch.warn(&missing),
                (Some(missing), _, Some(cause)) if !missing.is_empty() => {
                    return Err(Error::Rank { rank: missing[0], operation: watch.operation(), cause: Box::new(cause) });
                }
                (_, _, Some(cause)) => return Err(cause),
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
