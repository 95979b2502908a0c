//! A job from start to end, so that one rank's failure never leaves the others waiting.

use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use super::exchange::Exchange;
use super::group::Group;
use super::transport::{OWN_CODE, Patience};
use crate::error::{Error, Result, print_line, warn};
use crate::workers::catch;

/// How long a rank that failed waits for the others to fail too, which makes for one message and an orderly exit.
const GRACE: Duration = Duration::from_secs(2);
const END: &str = "the end of the job";

/// Runs `job` as this process's rank, and returns the process's exit code.
///
/// Under mpirun or srun, with the feature `mpi`, the group is MPI's world; otherwise it is [`Group::solo`]. An error
/// or a panic on any rank is printed with that rank's number, and ends the whole job.
///
/// ```
/// fn main() -> std::process::ExitCode {
///     rankwise::run(|group| {
///         let ranks = group.all_gather(&group.rank())?;
///         assert_eq!(ranks.len(), group.size());
///         Ok(())
///     })
/// }
/// ```
pub fn run(job: impl FnOnce(&Group) -> anyhow::Result<()>) -> ExitCode {
    #[cfg(feature = "mpi")]
    let (_world, group) = super::mpi::start();
    #[cfg(not(feature = "mpi"))]
    let group = Group::solo();
    let group = match group {
        Ok(group) => group,
        Err(error) => {
            print_line(format_args!("rankwise: error: {error}"));
            return ExitCode::FAILURE;
        }
    };
    group.placement().local_rank_advice().into_iter().for_each(warn);
    let succeeded = run_on(&group, job);
    // A clone of the group may outlive this call, and must not touch MPI once that is finalised.
    drop(group.close("`rankwise::run` has returned".into()));
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs `job`, prints its failure, and says whether it succeeded on every rank.
pub(crate) fn run_on(group: &Group, job: impl FnOnce(&Group) -> anyhow::Result<()>) -> bool {
    let is_connected = group.or_alone().size() > 1;
    let failure = catch(|| Ok(job(group)?)).err();
    if is_connected {
        end_together(group, failure)
    } else {
        failure.map(|error| print_line(describe(group, &error))).is_none()
    }
}

/// Meets the other ranks at their end, and says whether all succeeded. If they do not come, aborts the job.
fn end_together(group: &Group, mut failure: Option<Error>) -> bool {
    // The first meeting may find ranks in other collectives. They get an error there, and come to the second.
    for _ in 0..2 {
        let last_words = failure.as_ref().map(|error| describe(group, error));
        let mut exchange = Exchange::new(group, if failure.is_some() { OWN_CODE } else { END });
        // No deadline after a success: another rank may rightly work on long after this one is done.
        exchange.patience =
            last_words.as_deref().map_or(Patience::Deadline(None), |words| Patience::Grace(GRACE, words));
        let met = exchange.announce(failure.as_ref().map_or(Ok(0), Err));
        let all_ended = met.is_ok() && exchange.operations().all(|operation| operation == END || operation == OWN_CODE);
        let Err(shared) = met.and_then(|()| exchange.check(failure.as_ref())) else { return true };
        if all_ended {
            if let (Some(own), Error::Rank { rank, cause, .. }) = (&failure, &shared)
                && (*rank == group.rank() || (cause.to_string() != own.to_string() && !names_a_rank(own)))
            {
                print_line(describe(group, own));
            }
            return false;
        }
        failure.get_or_insert(shared);
    }
    if let Some(error) = failure {
        group.abandon(&describe(group, &error));
        // MPI has printed it and ended the process; other transports come back.
        print_line(describe(group, &error));
    }
    false
}

fn names_a_rank(error: &Error) -> bool {
    matches!(error, Error::Rank { .. } | Error::OutOfStep { .. } | Error::Stalled { .. } | Error::NoTransport { .. })
}

fn describe(group: &Group, error: &Error) -> String {
    if group.size() == 1 || names_a_rank(error) {
        format!("rankwise: error: {error}")
    } else {
        format!("rankwise: error on rank {}: {error}", group.rank())
    }
}

/// Runs `job` on `size` ranks that are threads of this process, and returns their results in rank order.
///
/// An error or a panic on one rank fails the others' collectives, and is returned with that rank's number.
pub fn run_threads<T: Send>(size: usize, job: impl Fn(&Group) -> anyhow::Result<T> + Sync) -> Result<Vec<T>> {
    let first_failure = OnceLock::new();
    let on_rank = |group: Group| {
        let error = match catch(|| Ok(job(&group)?)) {
            Ok(value) => {
                drop(group.close("`rankwise::run_threads` has returned".into()));
                return Some(value);
            }
            Err(error) => error,
        };
        // Recorded before the others can hear of it, so that their errors do not come first.
        let cause = error.to_string();
        let _ = first_failure.set(if size == 1 || names_a_rank(&error) {
            error
        } else {
            Error::Rank { rank: group.rank(), operation: OWN_CODE.into(), cause: Box::new(error) }
        });
        group.abandon(&cause);
        None
    };
    let groups = Group::threads(size)?;
    let values = std::thread::scope(|scope| {
        let spawn = |group: Group| {
            let thread = std::thread::Builder::new().name(format!("rank {}", group.rank()));
            thread
                .spawn_scoped(scope, || on_rank(group))
                .map_err(|cause| Error::invalid(format!("cannot start a thread: {cause}")))
        };
        let threads = groups.into_iter().map(spawn).collect::<Result<Vec<_>>>()?;
        Ok::<_, Error>(threads.into_iter().filter_map(|thread| thread.join().ok().flatten()).collect())
    })?;
    first_failure.into_inner().map_or(Ok(values), Err)
}
