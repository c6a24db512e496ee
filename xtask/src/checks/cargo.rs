//! The checks that cargo makes by itself.

use anyhow::Result;

use crate::shell::{Run, command};

/// The features that users choose between, in the libraries and the command line alike.
const FEATURE_SETS: [&str; 4] = ["", "cuda", "hip", "cuda,hip"];
/// As beside a crate that picks cudarc's version itself and has it link, as candle does.
const WITH_FOREIGN_CUDARC: &str = "cuda-backend,cudarc/cuda-13000,cudarc/dynamic-linking";

pub fn clippy() -> Result<()> {
    command("cargo clippy --locked --workspace --all-targets -- -D warnings").run()
}

pub fn docs() -> Result<()> {
    command("cargo doc --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()
}

/// The libraries are linted as their users get them, and with `internals` under the command line.
pub fn lint_feature_sets() -> Result<()> {
    let lint = |package: &str, features: &str| {
        let choice = format!("--package {package} --no-default-features --features={features}");
        command(&format!("cargo clippy {choice} -- -D warnings")).run()
    };
    for features in FEATURE_SETS {
        lint("lanefuse-model", features)?;
        lint("lanefuse-cli", features)?;
    }
    lint("lanefuse", WITH_FOREIGN_CUDARC)?;
    lint("lanefuse-py", "python")?;
    lint("lanefuse-cli", "nvtx,serve")
}

pub fn build_feature_sets() -> Result<()> {
    FEATURE_SETS.into_iter().try_for_each(|features| {
        let choice = format!("--package lanefuse-cli --no-default-features --features={features}");
        command(&format!("cargo build {choice}")).run()
    })
}

pub fn package() -> Result<()> {
    command("cargo package --workspace --no-verify --allow-dirty").run()
}
