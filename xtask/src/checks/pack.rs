//! A kernel pack's whole way: from `build-all`, through a file, to a run on the simulator.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{Run, command};
use crate::sim::{EMBED_BITCODE, Order, Simulator};
use crate::tools::LIBRARY_PATH;

const ARCH: &str = "gfx942";

pub fn check() -> Result<()> {
    let simulator = Simulator::build()?;
    let folder = tempfile::tempdir()?;
    let (pack, cache) = (folder.path().join("kernels.pack"), folder.path().join("cache"));
    let mut build_all = Command::new(std::env::current_exe()?);
    build_all
        .args(["build-all", "--kernels-only", "--op=softmax-topk", "--arch", ARCH, "-o"])
        .arg(&pack);
    build_all.envs([EMBED_BITCODE]).run()?;

    let lanefuse = || -> Result<Command> {
        let mut lanefuse = command(super::suites::MAIN_COMMAND);
        lanefuse.envs(simulator.variables(ARCH, Order::Forward)?);
        lanefuse.envs([("LANEFUSE_KERNEL_PACK", &pack), ("LANEFUSE_CACHE_DIR", &cache)]);
        Ok(lanefuse)
    };
    let without_compiler = lanefuse()?.env(LIBRARY_PATH, &simulator.folder).read()?;
    lanefuse()?.read()?;
    ensure!(!cache.exists(), "a kernel was compiled although the pack has it");

    truncate(&pack)?;
    let compiled = lanefuse()?.read()?;
    ensure!(cache.exists(), "no kernel was compiled although the pack is truncated");
    ensure!(without_compiler == compiled, "the pack gave\n{without_compiler}and not\n{compiled}");
    Ok(())
}

fn truncate(path: &Path) -> std::io::Result<()> {
    let file = fs::File::options().write(true).open(path)?;
    file.set_len(file.metadata()?.len() - 1)
}
