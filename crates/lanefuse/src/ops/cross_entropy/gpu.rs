//! How the op is launched on a GPU of either vendor.

use super::{Problem, Tensors};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::{self as common, VECTOR_BYTES};

static SOURCE: Source = Source {
    name: "cross_entropy.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::MASS, &common::PER_ROW, &common::RUNS, &common::SPAN],
};

/// Enough to keep memory busy. Several times as much would leave the cache before it is used.
const PREFETCHED_BYTES_PER_UNIT: usize = 64 << 10;

// As in the kernel for few classes.
const LANE_THREADS: u32 = 128;
const LANE_COLUMNS: usize = 16;
const MAX_RUN: usize = 32;

/// `arguments` are the threads again, and the vectors that each holds.
const fn family(threads: u32, blocks_per_unit: u32, arguments: &'static str) -> [Kernel; 3] {
    Kernel::new::<Params>(&SOURCE, "cross_entropy::in_registers", threads)
        .arguments(arguments)
        .blocks_per_unit(blocks_per_unit)
        .starting_early()
        .for_each_float()
}

static SHORT_KERNELS: [Kernel; 3] = family(64, 16, "64, 4");
static BLOCK_KERNELS: [Kernel; 3] = family(256, 4, "256, 8");
static PAIR_KERNELS: [Kernel; 3] = family(256, 2, "256, 25");
static WIDE_KERNELS: [Kernel; 3] = family(512, 1, "512, 25");
static LANE_KERNELS: [Kernel; 3] =
    Kernel::new::<Params>(&SOURCE, "cross_entropy::in_lanes", LANE_THREADS)
        .blocks_per_unit(8)
        .starting_early()
        .for_each_float();
static BASELINE_KERNELS: [Kernel; 3] =
    Kernel::new::<Params>(&SOURCE, "cross_entropy::baseline", 256).for_each_float();

macro_rules! in_registers {
    ($name:literal, $about:literal, $kernels:ident, most: $most:literal) => {
        // SAFETY: only the dispatcher launches a variant.
        Variant::gpu($name, $about, &$kernels, |problem, operands, launcher| unsafe {
            launch(&$kernels, problem, operands, launcher)
        })
        .borrowing(const { &[&BASELINE_KERNELS] })
        // A thread sums its share of the row in one f32.
        .accepting(|it| match it.classes <= $most {
            true => Ok(()),
            false => Err(concat!("at most ", $most, " classes")),
        })
    };
}

pub(super) const SHORT: Variant<Problem> =
    in_registers!("short", "64 threads hold 4 KiB of a row", SHORT_KERNELS, most: 16384);
pub(super) const BLOCK: Variant<Problem> =
    in_registers!("block", "256 threads hold 32 KiB of a row", BLOCK_KERNELS, most: 262144);
pub(super) const PAIR: Variant<Problem> =
    in_registers!("pair", "256 threads hold 100 KiB of a row", PAIR_KERNELS, most: 262144);
pub(super) const WIDE: Variant<Problem> =
    in_registers!("wide", "512 threads hold 200 KiB of a row", WIDE_KERNELS, most: 2097152);

pub(super) const LANES: Variant<Problem> =
    Variant::gpu("lanes", "Up to 32 lanes hold a row", &LANE_KERNELS, lanes).accepting(|it| {
        if it.columns <= MAX_RUN * LANE_COLUMNS {
            Ok(())
        } else {
            Err("rows of up to 512 elements")
        }
    });

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "A block reads a row three times", &BASELINE_KERNELS, baseline);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    tensors: Tensors,
    ignore_index: i64,
    first_row: u32,
    rows: u32,
    columns: u32,
    classes: u32,
    grad_scale: f32,
    rows_ahead: u32,
    /// Of the lanes that share a row of few classes.
    lanes_log2: u32,
}

// SAFETY: the kernel's struct has the fields of `Tensors` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "cross_entropy::Params";
}

impl Params {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let row_bytes = problem.classes * problem.dtype.size();
        Self {
            tensors: Tensors::new(operands),
            ignore_index: problem.ignore_index,
            first_row: 0,
            rows: problem.rows as u32,
            columns: problem.columns as u32,
            classes: problem.classes as u32,
            grad_scale: problem.grad_scale,
            rows_ahead: (operands.device.units * PREFETCHED_BYTES_PER_UNIT / row_bytes) as u32,
            lanes_log2: problem.columns.div_ceil(LANE_COLUMNS).next_power_of_two().ilog2(),
        }
    }
}

unsafe fn lanes(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let whole = Params::new(problem, operands);
    let block_rows = LANE_THREADS >> whole.lanes_log2;
    let params = |first_block| Params { first_row: first_block * block_rows, ..whole };
    let kernel = Kernel::for_dtype(&LANE_KERNELS, problem.dtype);
    // SAFETY: the operands are valid for the problem, whose rows the variant accepted.
    unsafe { launcher.launch_rows(kernel, problem.rows.div_ceil(block_rows as usize), params) }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(&BASELINE_KERNELS, problem, operands, launcher) }
}

/// A gradient whose vectors are not where the logits have theirs gets the baseline's kernel.
unsafe fn launch(
    family: &'static [Kernel],
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let whole = Params::new(problem, operands);
    let Tensors { logits, grad_logits, .. } = &whole.tensors;
    let is_in_step = !grad_logits.is_present() || logits.is_in_step(grad_logits, VECTOR_BYTES);
    let family = if is_in_step { family } else { &BASELINE_KERNELS };
    let params = |first_row| Params { first_row, ..whole };
    // SAFETY: the operands are valid for the problem, and in step if the kernel needs that.
    unsafe { launcher.launch_rows(Kernel::for_dtype(family, problem.dtype), problem.rows, params) }
}
