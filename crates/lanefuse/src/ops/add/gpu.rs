//! How the op is launched on a GPU of either vendor.

use super::{Problem, Walk};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::{self as common, VECTOR_BYTES};

// As in the kernels.
const THREADS: u32 = 256;
const INTERLEAVED: usize = 32;

static SOURCE: Source = Source {
    name: "add.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::ROWS, &common::VECTORS],
};

const fn family(function: &'static str) -> [Kernel; 3] {
    Kernel::new::<Params>(&SOURCE, function, THREADS).starting_early().for_each_float()
}

static VECTOR_KERNELS: [Kernel; 3] = family("add::vectors");
static INTERLEAVED_KERNELS: [Kernel; 3] = family("add::interleaved");
static BASELINE_KERNELS: [Kernel; 3] = family("add::baseline");

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Sixteen bytes a thread", &VECTOR_KERNELS, vectors)
        .borrowing(const { &[&INTERLEAVED_KERNELS] });

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "An element a thread", &BASELINE_KERNELS, baseline);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    walk: Walk,
    alpha: f32,
}

// SAFETY: the kernel's struct has the fields of `Walk` and then `alpha`, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "add::Params";
}

unsafe fn vectors(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let (walk, width) = (Walk::new(problem, operands), VECTOR_BYTES / problem.sum.dtype().size());
    let is_aligned = [walk.a, walk.b, walk.out].iter().all(|it| it.is_aligned(VECTOR_BYTES));
    let may_interleave =
        [walk.a_step, walk.b_step] == [1, 1] && walk.columns >= width * INTERLEAVED;
    let (family, apart) = match may_interleave && !is_aligned {
        true => (&INTERLEAVED_KERNELS, INTERLEAVED),
        false => (&VECTOR_KERNELS, 1),
    };
    let per_row = walk.columns.div_ceil(width * apart) * apart;
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(family, per_row, walk, problem, launcher) }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let walk = Walk::new(problem, operands);
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(&BASELINE_KERNELS, walk.columns, walk, problem, launcher) }
}

unsafe fn launch(
    family: &'static [Kernel],
    threads_per_row: usize,
    walk: Walk,
    problem: &Problem,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let blocks = (walk.rows * threads_per_row).div_ceil(THREADS as usize);
    let kernel = Kernel::for_dtype(family, problem.sum.dtype());
    // SAFETY: the walk stays within the validated operands.
    unsafe { launcher.launch(kernel, blocks, &Params { walk, alpha: problem.alpha }) }
}
