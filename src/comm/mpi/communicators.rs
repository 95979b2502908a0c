//! Making communicators of our own from another.

use std::ffi::c_int;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use mpi::ffi::{self, MPI_Comm};

use super::turns::in_turn;
use super::{Mpi, check_usable};
use crate::comm::roll_call::RollCall;
use crate::comm::transport::Watch;
use crate::error::{Error, Result, print_line};

fn no_communicator() -> MPI_Comm {
    // SAFETY: a constant of the library.
    unsafe { ffi::RSMPI_COMM_NULL }
}

impl Mpi {
    pub(super) fn duplicate(&mut self, watch: &mut Watch) -> Result<Self> {
        let mut made = no_communicator();
        // SAFETY: `made` outlives the request.
        self.complete(watch, |comm, request| unsafe { ffi::MPI_Comm_idup(comm, &mut made, request) })?;
        Self::own(made, self.rank, self.size)
    }

    /// The communicator of `members`, among which this rank is number `rank`.
    ///
    /// MPI has only a blocking call for that. All ranks have arrived by now, and a thread keeps the deadline.
    pub(super) fn part(&mut self, members: &[usize], rank: usize, watch: &Watch) -> Result<Self> {
        check_usable()?;
        let ((_running, ended), deadline) = (channel::<()>(), watch.deadline().unwrap_or(Duration::MAX));
        let keep_deadline = move || {
            if ended.recv_timeout(deadline) == Err(RecvTimeoutError::Timeout) {
                print_line("rankwise: error: MPI has not split the group by the deadline\nrankwise: aborting the job");
                crate::host::end_process();
            }
        };
        let thread = std::thread::Builder::new().spawn(keep_deadline);
        thread.map_err(|cause| Error::invalid(format!("cannot start a thread: {cause}")))?;
        let mut made = no_communicator();
        // SAFETY: the communicator is live, and the call writes only to `made`.
        in_turn(|| unsafe { ffi::MPI_Comm_split(self.comm, members[0] as c_int, rank as c_int, &mut made) });
        Self::own(made, rank, members.len())
    }

    fn own(comm: MPI_Comm, rank: usize, size: usize) -> Result<Self> {
        // The application's error handler still applied, and may have let the call return.
        if comm == no_communicator() {
            return Err(Error::invalid("MPI could not make a communicator"));
        }
        // SAFETY: the communicator is live. It may have inherited a handler that returns errors.
        in_turn(|| unsafe { ffi::MPI_Comm_set_errhandler(comm, ffi::RSMPI_ERRORS_ARE_FATAL) });
        Ok(Self { comm, rank, size, roll_call: Some(RollCall::new(rank)) })
    }
}
