//! How the op is launched on a GPU of either vendor.

use super::{Problem, Tensors, TopKOrder};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu as common;
use crate::ops::common::gpu::top_sampled::{self, CAPACITY, MAX_SHARED_ROWS, resident_blocks};
use crate::ops::common::order::Entry;
use crate::tensor::ScratchSize;

// These mirror the constants of the same names in the kernels.
const CLUSTER_BLOCKS: usize = 8;
const BASELINE_THREADS: u32 = 1024;

static ORDERED: Source = Source {
    name: "topk_ordered.cuh",
    text: include_str!("ordered.cuh"),
    includes: &[&common::PACKS, &common::TOP_SAMPLED],
};

static SOURCE: Source = Source {
    name: "topk_per_row.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&ORDERED, &common::PER_ROW, &common::SORT, &common::TOP_CHOSEN],
};

const fn sampling(function: &'static str) -> Kernel {
    top_sampled::kernel::<Params>(&SOURCE, function)
}

static BLOCK_KERNELS: [Kernel; 3] = sampling("topk_per_row::block").for_each_float();
static CLUSTER_KERNELS: [Kernel; 3] =
    sampling("topk_per_row::cluster").in_clusters(CLUSTER_BLOCKS as u32).for_each_float();
static SPLIT_KERNELS: [Kernel; 3] = sampling("topk_per_row::split").for_each_float();
static MANY_KERNELS: [Kernel; 3] = sampling("topk_per_row::many").for_each_float();
static BASELINE_KERNELS: [Kernel; 3] =
    Kernel::new::<Params>(&SOURCE, "topk_per_row::baseline", BASELINE_THREADS).for_each_float();

pub(super) const BLOCK: Variant<Problem> =
    Variant::gpu("block", "A block reads a row once; for many rows", &BLOCK_KERNELS, block)
        .synchronising()
        .accepting(has_small_k);

pub(super) const CLUSTER: Variant<Problem> =
    Variant::gpu("cluster", "A cluster shares a row; for few rows", &CLUSTER_KERNELS, cluster)
        .synchronising()
        .accepting(has_few_rows);

pub(super) const SPLIT: Variant<Problem> =
    Variant::gpu("split", "Any number of blocks share a row; for few rows", &SPLIT_KERNELS, split)
        .synchronising()
        .accepting(has_few_rows)
        .with_scratch(|problem, _| top_sampled::scratch(problem.rows, 0));

pub(super) const MANY: Variant<Problem> =
    Variant::gpu("many", "As `block`, for a larger k", &MANY_KERNELS, many)
        .accepting(sorts_in_shared)
        .synchronising()
        .with_scratch(|problem, device| {
            let room = (2 * problem.k).min(problem.columns);
            let entries = if room > CAPACITY { lasting_blocks(problem, device) * room } else { 0 };
            ScratchSize::bytes(entries * size_of::<Entry>())
        });

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "Radix selection, then a sort; any k", &BASELINE_KERNELS, baseline)
        .with_scratch(|problem, device| {
            let entries = lasting_blocks(problem, device) * problem.most_chosen();
            ScratchSize::bytes(entries * size_of::<Entry>())
        });

fn has_small_k(problem: &Problem) -> Result<(), &'static str> {
    top_sampled::accepts(problem.most_chosen())
}

/// In scratch, the baseline's larger blocks sort faster.
fn sorts_in_shared(problem: &Problem) -> Result<(), &'static str> {
    match problem.order == TopKOrder::Value && problem.most_chosen() > CAPACITY {
        true => Err("k of at most 5120, if the order is by value"),
        false => Ok(()),
    }
}

fn has_few_rows(problem: &Problem) -> Result<(), &'static str> {
    if problem.rows <= MAX_SHARED_ROWS { has_small_k(problem) } else { Err("at most 128 rows") }
}

pub(super) fn parts(problem: &Problem, device: &DeviceInfo) -> usize {
    top_sampled::parts(problem.rows, problem.columns, device)
}

/// The columns that a split spares a block, which count for less beside a long sort.
pub(super) fn split_gain(problem: &Problem, device: &DeviceInfo) -> f64 {
    /// Sorting so many halves the gain.
    const LONG_SORT: f64 = 1500.0;
    let sorted = if problem.order == TopKOrder::Value { problem.k } else { 0 };
    let spared = problem.columns - problem.columns / parts(problem, device);
    spared as f64 / (1.0 + sorted as f64 / LONG_SORT)
}

/// How evenly clusters load the multiprocessors once they must share them, and 1 until then.
pub(super) fn cluster_fill(problem: &Problem, device: &DeviceInfo) -> f64 {
    /// A cluster stays within one group of multiprocessors, which leaves some of each unused.
    const USABLE: f64 = 0.85;
    let load = (problem.rows * CLUSTER_BLOCKS) as f64 / (USABLE * device.units as f64);
    if load > 1.0 { load / load.ceil() } else { 1.0 }
}

/// A block keeps its piece of the scratch for row after row.
fn lasting_blocks(problem: &Problem, device: &DeviceInfo) -> usize {
    problem.rows.min(resident_blocks(device))
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    tensors: Tensors,
    scratch: usize,
    counters: usize,
    first_row: u32,
    rows: u32,
    columns: u32,
    k: u32,
    next_n: u32,
    parts: u32,
    order: u32,
    is_relative: u32,
    index_size: u32,
}

// SAFETY: the kernel's struct has the fields of `Tensors` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "topk_per_row::Params";
}

impl Params {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        Self {
            tensors: Tensors::new(operands),
            scratch: operands.scratch.address,
            counters: operands.scratch.counters,
            first_row: 0,
            rows: problem.rows as u32,
            columns: problem.columns as u32,
            k: problem.k as u32,
            next_n: problem.next_n as u32,
            parts: parts(problem, operands.device) as u32,
            order: problem.order as u32,
            is_relative: problem.is_relative.into(),
            index_size: problem.index_type.size() as u32,
        }
    }
}

unsafe fn block(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&BLOCK_KERNELS, problem.dtype);
    let params = |first_row| Params { first_row, ..Params::new(problem, operands) };
    // SAFETY: the operands are valid for the problem, whose k the variant accepted.
    unsafe { launcher.launch_rows(kernel, problem.rows, params) }
}

unsafe fn cluster(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&CLUSTER_KERNELS, problem.dtype);
    // SAFETY: as for `block`.
    unsafe {
        launcher.launch(kernel, problem.rows * CLUSTER_BLOCKS, &Params::new(problem, operands))
    }
}

unsafe fn split(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&SPLIT_KERNELS, problem.dtype);
    let params = Params::new(problem, operands);
    // SAFETY: as for `block`, and the scratch has a list and two counters for each row.
    unsafe { launcher.launch(kernel, problem.rows * params.parts as usize, &params) }
}

unsafe fn many(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&MANY_KERNELS, problem.dtype);
    let blocks = lasting_blocks(problem, operands.device);
    // SAFETY: the operands are valid for the problem, and the scratch has the lists that need it.
    unsafe { launcher.launch(kernel, blocks, &Params::new(problem, operands)) }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let kernel = Kernel::for_dtype(&BASELINE_KERNELS, problem.dtype);
    let blocks = lasting_blocks(problem, operands.device);
    // SAFETY: the operands are valid for the problem, and the scratch has room for this many blocks.
    unsafe { launcher.launch(kernel, blocks, &Params::new(problem, operands)) }
}
