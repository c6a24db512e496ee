//! How `attention` and its gradients are launched on the matrix units.

use super::backward::{self, BackwardParams, KEY_KERNELS, QUERY_KERNELS};
use super::{BASELINE_KERNELS, COMMON, Params, Pass, SHORT_HEAD, has_broad_heads, has_usual_heads};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::DType;
use crate::ops::attention::Problem;
use crate::ops::common::gpu::{self as common, TILE_BYTES, TILE_SIDE, VECTOR_BYTES};
use crate::ops::common::heads::Heads;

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

/// For heads of one tile's width and of two, and then for ragged heads of each.
type Families = [[Kernel; 2]; 4];

/// A block has `tiles` tiles for each 64 columns of a head, and `more` bytes.
const fn families<P: gpu::Params>(
    source: &'static Source,
    function: &'static str,
    [tiles, more]: [u32; 2],
    short_blocks_per_unit: u32,
) -> Families {
    let short = Kernel::on_matrix_units::<P>(source, function, tiles * TILE_BYTES + more);
    let short = short.blocks_per_unit(short_blocks_per_unit).starting_early();
    let long = Kernel::on_matrix_units::<P>(source, function, 2 * tiles * TILE_BYTES + more);
    let long = long.blocks_per_unit(2).starting_early();
    [
        short.arguments("1").for_each_16_bit_float(),
        long.arguments("2").for_each_16_bit_float(),
        short.arguments("1, true").blocks_per_unit(2).for_each_16_bit_float(),
        long.arguments("2, true").for_each_16_bit_float(),
    ]
}

/// The same for heads of four. Only the largest of NVIDIA's GPUs have the shared memory for it.
const fn broad_family<P: gpu::Params>(
    source: &'static Source,
    function: &'static str,
    [tiles, more]: [u32; 2],
) -> [Kernel; 2] {
    let kernel = Kernel::new::<P>(source, function, 128).on_tensor_cores().arguments("4");
    kernel.with_room(4 * tiles * TILE_BYTES + more).starting_early().for_each_16_bit_float()
}

const OF_OUT: &str = "attention::strips::forward";
const OF_QUERIES: &str = "attention::strips::of_queries";
const OF_KEYS: &str = "attention::strips::of_keys";

static FOR_OUT: Families = families::<Params>(&SOURCE, OF_OUT, [5, 0], 4);
static FOR_QUERIES: Families = families::<BackwardParams>(&BACKWARD_SOURCE, OF_QUERIES, [6, 0], 4);
static FOR_KEYS: Families =
    families::<BackwardParams>(&BACKWARD_SOURCE, OF_KEYS, [6, SUMMARY_ROOM], 3);
static FOR_BROAD_OUT: [Kernel; 2] = broad_family::<Params>(&SOURCE, OF_OUT, [5, 0]);
static FOR_BROAD_QUERIES: [Kernel; 2] =
    broad_family::<BackwardParams>(&BACKWARD_SOURCE, OF_QUERIES, [6, 0]);
static FOR_BROAD_KEYS: [Kernel; 2] =
    broad_family::<BackwardParams>(&BACKWARD_SOURCE, OF_KEYS, [6, SUMMARY_ROOM]);

pub(crate) const FORWARD: Variant<Problem> = Variant::gpu(
    "strips",
    "A block takes 64 queries on the matrix units",
    FOR_OUT.as_flattened(),
    forward,
)
.accepting(suits_matrix_units);

pub(crate) const BROAD: Variant<Problem> =
    Variant::gpu("broad", "As `strips`, for heads of up to 256", &FOR_BROAD_OUT, broad)
        .borrowing(const { &[&BASELINE_KERNELS] })
        .accepting(suits_broad_kernels);

pub(crate) const BACKWARD: Variant<Problem> = Variant::gpu(
    "strips",
    "A block takes 64 queries on the matrix units, and then one takes 64 keys",
    FOR_KEYS.as_flattened(),
    backward,
)
.borrowing(const { &[FOR_QUERIES.as_flattened()] })
.accepting(suits_matrix_units)
.with_scratch(backward::scratch);

pub(crate) const BROAD_BACKWARD: Variant<Problem> =
    Variant::gpu("broad", "As `strips`, for heads of up to 256", &FOR_BROAD_KEYS, broad_backward)
        .borrowing(const { &[&FOR_BROAD_QUERIES, &QUERY_KERNELS, &KEY_KERNELS] })
        .accepting(suits_broad_kernels)
        .with_scratch(backward::scratch);

fn suits_matrix_units(problem: &Problem) -> Result<(), &'static str> {
    if problem.dtype == DType::F32 {
        return Err("f16 or bf16");
    }
    has_positive_scale(problem).and(has_usual_heads(problem))
}

fn suits_broad_kernels(problem: &Problem) -> Result<(), &'static str> {
    has_broad_heads(problem).and(has_positive_scale(problem))
}

/// Masks are applied before the scale, and must stay at -inf.
fn has_positive_scale(problem: &Problem) -> Result<(), &'static str> {
    match problem.scale_log2().is_normal() && problem.scale >= 0.0 {
        true => Ok(()),
        false => Err("a positive scale"),
    }
}

fn family(problem: &Problem, families: &'static Families, is_whole: bool) -> &'static [Kernel] {
    &families[2 * usize::from(!is_whole) + usize::from(problem.head_len > SHORT_HEAD)]
}

/// Whether the heads of the inputs, of `out` and of these others are whole, aligned vectors.
fn is_whole(problem: &Problem, params: &Params, others: &[Heads]) -> bool {
    params.has_heads_in(VECTOR_BYTES, problem)
        && others.iter().chain([&params.tensors.out]).all(|it| it.is_aligned(VECTOR_BYTES))
}

fn has_whole_gradients(problem: &Problem, params: &BackwardParams) -> bool {
    let BackwardParams { forward, grads, .. } = params;
    is_whole(problem, forward, &[grads.out, grads.q, grads.k, grads.v])
}

unsafe fn forward(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let params = Params::new(problem, operands);
    let family = family(problem, &FOR_OUT, is_whole(problem, &params, &[]));
    // SAFETY: the operands are valid for the problem, and whole if the kernel needs that.
    unsafe { launch_forward(family, problem, params, launcher) }
}

unsafe fn broad(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let params = Params::new(problem, operands);
    // SAFETY: as above.
    unsafe {
        match is_whole(problem, &params, &[]) {
            true => launch_forward(&FOR_BROAD_OUT, problem, params, launcher),
            false => super::baseline(problem, operands, launcher),
        }
    }
}

unsafe fn launch_forward(
    family: &'static [Kernel],
    problem: &Problem,
    params: Params,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let pass = Pass::over_queries(problem, family, TILE_SIDE);
    // SAFETY: the caller's promises are passed on.
    unsafe { launcher.launch_rows(pass.kernel, pass.blocks, |it| pass.params(params, it)) }
}

unsafe fn backward(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let params = BackwardParams::new(problem, operands);
    let is_whole = has_whole_gradients(problem, &params);
    let passes = [
        Pass::over_queries(problem, family(problem, &FOR_QUERIES, is_whole), TILE_SIDE),
        Pass::over_keys(problem, family(problem, &FOR_KEYS, is_whole), TILE_SIDE),
    ];
    // SAFETY: the operands are valid for the problem, and whole if the kernels need that.
    unsafe { params.launch(launcher, &passes) }
}

/// The gradients of the keys and of the values take a launch each.
unsafe fn broad_backward(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let params = BackwardParams::new(problem, operands);
    let (mut without_v, mut without_k) = (params, params);
    (without_v.grads.v, without_k.grads.k) = Default::default();
    let passes = [
        Pass::over_queries(problem, &FOR_BROAD_QUERIES, TILE_SIDE),
        Pass::over_keys(problem, &FOR_BROAD_KEYS, TILE_SIDE),
    ];
    // SAFETY: as above.
    unsafe {
        if !has_whole_gradients(problem, &params) {
            return backward::baseline(problem, operands, launcher);
        }
        without_v.launch(launcher, &passes)?;
        without_k.launch_for_keys(launcher, &passes[1])
    }
}
