//! How the op is launched on a GPU of either vendor.

use super::{Lookup, Problem};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::floats::Floats;
use crate::ops::common::gpu as common;

// As in the kernels.
const THREADS: u32 = 128;
const GROUP_COLUMNS: usize = 8;

static SOURCE: Source = Source {
    name: "embedding.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::PER_ROW, &common::WEIGHTS],
};

static FALLBACK: [&[Kernel]; 1] = [&BASELINE_KERNEL];
static VECTOR_KERNEL: [Kernel; 1] =
    [Kernel::new::<Lookup>(&SOURCE, "embedding::vectors", THREADS).starting_early()];
static BASELINE_KERNEL: [Kernel; 1] =
    [Kernel::new::<Lookup>(&SOURCE, "embedding::baseline", THREADS)];

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Eight columns a thread", &VECTOR_KERNEL, vectors)
        .accepting(|problem| match problem.y.row_len() % GROUP_COLUMNS {
            0 => Ok(()),
            _ => Err("columns in multiples of 8"),
        })
        .borrowing(&FALLBACK);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "An element a thread", &BASELINE_KERNEL, baseline);

// SAFETY: the kernels' struct has these fields in this order.
unsafe impl gpu::Params for Lookup {
    const NAME: &'static str = "embedding::Params";
}

unsafe fn vectors(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let (lookup, blocks) = (
        Lookup::new(problem, operands),
        (problem.y.len() / GROUP_COLUMNS).div_ceil(THREADS as usize),
    );
    // SAFETY: the operands were validated, and the kernel holds indices to their tables.
    unsafe {
        match [lookup.y, lookup.float_weight, lookup.position_weight].iter().all(Floats::is_aligned)
        {
            true => launcher.launch(&VECTOR_KERNEL[0], blocks, &lookup),
            false => baseline(problem, operands, launcher),
        }
    }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let blocks = problem.y.len().div_ceil(THREADS as usize);
    // SAFETY: as above.
    unsafe { launcher.launch(&BASELINE_KERNEL[0], blocks, &Lookup::new(problem, operands)) }
}
