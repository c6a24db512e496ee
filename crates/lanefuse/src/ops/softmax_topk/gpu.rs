//! How the op is launched on a GPU of either vendor.

use super::{INDICES, LOGITS, PROBS, Problem};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::Rows;
use crate::ops::common::gpu as common;
use crate::ops::common::order::Entry;
use crate::tensor::ScratchSize;

// These mirror the constants of the same names in the kernels.
const THREADS: u32 = 256;
const MAX_STREAMED_K: usize = 128;
const MAX_PARTS: usize = 32;
const MAX_MERGED: usize = 2048;
const BASELINE_THREADS: u32 = 1024;
const MAX_SORTED_IN_SHARED: usize = 2048;

const BLOCKS_PER_UNIT: u32 = 4;
/// A shorter part would save less time than its candidates add to the merge.
const MIN_PART_COLUMNS: usize = 8192;
const MAX_SPLIT_ROWS: usize = 1024;

static SOURCE: Source = Source {
    name: "softmax_topk.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::MASS, &common::ROWS, &common::SORT, &common::TOP_STREAM],
};

const fn streaming(function: &'static str) -> [Kernel; 3] {
    Kernel::new::<Params>(&SOURCE, function, THREADS)
        .blocks_per_unit(BLOCKS_PER_UNIT)
        .for_each_float()
}

static STREAM_KERNELS: [Kernel; 3] = streaming("softmax_topk::stream");
static SPLIT_KERNELS: [Kernel; 3] = streaming("softmax_topk::split");
static BASELINE_KERNELS: [Kernel; 3] =
    Kernel::new::<Params>(&SOURCE, "softmax_topk::baseline", BASELINE_THREADS).for_each_float();

pub(super) const STREAM: Variant<Problem> =
    Variant::gpu("stream", "A block reads a row once; for many rows", &STREAM_KERNELS, stream)
        .accepting(has_small_k);

pub(super) const SPLIT: Variant<Problem> =
    Variant::gpu("split", "Several blocks share a row; for few rows", &SPLIT_KERNELS, split)
        .accepting(|problem| match problem.rows {
            0..=MAX_SPLIT_ROWS => has_small_k(problem),
            _ => Err("at most 1024 rows"),
        })
        .with_scratch(|problem, device| {
            let rows = problem.rows.min(MAX_SPLIT_ROWS);
            let blocks = (rows * MAX_PARTS).min(resident_blocks(device)).max(rows);
            // Each part leaves its k best entries, and its mass in the room of one more.
            let bytes = blocks * (problem.k.min(MAX_STREAMED_K) + 1) * size_of::<Entry>();
            ScratchSize { bytes, counters: rows }
        });

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "Radix selection, then a sort; any k", &BASELINE_KERNELS, baseline)
        .with_scratch(|problem, device| match problem.k {
            0..=MAX_SORTED_IN_SHARED => ScratchSize::NONE,
            k => ScratchSize::bytes(baseline_blocks(problem, device) * k * size_of::<Entry>()),
        });

fn has_small_k(problem: &Problem) -> Result<(), &'static str> {
    if problem.k <= MAX_STREAMED_K { Ok(()) } else { Err("k of at most 128") }
}

fn resident_blocks(device: &DeviceInfo) -> usize {
    device.units * BLOCKS_PER_UNIT as usize
}

/// How many blocks share a row: as many as can all run at once, and are each worth their merge.
pub(super) fn parts(problem: &Problem, device: &DeviceInfo) -> usize {
    let room = resident_blocks(device) / problem.rows.max(1);
    let worthwhile = problem.columns.div_ceil(MIN_PART_COLUMNS);
    room.min(worthwhile).min(MAX_MERGED / problem.k).clamp(1, MAX_PARTS)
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
    scratch: usize,
    counters: usize,
    first_row: u32,
    rows: u32,
    columns: u32,
    k: u32,
    parts: u32,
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
            scratch: operands.scratch.address,
            counters: operands.scratch.counters,
            first_row: 0,
            rows: problem.rows as u32,
            columns: problem.columns as u32,
            k: problem.k as u32,
            parts: 1,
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
    let parts = parts(problem, operands.device);
    let params = Params { parts: parts as u32, ..Params::new(problem, operands) };
    // SAFETY: as for `stream`, and the scratch has room for this many blocks.
    unsafe { launcher.launch(kernel, problem.rows * parts, &params) }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&BASELINE_KERNELS, problem.dtype);
    let blocks = baseline_blocks(problem, operands.device);
    // SAFETY: the operands are valid for the problem, and the scratch has room for this many blocks.
    unsafe { launcher.launch(kernel, blocks, &Params::new(problem, operands)) }
}
