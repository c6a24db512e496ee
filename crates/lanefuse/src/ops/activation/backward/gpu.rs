//! How the op is launched on a GPU of either vendor.

use super::{COLUMN_SUMS, Problem, Tensors};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::{self as common, VECTOR_BYTES};
use crate::ops::common::partials;
use crate::tensor::ScratchSize;

/// As in the kernels.
const THREADS: u32 = 256;
const INTERLEAVED: usize = 32;
const BLOCKS_PER_UNIT: u32 = 5;
/// Each costs a thread's turn when the parts are added up.
const MAX_PARTS: usize = 2048;

/// With no sums. More than one repays finding a thread's place.
const MOST_ROWS_A_THREAD: usize = 4;

static SOURCE: Source = Source {
    name: "gelu_backward.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::ACTIVATION, &common::PIECE, &partials::SOURCE],
};

const fn family(function: &'static str) -> [Kernel; 3] {
    Kernel::new::<Params>(&SOURCE, function, THREADS)
        .blocks_per_unit(BLOCKS_PER_UNIT)
        .starting_early()
        .for_each_float()
}

static VECTOR_KERNELS: [Kernel; 3] = family("gelu_backward::vectors");
static INTERLEAVED_KERNELS: [Kernel; 3] = family("gelu_backward::interleaved");
static BASELINE_KERNELS: [Kernel; 3] = family("gelu_backward::baseline");

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Sixteen bytes a thread", &VECTOR_KERNELS, launch::<true>)
        .borrowing(const { &[&INTERLEAVED_KERNELS, &BASELINE_KERNELS, &partials::KERNEL] })
        .with_scratch(scratch);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "An element a thread", &BASELINE_KERNELS, launch::<false>)
        .borrowing(const { &[&partials::KERNEL] })
        .with_scratch(scratch);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    tensors: Tensors,
    kind: u32,
}

// SAFETY: the kernel's struct has the fields of `Tensors` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "gelu_backward::Params";
}

fn scratch(problem: &Problem, _: &DeviceInfo) -> ScratchSize {
    problem.scratch(MAX_PARTS)
}

/// Few or short rows that are not whole vectors get the baseline's kernel.
unsafe fn launch<const IN_VECTORS: bool>(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let Tensors { x, grad_y, grad_x, .. } = Tensors::new(problem, operands, 0);
    let per_vector = VECTOR_BYTES / problem.dtype.size();
    let is_whole = problem.columns.is_multiple_of(per_vector)
        && [x, grad_y, grad_x].iter().all(|it| it.is_aligned(VECTOR_BYTES));
    let (columns, run) = (problem.columns, per_vector * INTERLEAVED);
    let at_once = operands.device.units * (BLOCKS_PER_UNIT * THREADS) as usize;
    let has_sums = operands.get(COLUMN_SUMS).is_some();
    // Wider pieces leave more parts to add up, so with sums they need more work to pay.
    let is_large = problem.rows * columns >= at_once * if has_sums { per_vector } else { 1 };
    let (family, pieces) = match IN_VECTORS {
        true if is_whole => (&VECTOR_KERNELS, columns / per_vector),
        true if is_large && columns >= run => {
            (&INTERLEAVED_KERNELS, columns.div_ceil(run) * INTERLEAVED)
        }
        _ => (&BASELINE_KERNELS, columns),
    };
    let parts = match has_sums {
        true => (at_once / pieces).clamp(1, MAX_PARTS).min(problem.rows),
        false => {
            problem.rows.div_ceil(MOST_ROWS_A_THREAD).max((at_once / pieces).min(problem.rows))
        }
    };
    let tensors = Tensors::new(problem, operands, parts);
    let (kernel, kind) = (Kernel::for_dtype(family, problem.dtype), problem.kind as u32);
    let params = |partials| Params { tensors: Tensors { partials, ..tensors }, kind };
    let blocks = (tensors.partials.parts * pieces).div_ceil(THREADS as usize);
    // SAFETY: the operands are valid for the problem, and aligned if the kernel needs that. The
    // scratch has room for each part's sums.
    unsafe {
        tensors.partials.sum_on_gpu(launcher, 1, |it| launcher.launch(kernel, blocks, &params(it)))
    }
}
