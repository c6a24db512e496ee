//! How the op is launched on a GPU of either vendor.

use super::{Lookup, Problem};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::floats::Floats;
use crate::ops::common::gpu as common;
use crate::ops::common::weights::blocks::PIECE_WEIGHTS;

// As in the kernels.
const THREADS: u32 = 128;
const GROUP_COLUMNS: usize = 8;
const DEPTH: usize = 4;

static SOURCE: Source = Source {
    name: "embedding.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::PER_ROW, &common::WEIGHTS],
};

static FALLBACK: [&[Kernel]; 2] = [&ELEMENT_KERNEL, &BASELINE_KERNEL];
static VECTOR_KERNEL: [Kernel; 1] =
    [Kernel::new::<Lookup>(&SOURCE, "embedding::vectors", THREADS).starting_early()];
static FLOAT_KERNEL: [Kernel; 1] =
    [Kernel::new::<Lookup>(&SOURCE, "embedding::floats", THREADS).starting_early()];
static PIECE_KERNEL: [Kernel; 1] = [Kernel::new::<Lookup>(&SOURCE, "embedding::pieces", THREADS)
    .blocks_per_unit(8)
    .starting_early()];
static ELEMENT_KERNEL: [Kernel; 1] =
    [Kernel::new::<Lookup>(&SOURCE, "embedding::elements", THREADS).starting_early()];
static BASELINE_KERNEL: [Kernel; 1] =
    [Kernel::new::<Lookup>(&SOURCE, "embedding::baseline", THREADS)];

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Eight columns a thread", &VECTOR_KERNEL, vectors)
        .accepting(has_whole_groups)
        .borrowing(&FALLBACK);

pub(super) const FLOATS: Variant<Problem> =
    Variant::gpu("floats", "32 columns a thread; for many tokens", &FLOAT_KERNEL, floats)
        .accepting(|problem| match problem.storage.format().has_blocks() {
            true => Err("a table of floats"),
            false => Ok(()),
        })
        .borrowing(&FALLBACK);

pub(super) const PIECES: Variant<Problem> =
    Variant::gpu("pieces", "As `floats`, for a table of blocks", &PIECE_KERNEL, pieces)
        .accepting(|problem| {
            // In f32 a thread's stores lie so far apart that `vectors` is faster.
            match problem.storage.format().has_blocks() && problem.y.dtype().size() == 2 {
                true => Ok(()),
                false => Err("a table of blocks, and a y of f16 or bf16"),
            }
        })
        .borrowing(&FALLBACK);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "An element a thread", &BASELINE_KERNEL, baseline);

// SAFETY: the kernels' struct has these fields in this order.
unsafe impl gpu::Params for Lookup {
    const NAME: &'static str = "embedding::Params";
}

fn has_whole_groups(problem: &Problem) -> Result<(), &'static str> {
    if problem.y.row_len().is_multiple_of(GROUP_COLUMNS) {
        Ok(())
    } else {
        Err("columns in multiples of 8")
    }
}

unsafe fn vectors(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe { in_groups(&VECTOR_KERNEL[0], 1, problem, operands, launcher) }
}

unsafe fn floats(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe { in_groups(&FLOAT_KERNEL[0], DEPTH, problem, operands, launcher) }
}

unsafe fn pieces(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe {
        in_groups(&PIECE_KERNEL[0], PIECE_WEIGHTS / GROUP_COLUMNS, problem, operands, launcher)
    }
}

/// Each of the kernel's threads takes `depth` groups.
unsafe fn in_groups(
    kernel: &'static Kernel,
    depth: usize,
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let lookup = Lookup::new(problem, operands);
    let is_aligned =
        [lookup.y, lookup.float_weight, lookup.position_weight].iter().all(Floats::is_aligned);
    let (kernel, depth) = match is_aligned && has_whole_groups(problem).is_ok() {
        true => (kernel, depth),
        false if !problem.storage.format().has_blocks() => (&ELEMENT_KERNEL[0], DEPTH),
        // SAFETY: the caller's promises are passed on.
        false => return unsafe { baseline(problem, operands, launcher) },
    };
    let per_token = problem.y.row_len().div_ceil(depth * GROUP_COLUMNS);
    let blocks = (problem.y.row_count() * per_token).div_ceil(THREADS as usize);
    // SAFETY: the operands were validated, and the kernel holds indices to their tables.
    unsafe { launcher.launch(kernel, blocks, &lookup) }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let blocks = problem.y.len().div_ceil(THREADS as usize);
    // SAFETY: as above.
    unsafe { launcher.launch(&BASELINE_KERNEL[0], blocks, &Lookup::new(problem, operands)) }
}
