//! A loaded code object. Each of its kernels is retargeted when it is first launched.

use std::cell::OnceCell;

use crate::code_object::{CodeObject, Signature};
use crate::device::{Architecture, processor};
use crate::error::{Code, Result, ensure};
use crate::execute::Grid;
use crate::retarget::HostKernel;

pub(crate) struct Module {
    pub device: usize,
    code: CodeObject,
    retargeted: Vec<OnceCell<HostKernel>>,
}

impl Module {
    pub(crate) fn new(code: CodeObject, device: usize, architecture: Architecture) -> Result<Self> {
        let (built_for, present) = (processor(&code.target), architecture.name());
        ensure!(built_for == present, NoBinaryForGpu, "code for {built_for} on a {present}");
        let retargeted = code.kernels.iter().map(|_| OnceCell::new()).collect();
        Ok(Self { device, code, retargeted })
    }

    pub(crate) fn find(&self, name: &str) -> Result<usize> {
        let found = self.code.kernels.iter().position(|kernel| kernel.name == name);
        found.ok_or_else(|| Code::NotFound.because(format!("the module has no kernel `{name}`")))
    }

    pub(crate) fn signature(&self, kernel: usize) -> &Signature {
        &self.code.kernels[kernel]
    }

    pub(crate) fn host_kernel(&self, kernel: usize) -> Result<&HostKernel> {
        let slot = &self.retargeted[kernel];
        if let Some(ready) = slot.get() {
            return Ok(ready);
        }
        let built = HostKernel::load(&self.code.bitcode, self.signature(kernel))?;
        Ok(slot.get_or_init(|| built))
    }
}

impl Signature {
    /// Refuses what hardware would refuse, or would run with undefined results.
    pub(crate) fn check(&self, grid: Grid, architecture: Architecture) -> Result {
        let Self { name, max_threads, .. } = self;
        let Grid { blocks, threads, dynamic_lds_bytes } = grid;
        ensure!(blocks > 0 && threads > 0, InvalidValue, "{name}: the launch is empty");
        ensure!(
            threads <= *max_threads,
            LaunchFailure,
            "{name}: {threads} threads a block exceed its launch bound of {max_threads}"
        );
        ensure!(
            u32::try_from(blocks * threads).is_ok(),
            InvalidValue,
            "{name}: {blocks} blocks of {threads} threads reach 2^32 threads"
        );
        let (lds, limit) = (self.static_lds_bytes + dynamic_lds_bytes, architecture.lds_bytes);
        ensure!(lds <= limit, InvalidValue, "{name}: {lds} bytes of shared memory exceed {limit}");
        Ok(())
    }
}
