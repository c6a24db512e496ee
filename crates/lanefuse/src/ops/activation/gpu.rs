//! How the ops are launched on a GPU of either vendor.

use super::{Function, Problem, Walk};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::activation::{Gating, GeluKind, GluKind};
use crate::ops::common::gpu::{self as common, VECTOR_BYTES};

/// As in the kernels.
const THREADS: u32 = 256;

static SOURCE: Source = Source {
    name: "elementwise_activation.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::ACTIVATION, &common::PIECE, &common::ROWS],
};

const fn family(function: &'static str) -> [Kernel; 3] {
    Kernel::new::<Params>(&SOURCE, function, THREADS)
        .blocks_per_unit(6)
        .starting_early()
        .for_each_float()
}

static VECTOR_KERNELS: [Kernel; 3] = family("activation::vectors");
static BASELINE_KERNELS: [Kernel; 3] = family("activation::baseline");

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Sixteen bytes a thread", &VECTOR_KERNELS, launch::<true>)
        .borrowing(const { &[&BASELINE_KERNELS] });

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "An element a thread", &BASELINE_KERNELS, launch::<false>);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    walk: Walk,
    is_gated: u32,
    gelu: u32,
    gating: Gating,
}

// SAFETY: the kernel's struct has the fields of `Walk` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "activation::Params";
}

/// Rows that are not whole vectors get the baseline's kernel.
unsafe fn launch<const IN_VECTORS: bool>(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let (walk, per_vector) = (Walk::new(problem, operands), VECTOR_BYTES / problem.dtype.size());
    let is_whole = walk.columns.is_multiple_of(per_vector)
        && [&walk.gate, &walk.up, &walk.y].iter().all(|it| it.is_aligned(VECTOR_BYTES));
    let (family, width) =
        if IN_VECTORS && is_whole { (&VECTOR_KERNELS, per_vector) } else { (&BASELINE_KERNELS, 1) };
    let (is_gated, gelu, gating) = match problem.function {
        Function::Gelu(kind) => (false, kind, Gating::new(GluKind::default(), 0.0, 0.0)),
        Function::Glu(gating) => (true, GeluKind::default(), gating),
    };
    let params = Params { walk, is_gated: is_gated.into(), gelu: gelu as u32, gating };
    let blocks = (problem.elements / width).div_ceil(THREADS as usize);
    // SAFETY: the walk stays within the validated operands, which are aligned if the kernel needs that.
    unsafe { launcher.launch(Kernel::for_dtype(family, problem.dtype), blocks, &params) }
}
