//! A rank's handle on its group: how it is made, and what it knows.

use std::fmt;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use super::placement::{Launch, Placement};
use super::status::Status;
use super::threads::Threads;
use super::transport::Transport;
use crate::error::{Error, Result, warn};
use crate::io::Storage;
use crate::workers::lock;

const DEFAULT_DEADLINE: Duration = Duration::from_secs(30 * 60);
const DEADLINE_VARIABLE: &str = "RANKWISE_DEADLINE";
/// MPI counts in 32 bits; and each piece that arrives shows that a long transfer is alive.
const DEFAULT_MESSAGE_LIMIT: usize = 256 << 20;

/// The ranks of a job, as one of them sees it. A clone is another handle for the same rank.
///
/// Every rank must enter the same collectives in the same order. If they do not, or one of them fails, all get an
/// error that says so; none hangs.
///
/// ```
/// use rankwise::Reduce;
///
/// let sums = rankwise::run_threads(3, |group| {
///     let mut total = [group.rank() as u64];
///     group.all_reduce(&mut total, Reduce::Sum)?;
///     Ok(total[0])
/// })?;
/// assert_eq!(sums, [3, 3, 3]);
/// # Ok::<(), rankwise::Error>(())
/// ```
#[derive(Clone)]
pub struct Group {
    rank: usize,
    size: usize,
    placement: Arc<Placement>,
    pub(super) state: Arc<Mutex<State>>,
}

pub(super) type Observer = Arc<dyn Fn(&Status) + Send + Sync>;

pub(super) struct State {
    pub(super) link: Link,
    pub(super) deadline: Option<Duration>,
    pub(super) message_limit: usize,
    /// The least of the ranks' limits, as of the last collective.
    pub(super) agreed_limit: usize,
    pub(super) observer: Option<Observer>,
}

impl State {
    /// The same settings for another link.
    pub(super) fn over(&self, link: Link) -> Self {
        Self { link, observer: self.observer.clone(), ..*self }
    }
}

pub(super) enum Link {
    /// There is nobody to talk to.
    Solo,
    Open(Box<dyn Transport>),
    /// There are other ranks, and there never was a way to them, for this reason.
    Detached(String),
    /// The way to them is lost, for this reason.
    Closed(String),
}

impl Group {
    pub(super) fn new(rank: usize, size: usize, link: Link, placement: Placement) -> Result<Self> {
        let state = State {
            link,
            deadline: deadline_from_environment()?,
            message_limit: DEFAULT_MESSAGE_LIMIT,
            agreed_limit: DEFAULT_MESSAGE_LIMIT,
            observer: None,
        };
        Ok(Self { rank, size, placement: Arc::new(placement), state: Arc::new(Mutex::new(state)) })
    }

    /// This process alone, unless a launcher started it as one of several ranks.
    ///
    /// In that case the group is [detached](Self::detached), with the launcher's rank and size: the processes never act
    /// as so many copies of rank 0. To connect them, use [`run`](crate::run) with the feature `mpi`.
    pub fn solo() -> Result<Self> {
        let Some(launch) = Launch::detect()? else { return Self::new(0, 1, Link::Solo, Placement::here(0, 1)) };
        let advice = match (launch.launcher, cfg!(feature = "mpi")) {
            ("torchrun", _) => "launch with mpirun or srun",
            (_, true) => "get the group from `rankwise::run` or `Group::from_mpi`",
            (_, false) => "build rankwise with `--features mpi`",
        };
        let cause = format!("{} started this process, but it has no transport; {advice}", launch.launcher);
        Self::new(launch.rank, launch.size, Link::Detached(cause), Placement::launched()?)
    }

    /// Rank `rank` of `size`, with no way to reach the others.
    ///
    /// That is enough for the loaders, since a rank can work out its own slice. Shared operations are refused.
    pub fn detached(rank: usize, size: usize) -> Result<Self> {
        Self::detached_because(rank, size, "the group was made with no transport")
    }

    pub(crate) fn detached_because(rank: usize, size: usize, cause: &str) -> Result<Self> {
        if rank >= size {
            return Err(Error::invalid(format!("there is no rank {rank} among {size}")));
        }
        let link = if size == 1 { Link::Solo } else { Link::Detached(cause.into()) };
        Self::new(rank, size, link, Placement::launched()?)
    }

    /// `size` ranks in this process, in rank order. Give each to a thread of its own, or use [`run_threads`](crate::run_threads).
    pub fn threads(size: usize) -> Result<Vec<Self>> {
        if size == 0 {
            return Err(Error::invalid("a group needs at least one rank"));
        }
        let placement = Placement::here(0, size);
        let group = |(rank, transport)| {
            Self::new(rank, size, Link::Open(Box::new(transport)), Placement { local_rank: rank, ..placement.clone() })
        };
        Threads::connect(size).enumerate().map(group).collect()
    }

    /// Ranks in separate processes, which first tell each other where they run.
    pub(super) fn connect(rank: usize, size: usize, transport: Box<dyn Transport>) -> Result<Self> {
        let mut group = Self::new(rank, size, Link::Open(transport), Placement::here(0, 1))?;
        group.placement = Arc::new(Placement::among(&group.all_gather(&*group.placement)?, rank));
        Ok(group)
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// This rank's number among those on its host, from 0.
    pub fn local_rank(&self) -> usize {
        self.placement.local_rank
    }

    /// This rank's share of its host's cores: how many threads it should keep busy.
    pub fn cores(&self) -> usize {
        self.placement.threads
    }

    /// Sets how long this rank waits, with no sign of progress, before it gives up; `None` waits for ever.
    ///
    /// The default is 30 minutes, or `RANKWISE_DEADLINE` (seconds, or `off`). At the deadline a thread gets
    /// [`Error::Stalled`]; an MPI job prints that error and aborts, since MPI cannot take a collective back.
    pub fn set_deadline(&self, deadline: Option<Duration>) {
        lock(&self.state).deadline = deadline;
    }

    /// For a loader's reads, which get this rank's deadline.
    pub(crate) fn new_storage(&self) -> Result<Arc<Storage>> {
        Storage::new(lock(&self.state).deadline)
    }

    /// Sets the most bytes sent in one message (default: 256 MiB); larger payloads go in pieces. The ranks' least counts.
    #[doc(hidden)] // for the tests
    pub fn set_message_limit(&self, bytes: usize) {
        lock(&self.state).message_limit = bytes.clamp(size_of::<u64>(), i32::MAX as usize);
    }

    /// This group if it can communicate; otherwise this rank alone, for work that each rank can do by itself.
    pub(crate) fn or_alone(&self) -> Self {
        let state = lock(&self.state);
        if !matches!(state.link, Link::Detached(_)) {
            return self.clone();
        }
        self.sibling(0, 1, state.over(Link::Solo))
    }

    /// This rank as a member of another group.
    pub(super) fn sibling(&self, rank: usize, size: usize, state: State) -> Self {
        Self { rank, size, placement: Arc::clone(&self.placement), state: Arc::new(Mutex::new(state)) }
    }

    /// Whether a thread of our own may communicate.
    pub(crate) fn allows_threads(&self) -> bool {
        matches!(&lock(&self.state).link, Link::Open(transport) if transport.allows_threads())
    }

    pub(crate) fn placement(&self) -> &Placement {
        &self.placement
    }

    pub(crate) fn transport_name(&self) -> &'static str {
        match &lock(&self.state).link {
            Link::Solo => "solo",
            Link::Open(transport) => transport.name(),
            Link::Detached(_) | Link::Closed(_) => "none",
        }
    }

    /// The threads that a loader should start: those asked for, or else the cores that this rank really has.
    pub(crate) fn worker_threads(&self, asked: Option<usize>) -> usize {
        static ADVISED: Once = Once::new();
        if let Some(advice) = self.placement.binding_advice().filter(|_| self.rank == 0 && asked != Some(1)) {
            ADVISED.call_once(|| warn(advice));
        }
        asked.unwrap_or(self.placement.threads).max(1)
    }

    /// Leaves the group after a failure. Over MPI that ends the job.
    pub(super) fn abandon(&self, message: &str) {
        if let Link::Open(mut transport) = self.close(message.into()) {
            transport.abandon(message);
        }
    }

    /// Takes the link away from every clone.
    pub(super) fn close(&self, cause: String) -> Link {
        std::mem::replace(&mut lock(&self.state).link, Link::Closed(cause))
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Group").field("rank", &self.rank).field("size", &self.size).finish_non_exhaustive()
    }
}

pub(super) fn deadline_from_environment() -> Result<Option<Duration>> {
    let Ok(text) = std::env::var(DEADLINE_VARIABLE) else { return Ok(Some(DEFAULT_DEADLINE)) };
    match text.trim() {
        "" => Ok(Some(DEFAULT_DEADLINE)),
        "off" | "0" => Ok(None),
        seconds => match seconds.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            Some(deadline) => Ok(Some(deadline)),
            None => Err(Error::mismatch(DEADLINE_VARIABLE, "seconds or `off`", format!("{text:?}"))),
        },
    }
}
