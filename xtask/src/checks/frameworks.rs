//! The checks of what joins lanefuse to other frameworks: the Python package, and candle's example.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{Run, command, root, target_folder, write_atomically};
use crate::tools::Tools;

const PACKAGE: &str = "crates/lanefuse-py";
pub const CANDLE_MANIFEST: &str = "examples/candle/Cargo.toml";
const STUBS: &str = "python/lanefuse/_ops.pyi";
const PRINT_STUBS: &str = "from lanefuse._source import module; print(module(is_stub=True))";

/// Installs the package as its users do, but unoptimised, and tests that copy.
pub fn wheel(updates_stubs: bool) -> Result<()> {
    let (tools, installed) = (Tools::locate()?, target_folder()?.join("wheel"));
    let python = || {
        let mut python = Command::new(tools.pytorch().join("bin/python"));
        python.current_dir(root().join(PACKAGE)).env("PYTHONPATH", &installed);
        python
    };
    let install = "-m pip install . --quiet --upgrade --config-settings=build-args=--profile=dev";
    let mut pip = python();
    // As in a user's debug build, where inlined kernels take the most stack.
    pip.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    pip.args(install.split(' ')).arg("--target").arg(&installed).run()?;

    let (stubs, draft) = (root().join(PACKAGE).join(STUBS), installed.join("stubs.pyi"));
    write_atomically(&draft, &python().args(["-c", PRINT_STUBS]).read_bytes()?)?;
    let mut format = command("ruff format - --stdin-filename");
    let current = format.arg(&stubs).stdin(fs::File::open(draft)?).read_bytes()?;
    if updates_stubs {
        return write_atomically(&stubs, &current);
    }
    ensure!(fs::read(&stubs)? == current, "{STUBS} is stale: cargo xtask check wheel --update");
    python().args(["-m", "pytest", "--quiet"]).run()
}

pub fn candle() -> Result<()> {
    let target = target_folder()?.join("candle");
    for (task, rest) in [("clippy", "--all-targets -- -D warnings"), ("test", "")] {
        let mut cargo = command(&format!("cargo {task} --manifest-path {CANDLE_MANIFEST} {rest}"));
        cargo.env("CARGO_TARGET_DIR", &target).run()?;
    }
    Ok(())
}
