//! The subcommands, one a module.

mod bench;
mod check;
mod devices;
mod generate;
mod ops;
mod run;
#[cfg(feature = "serve")]
mod serve;
mod train;
mod tune;

use anyhow::Result;
use lanefuse::Device;
use serde_json::{Value, json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List each backend: what was found, or why not and what to install
    Devices(devices::Devices),
    /// List each op's tensors, options and variants
    Ops(ops::Ops),
    /// Run one op on the tensors in a file
    #[command(subcommand, subcommand_value_name = "OP", subcommand_help_heading = "Ops")]
    #[command(disable_help_subcommand = true)]
    Run(run::Run),
    /// Continue a prompt with a language model
    Generate(generate::Generate),
    /// Train a GPT-2 model on a text or on token files
    Train(Box<train::Train>),
    /// Offer a model through OpenAI's API, and a page with a chat, the kernels' speed and a run's curves
    #[cfg(feature = "serve")]
    Serve(serve::Serve),
    /// Check every variant against its op's reference, on this machine's device
    Check(check::Check),
    /// Time the baseline and the chosen variant against the floor
    Bench(bench::Bench),
    /// Fit the choice of variants to this machine, and write its tuning file
    Tune(tune::Tune),
}

impl Command {
    pub fn execute(self) -> Result<()> {
        match self {
            Self::Devices(command) => command.execute(),
            Self::Ops(command) => command.execute(),
            Self::Run(command) => command.execute(),
            Self::Generate(command) => command.execute(),
            Self::Train(command) => command.execute(),
            #[cfg(feature = "serve")]
            Self::Serve(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Tune(command) => command.execute(),
        }
    }
}

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn describe(device: &Device) -> String {
    format!("{device} ({})", device.name())
}

fn announce_timing(device: &Device) {
    crate::console::note(format_args!("timing on {}", describe(device)));
    if cfg!(debug_assertions) {
        crate::console::note("note: this is a debug build; time one made with `--release`");
    }
}

fn describe_in_json(device: &Device) -> Value {
    json!({ "backend": device.to_string(), "name": device.name() })
}
