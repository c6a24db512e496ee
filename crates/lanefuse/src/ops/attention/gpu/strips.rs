//! How `attention` and its gradients are launched on the matrix units.

use super::backward::{self, BackwardParams, KEY_KERNELS, QUERY_KERNELS};
use super::{
    BASELINE_KERNELS, COMMON, LONG_TILE_KERNELS, Params, Pass, SHORT_HEAD, SHORT_TILE_KERNELS,
    has_broad_heads, has_regular_heads,
};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::DType;
use crate::ops::attention::Problem;
use crate::ops::common::gpu::{self as common, TILE_BYTES, TILE_SIDE, VECTOR_BYTES};

/// What the summaries add to two stages of tiles, which are aligned to 1 KiB.
const SUMMARY_ROOM: u32 = 2 << 10;

static SOURCE: Source = Source {
    name: "attention_strips.cuh",
    text: include_str!("strips.cuh"),
    includes: &[&COMMON, &common::STRIPS],
};
static BACKWARD_SOURCE: Source = Source {
    name: "attention_strips_backward.cuh",
    text: include_str!("strips_backward.cuh"),
    includes: &[&SOURCE, &backward::SOURCE],
};

/// For heads of one tile's width and of two.
type Families = [[Kernel; 2]; 2];

/// A block has `tiles` tiles for each 64 columns of a head, and `more` bytes.
const fn families<P: gpu::Params>(
    source: &'static Source,
    function: &'static str,
    [tiles, more]: [u32; 2],
    short_blocks_per_unit: u32,
) -> Families {
    let short = Kernel::on_matrix_units::<P>(source, function, tiles * TILE_BYTES + more);
    let long = Kernel::on_matrix_units::<P>(source, function, 2 * tiles * TILE_BYTES + more);
    [
        short
            .arguments("1")
            .blocks_per_unit(short_blocks_per_unit)
            .starting_early()
            .for_each_16_bit_float(),
        long.arguments("2").blocks_per_unit(2).starting_early().for_each_16_bit_float(),
    ]
}

static FOR_OUT: Families = families::<Params>(&SOURCE, "attention::strips::forward", [5, 0], 4);
/// Only the largest of NVIDIA's GPUs have the shared memory for it.
static FOR_BROAD_OUT: [Kernel; 2] =
    Kernel::new::<Params>(&SOURCE, "attention::strips::forward", 128)
        .on_tensor_cores()
        .with_room(4 * 5 * TILE_BYTES)
        .arguments("4")
        .starting_early()
        .for_each_16_bit_float();
static FOR_QUERIES: Families =
    families::<BackwardParams>(&BACKWARD_SOURCE, "attention::strips::of_queries", [6, 0], 4);
static FOR_KEYS: Families = families::<BackwardParams>(
    &BACKWARD_SOURCE,
    "attention::strips::of_keys",
    [6, SUMMARY_ROOM],
    3,
);

pub(crate) const FORWARD: Variant<Problem> = Variant::gpu(
    "strips",
    "A block takes 64 queries on the matrix units",
    FOR_OUT.as_flattened(),
    forward,
)
.borrowing(const { &[&SHORT_TILE_KERNELS, &LONG_TILE_KERNELS] })
.accepting(suits_matrix_units);

pub(crate) const BROAD: Variant<Problem> =
    Variant::gpu("broad", "As `strips`, for heads of up to 256", &FOR_BROAD_OUT, broad)
        .borrowing(const { &[&BASELINE_KERNELS] })
        .accepting(|problem| has_broad_heads(problem).and(has_positive_scale(problem)));

pub(crate) const BACKWARD: Variant<Problem> = Variant::gpu(
    "strips",
    "A block takes 64 queries on the matrix units, and then one takes 64 keys",
    FOR_KEYS.as_flattened(),
    backward,
)
.borrowing(const { &[FOR_QUERIES.as_flattened(), &QUERY_KERNELS, &KEY_KERNELS] })
.accepting(suits_matrix_units)
.with_scratch(backward::scratch);

fn suits_matrix_units(problem: &Problem) -> Result<(), &'static str> {
    if problem.dtype == DType::F32 {
        return Err("f16 or bf16");
    }
    has_positive_scale(problem).and(has_regular_heads(problem))
}

/// Masks are applied before the scale, and must stay at -inf.
fn has_positive_scale(problem: &Problem) -> Result<(), &'static str> {
    match problem.scale_log2().is_normal() && problem.scale >= 0.0 {
        true => Ok(()),
        false => Err("a positive scale"),
    }
}

fn family(problem: &Problem, families: &'static Families) -> &'static [Kernel] {
    &families[usize::from(problem.head_len > SHORT_HEAD)]
}

unsafe fn forward(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe {
        launch_forward(family(problem, &FOR_OUT), problem, operands, launcher)
            .unwrap_or_else(|| super::tiles(problem, operands, launcher))
    }
}

unsafe fn broad(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe {
        launch_forward(&FOR_BROAD_OUT, problem, operands, launcher)
            .unwrap_or_else(|| super::baseline(problem, operands, launcher))
    }
}

/// `None` unless all heads start at whole vectors.
unsafe fn launch_forward(
    family: &'static [Kernel],
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Option<Result<()>> {
    let (params, pass) =
        (Params::new(problem, operands), Pass::over_queries(problem, family, TILE_SIDE));
    // SAFETY: the operands are valid for the problem, and aligned.
    (params.is_aligned() && params.tensors.out.is_aligned(VECTOR_BYTES)).then(|| unsafe {
        launcher.launch_rows(pass.kernel, pass.blocks, |it| pass.params(params, it))
    })
}

unsafe fn backward(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let params = BackwardParams::new(problem, operands);
    let BackwardParams { forward, grads, .. } = &params;
    let others = [forward.tensors.out, grads.out, grads.q, grads.k, grads.v];
    let passes = [
        Pass::over_queries(problem, family(problem, &FOR_QUERIES), TILE_SIDE),
        Pass::over_keys(problem, family(problem, &FOR_KEYS), TILE_SIDE),
    ];
    // SAFETY: the operands are valid for the problem, and aligned if the kernel needs that.
    unsafe {
        match forward.is_aligned() && others.iter().all(|it| it.is_aligned(VECTOR_BYTES)) {
            true => params.launch(launcher, passes),
            false => backward::baseline(problem, operands, launcher),
        }
    }
}
