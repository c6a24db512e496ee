//! Runs commands with the simulator as their HIP device.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::shell::{Run, command, target_folder};
use crate::tools::{self, LIBRARY_PATH};

/// The simulator runs the bitcode that this makes hipRTC leave in each code object.
pub const EMBED_BITCODE: (&str, &str) =
    ("HIPRTC_COMPILE_OPTIONS_APPEND", "-Xclang -fembed-bitcode=all");

#[derive(clap::Args)]
pub struct Options {
    /// The card to simulate. gfx942 has waves of 64 lanes, and gfx1100 of 32
    #[arg(long, value_name = "NAME", default_value = "gfx942")]
    arch: String,
    /// The order in which blocks, waves and lanes run. A missing barrier may show in only one
    #[arg(long, default_value = "forward")]
    order: Order,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Order {
    Forward,
    Reverse,
}

/// Exits as the command does.
pub fn run(options: &Options) -> Result<ExitCode> {
    let (program, arguments) = options.command.split_first().context("no command was given")?;
    let variables = Simulator::build()?.variables(&options.arch, options.order)?;
    let status = Command::new(program).args(arguments).envs(variables).status();
    let status = status.with_context(|| format!("cannot start {}", program.display()))?;
    let code = status.code().with_context(|| format!("{} ended: {status}", program.display()))?;
    Ok(u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from))
}

pub struct Simulator {
    /// Holds it under the name of AMD's runtime, and nothing else.
    pub folder: PathBuf,
}

impl Simulator {
    pub fn build() -> Result<Self> {
        let is_supported = cfg!(all(target_os = "linux", target_arch = "x86_64"));
        ensure!(is_supported, "the simulator runs only on x86-64 Linux");
        command("cargo build --quiet --package lanefuse-hip-sim").read()?;
        let folder = target_folder()?.join("hip-sim");
        std::fs::create_dir_all(&folder)?;
        let runtime = folder.join("libamdhip64.so.6");
        command("ln -sf ../debug/liblanefuse_hip_sim.so").arg(runtime).read()?;
        Ok(Self { folder })
    }

    /// The environment in which it is the device.
    pub fn variables(&self, arch: &str, order: Order) -> Result<[(&'static str, OsString); 5]> {
        let libraries = [self.folder.clone()].into_iter().chain(tools::folders_in(LIBRARY_PATH));
        let order = order.to_possible_value().expect("no order is hidden");
        Ok([
            ("LANEFUSE_BACKEND", "hip".into()),
            ("LANEFUSE_SIM_ARCH", arch.into()),
            ("LANEFUSE_SIM_ORDER", order.get_name().into()),
            (LIBRARY_PATH, tools::join(libraries)?),
            (EMBED_BITCODE.0, EMBED_BITCODE.1.into()),
        ])
    }
}
