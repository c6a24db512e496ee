//! A made-up machine: a folder of stand-in libraries, and an environment that names nothing else.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use lanefuse_tests::stand_ins::{DRIVER, NVRTC, StandIn, can_be_built};
use tempfile::TempDir;

/// The argument that makes this program the child.
pub const CHILD_FLAG: &str = "--child";

fn is_installed(libraries: &[&str], paths: &[&str]) -> bool {
    // SAFETY: a vendor's library, from the system's folders.
    libraries.iter().any(|&name| unsafe { libloading::Library::new(name) }.is_ok())
        || paths.iter().any(|path| Path::new(path).exists())
}

/// Stand-ins would lose to a real driver.
pub fn without_real_driver() -> Result<(), String> {
    can_be_built()?;
    if is_installed(&["libcuda.so", "libcuda.so.1"], &["/dev/nvidia0", "/usr/local/nvidia"]) {
        Err("a real NVIDIA driver is installed".into())
    } else {
        Ok(())
    }
}

pub fn without_real_nvrtc() -> Result<(), String> {
    let names = ["libnvrtc.so", "libnvrtc.so.12", "libnvrtc.so.13"];
    if is_installed(&names, &["/usr/local/cuda", "/opt/cuda"]) {
        return Err("a real NVRTC is installed".into());
    }
    without_real_driver()
}

pub struct Machine {
    home: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Machine {
    /// With each library under its versioned name only.
    pub fn with(libraries: &[&StandIn]) -> Self {
        let machine = Self { home: tempfile::tempdir().unwrap(), variables: Vec::new() };
        libraries.iter().for_each(|stand_in| stand_in.install(machine.home.path()));
        machine
    }

    pub fn complete() -> Self {
        Self::with(&[&DRIVER, &NVRTC])
    }

    pub fn and(mut self, variable: &'static str, value: impl ToString) -> Self {
        self.variables.push((variable, value.to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Starts the child with this `LANEFUSE_BACKEND`, and gives a way to wait for it.
    pub fn start(&self, backend: &str) -> impl FnOnce() -> Report + use<> {
        let child = Command::new(env::current_exe().unwrap())
            .arg(CHILD_FLAG)
            .env_clear()
            .env("HOME", self.home.path())
            .env("TMPDIR", self.home.path())
            .env("HIP_VISIBLE_DEVICES", "-1")
            .env("LANEFUSE_BACKEND", backend)
            .env("LANEFUSE_LIBRARY_PATH", self.home.path())
            .env("LANEFUSE_CACHE_DIR", self.path("cache"))
            .envs(self.variables.iter().cloned())
            .stdout(Stdio::piped())
            .spawn();
        || {
            let output = child.unwrap().wait_with_output().unwrap();
            assert!(output.status.success(), "the child crashed: {}", output.status);
            Report(String::from_utf8(output.stdout).unwrap())
        }
    }

    pub fn run(&self, backend: &str) -> Report {
        self.start(backend)()
    }
}

/// What the child and the stand-ins printed. The first word of a line says what it is.
#[derive(Debug)]
pub struct Report(String);

impl Report {
    pub fn lines(&self, kind: &str) -> Vec<&str> {
        self.0.lines().filter(|line| line.starts_with(kind)).collect()
    }

    /// There are just `count` lines of this kind, and each has all of the words.
    #[track_caller]
    pub fn has(&self, count: usize, kind: &str, words: &[&str]) -> &Self {
        let lines = self.lines(kind);
        let have_words = lines.iter().all(|line| words.iter().all(|word| line.contains(word)));
        let text = &self.0;
        assert!(lines.len() == count && have_words, "not {count} {kind} {words:?} in:\n{text}");
        self
    }

    #[track_caller]
    pub fn worked_on(&self, device: &str) -> &Self {
        self.has(0, "FAILED", &[]).has(1, "WORKED", &[device])
    }
}
