//! Cubins from NVRTC, and what its assembler reports of them.

use anyhow::{Context, Result};
use lanefuse::internals::{Compiled, Compiler, Kernel, Program, Target};

use super::{Image, Usage, code_bytes};

const WARP: u64 = 32;

/// One kernel, just as the library would compile it.
pub fn compile(nvrtc: &Compiler, target: &Target, kernel: &'static Kernel) -> Result<Image> {
    let mut program = Program::new(target, &[kernel]);
    program.options.push("--ptxas-options=--verbose".into());
    // An image from the driver's cache would come without the report.
    program.options.extend((nvrtc.version() >= (12, 9)).then(|| "--no-cache".into()));
    let Compiled { image, log } = nvrtc.compile(&program)?;
    let usage = parse_report(&log, code_bytes(&image, &program.name)?)
        .with_context(|| format!("no report on {} in NVRTC's log: {log}", program.name))?;
    Ok(Image { bytes: image, entries: vec![(kernel, usage)] })
}

/// The report has a paragraph for the entry point, and one for each function that is not inlined.
fn parse_report(log: &str, code: u64) -> Option<Usage> {
    let figures = |unit: &'static str| {
        log.match_indices(unit).filter_map(|(at, _)| log[..at].rsplit(' ').next()?.parse().ok())
    };
    Some(Usage {
        code,
        registers: figures(" registers").max()?,
        shared: figures(" bytes smem").max().unwrap_or(0),
        stack: figures(" bytes stack frame").max()?,
        spills: figures(" bytes spill stores").max()?,
        wave: WARP,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spill_in_a_called_function_counts() {
        let log = "ptxas info    : Function properties for lf_kernel\n\
                   ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n\
                   ptxas info    : Used 64 registers, used 1 barriers, 4112 bytes smem\n\
                   ptxas info    : Function properties for cold\n\
                   ptxas         .     16 bytes stack frame, 12 bytes spill stores, 8 bytes spill loads";
        let expected =
            Usage { code: 8, registers: 64, shared: 4112, stack: 16, spills: 12, wave: 32 };
        assert_eq!(parse_report(log, 8), Some(expected));
    }

    #[test]
    fn a_missing_report_is_not_a_clean_one() {
        assert_eq!(parse_report("", 8), None);
    }
}
