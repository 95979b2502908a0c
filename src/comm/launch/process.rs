//! The real surroundings: the environment, and what Linux says of processes.

use super::Surroundings;

pub(super) struct ThisProcess;

impl Surroundings for ThisProcess {
    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok().filter(|value| !value.trim().is_empty())
    }

    /// Only an interactive shell has a terminal and gives its commands process groups of their own.
    fn is_command_of(&self, task: usize) -> bool {
        let Some(own) = Status::of("self") else { return false };
        // A container may hide the task.
        own.group != task && Status::of(&task.to_string()).unwrap_or(own).has_terminal
    }

    fn parent(&self) -> u32 {
        std::os::unix::process::parent_id()
    }
}

struct Status {
    group: usize,
    has_terminal: bool,
}

impl Status {
    fn of(process: &str) -> Option<Self> {
        let text = std::fs::read(format!("/proc/{process}/stat")).ok()?;
        // The program's name comes first, in brackets, and may hold anything.
        let after_name = std::str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<_> = after_name.split_whitespace().collect();
        let [_state, _parent, group, _session, terminal, ..] = fields[..] else { return None };
        Some(Self { group: group.parse().ok()?, has_terminal: terminal != "0" })
    }
}
