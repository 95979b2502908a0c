//! The collectives, each as a header exchange and then a transfer.

use std::fmt::Display;

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::exchange::{Exchange, decode, encode, zeroed};
use super::group::{Group, Link};
use super::header::CARGO;
use super::reduce::{Number, Reduce, fold};
use crate::error::{Error, Result};
use crate::tensor::Buffer;
use crate::workers::lock;

impl Group {
    /// Returns when every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.enter("barrier", Ok(0)).map(drop)
    }

    /// Returns this rank's `result` if every rank's is `Ok`; otherwise all get [`Error::Rank`] with the lowest failure.
    ///
    /// Use it after work that can fail on some ranks only. `operation` names that work, and is the same on all ranks.
    pub fn agree<T>(&self, operation: &str, result: Result<T, impl Into<Error>>) -> Result<T> {
        self.enter_with(operation, result.map_err(Into::into), |_| 0).map(|(_, value)| value)
    }

    /// Replaces each of `values` with its reduction over the ranks.
    pub fn all_reduce<T: Number>(&self, values: &mut [T], reduce: Reduce) -> Result<()> {
        let operation = format!("all_reduce ({reduce:?} of {} {})", values.len(), T::DTYPE);
        if !(1..=CARGO).contains(&size_of_val(values)) {
            return self.enter(&operation, Ok(0))?.all_reduce(values, reduce);
        }
        let (mut exchange, bytes) = (Exchange::new(self, &operation), bytemuck::cast_slice_mut(values));
        exchange.cargo[..bytes.len()].copy_from_slice(bytes);
        exchange.announce(Ok(0)).and_then(|()| exchange.check(None))?;
        // Every rank folds in rank order, so all get the same bits.
        for (rank, cargo) in exchange.cargoes().enumerate() {
            match rank {
                0 => bytes.copy_from_slice(&cargo[..bytes.len()]),
                _ => fold(bytes, cargo, T::DTYPE, reduce),
            }
        }
        Ok(())
    }

    /// Gives every rank `root`'s `value`. Other ranks' values are dropped.
    pub fn broadcast<T: Serialize + DeserializeOwned>(&self, value: T, root: usize) -> Result<T> {
        let own = if self.rank() == root { encode(&value) } else { Ok(Vec::new()) };
        let bytes = self.broadcast_as("broadcast", own, root)?;
        if self.rank() == root {
            self.agree("broadcast", Ok::<_, Error>(value))
        } else {
            self.agree("broadcast", decode(&bytes))
        }
    }

    /// Gives every rank `root`'s `bytes`, of any size. Other ranks' bytes are dropped.
    pub fn broadcast_bytes(&self, bytes: Vec<u8>, root: usize) -> Result<Vec<u8>> {
        self.broadcast_as("broadcast_bytes", Ok(bytes), root)
    }

    /// Gives `root` every rank's `value`, in rank order. The other ranks get `None`.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T, root: usize) -> Result<Option<Vec<T>>> {
        let mut values = Vec::new();
        self.gather_with("gather", encode(value), root, |bytes| decode(bytes).map(|value| values.push(value)))?;
        Ok((self.rank() == root).then_some(values))
    }

    /// Gives `root` every rank's `bytes`, of any size, in rank order. The other ranks get `None`.
    pub fn gather_bytes(&self, bytes: &[u8], root: usize) -> Result<Option<Vec<Vec<u8>>>> {
        self.gather_bytes_as("gather_bytes", Ok(bytes), root)
    }

    pub(crate) fn gather_bytes_as(
        &self,
        operation: &str,
        own: Result<&[u8]>,
        root: usize,
    ) -> Result<Option<Vec<Vec<u8>>>> {
        let operation = format!("{operation} to rank {root}");
        let (mut exchange, own) = self.enter_with(&operation, self.check_root(root).and(own), |own| own.len())?;
        let room = (self.rank() == root).then(|| exchange.room_for_all(own)).transpose();
        let Some(mut parts) = exchange.agree_on_room(exchange.total_len(), room)? else {
            return exchange.send(own, root).map(|()| None);
        };
        for (rank, part) in parts.iter_mut().enumerate().filter(|&(rank, _)| rank != root) {
            exchange.receive(part, rank)?;
        }
        Ok(Some(parts))
    }

    /// Gives every rank all ranks' values, in rank order.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        self.all_gather_as("all_gather", Ok(value))
    }

    /// Gives every rank all ranks' bytes, of any size, in rank order.
    pub fn all_gather_bytes(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.all_gather_bytes_as("all_gather_bytes", Ok(bytes))
    }

    pub(crate) fn all_gather_bytes_as(&self, operation: &str, own: Result<&[u8]>) -> Result<Vec<Vec<u8>>> {
        let (mut exchange, own) = self.enter_with(operation, own, |own| own.len())?;
        exchange.all_gather(own)
    }

    /// [`all_gather`](Self::all_gather) and [`agree`](Self::agree) in one.
    pub(crate) fn all_gather_as<T: Serialize + DeserializeOwned>(
        &self,
        operation: &str,
        value: Result<&T>,
    ) -> Result<Vec<T>> {
        let (mut exchange, own) = self.enter_with(operation, value.and_then(encode), Vec::len)?;
        // All ranks decode the same bytes, so all fail or none does.
        exchange.all_gather(&own)?.iter().map(|bytes| decode(bytes)).collect()
    }

    /// Enters `operation`, and gives all ranks' notes. They travel in the headers, so that is one exchange.
    pub(crate) fn compare_notes<'a, T: Pod>(
        &'a self,
        operation: &'a str,
        own: Result<T>,
    ) -> Result<(Exchange<'a>, Vec<T>)> {
        const { assert!(size_of::<T>() <= CARGO) };
        let mut exchange = Exchange::new(self, operation);
        if let Ok(note) = &own {
            exchange.cargo[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(note));
        }
        exchange.announce(own.as_ref().map(|_| 0))?;
        if self.size() > 1 {
            exchange.check(own.as_ref().err())?;
        }
        let notes = exchange.cargoes().map(|cargo| bytemuck::pod_read_unaligned(&cargo[..size_of::<T>()])).collect();
        own.map(|_| (exchange, notes))
    }

    /// Goes on with an `operation` that all ranks have entered, for transfers that they have agreed on.
    pub(crate) fn resume<'a>(&'a self, operation: &'a str) -> Exchange<'a> {
        Exchange::new(self, operation)
    }

    /// Moves the link to a new group, for transfers with no headers between which other code runs. This group refuses
    /// collectives meanwhile, since the other ranks would take a header for data.
    pub(crate) fn lend(&self) -> Self {
        const BUSY: &str = "a signal handler or a thread cannot start a collective inside another";
        let mut state = lock(&self.state);
        let link = std::mem::replace(&mut state.link, Link::Closed(BUSY.into()));
        self.sibling(self.rank(), self.size(), state.over(link))
    }

    /// Undoes [`lend`](Self::lend). A `failure` has left the other ranks in a transfer, so this one leaves the group.
    pub(crate) fn take_back(&self, lent: &Self, failure: Option<&str>) {
        failure.inspect(|cause| lent.abandon(cause));
        lock(&self.state).link = lent.close(String::new());
    }

    /// Fails on every rank unless all have the same `value`.
    pub(crate) fn expect_same(&self, what: &str, value: impl Display) -> Result<()> {
        let all = self.all_gather_as(&format!("comparing {what}"), Ok(&value.to_string()))?;
        match all.iter().position(|other| *other != all[0]) {
            Some(rank) => {
                Err(Error::mismatch(format!("{what} on rank {rank}"), format!("rank 0's {}", all[0]), &all[rank]))
            }
            None => Ok(()),
        }
    }

    /// Runs `job` on rank 0 only, and gives every rank its result.
    pub(crate) fn on_root<T: Serialize + DeserializeOwned>(
        &self,
        operation: &str,
        job: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.barrier_as(operation)?; // no rank may still be using what the job changes, and a detached rank must not run it
        let own = if self.rank() == 0 { job().and_then(|value| encode(&value)) } else { Ok(Vec::new()) };
        decode(&self.broadcast_as(operation, own, 0)?)
    }

    pub(crate) fn barrier_as(&self, operation: &str) -> Result<()> {
        self.enter(operation, Ok(0)).map(drop)
    }

    /// Shows `root` each rank's bytes in turn, holding one rank's at a time. A failure of `take` reaches every rank.
    pub(crate) fn gather_with(
        &self,
        operation: &str,
        own: Result<impl AsRef<[u8]>>,
        root: usize,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let operation = format!("{operation} to rank {root}");
        let (mut exchange, own) =
            self.enter_with(&operation, self.check_root(root).and(own), |own| own.as_ref().len())?;
        let others = (0..self.size()).filter(|&rank| rank != root);
        let longest = others.map(|rank| exchange.len(rank)).fold(0, usize::max);
        let room = Buffer::for_overwrite(if self.rank() == root { longest } else { 0 });
        let (mut room, mut taken) = (exchange.agree_on_room(longest, room)?, Ok(()));
        if self.rank() == root {
            // The senders are waiting, so everything is received even after a failure.
            for rank in 0..self.size() {
                if rank == root {
                    taken = taken.and_then(|()| take(own.as_ref()));
                } else {
                    let part = &mut room[..exchange.len(rank)];
                    exchange.receive(part, rank)?;
                    taken = taken.and_then(|()| take(part));
                }
            }
        } else {
            exchange.send(own.as_ref(), root)?;
        }
        drop(exchange);
        self.agree(&operation, taken)
    }

    /// Moves some pieces from one rank to another, which has room for just those. The other ranks only keep in step.
    pub(crate) fn hand_over<'a>(
        &self,
        operation: &str,
        (from, outgoing): (usize, impl IntoIterator<Item = &'a [u8]>),
        (to, incoming): (usize, impl IntoIterator<Item = &'a mut [u8]>),
    ) -> Result<()> {
        let operation = format!("{operation} from rank {from} to rank {to}");
        let mut exchange = self.enter(&operation, Ok(0))?;
        match self.rank() {
            rank if rank == from => outgoing.into_iter().try_for_each(|piece| exchange.send(piece, to)),
            rank if rank == to => incoming.into_iter().try_for_each(|piece| exchange.receive(piece, from)),
            _ => Ok(()),
        }
    }

    pub(crate) fn broadcast_as(&self, operation: &str, own: Result<Vec<u8>>, root: usize) -> Result<Vec<u8>> {
        let operation = format!("{operation} from rank {root}");
        let (mut exchange, bytes) = self.enter_with(&operation, self.check_root(root).and(own), Vec::len)?;
        let len = exchange.len(root);
        let mut bytes = exchange.agree_on_room(len, if self.rank() == root { Ok(bytes) } else { zeroed(len) })?;
        exchange.broadcast(&mut bytes, root).map(|()| bytes)
    }

    pub(crate) fn check_root(&self, root: usize) -> Result<()> {
        if root < self.size() {
            Ok(())
        } else {
            Err(Error::invalid(format!("there is no rank {root} among {}", self.size())))
        }
    }

    /// [`enter_with`](Self::enter_with) for a payload of `len` bytes. The ranks then have to make the same transfers.
    pub(crate) fn enter<'a>(&'a self, operation: &'a str, len: Result<usize>) -> Result<Exchange<'a>> {
        self.enter_with(operation, len, |&len| len).map(|(exchange, _)| exchange)
    }

    /// Returns once all ranks have entered `operation` and none has failed.
    pub(super) fn enter_with<'a, T>(
        &'a self,
        operation: &'a str,
        own: Result<T>,
        len: impl Fn(&T) -> usize,
    ) -> Result<(Exchange<'a>, T)> {
        let mut exchange = Exchange::new(self, operation);
        exchange.announce(own.as_ref().map(len))?;
        if self.size() > 1 {
            exchange.check(own.as_ref().err())?;
        }
        Ok((exchange, own?))
    }
}
