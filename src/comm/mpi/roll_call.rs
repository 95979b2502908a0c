//! Naming the ranks that a late collective waits for.
//!
//! Ranks that are waiting answer a call from their polling loop, so whoever stays silent is missing. The messages
//! are empty: the tag says it all, and no buffer has to outlive a send that may never complete.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use mpi::ffi::{self, MPI_Comm};

use super::byte;
use super::turns::in_turn;

const CALL_TAG: c_int = 1;
const HERE_TAG: c_int = 2;
/// Enough for a first TCP connection between two busy hosts.
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);

pub(super) struct RollCall {
    comm: MPI_Comm,
    rank: c_int,
    size: c_int,
    /// When another rank last called.
    called: Option<Instant>,
}

impl RollCall {
    pub(super) fn new(comm: MPI_Comm, rank: c_int, size: c_int) -> Self {
        Self { comm, rank, size, called: None }
    }

    /// Answers any calls, and returns how long this rank should hold back its own alarms.
    ///
    /// Ranks take turns by number and give way to a caller, so that one of them reports, not a thousand.
    pub(super) fn answer(&mut self) -> Duration {
        while let Some(caller) = self.take(CALL_TAG) {
            self.post(HERE_TAG, caller);
            self.called = Some(Instant::now());
        }
        let turn = Duration::from_millis(20) * (self.rank as u32 + 1).ilog2();
        if self.another_rank_is_calling() { turn + 2 * TIME_TO_ANSWER } else { turn }
    }

    pub(super) fn another_rank_is_calling(&self) -> bool {
        self.called.is_some_and(|time| time.elapsed() < 3 * TIME_TO_ANSWER)
    }

    /// The ranks that do not answer, or `None` if the collective completes meanwhile.
    pub(super) fn call(&mut self, is_done: &mut impl FnMut() -> bool) -> Option<Vec<usize>> {
        while self.take(HERE_TAG).is_some() {}
        let mut present = vec![false; self.size as usize];
        present[self.rank as usize] = true;
        (0..self.size).filter(|&rank| rank != self.rank).for_each(|rank| self.post(CALL_TAG, rank));
        let start = Instant::now();
        while start.elapsed() < TIME_TO_ANSWER {
            if is_done() {
                return None;
            }
            self.answer();
            while let Some(rank) = self.take(HERE_TAG) {
                present[rank as usize] = true;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Some((0..present.len()).filter(|&rank| !present[rank]).collect())
    }

    pub(super) fn discard_mail(&mut self) {
        while self.take(CALL_TAG).or_else(|| self.take(HERE_TAG)).is_some() {}
    }

    fn post(&self, tag: c_int, to: c_int) {
        // SAFETY: the message is empty, so MPI reads no buffer, and a freed send still completes.
        in_turn(|| unsafe {
            let mut request = ffi::RSMPI_REQUEST_NULL;
            ffi::MPI_Isend(std::ptr::null(), 0, byte(), to, tag, self.comm, &mut request);
            ffi::MPI_Request_free(&mut request);
        });
    }

    /// Receives one message with `tag`, if there is one, and returns its sender.
    fn take(&self, tag: c_int) -> Option<c_int> {
        let (mut found, mut status) = (0, MaybeUninit::<ffi::MPI_Status>::zeroed());
        // SAFETY: a status is plain integers, which the probe fills when it finds a message. That message is empty and
        // has arrived, so the receive writes nothing and does not block.
        in_turn(|| unsafe {
            ffi::MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, tag, self.comm, &mut found, status.as_mut_ptr());
            let sender = (found != 0).then_some(status.assume_init().MPI_SOURCE)?;
            ffi::MPI_Recv(std::ptr::null_mut(), 0, byte(), sender, tag, self.comm, ffi::RSMPI_STATUS_IGNORE);
            Some(sender)
        })
    }
}
