//! What `spread` takes, and how it is launched.

use super::{Params, accepts_blocks, kernels};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{Kernel, Launcher};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::Divisor;
use crate::ops::gemv::call::Call;
use crate::ops::gemv::{Norm, Problem};
use crate::tensor::ScratchSize;

/// As in the kernel.
const BLOCK_ROWS: usize = 8;
/// The most that a block takes at a time.
const STEP_COLUMNS: usize = 2048;

/// One thread adds up all the parts of a sum.
const MOST_PARTS: usize = 64;

pub(in crate::ops::gemv) const SPREAD: Variant<Problem> =
    Variant::gpu("spread", "Floats in rows of any length, in parts", &kernels::SPREAD, launch)
        .accepting(accepts)
        .with_scratch(scratch)
        .borrowing(const { &[&kernels::FINISH] });

fn accepts(problem: &Problem) -> Result<(), &'static str> {
    if problem.storage.format().has_blocks() || problem.norm != Norm::None {
        return Err("weights of floats, and no norm");
    }
    problem.may_be_unfused().and(accepts_blocks(problem.slots(), problem.sums_per_slot()))
}

fn blocks_to_fill(device: &DeviceInfo) -> usize {
    2 * device.units
}

/// Rows are only cut into parts to fill the GPU, so this is enough for any fewer tokens too.
fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    let whole = problem.within_unfused().slots().saturating_mul(problem.sums_per_slot());
    ScratchSize::bytes(whole.clamp(blocks_to_fill(device) * BLOCK_ROWS, 1 << 58) * size_of::<f32>())
}

unsafe fn launch(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let runs = problem.slots() * problem.sums_per_slot().div_ceil(BLOCK_ROWS);
    let parts = (blocks_to_fill(operands.device) / runs.max(1))
        .min(problem.columns / STEP_COLUMNS)
        .clamp(1, MOST_PARTS);
    let params = Params {
        sums: operands.scratch.address,
        sums_step: parts * problem.sums_per_slot(),
        parts: Divisor::new(parts),
        ..Params::new(Call::new(problem, operands))
    };
    let kernel = Kernel::for_dtype(&kernels::SPREAD, problem.storage.format().dtype());
    // SAFETY: the operands were validated, and the scratch has room for all parts of all sums.
    unsafe {
        params.launch(launcher, kernel, runs * parts)?;
        params.finish(problem, launcher)
    }
}
