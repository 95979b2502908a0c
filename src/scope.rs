//! What a thread's reads are done for. Jobs on other threads inherit it.
//!
//! Decoders, parsers and probes all have reasons to pass over an error. So a read that is given up also leaves its error
//! here, and that replaces whatever the job makes of it. This is why no outage can become a bad row, or enter an index.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::progress::Progress;

/// The reads of one loader.
pub(crate) trait Reads: Any + Send + Sync {
    /// Whether any is under way. Warns of one that takes long, and fails once one is past the deadline.
    fn watch(&self) -> Result<bool>;
}

#[derive(Clone, Default)]
pub(crate) struct Scope {
    reads: Option<Arc<dyn Reads>>,
    /// It is cancelled when nobody wants the job's result any more.
    wanted: Option<Progress>,
}

thread_local! {
    static CURRENT: RefCell<(Scope, Option<Error>)> = RefCell::default();
}

/// A hook at exit runs after its thread's variables are gone, and is then in no scope.
fn with_current<T>(change: impl FnOnce(&mut (Scope, Option<Error>)) -> T) -> T {
    match CURRENT.try_with(|_| ()) {
        Ok(()) => CURRENT.with_borrow_mut(change),
        Err(_) => change(&mut Default::default()),
    }
}

struct Restore((Scope, Option<Error>));

impl Drop for Restore {
    fn drop(&mut self) {
        with_current(|current| std::mem::swap(current, &mut self.0));
    }
}

impl Scope {
    pub(crate) fn current() -> Self {
        with_current(|(scope, _)| scope.clone())
    }

    pub(crate) fn with_reads(self, reads: Arc<dyn Reads>) -> Self {
        Self { reads: Some(reads), ..self }
    }

    pub(crate) fn until_cancelled(self, wanted: &Progress) -> Self {
        Self { wanted: Some(wanted.clone()), ..self }
    }

    pub(crate) fn run<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _earlier = Restore(with_current(|current| std::mem::replace(current, (self, None))));
        let outcome = work();
        with_current(|(_, failure)| failure.take()).map_or(outcome, Err)
    }
}

pub(crate) fn reads() -> Option<Arc<dyn Reads>> {
    with_current(|(scope, _)| scope.reads.clone())
}

/// For a thread that waits for jobs; see [`Reads::watch`].
pub(crate) fn watch_reads() -> Result<bool> {
    reads().map_or(Ok(false), |reads| reads.watch())
}

/// The job will end with this error, or with an earlier one.
pub(crate) fn fail(error: Error) {
    with_current(|(scope, failure)| {
        if scope.reads.is_some() {
            failure.get_or_insert(error);
        }
    });
}

/// Call it before keeping anything that was made from reads. The error only leads out of the job, which has its own.
pub(crate) fn check() -> Result<()> {
    with_current(|(scope, failure)| match failure {
        Some(error) => Err(Error::other(error)),
        None => scope.wanted.as_ref().map_or(Ok(()), Progress::check),
    })
}
