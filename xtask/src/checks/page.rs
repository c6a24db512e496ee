//! The checks of `lanefuse serve` that need more than Rust.

use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, command, root, target_folder};
use crate::tools::Tools;

pub fn check() -> Result<()> {
    let (tools, folder) = (Tools::locate()?, root().join("crates/lanefuse-serve"));
    let mut tsc = Command::new(tools.typescript().join("bin/node"));
    tsc.arg(tools.typescript().join("lib/node_modules/typescript/bin/tsc"));
    tsc.arg("--project").arg(folder.join("page")).run()?;

    // As the tests build it, so that it is there already.
    command("cargo test --workspace --test cli --no-run").run()?;
    let mut pytest = Command::new(tools.clients().join("bin/python"));
    pytest.args("-m pytest --quiet -p no:cacheprovider tests".split(' ')).current_dir(folder);
    pytest.env("LANEFUSE_TEST_BINARY", target_folder()?.join("debug/lanefuse")).run()
}
