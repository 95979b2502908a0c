//! Slurm's variables. They are parsed here, since a container has no `scontrol`.

use super::Surroundings;

pub(super) const TERMINAL: &str = "SLURM_PTY_PORT";

/// Whether this process was typed into the shell of `srun --pty`, whose other tasks ended for want of input.
///
/// The variable is not enough: `srun --pty python` runs every task, and an srun in such a shell passes it on.
pub(super) fn is_shell(around: &impl Surroundings) -> bool {
    around.has(TERMINAL)
        && around.number("SLURM_PROCID") == Some(0)
        && around.number("SLURM_TASK_PID").is_none_or(|task| around.is_command_of(task))
}

/// This node's count in a list such as `8(x3),4`. A single count holds for all nodes.
pub(super) fn count_for_node(list: &str, around: &impl Surroundings) -> Option<usize> {
    let mut node = if list.contains(',') { around.number("SLURM_NODEID")? } else { 0 };
    for run in list.trim().split(',') {
        let (count, nodes) = run.strip_suffix(')').and_then(|run| run.split_once("(x")).unwrap_or((run, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(later) => node = later,
            None => return count.parse().ok().filter(|&count| count > 0),
        }
    }
    None
}

/// The first host of a list such as `rack[1-2]-gpu[007,010-012],login`.
pub(super) fn first_host(list: &str) -> Option<String> {
    let (mut host, mut rest) = (String::new(), list.trim());
    loop {
        let (plain, after) = rest.split_at(rest.find(['[', ',', ' ']).unwrap_or(rest.len()));
        host += plain;
        let Some(ranges) = after.strip_prefix('[') else {
            return (!host.is_empty() && !host.contains(']')).then_some(host);
        };
        let (ranges, after) = ranges.split_once(']')?;
        host += ranges.split(['-', ',']).next().filter(|first| !first.is_empty())?;
        rest = after;
    }
}
