//! Stand-ins for vendors' libraries. Each is one file beside this, which rustc builds on first use.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

/// A shared library that is built from one source.
pub struct StandIn {
    source: &'static str,
    soname: &'static str,
    cfg: &'static str,
    built: OnceLock<Vec<u8>>,
}

/// NVIDIA's driver.
pub static DRIVER: StandIn = StandIn::new(include_str!("driver.rs"), "libcuda.so.1");
/// The same, less a function.
pub static INCOMPLETE_DRIVER: StandIn = StandIn::incomplete(&DRIVER);
/// NVIDIA's compiler.
pub static NVRTC: StandIn = StandIn::new(include_str!("nvrtc.rs"), "libnvrtc.so.13");
/// The same, less a function.
pub static INCOMPLETE_NVRTC: StandIn = StandIn::incomplete(&NVRTC);
/// NVIDIA's collectives.
pub static NCCL: StandIn = StandIn::new(include_str!("nccl.rs"), "libnccl.so.2");
/// AMD's, which have the same interface.
pub static RCCL: StandIn = StandIn::new(NCCL.source, "librccl.so.1");

impl StandIn {
    const fn new(source: &'static str, soname: &'static str) -> Self {
        Self { source, soname, cfg: "complete", built: OnceLock::new() }
    }

    const fn incomplete(&Self { source, soname, .. }: &Self) -> Self {
        Self { source, soname, cfg: "incomplete", built: OnceLock::new() }
    }

    /// Puts it in `folder`, under its versioned name only.
    pub fn install(&self, folder: &Path) {
        fs::write(folder.join(self.soname), self.library()).unwrap();
    }

    /// The contents of its file.
    pub fn library(&self) -> &[u8] {
        self.built.get_or_init(|| {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("stand_in.rs"), self.source).unwrap();
            let status = rustc()
                .arg(folder.path().join("stand_in.rs"))
                .args(["--edition=2024", "--crate-type=cdylib", "-Cstrip=debuginfo", "-O"])
                .args(["--cfg", self.cfg, &format!("-Clink-arg=-Wl,-soname,{}", self.soname)])
                .arg("-o")
                .arg(folder.path().join(self.soname))
                .status();
            assert!(status.unwrap().success(), "rustc cannot build {}", self.soname);
            fs::read(folder.path().join(self.soname)).unwrap()
        })
    }
}

/// Stand-ins need Linux and rustc.
pub fn can_be_built() -> Result<(), String> {
    let is_possible = cfg!(target_os = "linux") && rustc().arg("--version").output().is_ok();
    if is_possible { Ok(()) } else { Err("this is not a Linux with rustc".into()) }
}

fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
}
