//! How the op is launched on a GPU of either vendor.

use super::{Call, Problem};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu as common;
use crate::tensor::ScratchSize;

// As in the kernels.
const THREADS: usize = 256;
const DIGIT_BITS: u32 = 8;
const STRETCH: usize = 32;
const GROUP_COLUMNS: usize = 8;
const ENTRY_BYTES: usize = 8;
const RUN_BYTES: usize = 16;

/// Each block that sorts reads the counts of all the others.
const MAX_SORTING_BLOCKS: usize = 64;
const BLOCKS_PER_UNIT: u32 = 3;

static SORT: Source =
    Source { name: "sort_by_row.cuh", text: include_str!("sort.cuh"), includes: &[&common::SCAN] };

static SOURCE: Source = Source {
    name: "embedding_backward.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&SORT, &common::GRADIENT, &common::PER_ROW],
};

const fn kernel(function: &'static str) -> Kernel {
    Kernel::new::<Params>(&SOURCE, function, THREADS as u32).starting_early()
}

/// The steps that move rows, on so many columns a thread.
const fn steps(width: &'static str) -> [Kernel; 3] {
    [
        kernel("embedding_backward::begin").arguments(width),
        kernel("embedding_backward::survey").arguments(width).blocks_per_unit(BLOCKS_PER_UNIT),
        kernel("embedding_backward::finish").arguments(width).blocks_per_unit(BLOCKS_PER_UNIT),
    ]
}

static SORT_KERNELS: [Kernel; 2] =
    [kernel("embedding_backward::count"), kernel("embedding_backward::scatter")];
static VECTOR_KERNELS: [Kernel; 3] = steps("8");
static BASELINE_KERNELS: [Kernel; 3] = steps("1");

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Eight columns a thread", &VECTOR_KERNELS, launch::<true>)
        .accepting(|problem| match problem.columns % GROUP_COLUMNS {
            0 => Ok(()),
            _ => Err("columns in multiples of 8"),
        })
        .borrowing(const { &[&BASELINE_KERNELS, &SORT_KERNELS] })
        .with_scratch(scratch);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "An element a thread", &BASELINE_KERNELS, launch::<false>)
        .borrowing(const { &[&SORT_KERNELS] })
        .with_scratch(scratch);

/// The kernel's struct documents the fields.
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    call: Call,
    stretch_sums: usize,
    runs: usize,
    run_count: usize,
    digit_counts: usize,
    entries: usize,
    next_entries: usize,
    entry_count: u32,
    shift: u32,
    rows_to_begin: [u32; 2],
}

// SAFETY: the kernels' struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "embedding_backward::Params";
}

/// The bytes of each area of the scratch, in the order of [`Params`].
fn areas(problem: &Problem) -> [usize; 6] {
    let entries = problem.entries();
    let areas = [
        entries / STRETCH * problem.columns * size_of::<f32>(),
        entries * RUN_BYTES,
        size_of::<u32>(),
        (MAX_SORTING_BLOCKS << DIGIT_BITS) * size_of::<u32>(),
        entries * ENTRY_BYTES,
        entries * ENTRY_BYTES,
    ];
    areas.map(|bytes| bytes.next_multiple_of(common::VECTOR_BYTES))
}

fn scratch(problem: &Problem, _: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(areas(problem).iter().sum())
}

/// Rows that do not start at whole vectors get the baseline's kernels.
unsafe fn launch<const IN_VECTORS: bool>(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let call = Call::new(problem, operands);
    let gradients = call.tables.iter().flat_map(|it| [&it.gradient.prior, &it.gradient.new]);
    let is_aligned = gradients.chain([&call.grad_y]).all(|it| it.is_aligned());
    let ([begin, survey, finish], width) = match IN_VECTORS && is_aligned {
        true => (&VECTOR_KERNELS, GROUP_COLUMNS),
        false => (&BASELINE_KERNELS, 1),
    };
    let (count, pieces) = (problem.entries(), problem.columns / width);
    let mut end = operands.scratch.address;
    let [stretch_sums, runs, run_count, digit_counts, entries, next_entries] =
        areas(problem).map(|bytes| {
            end += bytes;
            end - bytes
        });
    let rows_to_begin = call.tables.map(|table| table.rows_to_begin());
    let mut params = Params {
        call,
        stretch_sums,
        runs,
        run_count,
        digit_counts,
        entries,
        next_entries,
        entry_count: count as u32,
        shift: 0,
        rows_to_begin: rows_to_begin.map(|rows| rows as u32),
    };
    // SAFETY: the operands were validated, and are aligned if the kernels need that. The scratch has
    // all its areas, and the kernels hold indices to their tables.
    let launch = |kernel, threads: usize, params: &Params| unsafe {
        match threads {
            0 => Ok(()),
            _ => launcher.launch(kernel, threads.div_ceil(THREADS), params),
        }
    };

    launch(begin, rows_to_begin.iter().sum::<usize>() * pieces, &params)?;
    // An entry with no row sorts last, as the one after all of them.
    let all_rows = call.tables[0].rows + call.tables[1].rows;
    for shift in (0..=all_rows.max(1).ilog2()).step_by(DIGIT_BITS as usize) {
        params.shift = shift;
        for step in &SORT_KERNELS {
            launch(step, count.min(MAX_SORTING_BLOCKS * THREADS), &params)?;
        }
        (params.entries, params.next_entries) = (params.next_entries, params.entries);
    }
    launch(survey, count.max(count / STRETCH * pieces), &params)?;
    // Only the device knows how many runs there are, so these blocks take them in turn.
    let at_once = operands.device.units * BLOCKS_PER_UNIT as usize * THREADS;
    launch(finish, (count.min(all_rows as usize) * pieces).min(8 * at_once), &params)
}
