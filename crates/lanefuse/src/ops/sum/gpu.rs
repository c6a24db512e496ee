//! How the op is launched on a GPU of either vendor.

use super::Problem;
use super::pass::Pass;
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::{self as common, Divisor, VECTOR_BYTES};
use crate::ops::common::terms::LOADS;
use crate::tensor::ScratchSize;

/// As in the kernels.
const THREADS: usize = 256;
const BIG_BLOCK: usize = 1024;
const MAX_RUN: usize = 32;
const BLOCKS_PER_UNIT: usize = 6;
/// So many lanes read a whole cache line, so no fewer go side by side in a long row.
const LINE_LANES: usize = 8;
/// With so many full grids of blocks, it matters little that the last is not full.
const AMPLE_GRIDS: usize = 4;

static SOURCE: Source = Source {
    name: "sum.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::RUNS, &common::SCALAR, &common::SCAN, &common::TERMS],
};

const fn family(in_vectors: &'static str) -> [Kernel; 2] {
    const fn kernel(function: &'static str, in_vectors: &'static str) -> Kernel {
        let kernel = Kernel::new::<Params>(&SOURCE, function, THREADS as u32).arguments(in_vectors);
        kernel.blocks_per_unit(BLOCKS_PER_UNIT as u32).starting_early()
    }
    [kernel("sum::down_columns", in_vectors), kernel("sum::along_rows", in_vectors)]
}

static VECTOR_KERNELS: [Kernel; 2] = family("true");
static BASELINE_KERNELS: [Kernel; 2] = family("false");
static BIG_BLOCK_KERNEL: [Kernel; 1] =
    [Kernel::new::<Params>(&SOURCE, "sum::along_rows", BIG_BLOCK as u32)
        .arguments("true, 1024")
        .starting_early()];

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Sixteen bytes a load", &VECTOR_KERNELS, launch::<true>)
        .borrowing(const { &[&BIG_BLOCK_KERNEL] })
        .with_scratch(scratch);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "An element a load", &BASELINE_KERNELS, launch::<false>)
        .with_scratch(scratch);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    pass: Pass,
    first_block: u32,
    /// Along rows, of the threads that share a part. Down columns, of those side by side.
    lanes_log2: u32,
    /// Down columns, the blocks side by side.
    tiles: u32,
    /// Along rows, how many of a group's threads share a row.
    row_lanes: Divisor,
}

// SAFETY: the kernel's struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "sum::Params";
}

fn full_grid(device: &DeviceInfo) -> usize {
    device.units * BLOCKS_PER_UNIT
}

/// Parts never make more than a full grid, whose blocks are then at most a line of 16-bit terms wide.
fn scratch(_: &Problem, device: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(full_grid(device) * LINE_LANES * (VECTOR_BYTES / 2) * size_of::<f32>())
}

/// How the threads are laid over a pass.
struct Shape {
    lanes: usize,
    /// For each part.
    blocks: usize,
    /// Into how many the groups are best cut.
    parts: usize,
}

impl Shape {
    /// A few lanes share a short group, and whole blocks a long one.
    fn along_rows(pass: &Pass, width: usize, grid: usize) -> Self {
        let (groups, batches) = (pass.groups as usize, pass.terms.len().div_ceil(width * LOADS));
        let runs_fill_the_grid = groups * MAX_RUN >= grid * THREADS;
        if batches <= MAX_RUN || batches < THREADS && runs_fill_the_grid {
            let mut lanes = batches.next_power_of_two().min(MAX_RUN);
            // A thread's start and end cost as much as a batch, so among many it takes several.
            while lanes > LINE_LANES && groups * lanes / 2 >= AMPLE_GRIDS * grid * THREADS {
                lanes /= 2;
            }
            return Self { lanes, blocks: groups.div_ceil(THREADS / lanes), parts: 1 };
        }
        Self { lanes: THREADS, blocks: groups, parts: parts(grid / groups, batches / THREADS) }
    }

    /// A few groups of middling length take one launch, and as few trips to memory as can be.
    fn in_big_blocks(pass: &Pass, width: usize, device: &DeviceInfo) -> Option<Self> {
        let (groups, batches) = (pass.groups as usize, pass.terms.len().div_ceil(width * LOADS));
        (groups <= device.units && (THREADS + 1..=2 * BIG_BLOCK).contains(&batches))
            .then_some(Self { lanes: BIG_BLOCK, blocks: groups, parts: 1 })
    }

    /// Blocks grow narrower and deeper until there are enough of them.
    fn down_columns(pass: &Pass, width: usize, grid: usize, least_lanes: usize) -> Self {
        let (packs, batches) =
            (pass.terms.columns.div_ceil(width), pass.terms.rows.div_ceil(LOADS));
        let blocks = |lanes| pass.groups as usize * packs.div_ceil(lanes);
        let mut lanes = packs.next_power_of_two().min(THREADS);
        while lanes > least_lanes && blocks(lanes) < grid && batches > THREADS / lanes {
            lanes /= 2;
        }
        let parts = parts(grid / blocks(lanes), batches / (THREADS / lanes));
        Self { lanes, blocks: blocks(lanes), parts }
    }
}

/// Into how many parts to cut groups, where so many would fit the grid and a thread has so many
/// batches.
fn parts(fitting: usize, batches: usize) -> usize {
    /// They take about as long as a second launch.
    const FEW_BATCHES: usize = 4;
    if batches > FEW_BATCHES { fitting.min(batches) } else { 1 }
}

unsafe fn launch<const IN_VECTORS: bool>(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let family = if IN_VECTORS { &VECTOR_KERNELS } else { &BASELINE_KERNELS };
    let width =
        |pass: &Pass| if IN_VECTORS { VECTOR_BYTES / pass.terms.x.dtype().size() } else { 1 };
    let shape_of = |pass: &Pass, least_lanes| match problem.is_along_rows {
        true => Shape::in_big_blocks(pass, width(pass), operands.device)
            .filter(|_| IN_VECTORS)
            .unwrap_or_else(|| Shape::along_rows(pass, width(pass), full_grid(operands.device))),
        false => Shape::down_columns(pass, width(pass), full_grid(operands.device), least_lanes),
    };
    let run = |pass: Pass, Shape { lanes, blocks, .. }| {
        let parts = pass.parts as usize;
        let row_lanes = pass.terms.row_lanes(width(&pass), parts * lanes);
        let (lanes_log2, tiles) = (lanes.ilog2(), (blocks / pass.groups as usize) as u32);
        let params = |first_block| Params { pass, first_block, lanes_log2, tiles, row_lanes };
        let kernel = match lanes {
            BIG_BLOCK => &BIG_BLOCK_KERNEL[0],
            _ => &family[usize::from(problem.is_along_rows)],
        };
        // SAFETY: a pass stays within the validated operands and the scratch.
        unsafe { launcher.launch_rows(kernel, blocks * parts, params) }
    };

    let whole = Pass::new(problem, operands);
    let shape = shape_of(&whole, LINE_LANES);
    if shape.parts <= 1 {
        return run(whole, shape);
    }
    let [first, second] = whole.split(problem.is_along_rows, shape.parts, operands.scratch.address);
    run(first, shape)?;
    // The sums of the parts are in the cache, where narrow reads cost nothing.
    run(second, shape_of(&second, 2))
}
