//! Progress on standard error: a bar on a terminal, and otherwise (as under mpirun) a line now and then.

use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};

use crate::comm::{Group, Status};
use crate::error::print_line;
use crate::workers::lock;

const BAR_WIDTH: u64 = 30;

/// The task that also shows its memory.
pub(super) const MERGING: &str = "merging";

/// A field of this process's status, in bytes: `VmRSS` for now, or `VmHWM` for the most so far.
pub(super) fn memory_in_use(field: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

struct Shown {
    task: String,
    bar: Option<ProgressBar>,
    start: Instant,
    next_line: Duration,
    ended: bool,
}

impl Shown {
    fn new(status: &Status) -> Self {
        let bar = std::io::stderr().is_terminal().then(|| {
            let style = ProgressStyle::with_template("{msg} [{bar:30}] {pos}/{len}, {elapsed}, {eta} left{prefix}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
            ProgressBar::new(status.total).with_style(style).with_message(status.task.to_owned())
        });
        Self { task: status.task.into(), bar, start: Instant::now(), next_line: Duration::from_secs(1), ended: false }
    }

    fn update(&mut self, &Status { task, done, total }: &Status) {
        let elapsed = self.start.elapsed();
        self.ended = done >= total;
        let memory = (task == MERGING).then(|| memory_in_use("VmRSS")).flatten();
        let memory = memory.map_or(String::new(), |bytes| format!(", {} of memory", DecimalBytes(bytes)));
        if let Some(bar) = &self.bar {
            bar.set_prefix(memory);
            bar.set_position(done);
            if self.ended {
                bar.finish_and_clear();
            }
        } else if self.ended || elapsed >= self.next_line {
            // Often at first, and once a minute in a long job's log.
            self.next_line = elapsed + elapsed.min(Duration::from_secs(60));
            let filled = "=".repeat((BAR_WIDTH * done.min(total) / total) as usize);
            print_line(format_args!("{task} [{filled:30}] {done}/{total}{memory}"));
        }
    }
}

pub(super) fn show_on(group: &Group) {
    let shown = Mutex::new(None::<Shown>);
    group.set_observer(move |status| {
        let mut shown = lock(&shown);
        shown.take_if(|shown| shown.task != status.task);
        let shown = shown.get_or_insert_with(|| Shown::new(status));
        if !shown.ended {
            shown.update(status);
        }
    });
}
