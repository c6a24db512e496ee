//! How `attention_backward` is launched: first for the queries, and then for the keys.

use super::{COMMON, Params, Pass, THREADS};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::attention::Problem;
use crate::ops::attention::backward::Gradients;
use crate::tensor::ScratchSize;

// These mirror the constants in the kernels.
const SUMMARY_BYTES: usize = 8;
const SUMMARY_UNIT: usize = 64;
const PLAIN_TOKENS: usize = 32;

pub(super) static SOURCE: Source = Source {
    name: "attention_backward.cuh",
    text: include_str!("backward.cuh"),
    includes: &[&COMMON],
};

const BASELINE_KERNEL: Kernel =
    Kernel::new::<BackwardParams>(&SOURCE, "attention::plain::backward", THREADS as u32)
        .blocks_per_unit(3);
pub(super) static QUERY_KERNELS: [Kernel; 3] = BASELINE_KERNEL.arguments("false").for_each_float();
pub(super) static KEY_KERNELS: [Kernel; 3] = BASELINE_KERNEL.arguments("true").for_each_float();

pub(crate) const BASELINE: Variant<Problem> = Variant::gpu(
    "baseline",
    "Tiles of 32 tokens in f32 multiply-adds; any head",
    &KEY_KERNELS,
    baseline,
)
.borrowing(const { &[&QUERY_KERNELS] })
.with_scratch(scratch);

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct BackwardParams {
    pub(super) forward: Params,
    pub(super) grads: Gradients,
    /// Two numbers for each query, which the first launch leaves for the second.
    summaries: usize,
    scale: f32,
}

// SAFETY: the kernels' struct extends `Params` with these fields in this order.
unsafe impl gpu::Params for BackwardParams {
    const NAME: &'static str = "attention::BackwardParams";
}

impl BackwardParams {
    pub(super) fn new(problem: &Problem, operands: &Operands) -> Self {
        let (forward, grads) = (Params::new(problem, operands), Gradients::new(operands));
        Self { forward, grads, summaries: operands.scratch.address, scale: problem.scale }
    }

    /// Launches the first pass for the queries, and the second for the keys.
    ///
    /// # Safety
    ///
    /// These must be the problem's parameters, and suit the kernels.
    pub(super) unsafe fn launch(&self, launcher: &Launcher<'_>, passes: &[Pass; 2]) -> Result<()> {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            self.launch_pass(launcher, &passes[0])?;
            self.launch_for_keys(launcher, &passes[1])
        }
    }

    /// Launches the second alone, if it has a gradient to write.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), which must have gone before.
    pub(super) unsafe fn launch_for_keys(
        &self,
        launcher: &Launcher<'_>,
        pass: &Pass,
    ) -> Result<()> {
        let is_wanted = self.grads.k.is_present() || self.grads.v.is_present();
        // SAFETY: the caller's promises are passed on.
        if is_wanted { unsafe { self.launch_pass(launcher, pass) } } else { Ok(()) }
    }

    unsafe fn launch_pass(&self, launcher: &Launcher<'_>, pass: &Pass) -> Result<()> {
        let from = |first| Self { forward: pass.params(self.forward, first), ..*self };
        // SAFETY: the caller's promises are passed on.
        unsafe { launcher.launch_rows(pass.kernel, pass.blocks, from) }
    }
}

pub(super) fn scratch(problem: &Problem, _: &DeviceInfo) -> ScratchSize {
    let padded = problem.queries.next_multiple_of(SUMMARY_UNIT);
    ScratchSize::bytes(problem.batch * problem.heads() * padded * SUMMARY_BYTES)
}

pub(super) unsafe fn baseline(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let passes = [
        Pass::over_queries(problem, &QUERY_KERNELS, PLAIN_TOKENS),
        Pass::over_keys(problem, &KEY_KERNELS, PLAIN_TOKENS),
    ];
    // SAFETY: the operands are valid for the problem.
    unsafe { BackwardParams::new(problem, operands).launch(launcher, &passes) }
}
