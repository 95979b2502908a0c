//! What supervised work reports to a progress bar.

/// How far all ranks together have come in some task.
#[derive(Clone, Copy)]
pub(crate) struct Status<'a> {
    pub(crate) task: &'a str,
    pub(crate) done: u64,
    /// Zero where there is nothing worth showing.
    pub(crate) total: u64,
}

impl<'a> Status<'a> {
    pub(crate) fn new(task: &'a str, total: u64) -> Self {
        Self { task, done: 0, total }
    }
}
