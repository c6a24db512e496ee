//! How the op is launched on a GPU of either vendor.

use super::{Call, Problem};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::floats::Floats;
use crate::ops::common::gpu as common;
use crate::ops::copy::{ROW_COPIER, copy_rows};
use crate::tensor::ScratchSize;

// As in the kernels.
const SORTING_THREADS: usize = 256;
const SUMMING_THREADS: usize = 128;
const DIGIT_BITS: u32 = 8;
const STRETCH: usize = 32;
const PACK_COLUMNS: usize = 4;
const ENTRY_BYTES: usize = 8;

/// Wider waves take wider slabs, and so need no more threads.
const LEAST_WAVE: usize = 32;
/// Each block that sorts reads the counts of all the others.
const MAX_SORTING_BLOCKS: usize = 64;

static SORT: Source =
    Source { name: "sort_by_row.cuh", text: include_str!("sort.cuh"), includes: &[&common::SCAN] };

static SOURCE: Source = Source {
    name: "embedding_backward.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&SORT, &common::GRADIENT, &common::PACKS, &common::PER_ROW],
};

const fn kernel(function: &'static str, threads: usize) -> Kernel {
    Kernel::new::<Params>(&SOURCE, function, threads as u32).starting_early()
}

/// The steps after the sort, on so many columns a thread.
const fn steps(width: &'static str) -> [[Kernel; 3]; 2] {
    let sum = kernel("embedding_backward::sum", SUMMING_THREADS).blocks_per_unit(8);
    let join = kernel("embedding_backward::join", SUMMING_THREADS).blocks_per_unit(4);
    [sum.arguments(width).for_each_float(), join.arguments(width).for_each_float()]
}

static SORT_KERNELS: [Kernel; 2] = [
    kernel("embedding_backward::count", SORTING_THREADS),
    kernel("embedding_backward::scatter", SORTING_THREADS),
];
static VECTOR_KERNELS: [[Kernel; 3]; 2] = steps("4");
static BASELINE_KERNELS: [[Kernel; 3]; 2] = steps("1");

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Four columns a thread", VECTOR_KERNELS.as_flattened(), launch::<true>)
        .accepting(|problem| match problem.columns % PACK_COLUMNS {
            0 => Ok(()),
            _ => Err("columns in multiples of 4"),
        })
        .borrowing(const { &[BASELINE_KERNELS.as_flattened(), &SORT_KERNELS, ROW_COPIER] })
        .with_scratch(scratch);

pub(super) const BASELINE: Variant<Problem> = Variant::gpu(
    "baseline",
    "An element a thread",
    BASELINE_KERNELS.as_flattened(),
    launch::<false>,
)
.borrowing(const { &[&SORT_KERNELS, ROW_COPIER] })
.with_scratch(scratch);

/// The kernel's struct documents the fields.
#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    call: Call,
    parts: usize,
    digit_counts: usize,
    entries: usize,
    next_entries: usize,
    entry_count: u32,
    shift: u32,
}

// SAFETY: the kernels' struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "embedding_backward::Params";
}

/// The bytes of each area of the scratch, in the order of [`Params`].
fn areas(problem: &Problem) -> [usize; 4] {
    let entries = problem.entries();
    let borders = entries.saturating_sub(1) / STRETCH;
    let areas = [
        2 * borders * problem.columns * size_of::<f32>(),
        (MAX_SORTING_BLOCKS << DIGIT_BITS) * size_of::<u32>(),
        entries * ENTRY_BYTES,
        entries * ENTRY_BYTES,
    ];
    areas.map(|bytes| bytes.next_multiple_of(common::VECTOR_BYTES))
}

fn scratch(problem: &Problem, _: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(areas(problem).iter().sum())
}

/// Rows that do not start at whole packs get the baseline's kernels.
unsafe fn launch<const IN_PACKS: bool>(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let call = Call::new(problem, operands);
    for table in call.tables.iter().filter(|it| it.rows_to_begin() * problem.columns > 0) {
        let (ends, rows) =
            ([table.gradient.prior.rows, table.gradient.new.rows], table.rows_to_begin());
        // SAFETY: both were validated, and a prior that is not in place is apart from its gradient.
        unsafe { copy_rows(ends, [rows, problem.columns], problem.grad_type, launcher) }?;
    }
    let (count, all_rows) = (problem.entries(), call.tables[0].rows + call.tables[1].rows);
    if count == 0 || all_rows == 0 || problem.columns == 0 {
        return Ok(());
    }

    let mut end = operands.scratch.address;
    let [parts, digit_counts, entries, next_entries] = areas(problem).map(|bytes| {
        end += bytes;
        end - bytes
    });
    let entry_count = count as u32;
    let mut params =
        Params { call, parts, digit_counts, entries, next_entries, entry_count, shift: 0 };
    // SAFETY: the operands were validated, and are aligned if the kernels need that. The scratch has
    // all its areas, and the kernels hold indices to their tables.
    let launch =
        |kernel, blocks, params: &Params| unsafe { launcher.launch(kernel, blocks, params) };

    // An entry with no row sorts last, as the one after all of them.
    for shift in (0..=all_rows.ilog2()).step_by(DIGIT_BITS as usize) {
        params.shift = shift;
        for step in &SORT_KERNELS {
            launch(step, count.div_ceil(SORTING_THREADS).min(MAX_SORTING_BLOCKS), &params)?;
        }
        (params.entries, params.next_entries) = (params.next_entries, params.entries);
    }

    let has_packs = |it: Floats| it.rows.is_aligned(PACK_COLUMNS * it.dtype().size());
    let is_aligned =
        has_packs(call.grad_y) && call.tables.iter().all(|it| has_packs(it.gradient.new));
    let (steps, width) = match IN_PACKS && is_aligned {
        true => (&VECTOR_KERNELS, PACK_COLUMNS),
        false => (&BASELINE_KERNELS, 1),
    };
    let stretches = count.div_ceil(STRETCH);
    let threads = stretches * (problem.columns / width).next_multiple_of(LEAST_WAVE);
    // A lone stretch leaves nothing to join.
    steps.iter().take(stretches).try_for_each(|step| {
        let kernel = Kernel::for_dtype(step, call.grad_y.dtype());
        launch(kernel, threads.div_ceil(SUMMING_THREADS), &params)
    })
}
