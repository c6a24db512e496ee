//! Cubins from NVRTC, and what its assembler reports of them.

use anyhow::{Context, Result};
use lanefuse::internals::{Compiler, Kernel, Program, Target};

use super::{Image, Usage, in_parallel};

pub struct Nvrtc(Compiler);

impl Nvrtc {
    pub fn find() -> Result<Self> {
        Ok(Self(Compiler::nvrtc().context("no NVRTC (`cargo xtask setup` installs it)")?))
    }

    /// An image for each kernel, just as the library would compile it.
    pub fn compile(&self, target: &Target, kernels: &[&'static Kernel]) -> Result<Vec<Image>> {
        eprintln!("{}: {} kernels with {}", target.arch, kernels.len(), self.0.identity());
        in_parallel(kernels, |&kernel| {
            let mut program = Program::new(target, &[kernel]);
            program.options.push("--ptxas-options=--verbose".into());
            // An image from the driver's cache would come without the report.
            program.options.extend((self.0.version() >= (12, 9)).then(|| "--no-cache".into()));
            let compiled = self.0.compile(&program)?;
            let usage = parse_report(&compiled.log)
                .with_context(|| format!("no report on {} in: {}", program.name, compiled.log))?;
            Ok(Image { entries: vec![(kernel, usage)] })
        })
    }
}

/// The report has a paragraph for the entry point, and one for each function that is not inlined.
fn parse_report(log: &str) -> Option<Usage> {
    let figures = |unit: &'static str| {
        log.match_indices(unit).filter_map(|(at, _)| log[..at].rsplit(' ').next()?.parse().ok())
    };
    Some(Usage {
        registers: figures(" registers").max()?,
        shared: figures(" bytes smem").max().unwrap_or(0),
        stack: figures(" bytes stack frame").max()?,
        spills: figures(" bytes spill stores").max()?,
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
        let expected = Usage { registers: 64, shared: 4112, stack: 16, spills: 12 };
        assert_eq!(parse_report(log), Some(expected));
    }

    #[test]
    fn a_missing_report_is_not_a_clean_one() {
        assert_eq!(parse_report(""), None);
    }
}
