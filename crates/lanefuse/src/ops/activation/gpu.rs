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
    includes: &[&common::ACTIVATION, &common::PACKS, &common::PIECE],
};

const fn family(function: &'static str) -> [Kernel; 3] {
    Kernel::new::<Params>(&SOURCE, function, THREADS)
        .blocks_per_unit(6)
        .starting_early()
        .for_each_float()
}

static VECTOR_KERNELS: [Kernel; 3] = family("activation::vectors");
static RAGGED_KERNELS: [Kernel; 3] = family("activation::ragged");
static BASELINE_KERNELS: [Kernel; 3] = family("activation::baseline");

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Sixteen bytes a thread", &VECTOR_KERNELS, launch::<true>)
        .borrowing(const { &[&RAGGED_KERNELS] });

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "An element a thread", &BASELINE_KERNELS, launch::<false>);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    walk: Walk,
    is_gated: u32,
    gelu: u32,
    gating: Gating,
    /// The most elements by which a row of `y` starts past a whole vector.
    most_lead: u32,
}

// SAFETY: the kernel's struct has the fields of `Walk` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "activation::Params";
}

unsafe fn launch<const IN_VECTORS: bool>(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let (walk, per_vector) = (Walk::new(problem, operands), VECTOR_BYTES / problem.dtype.size());
    let is_whole = walk.columns.is_multiple_of(per_vector)
        && [&walk.gate, &walk.up, &walk.y].iter().all(|it| it.is_aligned(VECTOR_BYTES));
    let most_lead = if walk.y.is_aligned(VECTOR_BYTES) { 0 } else { per_vector - 1 };
    let (family, row_threads) = match (IN_VECTORS, is_whole) {
        (true, true) => (&VECTOR_KERNELS, walk.columns / per_vector),
        (true, false) => (&RAGGED_KERNELS, (most_lead + walk.columns).div_ceil(per_vector)),
        (false, _) => (&BASELINE_KERNELS, walk.columns),
    };
    let (is_gated, gelu, gating) = match problem.function {
        Function::Gelu(kind) => (false, kind, Gating::new(GluKind::default(), 0.0, 0.0)),
        Function::Glu(gating) => (true, GeluKind::default(), gating),
    };
    let params = Params {
        walk,
        is_gated: is_gated.into(),
        gelu: gelu as u32,
        gating,
        most_lead: most_lead as u32,
    };
    let blocks = (walk.rows * row_threads).div_ceil(THREADS as usize);
    // SAFETY: the walk stays within the validated operands, which are aligned if the kernel needs that.
    unsafe { launcher.launch(Kernel::for_dtype(family, problem.dtype), blocks, &params) }
}
