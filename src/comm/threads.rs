//! Ranks that are threads of one process.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use super::reduce::{Reduce, fold};
use super::transport::{Alarm, OWN_CODE, Part, Transport, Watch};
use crate::error::{Error, Result};
use crate::tensor::DType;
use crate::workers::lock;

struct Table {
    /// What each rank brought to the exchange in progress.
    offers: Vec<Option<Vec<u8>>>,
    offered: usize,
    /// The last complete exchange. The next cannot complete before every rank has taken this one.
    result: Arc<Vec<Vec<u8>>>,
    round: u64,
    /// Each rank's message that is not yet taken, with its destination.
    outboxes: Vec<Option<(usize, Vec<u8>)>>,
    /// The ranks that have left, in that order, and why.
    departures: Vec<(usize, String)>,
    /// The tables of the split in progress, by their first rank, and how many ranks have taken each.
    parts: HashMap<usize, (Arc<Shared>, usize)>,
}

type Shared = (Mutex<Table>, Condvar);

impl Table {
    fn shared(size: usize) -> Arc<Shared> {
        let table = Self {
            offers: vec![None; size],
            offered: 0,
            result: Arc::default(),
            round: 0,
            outboxes: vec![None; size],
            departures: Vec::new(),
            parts: HashMap::new(),
        };
        Arc::new((Mutex::new(table), Condvar::new()))
    }
}

/// A thread's rank at each table. It leaves them all at once, so that a group split from its first hears the cause too.
#[derive(Default)]
struct Seats(Mutex<Vec<(usize, Weak<Shared>)>>);

impl Seats {
    fn leave(&self, cause: &str) {
        for (rank, shared) in std::mem::take(&mut *lock(&self.0)) {
            if let Some(shared) = shared.upgrade() {
                lock(&shared.0).departures.push((rank, cause.into()));
                shared.1.notify_all();
            }
        }
    }
}

pub(super) struct Threads {
    rank: usize,
    shared: Arc<Shared>,
    seats: Arc<Seats>,
}

impl Threads {
    pub(super) fn connect(size: usize) -> impl Iterator<Item = Self> {
        let shared = Table::shared(size);
        (0..size).map(move |rank| Self::seated(rank, Arc::clone(&shared), Arc::default()))
    }

    fn seated(rank: usize, shared: Arc<Shared>, seats: Arc<Seats>) -> Self {
        let mut taken = lock(&seats.0);
        taken.retain(|(_, table)| table.strong_count() > 0);
        taken.push((rank, Arc::downgrade(&shared)));
        drop(taken);
        Self { rank, shared, seats }
    }

    fn change(&self, change: impl FnOnce(&mut Table)) {
        change(&mut lock(&self.shared.0));
        self.shared.1.notify_all();
    }

    /// Waits until `done`; `awaits` says which ranks that depends on.
    fn wait(
        &self,
        watch: &mut Watch,
        done: impl Fn(&Table) -> bool,
        awaits: impl Fn(&Table, usize) -> bool,
    ) -> Result<MutexGuard<'_, Table>> {
        let mut table = lock(&self.shared.0);
        while !done(&table) {
            if let Some((rank, cause)) = table.departures.iter().find(|(rank, _)| awaits(&table, *rank)) {
                let cause = Box::new(Error::other(cause));
                return Err(Error::Rank { rank: *rank, operation: OWN_CODE.into(), cause });
            }
            let missing = || (0..table.offers.len()).filter(|&rank| awaits(&table, rank)).collect::<Vec<_>>();
            match watch.alarm(watch.waited()) {
                Some(Alarm::Deadline) => return Err(watch.stalled(missing())),
                Some(Alarm::Warning) => watch.warn(&missing()),
                None => {}
            }
            table = self.shared.1.wait_timeout(table, watch.until_alarm()).unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(table)
    }

    fn exchange(&self, own: &[u8], watch: &mut Watch) -> Result<Arc<Vec<Vec<u8>>>> {
        let own = own.to_vec();
        let mut table = lock(&self.shared.0);
        let round = table.round;
        table.offers[self.rank] = Some(own);
        table.offered += 1;
        if table.offered == table.offers.len() {
            table.result = Arc::new(table.offers.iter_mut().filter_map(Option::take).collect());
            (table.offered, table.round) = (0, round + 1);
            self.shared.1.notify_all();
        }
        drop(table);
        let table = self.wait(watch, |table| table.round > round, |table, rank| table.offers[rank].is_none())?;
        Ok(Arc::clone(&table.result))
    }
}

impl Transport for Threads {
    fn name(&self) -> &'static str {
        "threads"
    }

    fn all_gather(&mut self, own: &[u8], all: &mut [u8], watch: &mut Watch) -> Result<()> {
        for (rank, offer) in self.exchange(own, watch)?.iter().enumerate() {
            all[rank * own.len()..][..own.len()].copy_from_slice(offer);
        }
        Ok(())
    }

    fn broadcast(&mut self, bytes: &mut [u8], root: usize, watch: &mut Watch) -> Result<()> {
        let offers = self.exchange(if self.rank == root { bytes } else { &[] }, watch)?;
        bytes.copy_from_slice(&offers[root]);
        Ok(())
    }

    fn all_reduce(&mut self, bytes: &mut [u8], dtype: DType, reduce: Reduce, watch: &mut Watch) -> Result<()> {
        // Every rank folds in rank order, so all get the same bits.
        let offers = self.exchange(bytes, watch)?;
        bytes.copy_from_slice(&offers[0]);
        offers[1..].iter().for_each(|offer| fold(bytes, offer, dtype, reduce));
        Ok(())
    }

    fn send(&mut self, bytes: &[u8], to: usize, watch: &mut Watch) -> Result<()> {
        let message = Some((to, bytes.to_vec()));
        self.change(|table| table.outboxes[self.rank] = message);
        self.wait(watch, |table| table.outboxes[self.rank].is_none(), |_, rank| rank == to).map(drop)
    }

    fn receive(&mut self, bytes: &mut [u8], from: usize, watch: &mut Watch) -> Result<()> {
        let arrived = |table: &Table| table.outboxes[from].as_ref().is_some_and(|(to, _)| *to == self.rank);
        let message = self.wait(watch, arrived, |_, rank| rank == from)?.outboxes[from].take();
        self.shared.1.notify_all();
        bytes.copy_from_slice(&message.unwrap_or_default().1);
        Ok(())
    }

    fn split(&mut self, Part { members, rank }: Part, _: &mut Watch) -> Result<Box<dyn Transport>> {
        let mut table = lock(&self.shared.0);
        let (shared, taken) = table.parts.remove(&members[0]).unwrap_or_else(|| (Table::shared(members.len()), 0));
        if taken + 1 < members.len() {
            table.parts.insert(members[0], (Arc::clone(&shared), taken + 1));
        }
        drop(table);
        Ok(Box::new(Self::seated(rank, shared, Arc::clone(&self.seats))))
    }

    fn abandon(&mut self, message: &str) {
        self.seats.leave(message);
    }
}

impl Drop for Seats {
    fn drop(&mut self) {
        self.leave(if std::thread::panicking() { "it panicked" } else { "it left the group" });
    }
}
