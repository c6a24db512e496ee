//! How the op is launched on a GPU of either vendor.

use super::{INDICES, LOGITS, PROBS, Problem};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::Rows;
use crate::ops::common::gpu as common;
use crate::ops::common::gpu::top_mass::{self, Parts, Split};
use crate::ops::common::gpu::{top_sampled, top_short};
use crate::ops::common::order::Entry;
use crate::tensor::ScratchSize;

// These mirror the constants of the same names in the kernels.
const BASELINE_THREADS: u32 = 1024;
const MAX_SORTED_IN_SHARED: usize = 2048;

static SOURCE: Source = Source {
    name: "softmax_topk.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::ROWS, &common::SORT, &common::TOP_MANY, &common::TOP_SHORT],
};

static STREAM_KERNELS: [Kernel; 3] = top_mass::kernels::<Params>(&SOURCE, "softmax_topk::stream");
static SPLIT_KERNELS: [Kernel; 3] = top_mass::kernels::<Params>(&SOURCE, "softmax_topk::split");
static SAMPLED_KERNELS: [Kernel; 3] =
    top_sampled::kernel::<Params>(&SOURCE, "softmax_topk::sampled").for_each_float();
static WAVE_KERNELS: [[Kernel; 3]; 2] =
    top_short::kernels::<Params>(&SOURCE, "softmax_topk::in_waves");
static BASELINE_KERNELS: [Kernel; 3] =
    Kernel::new::<Params>(&SOURCE, "softmax_topk::baseline", BASELINE_THREADS).for_each_float();

pub(super) const STREAM: Variant<Problem> =
    Variant::gpu("stream", "A block reads a row once; for many rows", &STREAM_KERNELS, stream)
        .accepting(has_small_k);

pub(super) const SPLIT: Variant<Problem> =
    Variant::gpu("split", "Several blocks share a row; for few rows", &SPLIT_KERNELS, split)
        .synchronising()
        .accepting(|problem| split_of(problem).fits().and(has_small_k(problem)))
        .with_scratch(|problem, device| split_of(problem).scratch(device));

pub(super) const SAMPLED: Variant<Problem> = Variant::gpu(
    "sampled",
    "Selects among what reaches a sample's floor; for a large k",
    &SAMPLED_KERNELS,
    sampled,
)
.synchronising()
.accepting(|problem| top_sampled::accepts(problem.k))
.with_scratch(|problem, _| split_of(problem).scratch_for_many());

pub(super) const SHORT: Variant<Problem> = Variant::gpu(
    "short",
    "A wave takes a row; for many short rows",
    &WAVE_KERNELS[0],
    in_waves::<false>,
)
.accepting(|problem| top_short::is_short(problem.columns).and(has_small_k(problem)));

pub(super) const MEDIUM: Variant<Problem> =
    Variant::gpu("medium", "As `short`, for longer rows", &WAVE_KERNELS[1], in_waves::<true>)
        .accepting(|problem| top_short::is_medium(problem.columns).and(has_small_k(problem)));

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "Radix selection, then a sort; any k", &BASELINE_KERNELS, baseline)
        .with_scratch(|problem, device| match problem.k {
            0..=MAX_SORTED_IN_SHARED => ScratchSize::NONE,
            k => ScratchSize::bytes(baseline_blocks(problem, device) * k * size_of::<Entry>()),
        });

fn has_small_k(problem: &Problem) -> Result<(), &'static str> {
    if problem.k <= top_mass::MAX_K { Ok(()) } else { Err("k of at most 128") }
}

pub(super) fn split_of(problem: &Problem) -> Split {
    Split { rows: problem.rows, columns: problem.columns, k: problem.k }
}

/// A block that sorts in scratch keeps its piece of it for row after row.
fn baseline_blocks(problem: &Problem, device: &DeviceInfo) -> usize {
    match problem.k {
        0..=MAX_SORTED_IN_SHARED => problem.rows,
        _ => problem.rows.min(2 * device.units),
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    logits: Rows,
    probs: Rows,
    indices: Rows,
    parts: Parts,
    first_row: u32,
    rows: u32,
    columns: u32,
    k: u32,
    output: u32,
    index_size: u32,
    temperature: f32,
    exponent_scale: f32,
}

// SAFETY: the kernel's struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "softmax_topk::Params";
}

impl Params {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        Self {
            logits: operands.rows(LOGITS),
            probs: operands.rows(PROBS),
            indices: operands.rows(INDICES),
            parts: split_of(problem).parts(operands),
            first_row: 0,
            rows: problem.rows as u32,
            columns: problem.columns as u32,
            k: problem.k as u32,
            output: problem.output as u32,
            index_size: problem.index_type.size() as u32,
            temperature: problem.temperature,
            exponent_scale: problem.exponent_scale(),
        }
    }
}

unsafe fn stream(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&STREAM_KERNELS, problem.dtype);
    let params = |first_row| Params { first_row, ..Params::new(problem, operands) };
    // SAFETY: the operands are valid for the problem, whose k the variant accepted.
    unsafe { launcher.launch_rows(kernel, problem.rows, params) }
}

unsafe fn split(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&SPLIT_KERNELS, problem.dtype);
    let params = Params::new(problem, operands);
    // SAFETY: as for `stream`, and the scratch has room for this many blocks.
    unsafe { launcher.launch(kernel, problem.rows * params.parts.count as usize, &params) }
}

unsafe fn sampled(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let parts = split_of(problem).parts_for_many(operands);
    let params = |first_row| Params { first_row, parts, ..Params::new(problem, operands) };
    let kernel = Kernel::for_dtype(&SAMPLED_KERNELS, problem.dtype);
    // SAFETY: as for `stream`. Rows that are shared fit one launch, and the scratch has their lists.
    unsafe { launcher.launch_rows(kernel, problem.rows * parts.count as usize, params) }
}

unsafe fn in_waves<const IS_MEDIUM: bool>(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let (kernel, blocks) = (
        Kernel::for_dtype(&WAVE_KERNELS[usize::from(IS_MEDIUM)], problem.dtype),
        top_short::blocks(problem.rows),
    );
    // SAFETY: the operands are valid for the problem, whose rows the variant accepted.
    unsafe { launcher.launch(kernel, blocks, &Params::new(problem, operands)) }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&BASELINE_KERNELS, problem.dtype);
    let blocks = baseline_blocks(problem, operands.device);
    // SAFETY: the operands are valid for the problem, and the scratch has room for this many blocks.
    unsafe { launcher.launch(kernel, blocks, &Params::new(problem, operands)) }
}
