//! The checks that every change must pass. CI runs them all, in the order of [`Check`].

mod amd_instructions;
mod cargo;
mod frameworks;
mod machine_code;
mod pack;
mod page;
mod public_api;
mod style;
mod suites;
mod vector_code;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

pub use cargo::build_feature_sets;

#[derive(clap::Args)]
pub struct Options {
    /// The checks to run [default: all]
    checks: Vec<Check>,
    /// Rewrite the listing of the public API and the Python stubs, rather than compare with them
    #[arg(long)]
    update: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Check {
    /// rustfmt, clang-format and ruff's formatter would change nothing
    Format,
    /// ruff and mypy accept the Python code
    Python,
    /// clippy has no warning for any target
    Clippy,
    /// rustdoc has no warning
    Docs,
    /// The public API is the one in the committed listing
    Api,
    /// `cargo test --workspace` passes, and skips nothing that this machine should have
    Tests,
    /// The README's main command and the examples run
    Examples,
    /// The release binary's AVX entry points are vector code, with every helper inlined
    VectorCode,
    /// The portable level passes on an emulated CPU without AVX
    OldCpu,
    /// The kernels compile for NVIDIA GPUs, and tuned ones keep to registers
    CudaCode,
    /// The same for AMD GPUs, with the right wave size, DPP in reductions and wide global loads
    HipCode,
    /// The suites pass on the simulator, at both wave sizes and in both orders
    Simulated,
    /// A kernel pack runs without a compiler, and a truncated one does not run
    Pack,
    /// The page's script has its types right, and the server works with OpenAI's client and a browser
    Page,
    /// The Python package installs, its stubs are current, and its tests pass
    Wheel,
    /// The example for candle has no warning, and passes its tests
    Candle,
    /// clippy has no warning for any feature set
    Features,
    /// The crates can be packaged
    Package,
}

impl Check {
    fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Format => style::format(),
            Self::Python => style::python(),
            Self::Clippy => cargo::clippy(),
            Self::Docs => cargo::docs(),
            Self::Api if options.update => public_api::update(),
            Self::Api => public_api::compare(),
            Self::Tests => suites::workspace(),
            Self::Examples => suites::examples(),
            Self::VectorCode => vector_code::check(),
            Self::OldCpu => suites::on_old_cpu(),
            Self::CudaCode => machine_code::cuda(),
            Self::HipCode => machine_code::hip(),
            Self::Simulated => suites::on_simulator(),
            Self::Pack => pack::check(),
            Self::Page => page::check(),
            Self::Wheel => frameworks::wheel(options.update),
            Self::Candle => frameworks::candle(),
            Self::Features => cargo::lint_feature_sets(),
            Self::Package => cargo::package(),
        }
    }

    fn name(self) -> String {
        self.to_possible_value().expect("no check is hidden").get_name().to_owned()
    }
}

/// Goes on after a failure, so that one run tells of all that is wrong.
pub fn run(options: &Options) -> Result<()> {
    let checks = if options.checks.is_empty() { Check::value_variants() } else { &options.checks };
    let (mut summary, mut failed) = (String::new(), Vec::new());
    for check in checks {
        let (name, started) = (check.name(), Instant::now());
        eprintln!("\n== {name}");
        let outcome = check.run(options);
        let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
        summary += &format!("{name:<12} {:>5} s  {verdict}\n", started.elapsed().as_secs());
        if let Err(error) = outcome {
            eprintln!("error: {error:#}");
            failed.push(name);
        }
    }
    eprint!("\n{summary}");
    ensure!(failed.is_empty(), "to try again: cargo xtask check {}", failed.join(" "));
    Ok(())
}

/// Fails with one line for each fault, if there is any.
fn ensure_no_faults(faults: &[String]) -> Result<()> {
    ensure!(faults.is_empty(), "{}", faults.join("\n       "));
    Ok(())
}
