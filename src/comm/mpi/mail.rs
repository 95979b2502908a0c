//! The roll call's messages over MPI.
//!
//! They are empty: the tag says it all, and no buffer has to outlive a send that may never complete.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use mpi::ffi::{self, MPI_Comm};

use super::byte;
use super::turns::in_turn;
use crate::comm::roll_call::Roll;

const CALL_TAG: c_int = 1;
const HERE_TAG: c_int = 2;

pub(super) struct Mail {
    pub(super) comm: MPI_Comm,
    pub(super) rank: usize,
    pub(super) size: usize,
}

impl Roll for Mail {
    fn call(&mut self) {
        while self.take(HERE_TAG).is_some() {}
        (0..self.size).filter(|&rank| rank != self.rank).for_each(|rank| self.post(CALL_TAG, rank as c_int));
    }

    fn answer(&mut self) -> bool {
        std::iter::from_fn(|| self.take(CALL_TAG)).inspect(|&caller| self.post(HERE_TAG, caller)).count() > 0
    }

    fn absent(&mut self) -> Vec<usize> {
        let mut present = vec![false; self.size];
        while let Some(rank) = self.take(HERE_TAG) {
            present[rank as usize] = true;
        }
        (0..self.size).filter(|&rank| rank != self.rank && !present[rank]).collect()
    }
}

impl Mail {
    pub(super) fn discard(&self) {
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
