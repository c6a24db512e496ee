//! How the op is launched on a GPU of either vendor.

use super::{Format, Problem, ScaleRounding, Tensors};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::{self as common, VECTOR_BYTES};

// These mirror the constants of the same names in the kernels.
const THREADS: usize = 128;
const PER_LANE: usize = 16;
const MAX_RUN: usize = 32;

const BLOCKS_PER_UNIT: u32 = 8;
/// More tokens for each lane would save weight loads, but leave the GPU half idle at the end.
const MAX_TURNS: usize = 3;
const MAX_HEADS: usize = 65_536;

static SOURCE: Source = Source {
    name: "gated_rmsnorm_quant.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::FP8, &common::ROWS, &common::RUNS, &common::VECTORS],
};

const fn family(function: &'static str, blocks_per_unit: u32) -> [Kernel; 3] {
    Kernel::new::<Params>(&SOURCE, function, THREADS as u32)
        .blocks_per_unit(blocks_per_unit)
        .for_each_float()
}

static LANES_KERNELS: [Kernel; 3] = family("gated_rmsnorm_quant::lanes", BLOCKS_PER_UNIT);
static BLOCK_KERNELS: [Kernel; 3] = family("gated_rmsnorm_quant::block", 6);
static BASELINE_KERNELS: [Kernel; 3] = family("gated_rmsnorm_quant::baseline", 6);

pub(super) const LANES: Variant<Problem> =
    Variant::gpu("lanes", "A few lanes hold a head in registers", &LANES_KERNELS, lanes).accepting(
        |problem| match head_lanes(problem) <= MAX_RUN && problem.heads <= MAX_HEADS {
            true => has_regular_groups(problem),
            false => Err("at most 65536 heads, each of which fits 32 lanes of 16 elements"),
        },
    );

pub(super) const BLOCK: Variant<Problem> =
    Variant::gpu("block", "A block takes a head; for long ones", &BLOCK_KERNELS, block)
        .accepting(has_regular_groups);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "A wave takes a head; any group", &BASELINE_KERNELS, baseline);

fn has_regular_groups(problem: &Problem) -> Result<(), &'static str> {
    match problem.group_len.is_multiple_of(PER_LANE) && group_lanes(problem) <= MAX_RUN {
        true => Ok(()),
        false => Err("a group that is a multiple of 16, up to 512"),
    }
}

fn group_lanes(problem: &Problem) -> usize {
    problem.group_len.div_ceil(PER_LANE).next_power_of_two()
}

fn head_lanes(problem: &Problem) -> usize {
    group_lanes(problem) * problem.groups().next_power_of_two()
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    tensors: Tensors,
    tokens: u32,
    heads: u32,
    head_len: u32,
    group_len: u32,
    /// In a head.
    groups: u32,
    group_lanes_log2: u32,
    head_lanes_log2: u32,
    /// How many tokens a launch of `lanes` has threads for.
    tokens_at_once: u32,
    format: Format,
    has_f32_weight: u32,
    has_pow2_scales: u32,
    /// Whether every head starts at a whole vector.
    is_aligned: u32,
    eps: f32,
    inverse_head_len: f32,
    max: f32,
    inverse_max: f32,
}

// SAFETY: the kernel's struct has the fields of `Tensors` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "gated_rmsnorm_quant::Params";
}

impl Params {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let tensors = Tensors::new(problem, operands);
        let is_aligned = tensors.x.is_aligned(VECTOR_BYTES)
            && tensors.z.is_aligned(VECTOR_BYTES)
            && tensors.q.is_aligned(VECTOR_BYTES / problem.dtype.size())
            && tensors.weight.is_multiple_of(VECTOR_BYTES);
        Self {
            tensors,
            tokens: problem.tokens as u32,
            heads: problem.heads as u32,
            head_len: problem.head_len as u32,
            group_len: problem.group_len as u32,
            groups: problem.groups() as u32,
            group_lanes_log2: group_lanes(problem).ilog2(),
            head_lanes_log2: head_lanes(problem).ilog2(),
            tokens_at_once: 0,
            format: problem.format,
            has_f32_weight: problem.has_f32_weight.into(),
            has_pow2_scales: (problem.rounding == ScaleRounding::Pow2).into(),
            is_aligned: is_aligned.into(),
            eps: problem.eps,
            inverse_head_len: (problem.head_len as f32).recip(),
            max: problem.max,
            inverse_max: problem.max.recip(),
        }
    }
}

unsafe fn lanes(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&LANES_KERNELS, problem.dtype);
    let token_lanes = problem.heads * head_lanes(problem);
    let resident = operands.device.units * BLOCKS_PER_UNIT as usize * THREADS;
    let turns = (problem.tokens * token_lanes / resident).clamp(1, MAX_TURNS);
    let at_once = problem.tokens.div_ceil(turns).min(gpu::MAX_BLOCKS * THREADS / token_lanes);
    let params = Params { tokens_at_once: at_once as u32, ..Params::new(problem, operands) };
    // SAFETY: the operands are valid for the problem, whose sizes the variant accepted.
    unsafe { launcher.launch(kernel, (at_once * token_lanes).div_ceil(THREADS), &params) }
}

unsafe fn block(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&BLOCK_KERNELS, problem.dtype);
    // SAFETY: as for `lanes`.
    unsafe {
        launcher.launch(kernel, problem.tokens * problem.heads, &Params::new(problem, operands))
    }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&BASELINE_KERNELS, problem.dtype);
    let blocks = (problem.tokens * problem.heads).div_ceil(THREADS / MAX_RUN);
    // SAFETY: the operands are valid for the problem.
    unsafe { launcher.launch(kernel, blocks, &Params::new(problem, operands)) }
}
