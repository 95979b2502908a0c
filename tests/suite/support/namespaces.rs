//! Two hosts on one machine: network namespaces joined by a veth pair, each with a name and a `local` folder of its own.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{launch, temporary};

/// Stands in for ssh: `on-host HOST COMMAND...`. The command gets none of the caller's environment but the path.
const ON_HOST: &str = r#"#!/bin/sh
folder=$(dirname "$0") host=$1
shift
exec ip netns exec "$(cat "$folder/prefix")-$host" unshare --uts --mount env -i PATH="$PATH" HOME="$folder" \
    sh -c "hostname $host && mount --bind '$folder/disk-$host' '$folder/local' && cd '$folder' && $*"
"#;

pub struct Hosts {
    folder: tempfile::TempDir,
    prefix: String,
}

fn shell(script: &str) -> Result<(), String> {
    let output = Command::new("sh").args(["-ec", script]).env("PATH", search_path()).output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).trim().into()) }
}

fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap())
}

impl Hosts {
    /// Hosts `10.77.0.1` and `10.77.0.2`, with two slots each.
    pub fn new() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let prefix = format!("rankwise-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let hosts = Self { folder: temporary(), prefix };
        let (folder, prefix) = (hosts.folder().display(), &hosts.prefix);
        fs::write(hosts.path("on-host"), ON_HOST).unwrap();
        fs::set_permissions(hosts.path("on-host"), fs::Permissions::from_mode(0o755)).unwrap();
        let made = shell(&format!(
            "cd {folder}; echo {prefix} >prefix; mkdir local
            for end in 1 2; do ip netns add {prefix}-10.77.0.$end; done
            ip link add wire netns {prefix}-10.77.0.1 type veth peer name wire netns {prefix}-10.77.0.2
            for host in 10.77.0.1 10.77.0.2; do
                mkdir disk-$host; echo $host slots=2 >>hostfile
                {folder}/on-host $host \"ip address add $host/24 dev wire && ip link set wire up && ip link set lo up\"
            done",
        ));
        made.expect("this test needs the right to make namespaces");
        hosts
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// `launch/hosts`, started on the first host.
    pub fn launch(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = launch(1, self.folder(), "ip");
        let setup = "hostname 10.77.0.1 && mount --bind disk-10.77.0.1 local && exec \"$0\" \"$@\"";
        command.args([
            "netns",
            "exec",
            &format!("{}-10.77.0.1", self.prefix),
            "unshare",
            "--uts",
            "--mount",
            "sh",
            "-c",
            setup,
        ]);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/launch/hosts")).arg("hostfile");
        command.args("--allow-run-as-root --mca mpi_yield_when_idle 1 --mca pml ob1 --mca plm_rsh_agent".split(' '));
        command.arg(self.path("on-host")).args(["--mca", "orte_tmpdir_base"]).arg(self.path("local"));
        command.arg("--").arg(program).env("PATH", search_path());
        command
    }

    pub fn cut_link(&self) {
        shell(&format!("ip -n {}-10.77.0.2 link set wire down", self.prefix)).unwrap();
    }

    /// The processes on the second host.
    pub fn left_running(&self) -> Vec<String> {
        let mut list = Command::new("ip");
        list.args(["netns", "pids", &format!("{}-10.77.0.2", self.prefix)]).env("PATH", search_path());
        let pids = String::from_utf8(list.output().unwrap().stdout).unwrap();
        pids.lines().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/comm")).ok()).collect()
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        // Only this test's processes are in its namespaces.
        for host in ["10.77.0.1", "10.77.0.2"].map(|host| format!("{}-{host}", self.prefix)) {
            let _ = shell(&format!(
                "for pid in $(ip netns pids {host}); do kill -9 $pid || :; done; ip netns delete {host}"
            ));
        }
    }
}
