//! The `lanefuse` command: run an op on a file, generate text, train, serve, and check and time the kernels.

mod commands;
mod console;
mod files;
mod names;
#[cfg(feature = "nvtx")]
mod nvtx;
mod results;
mod table;

use std::process::ExitCode;

use clap::{ArgAction, Parser};
use lanefuse::Error;

const FAILURE: u8 = 1;
/// As clap's own.
const USAGE_ERROR: u8 = 2;
const VARIANT_REJECTED: u8 = 3;

const ENVIRONMENT: &str = "\
Environment:
  LANEFUSE_BACKEND     auto (default), cuda[:N], hip[:N] or cpu[:portable|sse2|avx2|avx512]
  LANEFUSE_VARIANT     variants to force, such as mingru=chunks,baseline
  LANEFUSE_TUNING_DIR  where tuning files are; by default beside the compiled kernels
  LANEFUSE_LOG         off, error, warn (default), info, debug or trace";

/// Fused kernels for language-model and RL work, on a GPU or the CPU
#[derive(Parser)]
#[command(name = "lanefuse", version, after_help = ENVIRONMENT)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,

    /// Show what the library loads, compiles and chooses
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    verbose: u8,
}

fn main() -> ExitCode {
    let Arguments { command, verbose } = Arguments::parse();
    let Err(error) = console::show_events(verbose).and_then(|()| command.execute()) else {
        return ExitCode::SUCCESS;
    };
    console::report(&error);
    let cause = match error.downcast_ref() {
        Some(lanefuse_model::Error::Device(cause)) => Some(cause),
        _ => error.downcast_ref(),
    };
    ExitCode::from(match cause {
        Some(Error::VariantRejected { .. }) => VARIANT_REJECTED,
        Some(Error::UnknownVariant { .. }) => USAGE_ERROR,
        _ => FAILURE,
    })
}

#[test]
fn no_op_has_an_option_that_clashes_with_ours() {
    <Arguments as clap::CommandFactory>::command().debug_assert();
}
