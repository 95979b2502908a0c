//! The protocol under every collective: exchange headers, stop together on a failure, then move bytes in pieces.

use std::sync::MutexGuard;

use bytemuck::Zeroable;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::group::{Group, Link, State};
use super::header::{CARGO, Header};
use super::reduce::{Number, Reduce};
use super::transport::{Patience, Transport, Watch};
use crate::error::{Error, Result};
use crate::workers::lock;

/// The "operation" of a rank that failed outside any collective.
pub(super) const OWN_CODE: &str = "its own code";

/// One collective in progress. It holds the group's lock, so another thread's collective cannot cut in.
pub(crate) struct Exchange<'a> {
    group: &'a Group,
    state: MutexGuard<'a, State>,
    operation: &'a str,
    pub(super) patience: Patience<'a>,
    headers: Vec<Header>,
    message_limit: usize,
    /// A payload small enough to travel in the header.
    pub(super) cargo: [u8; CARGO],
}

impl<'a> Exchange<'a> {
    pub(super) fn new(group: &'a Group, operation: &'a str) -> Self {
        let state = lock(&group.state);
        let (patience, message_limit) = (Patience::Deadline(state.deadline), state.message_limit);
        Self { group, state, operation, patience, headers: Vec::new(), message_limit, cargo: [0; CARGO] }
    }

    /// Exchanges headers. `own` is this rank's payload size or its failure.
    pub(super) fn announce(&mut self, own: Result<usize, &Error>) -> Result<()> {
        let len = own.unwrap_or_else(|error| encode_error(error).len());
        let header = Header::new(self.operation, own.is_err(), len, self.message_limit, self.cargo);
        let mut headers = vec![Header::zeroed(); self.group.size()];
        headers[0] = header;
        self.call(false, |link, watch| {
            link.all_gather(bytemuck::bytes_of(&header), bytemuck::cast_slice_mut(&mut headers), watch)
        })?;
        self.message_limit = headers.iter().map(|header| header.message_limit as usize).fold(usize::MAX, usize::min);
        self.headers = headers;
        Ok(())
    }

    /// The error that every rank returns, if the headers call for one. A failure explains more than a disagreement.
    pub(super) fn check(&mut self, own_failure: Option<&Error>) -> Result<()> {
        if let Some(rank) = self.headers.iter().position(Header::failed) {
            let mut bytes = own_failure.map(encode_error).unwrap_or_default();
            bytes.resize(self.len(rank), 0);
            self.broadcast(&mut bytes, rank)?;
            return Err(Error::Rank {
                rank,
                operation: self.headers[rank].operation(),
                cause: Box::new(decode(&bytes)?),
            });
        }
        match self.headers.iter().position(|header| !header.same_operation(&self.headers[0])) {
            Some(rank) => Err(Error::OutOfStep {
                rank,
                expected: self.headers[0].operation(),
                found: self.headers[rank].operation(),
            }),
            None => Ok(()),
        }
    }

    /// What each rank entered.
    pub(super) fn operations(&self) -> impl Iterator<Item = String> {
        self.headers.iter().map(Header::operation)
    }

    /// Each rank's cargo.
    pub(super) fn cargoes(&self) -> impl Iterator<Item = &[u8; CARGO]> {
        self.headers.iter().map(|header| &header.cargo)
    }

    #[cfg(feature = "cuda")]
    pub(super) fn deadline(&self) -> Option<std::time::Duration> {
        self.state.deadline
    }

    pub(super) fn len(&self, rank: usize) -> usize {
        self.headers[rank].len as usize
    }

    fn call(
        &mut self,
        transferring: bool,
        call: impl FnOnce(&mut dyn Transport, &mut Watch) -> Result<()>,
    ) -> Result<()> {
        match &mut self.state.link {
            Link::Solo => Ok(()),
            Link::Open(transport) => {
                let result = call(transport.as_mut(), &mut Watch::new(&self.operation, self.patience, transferring));
                let last_words = if let Patience::Grace(_, words) = self.patience { Some(words) } else { None };
                result.inspect_err(|error| self.abandon(last_words.map_or_else(|| error.to_string(), String::from)))
            }
            Link::Detached(cause) | Link::Closed(cause) => Err(Error::NoTransport {
                operation: self.operation.into(),
                rank: self.group.rank(),
                size: self.group.size(),
                cause: cause.clone(),
            }),
        }
    }

    /// Leaves the group after a failure that the other ranks cannot be told of. Over MPI that ends the job.
    pub(super) fn abandon(&mut self, cause: String) {
        if let Link::Open(transport) = &mut self.state.link {
            transport.abandon(&cause);
            self.state.link = Link::Closed(cause);
        }
    }

    fn transfer(&mut self, call: impl FnOnce(&mut dyn Transport, &mut Watch) -> Result<()>) -> Result<()> {
        self.call(true, call)
    }

    pub(crate) fn all_reduce<T: Number>(&mut self, values: &mut [T], reduce: Reduce) -> Result<()> {
        values.chunks_mut(self.message_limit / size_of::<T>()).try_for_each(|piece| {
            self.transfer(|link, watch| link.all_reduce(bytemuck::cast_slice_mut(piece), T::DTYPE, reduce, watch))
        })
    }

    pub(crate) fn broadcast(&mut self, bytes: &mut [u8], root: usize) -> Result<()> {
        bytes
            .chunks_mut(self.message_limit)
            .try_for_each(|piece| self.transfer(|link, watch| link.broadcast(piece, root, watch)))
    }

    pub(super) fn send(&mut self, bytes: &[u8], to: usize) -> Result<()> {
        bytes.chunks(self.message_limit).try_for_each(|piece| self.transfer(|link, watch| link.send(piece, to, watch)))
    }

    pub(super) fn receive(&mut self, bytes: &mut [u8], from: usize) -> Result<()> {
        bytes
            .chunks_mut(self.message_limit)
            .try_for_each(|piece| self.transfer(|link, watch| link.receive(piece, from, watch)))
    }

    pub(super) fn all_gather(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let size = self.group.size();
        let longest = (0..size).map(|rank| self.len(rank)).fold(1, usize::max);
        if size > 1 && longest.saturating_mul(size) <= self.message_limit {
            // Small parts go in one message, padded to the longest.
            let (mut padded, mut all) = (own.to_vec(), vec![0; longest * size]);
            padded.resize(longest, 0);
            self.transfer(|link, watch| link.all_gather(&padded, &mut all, watch))?;
            return Ok(all.chunks(longest).enumerate().map(|(rank, part)| part[..self.len(rank)].to_vec()).collect());
        }
        let part = |rank| {
            let mut part = if rank == self.group.rank() { own.to_vec() } else { vec![0; self.len(rank)] };
            self.broadcast(&mut part, rank).map(|()| part)
        };
        (0..size).map(part).collect()
    }
}

/// MessagePack keeps floats exact, NaN too, and describes itself, as some serde types require.
pub(super) fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(|cause| Error::invalid(format!("cannot serialise a value to send: {cause}")))
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes)
        .map_err(|cause| Error::mismatch("another rank's value", std::any::type_name::<T>(), cause))
}

/// A path that is not UTF-8 cannot be serialised, and such an error travels as its text.
fn encode_error(error: &Error) -> Vec<u8> {
    encode(error).or_else(|_| encode(&Error::other(error))).unwrap_or_default()
}
