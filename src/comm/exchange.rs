//! The protocol under every collective: exchange headers, stop together on a failure, then move bytes in pieces.

use std::sync::MutexGuard;

use bytemuck::Zeroable;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::group::{Group, Link, State};
use super::header::{CARGO, Header};
use super::reduce::{Number, Reduce};
use super::transport::{Part, Patience, Transport, Watch};
use crate::error::{Error, Result};
use crate::workers::lock;

/// A process that cannot allocate this much is about to be aborted anyway.
const LEAST_ROOM_IN_DOUBT: usize = 4 << 20;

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
        let (patience, message_limit) = (Patience::Deadline(state.deadline), state.agreed_limit);
        Self { group, state, operation, patience, headers: Vec::new(), message_limit, cargo: [0; CARGO] }
    }

    /// Exchanges headers. `own` is this rank's payload size or its failure.
    pub(super) fn announce(&mut self, own: Result<usize, &Error>) -> Result<()> {
        let len = own.unwrap_or_else(|error| encode_error(error).len());
        let header = Header::new(self.operation, own.is_err(), len, self.state.message_limit, self.cargo);
        let mut headers = vec![Header::zeroed(); self.group.size()];
        headers[0] = header;
        self.call(false, |link, watch| {
            link.all_gather(bytemuck::bytes_of(&header), bytemuck::cast_slice_mut(&mut headers), watch)
        })?;
        self.message_limit = headers.iter().map(|header| header.message_limit as usize).fold(usize::MAX, usize::min);
        (self.headers, self.state.agreed_limit) = (headers, self.message_limit);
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

    /// The room that this rank has `made` for a transfer, unless any rank could not make its own.
    ///
    /// `most_bytes` is the most that a rank needs, and is the same on all.
    pub(super) fn agree_on_room<T>(&mut self, most_bytes: usize, made: Result<T>) -> Result<T> {
        if most_bytes >= LEAST_ROOM_IN_DOUBT && self.group.size() > 1 {
            self.announce(made.as_ref().map(|_| self.len(self.group.rank())))?;
            self.check(made.as_ref().err())?;
        }
        made.inspect_err(|error| self.abandon(error.to_string()))
    }

    /// Room for every rank's payload, with `own` in its place.
    pub(super) fn room_for_all(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut parts = (0..self.group.size()).map(|rank| zeroed(self.len(rank))).collect::<Result<Vec<_>>>()?;
        parts[self.group.rank()].copy_from_slice(own);
        Ok(parts)
    }

    pub(super) fn total_len(&self) -> usize {
        self.headers.iter().fold(0, |total, header| total.saturating_add(header.len as usize))
    }

    /// The state of a group of this rank's `part`.
    pub(super) fn split(&mut self, part: Part) -> Result<State> {
        let mut link = Link::Solo;
        self.call(false, |transport, watch| transport.split(part, watch).map(|made| link = Link::Open(made)))?;
        Ok(self.state.over(link))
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
        // Small parts go in one message, padded to the longest.
        let message = Some(longest.saturating_mul(size)).filter(|&len| size > 1 && len <= self.message_limit);
        let room = || Ok((self.room_for_all(own)?, zeroed(message.map_or(0, |len| longest + len))?));
        let (mut parts, mut padded) = self.agree_on_room(message.unwrap_or(self.total_len()), room())?;
        if message.is_some() {
            let (sent, all) = padded.split_at_mut(longest);
            sent[..own.len()].copy_from_slice(own);
            self.transfer(|link, watch| link.all_gather(sent, all, watch))?;
            for (part, received) in parts.iter_mut().zip(all.chunks(longest)) {
                let len = part.len();
                part.copy_from_slice(&received[..len]);
            }
            return Ok(parts);
        }
        parts.iter_mut().enumerate().try_for_each(|(rank, part)| self.broadcast(part, rank))?;
        Ok(parts)
    }
}

pub(super) fn zeroed(len: usize) -> Result<Vec<u8>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| Error::no_memory(len))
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
