//! The deadline for NCCL, whose collectives run after their call has returned and never time out.
//!
//! By then no caller is there to take an error, and the stream would go on with half a sum. So the process ends.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::time::Duration;

use super::nccl::Communicator;
use crate::comm::transport::{Alarm, Patience, Watch};
use crate::device::Event;
use crate::error::{Error, Result, print_line, warn};

const TICK: Duration = Duration::from_millis(50);
/// A rank that has gone on to a collective on the host can name who is missing there, so that deadline comes first.
const HEAD_START: Duration = Duration::from_secs(3);
/// Destroying a communicator can wait for ranks that have failed.
const TIME_TO_CLOSE: Duration = Duration::from_secs(5);

/// A collective from just before its call, which can block too, to its end on the GPU.
struct Pending {
    operation: String,
    deadline: Option<Duration>,
    /// Brings the mark behind it, or closes if there is none.
    queued: Receiver<Event>,
    end: Option<Event>,
}

impl Pending {
    fn is_done(&mut self) -> Result<bool> {
        match (self.queued.try_recv(), &self.end) {
            (Ok(end), _) => self.end.insert(end).is_done(),
            (Err(_), Some(end)) => end.is_done(),
            (Err(cause), None) => Ok(cause == TryRecvError::Disconnected),
        }
    }
}

pub(super) struct Watchdog {
    arrivals: Option<Sender<Pending>>,
    /// Closes when the thread has let go of the communicator.
    ended: Receiver<()>,
}

impl Watchdog {
    pub(super) fn start(communicator: std::sync::Arc<Communicator>, rank: usize) -> Result<Self> {
        let ((arrivals, arriving), (ending, ended)) = (channel(), channel());
        let work = move || {
            if let Err(error) = watch(&communicator, &arriving) {
                print_line(format_args!("rankwise: error on rank {rank}: {error}"));
                crate::host::end_process();
            }
            drop((communicator, ending));
        };
        let thread = std::thread::Builder::new().name("rankwise-nccl".into()).spawn(work);
        thread.map_err(|cause| Error::invalid(format!("cannot start a thread: {cause}")))?;
        Ok(Self { arrivals: Some(arrivals), ended })
    }

    /// Watches `call`, and then the event that it returns.
    pub(super) fn guard(
        &self,
        operation: &str,
        deadline: Option<Duration>,
        call: impl FnOnce() -> Result<Option<Event>>,
    ) -> Result<()> {
        let (queueing, queued) = channel();
        let pending = Pending { operation: operation.into(), deadline, queued, end: None };
        self.arrivals.as_ref().map(|arrivals| arrivals.send(pending));
        call().map(|end| drop(end.map(|end| queueing.send(end))))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.arrivals = None;
        if !std::thread::panicking() {
            let _ = self.ended.recv_timeout(TIME_TO_CLOSE);
        }
    }
}

/// Returns once nothing more can arrive and all is done. Each collective's time starts when the one before it ends.
fn watch(communicator: &Communicator, arriving: &Receiver<Pending>) -> Result<()> {
    Event::allow_queries(communicator.device())?;
    let mut waiting = VecDeque::new();
    while let Some(mut oldest) = waiting.pop_front().or_else(|| arriving.recv().ok()) {
        let operation = std::mem::take(&mut oldest.operation);
        let patience = Patience::Deadline(oldest.deadline.map(|deadline| deadline.saturating_add(HEAD_START)));
        let mut clock = Watch::new(&operation, patience, true);
        // A collective that failed can end too, so that is asked after each look.
        while !oldest.is_done().and_then(|done| communicator.check(&operation).map(|()| done))? {
            let (waited, advice) = (clock.waited(), "every rank entered it, so a GPU or a link has failed or is busy");
            let late = format!("{operation} has not finished after {:.1} s; {advice}", waited.as_secs_f64());
            match clock.alarm(waited) {
                Some(Alarm::Deadline) => return Err(Error::gpu(late)),
                Some(Alarm::Warning) => warn(late),
                None => {}
            }
            match arriving.recv_timeout(TICK) {
                Ok(pending) => waiting.push_back(pending),
                Err(RecvTimeoutError::Disconnected) => std::thread::sleep(TICK),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
    Ok(())
}
