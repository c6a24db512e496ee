//! Sees that AMD's compiler made the instructions that the lane header asks for. Which kernels ask
//! for what is read from their call graphs, so there is no list to keep.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use lanefuse::internals::Target;

use crate::kernels::{Image, amd};
use crate::shell::{Run, command};

/// A kernel that calls one of the lane header's `functions` has one of the `instructions`.
struct Promise {
    functions: &'static [&'static str],
    /// Parts of their names, which differ between CDNA and RDNA.
    instructions: &'static [&'static str],
    broken: &'static str,
}

const PROMISES: [Promise; 3] = [
    Promise {
        functions: &["wave_sum", "wave_max", "wave_min", "wave_prefix_sum"],
        instructions: &["_dpp "],
        broken: "reduces over a wave without DPP",
    },
    Promise {
        functions: &["load_once", "load_whole"],
        instructions: &["global_load_dwordx4 ", "global_load_b128 "],
        broken: "loads whole vectors, but has no 16-byte global load",
    },
    Promise {
        functions: &["store_whole"],
        instructions: &["global_store_dwordx4 ", "global_store_b128 "],
        broken: "stores whole vectors, but has no 16-byte global store",
    },
];

/// A setting that is either an argument or in a tensor is read with one.
const MOST_FLAT_ACCESSES: usize = 1;

/// Each function's text, by its symbol.
type Bodies<'a> = HashMap<&'a str, &'a str>;

/// `tuned` has the entry points of the tuned kernels.
pub fn faults(target: &Target, images: &[Image], tuned: &[String]) -> Result<Vec<String>> {
    let (mut faults, mut callers) = (Vec::new(), [0; PROMISES.len()]);
    for image in images {
        let kernels = image.kernels();
        let (ir, assembly) = (amd::unoptimised_ir(target, &kernels)?, disassemble(image)?);
        let (ir, assembly) = (functions_of_ir(&ir), functions_of_assembly(&assembly));
        for entry in kernels.iter().map(|kernel| kernel.entry_point()) {
            let reached = reachable(&ir, &entry);
            let code: String = reached.iter().filter_map(|it| assembly.get(it).copied()).collect();
            for (promise, callers) in PROMISES.iter().zip(&mut callers) {
                if reached.iter().any(|symbol| promise.is_made_by(symbol)) {
                    *callers += 1;
                    if !promise.instructions.iter().any(|name| code.contains(name)) {
                        faults.push(format!("{entry} {}", promise.broken));
                    }
                }
            }
            let flat = code.matches("\tflat_").count();
            if flat > MOST_FLAT_ACCESSES && tuned.contains(&entry) {
                faults.push(format!(
                    "{entry} is tuned, but has {flat} flat accesses: see LF_IN_GLOBAL"
                ));
            }
        }
    }
    for (promise, callers) in PROMISES.iter().zip(callers) {
        let functions = promise.functions.join(" or ");
        ensure!(callers > 0, "no kernel calls {functions}: were they renamed?");
        eprintln!("{}: {callers} of them call {functions}", target.arch);
    }
    Ok(faults)
}

impl Promise {
    fn is_made_by(&self, symbol: &str) -> bool {
        // How C++ mangles the start of `lf::name`.
        self.functions.iter().any(|name| symbol.starts_with(&format!("_ZN2lf{}{name}", name.len())))
    }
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
