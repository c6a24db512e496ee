//! Reads the AVX entry points in the release binary. A helper that is not inlined into one loses
//! the entry point's CPU features, so each intrinsic becomes a call. Results stay right, and only
//! the machine code shows it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, ensure};

use super::ensure_no_faults;
use crate::shell::{Run, command, target_folder};

/// How each level's entry points are named, and the registers that they must use.
const LEVELS: [(&str, &str); 4] = [
    ("::avx2_entry", "%ymm"),
    ("::avx512_entry", "%zmm"),
    ("::vnni_entry", "%zmm"),
    ("::bf16_entry", "%zmm"),
];
/// No function from these modules may be left as a call.
const ALWAYS_INLINED: [&str; 2] = ["core::core_arch::", "lanefuse::simd::"];
/// Parts of kernels that have their level too.
const PARTS: &str = "::entry::part_with_";
/// The products are in parts of their own, so one of those must have VNNI's instruction.
const VNNI: (&str, &str) = ("::part_with_vnni", "vpdpbusd");
/// The one intrinsic that is no vector operation: the standard library detects CPU features with it.
const FEATURE_DETECTION: &str = "::_xgetbv";

pub fn check() -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "this check needs an x86-64 build");
    command("cargo build --release --bin lanefuse").run()?;
    let binary = target_folder()?.join("release/lanefuse");
    let code =
        command("objdump --disassemble --demangle --no-show-raw-insn").arg(&binary).read()?;
    let relocations = command("objdump --dynamic-reloc").arg(&binary).read()?;
    let binary = Binary::parse(&code, &relocations);
    for (suffix, _) in LEVELS {
        eprintln!("{} functions end in {suffix}", binary.entry_points(suffix).count());
    }
    ensure_no_faults(&binary.faults())
}

struct Function<'a> {
    name: &'a str,
    code: &'a str,
}

struct Binary<'a> {
    /// By address.
    functions: BTreeMap<u64, Function<'a>>,
    /// Calls between crates go through a table: the address that each of its slots holds.
    slots: HashMap<u64, u64>,
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

impl<'a> Binary<'a> {
    fn parse(code: &'a str, relocations: &str) -> Self {
        let functions = code.split("\n\n").filter_map(|paragraph| {
            let (label, code) = paragraph.split_once(">:\n")?;
            let (address, name) = label.split_once(" <")?;
            Some((hex(address)?, Function { name, code }))
        });
        let slots = relocations.lines().filter_map(|line| {
            Some((hex(line.split(' ').next()?)?, hex(line.split_once("*ABS*+0x")?.1)?))
        });
        Self { functions: functions.collect(), slots: slots.collect() }
    }

    fn entry_points(&self, suffix: &str) -> impl Iterator<Item = &Function<'a>> {
        self.functions.values().filter(move |function| function.name.ends_with(suffix))
    }

    fn faults(&self) -> Vec<String> {
        let mut faults = BTreeSet::new();
        for (suffix, register) in LEVELS {
            if self.entry_points(suffix).next().is_none() {
                faults.insert(format!("no function's name ends in {suffix}"));
            }
            for entry in self.entry_points(suffix) {
                if !entry.code.contains(register) {
                    faults.insert(format!("{} uses no {register}", entry.name));
                }
                faults.extend(self.calls_to_inline(entry).into_iter().map(|(caller, callee)| {
                    format!("{caller} calls {callee}: one of them lacks #[inline(always)]")
                }));
            }
        }
        if !self.entry_points(VNNI.0).any(|part| part.code.contains(VNNI.1)) {
            faults.insert(format!("no {} uses {}", VNNI.0, VNNI.1));
        }
        faults.into_iter().collect()
    }

    /// The names of caller and callee, however deep below `entry`.
    fn calls_to_inline(&self, entry: &Function<'a>) -> Vec<(&'a str, &'a str)> {
        let (mut found, mut seen, mut callers) = (Vec::new(), BTreeSet::new(), vec![entry]);
        while let Some(caller) = callers.pop() {
            for address in self.addresses_in(caller).filter(|&address| seen.insert(address)) {
                match self.functions.get(&address) {
                    Some(callee) if must_be_inlined(callee.name) => {
                        found.push((caller.name, callee.name));
                    }
                    callee => callers.extend(callee),
                }
            }
        }
        found
    }

    /// objdump writes each address that an instruction refers to as `1a2b <name>`.
    fn addresses_in(&self, function: &Function<'a>) -> impl Iterator<Item = u64> {
        let written = (function.code.lines())
            .filter_map(|line| hex(line.split_once(" <")?.0.rsplit(' ').next()?));
        written.map(|address| self.slots.get(&address).copied().unwrap_or(address))
    }
}

fn must_be_inlined(name: &str) -> bool {
    let is_entry_point = LEVELS.iter().any(|(suffix, _)| name.ends_with(suffix));
    let may_be_called = is_entry_point || name.ends_with(FEATURE_DETECTION) || name.contains(PARTS);
    !may_be_called && ALWAYS_INLINED.iter().any(|module| name.contains(module))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: &str = "\
        0010 <op::avx2_entry>:\n  10:\tvaddps %ymm0,%ymm1,%ymm0\n  14:\tcall   30 <op::helper>\n\n\
        0020 <op::avx512_entry>:\n  20:\tvaddps %zmm0,%zmm1,%zmm0\n\n\
        0024 <op::vnni_entry>:\n  24:\tvaddps %zmm0,%zmm1,%zmm0\n\n\
        0026 <op::bf16_entry>:\n  26:\tvaddps %zmm0,%zmm1,%zmm0\n\n\
        0028 <op::part_with_vnni>:\n  28:\tvpdpbusd %zmm0,%zmm1,%zmm0\n\n\
        0030 <op::helper>:\n  30:\tcall   *0x60(%rip)        # 90 <_DYNAMIC+0x8>\n\n\
        0040 <core::core_arch::x86::avx::_mm256_add_ps>:\n  40:\tret\n";

    fn faults(code: &str, relocations: &str) -> String {
        Binary::parse(code, relocations).faults().join("\n")
    }

    #[test]
    fn an_intrinsic_is_a_fault_only_if_an_entry_point_reaches_it() {
        assert_eq!(faults(CODE, ""), "");
        let found = faults(CODE, "0090 R_X86_64_RELATIVE  *ABS*+0x0040");
        assert!(found.starts_with("op::helper calls core::core_arch"), "{found}");
    }

    #[test]
    fn narrow_code_and_missing_entry_points_are_faults() {
        assert!(faults(&CODE.replace("%zmm", "%ymm"), "").contains("uses no %zmm"));
        assert!(faults(&CODE.replace("vpdpbusd", "vpaddd"), "").contains("uses vpdpbusd"));
        assert!(faults(&CODE.replace("avx2_entry", "other"), "").contains("ends in ::avx2_entry"));
    }
}
