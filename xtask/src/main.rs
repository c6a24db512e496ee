//! What a contributor runs: installing tools, the checks of CI, and compiling ahead of time.

mod build_all;
mod checks;
mod kernels;
mod leaderboard;
mod outside;
mod setup;
mod shell;
mod sim;
mod tools;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::tools::Tools;

/// Tasks for work on lanefuse. docs/contributing.md describes them.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the compilers, linters and emulator that the checks use
    Setup,
    /// Print shell commands that make those tools visible: eval "$(cargo xtask env)"
    Env,
    /// Run the checks of CI
    Check(checks::Options),
    /// Build every feature set, and compile every kernel into a kernel pack
    BuildAll(build_all::Options),
    /// Render docs/leaderboard.md and its chart from benches/results
    Leaderboard,
    /// Run the main job outside the checkout: from git, from the crates and from the wheel
    Outside(outside::Options),
    /// Run a command with the simulator as its HIP device
    Sim(sim::Options),
    #[command(hide = true)]
    HiprtcWorker(kernels::amd::Worker),
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: Task) -> Result<ExitCode> {
    let tools = Tools::locate()?;
    // SAFETY: no other thread has been started.
    unsafe { tools.enter() }?;
    match task {
        Task::Setup => setup::run(&tools)?,
        Task::Env => print!("{}", tools.shell_exports()?),
        Task::Check(options) => checks::run(&options)?,
        Task::BuildAll(options) => build_all::run(options)?,
        Task::Leaderboard => leaderboard::run()?,
        Task::Outside(options) => outside::run(&options)?,
        Task::Sim(options) => return sim::run(&options),
        Task::HiprtcWorker(worker) => worker.run()?,
    }
    Ok(ExitCode::SUCCESS)
}
