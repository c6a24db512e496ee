//! How the ops are launched on a GPU of either vendor.

use super::{Problem, Tensors};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::{self as common, VECTOR_BYTES};
use crate::tensor::ScratchSize;

pub(super) static PARTS: Source = Source {
    name: "norm_parts.cuh",
    text: include_str!("parts.cuh"),
    includes: &[&common::PIECE, &common::ROWS],
};
static SOURCE: Source =
    Source { name: "norm.cuh", text: include_str!("kernel.cuh"), includes: &[&PARTS] };
static PASSES_SOURCE: Source =
    Source { name: "norm_passes.cuh", text: include_str!("passes.cuh"), includes: &[&SOURCE] };

/// With a residual, the teams themselves ask for enough.
const PREFETCHED_BYTES_PER_UNIT: usize = 24 << 10;
/// For fewer bytes, asking costs more than it saves.
const LEAST_PREFETCHED_ROW: usize = 512;

/// Of these ops or their gradients.
pub(super) const fn family<P: gpu::Params>(
    source: &'static Source,
    function: &'static str,
    arguments: &'static str,
    [threads, blocks_per_unit]: [u32; 2],
) -> [Kernel; 3] {
    let kernel = Kernel::new::<P>(source, function, threads).arguments(arguments);
    kernel.blocks_per_unit(blocks_per_unit).starting_early().for_each_float()
}

const fn usual(function: &'static str, arguments: &'static str, shape: [u32; 2]) -> [Kernel; 3] {
    family::<Params>(&SOURCE, function, arguments, shape)
}

// The threads, the rows in a block and the limits on columns mirror the kernels' own.
static HEADS_KERNELS: [Kernel; 3] = usual("norm::wave", "8, 16", [128, 8]);
static SHORT_KERNELS: [Kernel; 3] = usual("norm::wave", "32, 24", [128, 8]);
static WAVE_KERNELS: [Kernel; 3] = usual("norm::wave", "32, 32", [128, 6]);
static BLOCK_KERNELS: [Kernel; 3] = usual("norm::block", "128", [128, 6]);
static LONG_KERNELS: [Kernel; 3] = usual("norm::block", "256", [256, 3]);
static VAST_KERNELS: [Kernel; 3] = usual("norm::block", "512", [512, 1]);
static NARROW_KERNELS: [Kernel; 3] = usual("norm::few", "128, 8", [128, 4]);
static WIDE_KERNELS: [Kernel; 3] = usual("norm::few", "512, 16", [512, 1]);
static BASELINE_KERNELS: [Kernel; 3] = usual("norm::baseline", "", [256, 1]);
static PASSES_KERNELS: [Kernel; 3] =
    family::<Params>(&PASSES_SOURCE, "norm::passes", "256, norm::PlainSum", [256, 4]);
static ENDLESS_KERNELS: [Kernel; 3] =
    family::<Params>(&PASSES_SOURCE, "norm::passes", "1024, norm::StagedSum", [1024, 1]);
static SPLIT_KERNELS: [Kernel; 3] =
    family::<SplitParams>(&PASSES_SOURCE, "norm::split", "256", [256, 4]);

macro_rules! in_registers {
    ($name:literal, $about:literal, $kernels:ident, rows: $rows:literal, most: $most:literal) => {
        // SAFETY: only the dispatcher launches a variant, on a problem that it accepts.
        Variant::gpu($name, $about, &$kernels, |problem, operands, launcher| unsafe {
            match is_aligned(problem, operands) {
                true => launch(&$kernels, $rows, problem, operands, launcher),
                false => passes(problem, operands, launcher),
            }
        })
        .borrowing(const { &[&PASSES_KERNELS] })
        .accepting(|it| match it.columns <= $most && it.columns.is_multiple_of(8) {
            true => Ok(()),
            false => Err(concat!("rows of a multiple of 8 elements, up to ", $most)),
        })
    };
}

pub(super) const HEADS: Variant<Problem> =
    in_registers!("heads", "8 lanes hold a row", HEADS_KERNELS, rows: 16, most: 128);
pub(super) const SHORT: Variant<Problem> =
    in_registers!("short", "As `wave`, in fewer registers", SHORT_KERNELS, rows: 4, most: 768);
pub(super) const WAVE: Variant<Problem> =
    in_registers!("wave", "32 lanes hold a row in registers", WAVE_KERNELS, rows: 4, most: 1024);
pub(super) const BLOCK: Variant<Problem> =
    in_registers!("block", "128 threads hold a row", BLOCK_KERNELS, rows: 1, most: 4096);
pub(super) const LONG: Variant<Problem> =
    in_registers!("long", "256 threads hold a row", LONG_KERNELS, rows: 1, most: 8192);
pub(super) const VAST: Variant<Problem> =
    in_registers!("vast", "512 threads hold a row", VAST_KERNELS, rows: 1, most: 16384);
pub(super) const NARROW: Variant<Problem> =
    in_registers!("narrow", "128 threads; for a few rows", NARROW_KERNELS, rows: 1, most: 1024);
pub(super) const WIDE: Variant<Problem> =
    in_registers!("wide", "512 threads; for a few rows", WIDE_KERNELS, rows: 1, most: 8192);

/// Beyond these columns, a thread's plain sums would lose precision.
pub(super) const MOST_IN_PASSES: usize = 32_768;

pub(super) const PASSES: Variant<Problem> = Variant::gpu(
    "passes",
    "A block takes a row of any alignment, in passes",
    &PASSES_KERNELS,
    passes,
)
.accepting(
    |it| if it.columns <= MOST_IN_PASSES { Ok(()) } else { Err("rows of up to 32768 elements") },
);

pub(super) const ENDLESS: Variant<Problem> = Variant::gpu(
    "endless",
    "The same with 1024 threads, for any length",
    &ENDLESS_KERNELS,
    endless,
);

/// A thread merges each part.
const MOST_PARTS: usize = 256;
const LEAST_PART_COLUMNS: usize = 4096;
const MOST_SPLIT_ROWS: usize = 1024;

pub(super) const SPLIT: Variant<Problem> =
    Variant::gpu("split", "Blocks share a row; for a few long ones", &SPLIT_KERNELS, split)
        .accepting(|it| {
            let lengths = LEAST_PART_COLUMNS + 1..=MOST_PARTS * MOST_IN_PASSES;
            match it.rows <= MOST_SPLIT_ROWS && lengths.contains(&it.columns) {
                true => Ok(()),
                false => Err("up to 1024 rows of 4097 to 2^23 elements"),
            }
        })
        .with_scratch(|it, _| {
            ScratchSize::bytes(it.rows.min(MOST_SPLIT_ROWS) * parts(it) * size_of::<[f32; 3]>())
        });

pub(super) const BASELINE: Variant<Problem> = Variant::gpu(
    "baseline",
    "A block takes a row, an element at a time",
    &BASELINE_KERNELS,
    baseline,
);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    tensors: Tensors,
    first_row: u32,
    rows: u32,
    columns: u32,
    is_centred: u32,
    inverse_columns: f32,
    eps: f32,
    /// How much later the row is that each team has prefetched. Zero for none.
    rows_ahead: u32,
}

// SAFETY: the kernel's struct has the fields of `Tensors` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "norm::Params";
}

impl Params {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let row_bytes = problem.columns * problem.dtype.size();
        let rows_ahead = match problem.has_residual || row_bytes < LEAST_PREFETCHED_ROW {
            true => 0,
            false => operands.device.units * PREFETCHED_BYTES_PER_UNIT / row_bytes,
        };
        Self {
            tensors: Tensors::new(problem, operands),
            first_row: 0,
            rows: problem.rows as u32,
            columns: problem.columns as u32,
            is_centred: problem.is_centred.into(),
            inverse_columns: (problem.columns as f32).recip(),
            eps: problem.eps,
            rows_ahead: rows_ahead as u32,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct SplitParams {
    common: Params,
    /// The moments of each part of each row.
    of_parts: usize,
    parts: u32,
    part_columns: u32,
    /// Whether this is the second launch.
    is_measured: u32,
}

// SAFETY: the kernel's struct has these fields in this order, the first as its base.
unsafe impl gpu::Params for SplitParams {
    const NAME: &'static str = "norm::SplitParams";
}

fn parts(problem: &Problem) -> usize {
    problem.columns.div_ceil(LEAST_PART_COLUMNS).min(MOST_PARTS)
}

unsafe fn split(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let (kernel, parts) = (Kernel::for_dtype(&SPLIT_KERNELS, problem.dtype), parts(problem));
    [false, true].into_iter().try_for_each(|is_measured| {
        let params = SplitParams {
            common: Params::new(problem, operands),
            of_parts: operands.scratch.address,
            parts: parts as u32,
            part_columns: problem.columns.div_ceil(parts) as u32,
            is_measured: is_measured.into(),
        };
        // SAFETY: the operands are valid for the problem, and the scratch has room for each part.
        unsafe { launcher.launch(kernel, problem.rows * parts, &params) }
    })
}

unsafe fn passes(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(&PASSES_KERNELS, 1, problem, operands, launcher) }
}

unsafe fn endless(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(&ENDLESS_KERNELS, 1, problem, operands, launcher) }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(&BASELINE_KERNELS, 1, problem, operands, launcher) }
}

/// Whether the rows start at whole vectors.
fn is_aligned(problem: &Problem, operands: &Operands) -> bool {
    let Tensors { x, residual, y, sum, weight, bias, .. } = Tensors::new(problem, operands);
    [x, residual, y, sum].iter().all(|it| it.is_aligned(VECTOR_BYTES))
        && (weight.address | bias.address).is_multiple_of(VECTOR_BYTES)
}

unsafe fn launch(
    family: &'static [Kernel],
    block_rows: usize,
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let whole = Params::new(problem, operands);
    let params = |first_block| Params { first_row: first_block * block_rows as u32, ..whole };
    let kernel = Kernel::for_dtype(family, problem.dtype);
    // SAFETY: the operands are valid for the problem, and aligned if the kernel needs that.
    unsafe { launcher.launch_rows(kernel, problem.rows.div_ceil(block_rows), params) }
}
