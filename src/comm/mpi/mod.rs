//! Ranks over MPI.
//!
//! Every call is non-blocking and polled: a blocking one spins a core and can never time out. The `mpi` crate's
//! requests cannot be left unfinished, so this module calls the C functions. MPI's default error handler ends the
//! job, which is why their return codes are not read.

mod communicators;
mod mail;
mod ring;
mod turns;

use std::ffi::{c_int, c_void};
use std::time::Duration;

use mpi::datatype::Equivalence;
use mpi::environment::Threading;
use mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Request};
use mpi::raw::AsRaw;
use mpi::topology::Communicator;

use self::mail::Mail;
use self::turns::{Started, in_turn};
use super::group::Group;
use super::placement::Launch;
use super::reduce::Reduce;
use super::roll_call::RollCall;
use super::transport::{Alarm, Part, Patience, Transport, Watch};
use crate::error::{Error, Result, print_line};
use crate::tensor::DType;

const DATA_TAG: c_int = 0;
const QUICK_POLLS: usize = 32;
const TIME_TO_ABORT: Duration = Duration::from_secs(5);

/// Initialises MPI if a launcher asked for it. Dropping what started it finalises it.
pub(super) fn start() -> (Option<Started>, Result<Group>) {
    if mpi::environment::is_initialized() {
        return (None, Group::from_mpi(&mpi::topology::SimpleCommunicator::world()));
    }
    let launch = match Launch::detect() {
        Ok(Some(launch)) if launch.launcher != "torchrun" => launch,
        _ => return (None, Group::solo()),
    };
    let Some((universe, _)) = mpi::initialize_with_threading(Threading::Serialized) else {
        return (None, Err(Error::invalid("MPI cannot be initialised")));
    };
    let world = universe.world();
    let group = if world.size() as usize == launch.size {
        Group::from_mpi(&world)
    } else {
        // Each process became a world of its own, and would act as rank 0.
        let what = format!("MPI's rank count (is this the {} of the MPI that is linked?)", launch.launcher);
        Err(Error::mismatch(what, launch.size, world.size()))
    };
    // Finalising waits for all ranks, and the others may not have failed.
    if group.is_err() {
        std::mem::forget(universe);
        return (None, group);
    }
    (Some(Started(Some(universe))), group)
}

impl Group {
    /// The ranks of `communicator`, for an application that has initialised MPI itself. All of them must call this.
    ///
    /// The communicator is duplicated, so rankwise's messages never meet the application's. Unless MPI was initialised
    /// with `Threading::Multiple`, the application must not call MPI while another thread is in a collective of any group.
    pub fn from_mpi(communicator: &impl Communicator) -> Result<Self> {
        check_usable()?;
        let (is_inter, rank, size) = in_turn(|| (communicator.test_inter(), communicator.rank(), communicator.size()));
        if is_inter {
            return Err(Error::invalid("a group cannot be made from an inter-communicator"));
        }
        let patience = Patience::Deadline(super::group::deadline_from_environment()?);
        let mut watch = Watch::new(&"duplicating the MPI communicator", patience, false);
        let mut link = Mpi { comm: communicator.as_raw(), rank: rank as usize, size: size as usize, roll_call: None };
        Self::connect(link.rank, link.size, Box::new(link.duplicate(&mut watch)?))
    }
}

fn check_usable() -> Result<()> {
    if !mpi::environment::is_initialized() || mpi::environment::is_finalized() {
        return Err(Error::invalid("MPI is not initialised, or is already finalised"));
    }
    let mut is_main = 0;
    // SAFETY: MPI is initialised, and any thread may ask this.
    unsafe { ffi::MPI_Is_thread_main(&mut is_main) };
    if is_main == 0 && mpi::environment::threading_support() < Threading::Serialized {
        return Err(Error::invalid("MPI was initialised for its main thread only, and this is another"));
    }
    Ok(())
}

struct Mpi {
    comm: MPI_Comm,
    rank: usize,
    size: usize,
    /// `None` while `comm` is still the application's, on which we may send nothing.
    roll_call: Option<RollCall>,
}

// SAFETY: the handle is used `in_turn` only, and `check_usable` refuses threads that MPI does not allow.
unsafe impl Send for Mpi {}

impl Mpi {
    fn complete(&mut self, watch: &mut Watch, start: impl FnOnce(MPI_Comm, *mut MPI_Request) -> c_int) -> Result<()> {
        self.complete_all(watch, |comm, [request]| _ = start(comm, request))
    }

    /// Sends to the next rank while it receives from the one before.
    fn pass_on(&mut self, sent: &[u8], taken: &mut [u8], watch: &mut Watch) -> Result<()> {
        let [next, before] = [1, self.size - 1].map(|ahead| ((self.rank + ahead) % self.size) as c_int);
        // SAFETY: both buffers outlive the requests.
        self.complete_all(watch, |comm, [receiving, sending]| unsafe {
            ffi::MPI_Irecv(taken.as_mut_ptr().cast(), count(taken), byte(), before, DATA_TAG, comm, receiving);
            ffi::MPI_Isend(sent.as_ptr().cast(), count(sent), byte(), next, DATA_TAG, comm, sending);
        })
    }

    /// Starts requests and polls them. Once started, it returns only when they are complete (at the deadline the
    /// process ends instead), so the buffers that `start` lends to MPI may be borrowed.
    fn complete_all<const N: usize>(
        &mut self,
        watch: &mut Watch,
        start: impl FnOnce(MPI_Comm, &mut [MPI_Request; N]),
    ) -> Result<()> {
        check_usable()?;
        // SAFETY: a constant of the library.
        let mut requests = [unsafe { ffi::RSMPI_REQUEST_NULL }; N];
        in_turn(|| start(self.comm, &mut requests));
        let mut is_done = || {
            let mut done = 0;
            // SAFETY: the requests are live, or null once complete.
            in_turn(|| unsafe {
                ffi::MPI_Testall(N as c_int, requests.as_mut_ptr(), &mut done, ffi::RSMPI_STATUSES_IGNORE)
            });
            done != 0
        };
        // Ranks that arrive together are done before a system call would be.
        if (0..QUICK_POLLS).any(|_| is_done()) {
            return Ok(());
        }
        // A transfer advances only while both ends poll.
        let eager = if watch.transferring { Duration::from_millis(500) } else { Duration::from_micros(300) };
        while !is_done() {
            let waited = watch.waited();
            if waited < eager {
                std::thread::yield_now();
                continue;
            }
            std::thread::sleep(((waited - eager) / 16).min(Duration::from_millis(1)));
            let mut mail = self.mail();
            let Some(roll_call) = &mut self.roll_call else {
                if let Some(Alarm::Deadline) = watch.alarm(waited) {
                    let late = "rankwise: error: not every rank called Group::from_mpi by the deadline";
                    self.abort(watch.last_words.unwrap_or(late));
                }
                continue;
            };
            let Some(alarm) = roll_call.alarm(&mut mail, watch) else { continue };
            if let Some(words) = watch.last_words {
                self.abort(words);
            }
            match (alarm, roll_call.call(&mut mail, |_| is_done())) {
                (_, None) => {}
                (Alarm::Warning, Some(missing)) => watch.warn(&missing),
                (Alarm::Deadline, Some(missing)) => self.abort(&format!("rankwise: error: {}", watch.stalled(missing))),
            }
        }
        Ok(())
    }

    fn mail(&self) -> Mail {
        Mail { comm: self.comm, rank: self.rank, size: self.size }
    }

    fn abort(&self, message: &str) -> ! {
        // `launch/hosts` watches for the second line, since Open MPI often loses its own notice of an abort.
        print_line(format_args!("{message}\nrankwise: aborting the job"));
        // Aborting asks the launcher, and waits for ever if the link to it is what failed.
        let _ = std::thread::Builder::new().spawn(|| {
            std::thread::sleep(TIME_TO_ABORT);
            crate::host::end_process()
        });
        // SAFETY: the communicator is live.
        in_turn(|| unsafe { ffi::MPI_Abort(self.comm, 1) });
        std::process::exit(1)
    }
}

fn byte() -> MPI_Datatype {
    u8::equivalent_datatype().as_raw()
}

/// The group's message limit keeps every length within a `c_int`.
fn count(bytes: &[u8]) -> c_int {
    c_int::try_from(bytes.len()).expect("a message is within the limit")
}

impl Transport for Mpi {
    fn name(&self) -> &'static str {
        "mpi"
    }

    fn all_gather(&mut self, own: &[u8], all: &mut [u8], watch: &mut Watch) -> Result<()> {
        let (from, into, count) = (own.as_ptr().cast(), all.as_mut_ptr().cast(), count(own));
        // SAFETY: `all` holds `count` bytes for each rank, and both buffers outlive the request.
        self.complete(watch, |comm, request| unsafe {
            ffi::MPI_Iallgather(from, count, byte(), into, count, byte(), comm, request)
        })
    }

    fn broadcast(&mut self, bytes: &mut [u8], root: usize, watch: &mut Watch) -> Result<()> {
        let (count, data) = (count(bytes), bytes.as_mut_ptr().cast());
        // SAFETY: `bytes` outlives the request.
        self.complete(watch, |comm, request| unsafe {
            ffi::MPI_Ibcast(data, count, byte(), root as c_int, comm, request)
        })
    }

    fn all_reduce(&mut self, bytes: &mut [u8], dtype: DType, reduce: Reduce, watch: &mut Watch) -> Result<()> {
        use mpi::collective::SystemOperation;

        // MPICH 4.0 compares unsigned numbers as if they were signed.
        let compares_unsigned = reduce != Reduce::Sum && matches!(dtype, DType::U32 | DType::U64);
        if self.size > 1 && (compares_unsigned || bytes.len() >= self.size * ring::LEAST_CHUNK) {
            return self.ring(bytes, dtype, reduce, watch);
        }
        let datatype = match dtype {
            DType::F32 => f32::equivalent_datatype(),
            DType::F64 => f64::equivalent_datatype(),
            DType::I32 => i32::equivalent_datatype(),
            DType::I64 => i64::equivalent_datatype(),
            DType::U32 => u32::equivalent_datatype(),
            DType::U64 => u64::equivalent_datatype(),
            _ => unreachable!("{dtype} is not a Number"),
        };
        let operation = match reduce {
            Reduce::Sum => SystemOperation::sum(),
            Reduce::Min => SystemOperation::min(),
            Reduce::Max => SystemOperation::max(),
        };
        // MPI_IN_PLACE is a macro whose value differs between libraries, so the input is a copy.
        let input = crate::tensor::Buffer::copy_of(bytes)?;
        let (from, count) = (input.as_ptr().cast::<c_void>(), count(bytes) / dtype.size() as c_int);
        let into = bytes.as_mut_ptr().cast();
        // SAFETY: both buffers hold `count` aligned elements of `datatype`, and outlive the request.
        self.complete(watch, |comm, request| unsafe {
            ffi::MPI_Iallreduce(from, into, count, datatype.as_raw(), operation.as_raw(), comm, request)
        })
    }

    fn send(&mut self, bytes: &[u8], to: usize, watch: &mut Watch) -> Result<()> {
        let (count, data) = (count(bytes), bytes.as_ptr().cast());
        // SAFETY: `bytes` outlives the request.
        self.complete(watch, |comm, request| unsafe {
            ffi::MPI_Isend(data, count, byte(), to as c_int, DATA_TAG, comm, request)
        })
    }

    fn receive(&mut self, bytes: &mut [u8], from: usize, watch: &mut Watch) -> Result<()> {
        let (count, data) = (count(bytes), bytes.as_mut_ptr().cast());
        // SAFETY: `bytes` outlives the request.
        self.complete(watch, |comm, request| unsafe {
            ffi::MPI_Irecv(data, count, byte(), from as c_int, DATA_TAG, comm, request)
        })
    }

    fn split(&mut self, Part { members, rank }: Part, watch: &mut Watch) -> Result<Box<dyn Transport>> {
        let is_whole = members.len() == self.size;
        Ok(Box::new(if is_whole { self.duplicate(watch) } else { self.part(members, rank, watch) }?))
    }

    fn allows_threads(&self) -> bool {
        check_usable().is_ok() && mpi::environment::threading_support() >= Threading::Serialized
    }

    fn abandon(&mut self, message: &str) {
        if check_usable().is_ok() {
            self.abort(message);
        }
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        if self.roll_call.is_some() && check_usable().is_ok() {
            self.mail().discard();
            // SAFETY: the communicator is our own, and is not used again.
            in_turn(|| unsafe { ffi::MPI_Comm_free(&mut self.comm) });
        }
    }
}
