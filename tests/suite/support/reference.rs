//! The real Python libraries, through `tests/reference`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use super::in_tests;

/// It ends when this process does, since its input then closes.
static SERVER: LazyLock<Mutex<Child>> = LazyLock::new(|| {
    let mut command = Command::new("python3");
    command.arg(in_tests("reference/serve.py")).env("PYTHONPATH", in_tests("reference"));
    // torch's idle threads spin, and other tests are running.
    Mutex::new(command.env("OMP_NUM_THREADS", "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
});

/// Calls `module.function` of `tests/reference` in `folder`, in a process of its own.
#[track_caller]
pub fn python(folder: &Path, function: &str) {
    let mut server = SERVER.lock().unwrap();
    let answer = writeln!(server.stdin.as_mut().unwrap(), "{function} {}", folder.display()).ok().and_then(|()| {
        // Python may print other text as it starts.
        let mut lines = BufReader::new(server.stdout.as_mut().unwrap()).lines().map_while(Result::ok);
        lines.find_map(|line| Some(line.split_once("answer: ")?.1.to_owned()))
    });
    drop(server);
    let answer =
        answer.expect("tests/reference/serve.py has ended, or could not import torch in time: run launch/test");
    let (code, printed): (Option<i32>, String) = serde_json::from_str(&answer).unwrap();
    assert_eq!(code, Some(0), "{function} {}:\n{printed}", if code.is_none() { "hung" } else { "failed" });
}
