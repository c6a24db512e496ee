//! Builds every feature set, and compiles every kernel for every architecture into a kernel pack.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use lanefuse::internals::{Kernel, PackBuilder, Target, all_kernels, find_op};

use crate::checks;
use crate::kernels::{self, Image, Toolchain, Usage};
use crate::shell::{ensure_writable, target_folder, write_atomically};

const NVIDIA: &[&str] =
    &["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120"];
const AMD: &[&str] = &["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"];

#[derive(clap::Args)]
pub struct Options {
    /// Compile only for this architecture, such as sm_90 or gfx942. May be repeated
    #[arg(long = "arch", value_name = "NAME", value_parser = kernels::target)]
    targets: Vec<Target>,
    /// Compile only this op's kernels, such as softmax-topk. May be repeated
    #[arg(long = "op", value_name = "NAME")]
    ops: Vec<String>,
    /// Where to write the pack [default: target/lanefuse.pack]
    #[arg(short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Do not build the feature sets
    #[arg(long)]
    kernels_only: bool,
}

pub fn run(options: Options) -> Result<()> {
    let path = options.output.unwrap_or(target_folder()?.join("lanefuse.pack"));
    ensure_writable(&path)?;
    let kernels = kernels_of(&options.ops)?;
    let (toolchains, not_found) = find_toolchains(options.targets)?;
    if !options.kernels_only {
        checks::build_feature_sets()?;
    }

    let mut pack = PackBuilder::default();
    for toolchain in &toolchains {
        let images = toolchain.compile(&kernels)?;
        println!("{}", table(toolchain, &images));
        for image in images {
            pack.add(&toolchain.target, &image.kernels(), &image.bytes);
        }
    }
    let pack = pack.to_bytes();
    write_atomically(&path, &pack)?;

    let built: Vec<_> = toolchains.iter().map(|it| it.target.arch.as_str()).collect();
    eprintln!("Wrote {} ({} KiB) for {}.", path.display(), pack.len() >> 10, built.join(", "));
    not_found.iter().for_each(|reason| eprintln!("Left out {reason}"));
    Ok(())
}

/// Every kernel if no op is named.
fn kernels_of(ops: &[String]) -> Result<Vec<&'static Kernel>> {
    let mut wanted = HashSet::new();
    for name in ops {
        let op = find_op(&name.replace('-', "_"))
            .with_context(|| format!("there is no op `{name}`; `lanefuse ops` lists them"))?;
        let kernels = op.variants(None).into_iter().flat_map(|variant| variant.kernels);
        wanted.extend(kernels.map(Kernel::entry_point));
    }
    let is_wanted = |kernel: &&Kernel| ops.is_empty() || wanted.contains(&kernel.entry_point());
    Ok(all_kernels().into_iter().filter(is_wanted).collect())
}

/// The toolchains, and why the others were not found. One that was asked for by name must be.
fn find_toolchains(asked_for: Vec<Target>) -> Result<(Vec<Toolchain>, Vec<String>)> {
    if !asked_for.is_empty() {
        let toolchains = asked_for.into_iter().map(Toolchain::find);
        return Ok((toolchains.collect::<Result<_>>()?, Vec::new()));
    }
    let (mut found, mut not_found) = (Vec::new(), Vec::new());
    for arch in NVIDIA.iter().chain(AMD) {
        match Toolchain::find(kernels::target(arch)?) {
            Ok(toolchain) => found.push(toolchain),
            Err(reason) => not_found.push(reason.to_string()),
        }
    }
    ensure!(!found.is_empty(), "found no compiler\n{}", not_found.join("\n"));
    Ok((found, not_found))
}

/// All but the registers are in bytes.
fn table(toolchain: &Toolchain, images: &[Image]) -> String {
    let title = format!("{}, {}", toolchain.target.arch, toolchain.name());
    let mut rows =
        vec![(title, ["size", "registers", "shared", "stack", "spills"].map(Into::into))];
    for (kernel, usage) in images.iter().flat_map(|image| &image.entries) {
        let Usage { code, registers, shared, stack, spills, .. } = usage;
        let figures = [code, registers, shared, stack, spills].map(u64::to_string);
        rows.push((format!("  {}", kernel.entry_point()), figures));
    }
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let line = |(name, cells): (String, [String; 5])| {
        format!("{name:<width$}{}\n", cells.map(|cell| format!("{cell:>11}")).concat())
    };
    rows.into_iter().map(line).collect()
}
