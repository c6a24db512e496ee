//! Starts several ranks on this machine, each as a line of the shell.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use lanefuse::{BackendKind, Device};
use tempfile::TempDir;

use crate::stand_ins::{RCCL, can_be_built};

/// For anything to happen. The simulator compiles kernels meanwhile.
const PATIENCE: Duration = Duration::from_secs(600);

/// A way to start ranks.
#[derive(Clone)]
pub enum Cluster {
    /// On the CPU, under this mpirun.
    Mpi(PathBuf),
    /// On the one GPU, with the variables that torchrun sets. The simulator gets a stand-in for RCCL.
    Gpu,
    /// The same, under this mpirun.
    GpuUnderMpi(PathBuf),
}

/// Each by its name in `LANEFUSE_REQUIRE`, or the reason why this machine has not got it.
pub fn clusters() -> [(&'static str, Result<Cluster, String>); 3] {
    let mpi = |variable: &str| {
        let mpirun = env::var_os(variable).map(PathBuf::from).filter(|it| it.exists());
        mpirun.map(Cluster::Mpi).ok_or_else(|| format!("{variable} names no mpirun"))
    };
    let gpu = match Device::auto().map(|device| device.kind()) {
        Ok(BackendKind::Cpu) | Err(_) => Err("there is no GPU".into()),
        Ok(_) if is_simulated() => can_be_built().map(|()| Cluster::Gpu),
        Ok(_) => Ok(Cluster::Gpu),
    };
    [("mpich", mpi("LANEFUSE_TEST_MPICH")), ("openmpi", mpi("LANEFUSE_TEST_OPENMPI")), ("gpu", gpu)]
}

fn is_simulated() -> bool {
    env::var_os("LANEFUSE_SIM_ARCH").is_some()
}

/// Ranks that have been started. They are killed when it is dropped.
pub struct Running {
    /// For the output, each rank's process id, and the launcher's own files.
    notes: TempDir,
    /// One for each rank, or the launcher alone.
    children: Vec<Child>,
    ranks: usize,
}

/// How they ended.
#[derive(Debug)]
pub struct Ended {
    /// Whether all exited with 0.
    pub succeeded: bool,
    /// What all wrote, to either stream.
    pub output: String,
}

impl Cluster {
    /// The backend that the ranks run on, as `LANEFUSE_BACKEND` takes it.
    pub fn backend(&self) -> OsString {
        match self {
            Self::Mpi(_) => "cpu".into(),
            _ => env::var_os("LANEFUSE_BACKEND").unwrap_or_default(),
        }
    }

    /// Starts a rank for each line, in `folder`.
    pub fn start(&self, folder: &Path, lines: &[String]) -> Running {
        let (notes, ranks) = (TempDir::new().unwrap(), lines.len());
        let mut libraries = env::var_os("LANEFUSE_LIBRARY_PATH").unwrap_or_default();
        if is_simulated() {
            RCCL.install(notes.path());
            libraries = [notes.path().into(), libraries].join(":".as_ref());
        }
        let command = |program: &Path| {
            let log = fs::File::options().create(true).append(true).open(notes.path().join("log"));
            let (log, mut command) = (log.unwrap(), Command::new(program));
            command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
            command.current_dir(folder).env("TMPDIR", notes.path());
            command.env("LANEFUSE_BACKEND", self.backend()).env_remove("LANEFUSE_LOG");
            command.env("LANEFUSE_LIBRARY_PATH", &libraries).envs(ON_ONE_MACHINE);
            command
        };
        // NCCL lets ranks share a GPU only if it takes them for different machines'.
        let script = |rank| {
            format!(
                "echo $$ > \"$TMPDIR/pid-{rank}\"; export NCCL_HOSTID={rank}; exec {}",
                lines[rank]
            )
        };
        let children = match self {
            Self::Mpi(mpirun) | Self::GpuUnderMpi(mpirun) => {
                let mut mpirun = command(mpirun);
                for rank in 0..ranks {
                    mpirun.args((rank > 0).then_some(":")).args(["-n", "1", "sh", "-c"]);
                    mpirun.arg(script(rank));
                }
                vec![mpirun.spawn().unwrap()]
            }
            Self::Gpu => {
                let start = |rank: usize| {
                    let mut shell = command("sh".as_ref());
                    shell.arg("-c").arg(script(rank));
                    shell.envs(["RANK", "LOCAL_RANK"].map(|it| (it, rank.to_string())));
                    shell.env("WORLD_SIZE", ranks.to_string()).spawn().unwrap()
                };
                (0..ranks).map(start).collect()
            }
        };
        Running { notes, children, ranks }
    }
}

/// Any user may start more ranks than there are cores, and they keep to the loopback.
const ON_ONE_MACHINE: [(&str, &str); 11] = [
    ("NCCL_SOCKET_IFNAME", "lo"),
    ("NCCL_IB_DISABLE", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "^tcp,uct,ofi"),
    ("HYDRA_IFACE", "lo"),
    ("UCX_NET_DEVICES", "lo"),
];

impl Running {
    /// Sends a rank a signal, such as `KILL`.
    pub fn signal(&self, rank: usize, name: &str) {
        let pid = fs::read_to_string(self.notes.path().join(format!("pid-{rank}")));
        let kill = format!("kill -{name} {}", pid.unwrap_or_default().trim());
        Command::new("sh").arg("-c").arg(kill).stderr(Stdio::null()).status().unwrap();
    }

    /// Waits until something is so, which must be before the ranks end.
    pub fn wait_until(&mut self, is_so: impl Fn() -> bool) {
        self.wait(|running| is_so() || running.has_ended(0));
        assert!(is_so(), "the ranks have ended early:\n{}", self.output());
    }

    /// Waits for the end of all ranks but one that is `lost`.
    pub fn finish(mut self, lost: Option<usize>) -> Ended {
        let lost = lost.filter(|_| self.children.len() > 1);
        let awaited: Vec<_> = (0..self.children.len()).filter(|&it| Some(it) != lost).collect();
        self.wait(|running| awaited.iter().all(|&child| running.has_ended(child)));
        let succeeded = awaited.iter().all(|&it| self.children[it].wait().unwrap().success());
        Ended { succeeded, output: self.output() }
    }

    fn wait(&mut self, is_done: impl Fn(&mut Self) -> bool) {
        let begun = Instant::now();
        while !is_done(self) {
            assert!(begun.elapsed() < PATIENCE, "the ranks hang:\n{}", self.output());
            thread::sleep(Duration::from_millis(2));
        }
    }

    fn has_ended(&mut self, child: usize) -> bool {
        self.children[child].try_wait().unwrap().is_some()
    }

    fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.notes.path().join("log")).unwrap()).into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // A launcher that is killed may leave its ranks behind.
        if self.children.len() < self.ranks && !self.has_ended(0) {
            (0..self.ranks).for_each(|rank| self.signal(rank, "KILL"));
        }
        for child in &mut self.children {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Ended {
    /// Gives the output.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert!(self.succeeded, "{}", self.output);
        self.output
    }

    /// It has failed, and said all of `causes`. Gives the output.
    #[track_caller]
    pub fn fails(self, causes: &[&str]) -> String {
        let has_causes = causes.iter().all(|cause| self.output.contains(cause));
        assert!(!self.succeeded && has_causes, "no failure with {causes:?}:\n{}", self.output);
        self.output
    }
}
