//! Other processes, each under a deadline: the command, and a test's own code on MPI ranks.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use rankwise::Group;

use super::assert_contains;

const CHILD_VARIABLE: &str = "RANKWISE_TEST_CHILD";
const TIMED_OUT: i32 = 124;

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert_ne!(output.status.code(), Some(TIMED_OUT), "{command:?} hung:\n{stdout}\n{stderr}");
        Self { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn failed(self, parts: &[&str]) -> Self {
        assert_ne!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        assert_contains(&format!("{}\n{}", self.stdout, self.stderr), parts);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}\n{}", self.stdout, self.stderr))
    }
}

/// Runs in `folder`, which is also its cache folder; under mpirun if there are several `ranks`.
pub fn launch(ranks: usize, folder: &Path, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", "300"]).current_dir(folder).env("XDG_CACHE_HOME", folder.join("user-cache"));
    if ranks > 1 {
        // Only options that MPICH's launcher takes too.
        command.args(["mpirun", "--bind-to", "none", "-n", &ranks.to_string()]);
        command
            .env("OMPI_MCA_rmaps_base_oversubscribe", "1")
            .env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
        command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        // Two mpiruns that start together race to make the default folder. The fabric probes take a second a rank.
        command.env("OMPI_MCA_orte_tmpdir_base", folder).env("OMPI_MCA_pml", "ob1");
    }
    command.arg(program);
    command
}

/// The command with these space-separated arguments, yet to be run.
pub fn rankwise_on(ranks: usize, folder: &Path, arguments: &str) -> Command {
    let mut command = launch(ranks, folder, env!("CARGO_BIN_EXE_rankwise"));
    command.args(arguments.split(' '));
    command
}

pub fn rankwise(folder: &Path, arguments: &str) -> Outcome {
    Outcome::of(&mut rankwise_on(1, folder, arguments))
}

/// `cargo test` builds the examples, unless it is told to build one test alone.
pub fn example(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_rankwise")).with_file_name("examples").join(name);
    assert!(path.exists(), "{} is not built: run launch/test", path.display());
    path
}

/// Code to run in processes of its own, which are this test binary started again for the calling test alone.
pub struct Job {
    variables: Vec<(&'static str, OsString)>,
    program: PathBuf,
    test: String,
}

impl Job {
    /// Call it first in a test: in those processes it runs `code` and never returns.
    pub fn new(code: impl FnOnce(&Group) -> anyhow::Result<()>) -> Self {
        if std::env::var_os(CHILD_VARIABLE).is_some() {
            std::process::exit((rankwise::run(code) != ExitCode::SUCCESS).into());
        }
        Self {
            variables: Vec::new(),
            program: std::env::current_exe().unwrap(),
            test: std::thread::current().name().unwrap().into(),
        }
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    /// For a job that fills gigabytes, where page faults would take most of its time.
    pub fn with_huge_pages(self) -> Self {
        self.with("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    }

    /// The `case` that this process was started for.
    pub fn case() -> String {
        std::env::var(CHILD_VARIABLE).unwrap()
    }

    fn select<'a>(&self, command: &'a mut Command, case: &str) -> &'a mut Command {
        let arguments = ["--exact", &self.test, "--include-ignored", "--nocapture", "--quiet"];
        command.args(arguments).envs(self.variables.clone()).env(CHILD_VARIABLE, case)
    }

    /// One process with no wrapper, so that it can be killed.
    pub fn bare_command(&self) -> Command {
        let mut command = Command::new(&self.program);
        self.select(&mut command, "");
        command
    }

    /// `command` starts this test binary.
    pub fn finish(&self, command: &mut Command, case: &str) -> Outcome {
        let outcome = Outcome::of(self.select(command, case));
        assert!(!outcome.stdout.contains("running 0 tests"), "{} did not run", self.test);
        outcome
    }

    pub fn run(&self, ranks: usize, folder: &Path, case: &str) -> Outcome {
        self.finish(&mut launch(ranks, folder, &self.program), case)
    }

    /// One process, after the shell has run `setup`, such as a `ulimit`.
    pub fn run_after(&self, setup: &str, folder: &Path) -> Outcome {
        let mut command = launch(1, folder, "sh");
        self.finish(command.args(["-c", &format!("{setup} && exec \"$0\" \"$@\"")]).arg(&self.program), "")
    }
}
