//! Formatters, and the linters for Python.

use anyhow::{Result, ensure};

use super::frameworks::CANDLE_MANIFEST;
use crate::shell::{Run, command, root};

pub fn format() -> Result<()> {
    command("cargo fmt --all --check").run()?;
    command("cargo fmt --check --manifest-path").arg(CANDLE_MANIFEST).run()?;
    command("ruff format --check").run()?;
    command("clang-format --dry-run --Werror").args(kernel_sources()?).run()
}

pub fn python() -> Result<()> {
    command("ruff check").run()?;
    command("mypy").run()
}

fn kernel_sources() -> Result<Vec<String>> {
    let mut list = command("git ls-files --cached --others --exclude-standard");
    let listed = list.args(["*.cuh", "*.cu", "*.hip", "*.h", "*.cpp"]).read()?;
    let present = listed.lines().filter(|file| root().join(file).exists());
    let sources: Vec<_> = present.map(String::from).collect();
    ensure!(!sources.is_empty(), "git lists no kernel source to format");
    Ok(sources)
}
