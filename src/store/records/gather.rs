//! Bringing every rank's store to one rank.
//!
//! Bytes travel in rounds that all ranks enter. So none waits long enough to seem stalled, and a failure on either
//! end reaches them all.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::file::{Handle, Identity, RecordFile};
use super::ram::{Ram, segment_bytes};
use super::{Backing, Record, RecordStore};
use crate::comm::Group;
use crate::error::{Error, IoContext, Result};
use crate::host::unique_name;
use crate::io::atomic::flush;
use crate::tensor::{Buffer, TensorRef};

const TASK: &str = "gathering stores";
const MEMORY_BYTES_PER_ROUND: usize = 64 << 20;
const FILE_BYTES_PER_ROUND: u64 = 16 << 20;

/// A store for each rank, on one of them.
#[derive(Debug)]
pub struct RankStores(Vec<RecordStore>);

impl RankStores {
    /// From stores in the order of their ranks.
    pub fn new(stores: Vec<RecordStore>) -> Self {
        Self(stores)
    }

    /// Each rank's store.
    pub fn stores(&self) -> &[RecordStore] {
        &self.0
    }

    fn of(&self, rank: usize) -> Result<&RecordStore> {
        self.0.get(rank).ok_or_else(|| Error::invalid(format!("there is no rank {rank} among {}", self.0.len())))
    }

    /// The record `id` of `rank`.
    pub fn get(&self, rank: usize, id: u64) -> Result<Record> {
        self.of(rank)?.get(id)
    }

    /// Adds a record to the store that is held here for `rank`, and returns its id.
    pub fn put<'a>(
        &self,
        rank: usize,
        record: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorRef<'a>>)>,
    ) -> Result<u64> {
        self.of(rank)?.put(record)
    }
}

#[derive(Serialize, Deserialize)]
struct Offer {
    records: u64,
    /// For a file: its absolute path.
    path: Option<OsString>,
}

/// Gives `destination` the records that every rank's store has now. The other ranks get `None`, and all stores stay usable.
///
/// Stores in memory are copied. A file is read in place if `destination` sees that same file, and is otherwise sent
/// to a nameless file beside the destination's own. Gathered files are for reading only, and no rank may remove or
/// replace its own until `destination` is done with them.
pub fn storage_gather(store: &RecordStore, group: &Group, destination: usize) -> Result<Option<RankStores>> {
    group.expect_same("the destination", destination)?;
    group.check_root(destination)?;
    group.expect_same("the store's schema", format_args!("{:?}", store.schema))?;
    let own = store.backing().clone();
    let (offer, flushed) = match &own {
        Backing::Ram(ram) => (Offer { records: ram.len(), path: None }, Ok(())),
        Backing::File(file) => (
            Offer { records: file.records, path: Some(file.path.clone().into()) },
            file.file().and_then(|open| flush(&open).at("write", &file.path)),
        ),
    };
    let offers = group.all_gather_as(TASK, flushed.map(|()| &offer))?;
    let record_bytes = store.schema.record_bytes() as u64;
    let mut gather = Gather { group, destination, own: &own, record_bytes, spill: None };
    let mut backings = gather.find_in_place(&offers)?;
    let to_send = group.broadcast(backings.iter().map(Option::is_none).collect::<Vec<_>>(), destination)?;
    for (rank, offer) in offers.iter().enumerate().filter(|&(rank, _)| to_send[rank]) {
        let sent =
            if offer.path.is_some() { gather.send_file(rank, offer) } else { gather.send_to_memory(rank, offer) };
        backings[rank] = sent?;
    }
    let stores = backings.into_iter().flatten().map(|backing| RecordStore::new(store.schema.clone(), backing));
    Ok((group.rank() == destination).then(|| RankStores(stores.collect())))
}

/// Moves the `len` bytes of a store in memory, which lie in segments of `segment` bytes, from one rank to another.
fn send_memory<'a>(
    group: &Group,
    len: usize,
    segment: usize,
    (from, outgoing): (usize, impl IntoIterator<Item = &'a [u8]>),
    (to, incoming): (usize, &'a mut [u8]),
) -> Result<()> {
    let (mut outgoing, mut incoming) = (outgoing.into_iter(), incoming.chunks_mut(segment));
    let together = (MEMORY_BYTES_PER_ROUND / segment).max(1);
    (0..len.div_ceil(segment).div_ceil(together)).try_for_each(|_| {
        group.hand_over(TASK, (from, outgoing.by_ref().take(together)), (to, incoming.by_ref().take(together)))
    })
}

/// Sends a store that lies in one buffer, as Python's does. Its owner may have changed it since `len` was told.
pub fn send_buffer(
    group: &Group,
    len: usize,
    (from, outgoing): (usize, &[u8]),
    (to, incoming): (usize, &mut [u8]),
) -> Result<()> {
    let wrong = (group.rank() == from && outgoing.len() != len) || (group.rank() == to && incoming.len() != len);
    group.agree(
        TASK,
        if wrong { Err(Error::invalid("the store changed while it was being gathered")) } else { Ok(()) },
    )?;
    send_memory(group, len, MEMORY_BYTES_PER_ROUND, (from, outgoing.chunks(MEMORY_BYTES_PER_ROUND)), (to, incoming))
}

struct Gather<'a> {
    group: &'a Group,
    destination: usize,
    own: &'a Backing,
    record_bytes: u64,
    /// The one file that takes all that are sent, whose `start` is its length so far.
    spill: Option<RecordFile>,
}

impl Gather<'_> {
    fn receives(&self) -> bool {
        self.group.rank() == self.destination
    }

    fn reader(&self, path: PathBuf, handle: Handle, start: u64, records: u64) -> RecordFile {
        RecordFile { path, handle, start, records, record_bytes: self.record_bytes, writable: false, damage: None }
    }

    /// On the destination, the stores that need not travel. Equal paths prove nothing, so each rank leaves a probe.
    fn find_in_place(&self, offers: &[Offer]) -> Result<Vec<Option<Backing>>> {
        let name = self.group.on_root(TASK, || Ok(unique_name()))?;
        let paths: Vec<Option<&Path>> = offers.iter().map(|offer| offer.path.as_ref().map(Path::new)).collect();
        let probe = |rank: usize| paths[rank].map(|path| path.with_file_name(format!(".probe-{name}-{rank}")));
        // A link in a shared folder may lead to each host's own disk, and a store's name may have gone to another file.
        let own_probe = probe(self.group.rank()).filter(|_| self.group.size() > 1 && self.own_name_holds());
        // Where it cannot be written, the file is sent.
        drop(own_probe.as_ref().map(|probe| fs::write(probe, "")));
        let found = self.group.barrier_as(TASK).and_then(|()| {
            let mut owners = HashMap::new();
            let mut find = |rank: usize| {
                let seen =
                    paths[rank].filter(|_| rank == self.destination || probe(rank).is_some_and(|probe| probe.exists()));
                // Opening it makes NFS ask the server for its length.
                let seen = seen.and_then(|path| Some((path, File::open(path).ok()?.metadata().ok()?)));
                if let Some((path, _)) =
                    seen.as_ref().filter(|_| matches!(self.own, Backing::File(file) if file.writable))
                    && let Some(other) = owners.insert(*path, rank)
                {
                    return Err(Error::file(path, format!("ranks {other} and {rank} both write to this file")));
                }
                Ok(match (seen, self.own) {
                    (_, Backing::File(own)) if rank == self.destination => {
                        Some(Backing::File(RecordFile { writable: false, ..own.clone() }))
                    }
                    (_, own) if rank == self.destination => Some(own.clone()),
                    (Some((path, file)), _) if file.len() >= offers[rank].records * self.record_bytes => {
                        let handle = Handle::Closed(Identity::of(&file));
                        Some(Backing::File(self.reader(path.into(), handle, 0, offers[rank].records)))
                    }
                    _ => None,
                })
            };
            let found = (0..offers.len()).map(|rank| if self.receives() { find(rank) } else { Ok(None) });
            self.group.agree(TASK, found.collect::<Result<_>>())
        });
        drop(own_probe.map(fs::remove_file));
        found
    }

    fn own_name_holds(&self) -> bool {
        let Backing::File(own) = self.own else { return false };
        let open = own.file().ok().and_then(|file| file.metadata().ok());
        open.zip(fs::symlink_metadata(&own.path).ok())
            .is_some_and(|(open, named)| Identity::of(&open) == Identity::of(&named))
    }

    fn send_to_memory(&self, rank: usize, offer: &Offer) -> Result<Option<Backing>> {
        let (len, segment) = ((offer.records * self.record_bytes) as usize, segment_bytes(self.record_bytes as usize));
        let mut all = self.group.agree(TASK, Buffer::for_overwrite(if self.receives() { len } else { 0 }))?;
        let outgoing: Vec<&[u8]> = match self.own {
            Backing::Ram(ram) if rank == self.group.rank() => ram.segments().collect(),
            _ => Vec::new(),
        };
        send_memory(self.group, len, segment, (rank, outgoing), (self.destination, &mut all))?;
        Ok(self.receives().then(|| Backing::Ram(Ram::new(self.record_bytes as usize, all.freeze()))))
    }

    fn send_file(&mut self, rank: usize, offer: &Offer) -> Result<Option<Backing>> {
        let (len, start) = (offer.records * self.record_bytes, self.spill.as_ref().map_or(0, |spill| spill.start));
        let mut outcome = if self.receives() && self.spill.is_none() { self.create_spill() } else { Ok(()) };
        for offset in (0..len).step_by(FILE_BYTES_PER_ROUND as usize) {
            let count = FILE_BYTES_PER_ROUND.min(len - offset) as usize;
            let outgoing = match self.own {
                Backing::File(own) if rank == self.group.rank() => own.read(offset, count),
                _ => Ok(Default::default()),
            };
            let incoming = Buffer::for_overwrite(if self.receives() { count } else { 0 });
            let (outgoing, mut incoming) = self.group.agree(TASK, outcome.and_then(|()| Ok((outgoing?, incoming?))))?;
            self.group.hand_over(TASK, (rank, [&outgoing[..]]), (self.destination, [&mut incoming[..]]))?;
            let write =
                |spill: &RecordFile| spill.file()?.write_all_at(&incoming, start + offset).at("write in", &spill.path);
            outcome = self.spill.as_ref().map_or(Ok(()), write);
        }
        self.group.agree(TASK, outcome)?;
        Ok(self.spill.as_mut().map(|spill| {
            spill.start += len;
            Backing::File(RecordFile { start, records: offer.records, ..spill.clone() })
        }))
    }

    /// It has no name, so that nothing is left however the job ends.
    fn create_spill(&mut self) -> Result<()> {
        let beside = match self.own {
            Backing::File(own) => {
                own.path.parent().and_then(|folder| Some((folder.into(), tempfile::tempfile_in(folder).ok()?)))
            }
            Backing::Ram(_) => None,
        };
        let elsewhere = |folder: PathBuf| Ok((folder.clone(), tempfile::tempfile_in(&folder).at("write in", &folder)?));
        let (folder, file) = beside.map_or_else(|| elsewhere(std::env::temp_dir()), Ok::<_, Error>)?;
        self.spill = Some(self.reader(folder, Handle::Open(Arc::new(file)), 0, 0));
        Ok(())
    }
}
