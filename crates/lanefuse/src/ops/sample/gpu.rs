//! How the op is launched on a GPU of either vendor.

use super::draw::MAX_LISTED;
use super::{Problem, Settings, Tensors};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu as common;
use crate::ops::common::gpu::top_mass::{self, Parts, Split};
use crate::ops::common::gpu::{top_sampled, top_short};

// These mirror the constants of the same names in the kernels.
const ROW_THREADS: u32 = 1024;
const CLUSTER_THREADS: u32 = 512;
const CLUSTER_BLOCKS: usize = 8;

const MAX_CLUSTER_ROWS: usize = 1024;

static DRAW: Source = Source {
    name: "draw.cuh",
    text: include_str!("draw.cuh"),
    includes: &[&common::ORDER, &common::PHILOX],
};
static TEAM: Source = Source {
    name: "team.cuh",
    text: include_str!("team.cuh"),
    includes: &[&common::SCAN, &common::SPAN],
};
static POOL: Source =
    Source { name: "pool.cuh", text: include_str!("pool.cuh"), includes: &[&DRAW, &TEAM] };
static SOURCE: Source = Source {
    name: "sample.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::PER_ROW, &POOL, &common::SORT, &common::TOP_MANY, &common::TOP_SHORT],
};

static STREAM_KERNELS: [Kernel; 3] = top_mass::kernels::<Params>(&SOURCE, "sample::stream");
static SPLIT_KERNELS: [Kernel; 3] = top_mass::kernels::<Params>(&SOURCE, "sample::split");
static SAMPLED_KERNELS: [Kernel; 3] =
    top_sampled::kernel::<Params>(&SOURCE, "sample::sampled").for_each_float();
static PASSES_KERNELS: [Kernel; 3] =
    Kernel::new::<Params>(&SOURCE, "sample::passes", ROW_THREADS).for_each_float();
/// With a tensor for `top_k`, `stream` and `split` leave some rows to these.
static LEFT_TO_PASSES: [&[Kernel]; 1] = [&PASSES_KERNELS];
static CLUSTER_KERNELS: [Kernel; 3] =
    Kernel::new::<Params>(&SOURCE, "sample::cluster", CLUSTER_THREADS)
        .blocks_per_unit(2)
        .in_clusters(CLUSTER_BLOCKS as u32)
        .for_each_float();
static WAVE_KERNELS: [[Kernel; 3]; 2] = top_short::kernels::<Params>(&SOURCE, "sample::in_waves");
static BASELINE_KERNELS: [Kernel; 3] =
    Kernel::new::<Params>(&SOURCE, "sample::baseline", ROW_THREADS).for_each_float();

pub(super) const STREAM: Variant<Problem> =
    Variant::gpu("stream", "A block reads a row once; for many rows", &STREAM_KERNELS, stream)
        .borrowing(&LEFT_TO_PASSES)
        .accepting(has_listed_rows);

pub(super) const SPLIT: Variant<Problem> =
    Variant::gpu("split", "Several blocks share a row; for few rows", &SPLIT_KERNELS, split)
        .borrowing(&LEFT_TO_PASSES)
        .synchronising()
        .accepting(|problem| has_listed_rows(problem).and(split_of(problem).fits()))
        .with_scratch(|problem, device| split_of(problem).scratch(device));

pub(super) const SAMPLED: Variant<Problem> = Variant::gpu(
    "sampled",
    "Selects in one pass, and draws from those; for a large top_k",
    &SAMPLED_KERNELS,
    sampled,
)
.synchronising()
.accepting(|problem| match problem.top_k() {
    Some(k) if k < problem.columns => has_no_listed_rows(problem).and(top_sampled::accepts(k)),
    _ => Err("a top_k that leaves some tokens out, and no tensor for it"),
})
.with_scratch(|problem, _| split_of(problem).scratch_for_many());

pub(super) const PASSES: Variant<Problem> = Variant::gpu(
    "passes",
    "A block draws by rejection; for a large top_k or none",
    &PASSES_KERNELS,
    passes,
)
.accepting(has_no_listed_rows);

pub(super) const CLUSTER: Variant<Problem> =
    Variant::gpu("cluster", "A cluster does the same; for few rows", &CLUSTER_KERNELS, cluster)
        .synchronising()
        .accepting(|problem| match problem.rows {
            // Each block would select the top k for itself.
            _ if problem.top_k().is_some_and(|k| k < problem.columns) => Err("no top_k"),
            0..=MAX_CLUSTER_ROWS => has_no_listed_rows(problem),
            _ => Err("at most 1024 rows"),
        });

pub(super) const SHORT: Variant<Problem> = Variant::gpu(
    "short",
    "A wave takes a row; for many short rows",
    &WAVE_KERNELS[0],
    in_waves::<false>,
)
.borrowing(&LEFT_TO_PASSES)
.accepting(|problem| top_short::is_short(problem.columns).and(has_listed_rows(problem)));

pub(super) const MEDIUM: Variant<Problem> =
    Variant::gpu("medium", "As `short`, for longer rows", &WAVE_KERNELS[1], in_waves::<true>)
        .borrowing(&LEFT_TO_PASSES)
        .accepting(|problem| top_short::is_medium(problem.columns).and(has_listed_rows(problem)));

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "The same draws, by plain loops", &BASELINE_KERNELS, baseline);

fn has_listed_rows(problem: &Problem) -> Result<(), &'static str> {
    match problem.top_k() {
        None | Some(..=MAX_LISTED) => Ok(()),
        Some(_) => Err("top_k of at most 128, or a tensor for it"),
    }
}

fn has_no_listed_rows(problem: &Problem) -> Result<(), &'static str> {
    match has_listed_rows(problem) {
        Ok(()) => Err("more than 128 candidates, and no tensor for top_k"),
        Err(_) => Ok(()),
    }
}

pub(super) fn split_of(problem: &Problem) -> Split {
    let k = problem.top_k().unwrap_or(MAX_LISTED).min(MAX_LISTED);
    Split { rows: problem.rows, columns: problem.columns, k }
}

/// What a split spares a block, for each candidate that it then merges.
pub(super) fn split_gain(problem: &Problem, device: &DeviceInfo) -> f64 {
    /// Meeting at all costs as much as merging so many.
    const MEETING: usize = 80;
    let split = split_of(problem);
    split.spared_bytes(problem.dtype, device) / (split.k + MEETING) as f64
}

/// The columns, less in proportion once the clusters no longer have multiprocessors to themselves.
pub(super) fn cluster_gain(problem: &Problem, device: &DeviceInfo) -> f64 {
    problem.columns as f64 / ((problem.rows * CLUSTER_BLOCKS) as f64 / device.units as f64).max(1.0)
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    tensors: Tensors,
    settings: Settings,
    parts: Parts,
    first_row: u32,
    rows: u32,
    columns: u32,
    index_size: u32,
}

// SAFETY: the kernel's struct has the fields of `Tensors` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "sample::Params";
}

impl Params {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        Self {
            tensors: Tensors::new(operands),
            settings: problem.settings,
            parts: split_of(problem).parts(operands),
            first_row: 0,
            rows: problem.rows as u32,
            columns: problem.columns as u32,
            index_size: problem.index_type.size() as u32,
        }
    }
}

/// Launches a block for each row.
unsafe fn by_rows(
    family: &'static [Kernel],
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let params = |first_row| Params { first_row, ..Params::new(problem, operands) };
    // SAFETY: the operands are valid for the problem, and each kernel takes only rows that it can.
    unsafe { launcher.launch_rows(Kernel::for_dtype(family, problem.dtype), problem.rows, params) }
}

unsafe fn stream(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the dispatcher's promises are passed on.
    unsafe {
        by_rows(&STREAM_KERNELS, problem, operands, launcher)?;
        passes(problem, operands, launcher)
    }
}

unsafe fn split(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let (kernel, params) =
        (Kernel::for_dtype(&SPLIT_KERNELS, problem.dtype), Params::new(problem, operands));
    // SAFETY: as for `stream`, and the scratch has room for this many blocks.
    unsafe {
        launcher.launch(kernel, problem.rows * params.parts.count as usize, &params)?;
        passes(problem, operands, launcher)
    }
}

unsafe fn sampled(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let parts = split_of(problem).parts_for_many(operands);
    let params = |first_row| Params { first_row, parts, ..Params::new(problem, operands) };
    let kernel = Kernel::for_dtype(&SAMPLED_KERNELS, problem.dtype);
    // SAFETY: as for `stream`. Rows that are shared fit one launch, and the scratch has their lists.
    unsafe { launcher.launch_rows(kernel, problem.rows * parts.count as usize, params) }
}

unsafe fn passes(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    if problem.top_k().unwrap_or(problem.columns) <= MAX_LISTED {
        return Ok(());
    }
    // SAFETY: as for `stream`.
    unsafe { by_rows(&PASSES_KERNELS, problem, operands, launcher) }
}

unsafe fn cluster(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&CLUSTER_KERNELS, problem.dtype);
    // SAFETY: the operands are valid for the problem, whose rows the variant accepted.
    unsafe {
        launcher.launch(kernel, problem.rows * CLUSTER_BLOCKS, &Params::new(problem, operands))
    }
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
    unsafe {
        launcher.launch(kernel, blocks, &Params::new(problem, operands))?;
        passes(problem, operands, launcher)
    }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: as for `stream`.
    unsafe { by_rows(&BASELINE_KERNELS, problem, operands, launcher) }
}
