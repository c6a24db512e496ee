//! Sees that reductions on AMD GPUs use DPP, which moves values between lanes within an instruction.
//! Which kernels reduce is read from their call graphs, so there is no list to keep.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use lanefuse::internals::Target;

use crate::kernels::{Image, amd};
use crate::shell::{Run, command};

/// The lane header's reductions and scans.
const REDUCTIONS: [&str; 4] = ["wave_sum", "wave_max", "wave_min", "wave_prefix_sum"];

/// Each function's text, by its symbol.
type Bodies<'a> = HashMap<&'a str, &'a str>;

pub fn faults(target: &Target, images: &[Image]) -> Result<Vec<String>> {
    let (mut faults, mut reducing) = (Vec::new(), 0);
    for image in images {
        let kernels = image.kernels();
        let (ir, assembly) = (amd::unoptimised_ir(target, &kernels)?, disassemble(image)?);
        let (ir, assembly) = (functions_of_ir(&ir), functions_of_assembly(&assembly));
        for entry in kernels.iter().map(|kernel| kernel.entry_point()) {
            let reached = reachable(&ir, &entry);
            if reached.iter().any(|symbol| is_reduction(symbol)) {
                reducing += 1;
                let mut not_inlined = reached.iter().filter_map(|symbol| assembly.get(symbol));
                if !not_inlined.any(|code| code.contains("_dpp ")) {
                    faults.push(format!("{entry} reduces over a wave without DPP"));
                }
            }
        }
    }
    ensure!(reducing > 0, "no kernel calls {}: were they renamed?", REDUCTIONS.join(" or "));
    eprintln!("{}: {reducing} of them reduce over a wave", target.arch);
    Ok(faults)
}

fn disassemble(image: &Image) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, &image.bytes)?;
    command("llvm-objdump-22 --disassemble").arg(file.path()).read()
}

fn functions_of_ir(ir: &str) -> Bodies<'_> {
    let functions = ir.split("\ndefine ").skip(1).filter_map(|definition| {
        let (symbol, rest) = definition.split_once('@')?.1.split_once('(')?;
        Some((symbol, rest.split_once("\n}")?.0))
    });
    functions.collect()
}

fn functions_of_assembly(assembly: &str) -> Bodies<'_> {
    let paragraphs = assembly.split("\n\n");
    paragraphs.filter_map(|it| it.split_once('<')?.1.split_once(">:\n")).collect()
}

fn reachable<'a>(ir: &Bodies<'a>, entry: &'a str) -> BTreeSet<&'a str> {
    let (mut reached, mut pending) = (BTreeSet::new(), vec![entry]);
    while let Some(symbol) = pending.pop() {
        if let Some(body) = ir.get(symbol).filter(|_| reached.insert(symbol)) {
            pending.extend(body.split('@').skip(1).filter_map(|call| call.split('(').next()));
        }
    }
    reached
}

fn is_reduction(symbol: &str) -> bool {
    // How C++ mangles the start of `lf::name`.
    REDUCTIONS.iter().any(|name| symbol.starts_with(&format!("_ZN2lf{}{name}", name.len())))
}
