//! The checks that cargo makes by itself.

use anyhow::Result;

use crate::shell::{Run, command};

/// The features that users choose between, in the libraries and the command line alike.
const FEATURE_SETS: [&str; 4] = ["", "cuda", "hip", "cuda,hip"];
/// As beside a crate that picks cudarc's version itself.
const WITH_FOREIGN_CUDARC: &str = "cuda-backend,cudarc/cuda-13000";

pub fn clippy() -> Result<()> {
    command("cargo clippy --locked --workspace --all-targets -- -D warnings").run()
}

pub fn docs() -> Result<()> {
    command("cargo doc --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()
}

/// The libraries are linted as their users get them, and built with `internals` under the command line.
pub fn feature_sets() -> Result<()> {
    for features in FEATURE_SETS.into_iter().chain([WITH_FOREIGN_CUDARC]) {
        let library = format!("--package lanefuse --no-default-features --features={features}");
        command(&format!("cargo clippy {library} -- -D warnings")).run()?;
    }
    for features in FEATURE_SETS {
        let model = format!("--package lanefuse-model --no-default-features --features={features}");
        command(&format!("cargo clippy {model} -- -D warnings")).run()?;
        let program = format!("--package lanefuse-cli --no-default-features --features={features}");
        command(&format!("cargo build {program}")).run()?;
    }
    Ok(())
}

pub fn package() -> Result<()> {
    command("cargo package --workspace --no-verify --allow-dirty").run()
}
