//! How the ops are launched on a GPU of either vendor.

use super::{Problem, Tensors};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::VECTOR_BYTES;
use crate::ops::common::partials::{self, Partials};
use crate::ops::norm::gpu::{MOST_IN_PASSES, PARTS, family};
use crate::tensor::ScratchSize;

static SOURCE: Source = Source {
    name: "norm_backward.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&PARTS, &partials::SOURCE],
};

static PASSES_SOURCE: Source = Source {
    name: "norm_backward_passes.cuh",
    text: include_str!("passes.cuh"),
    includes: &[&SOURCE],
};

/// A kernel's blocks all run at once, and each is one part of the rows.
struct Family {
    kernels: [Kernel; 3],
    blocks_per_unit: usize,
    /// The rows that a block takes at a time.
    teams: usize,
}

impl Family {
    /// `arguments` are the threads again, those in a team, and the columns of each.
    const fn new(
        threads: u32,
        teams: usize,
        blocks_per_unit: u32,
        arguments: &'static str,
    ) -> Self {
        let function = "norm::backward::in_registers";
        let kernels = family::<Params>(&SOURCE, function, arguments, [threads, blocks_per_unit]);
        Self { kernels, blocks_per_unit: blocks_per_unit as usize, teams }
    }
}

static SHORT_FAMILY: Family = Family::new(384, 12, 1, "384, 32, 24");
static WAVE_FAMILY: Family = Family::new(256, 8, 1, "256, 32, 32");
static BLOCK_FAMILY: Family = Family::new(256, 1, 2, "256, 256, 16");
static WIDE_FAMILY: Family = Family::new(512, 1, 1, "512, 512, 16");
static BASELINE_FAMILY: Family = Family {
    kernels: Kernel::new::<Params>(&SOURCE, "norm::backward::baseline", 256).for_each_float(),
    blocks_per_unit: MAX_BLOCKS_PER_UNIT,
    teams: 1,
};

const MAX_BLOCKS_PER_UNIT: usize = 4;

static ALONG_ROWS: [Kernel; 3] =
    family::<Params>(&PASSES_SOURCE, "norm::backward::along_rows", "256", [256, 4]);
static DOWN_COLUMNS: [Kernel; 3] =
    family::<Params>(&PASSES_SOURCE, "norm::backward::down_columns", "128", [128, 6]);
// These mirror those kernels.
const BAND_COLUMNS: usize = 1024;
const ROW_TERMS_BYTES: usize = 20;
/// This bounds the scratch for their terms.
const MOST_ROWS_IN_PASSES: usize = 1 << 18;

macro_rules! in_registers {
    ($name:literal, $about:literal, $family:ident, most: $most:literal) => {
        // SAFETY: only the dispatcher launches a variant, on a problem that it accepts.
        Variant::gpu($name, $about, &$family.kernels, |problem, operands, launcher| unsafe {
            match is_regular(problem, operands) {
                true => launch(&$family, problem, operands, launcher),
                false if fits_passes(problem).is_ok() => passes(problem, operands, launcher),
                false => baseline(problem, operands, launcher),
            }
        })
        .borrowing(
            const { &[&ALONG_ROWS, &DOWN_COLUMNS, &BASELINE_FAMILY.kernels, &partials::KERNEL] },
        )
        .with_scratch(scratch_with_terms)
        .accepting(|it| match it.columns <= $most && it.columns.is_multiple_of(8) {
            true => Ok(()),
            false => Err(concat!("rows of a multiple of 8 elements, up to ", $most)),
        })
    };
}

pub(super) const SHORT: Variant<Problem> =
    in_registers!("short", "As `wave`, in fewer registers", SHORT_FAMILY, most: 768);
pub(super) const WAVE: Variant<Problem> =
    in_registers!("wave", "32 lanes hold a row and the columns' sums", WAVE_FAMILY, most: 1024);
pub(super) const BLOCK: Variant<Problem> =
    in_registers!("block", "256 threads hold them", BLOCK_FAMILY, most: 4096);
pub(super) const WIDE: Variant<Problem> =
    in_registers!("wide", "512 threads hold them", WIDE_FAMILY, most: 8192);

pub(super) const PASSES: Variant<Problem> =
    Variant::gpu("passes", "Along the rows, then down the columns", &DOWN_COLUMNS, passes)
        .borrowing(const { &[&ALONG_ROWS, &partials::KERNEL] })
        .with_scratch(scratch_with_terms)
        .accepting(fits_passes);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "A block reads each row twice", &BASELINE_FAMILY.kernels, baseline)
        .borrowing(const { &[&partials::KERNEL] })
        .with_scratch(scratch);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    tensors: Tensors,
    columns: u32,
    inverse_columns: f32,
    /// What the first of two passes leaves for the second.
    of_rows: usize,
}

// SAFETY: the kernel's struct has the fields of `Tensors` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "norm::backward::Params";
}

impl Params {
    /// The rows are dealt into up to `parts` parts.
    fn new(problem: &Problem, operands: &Operands, parts: usize) -> Self {
        Self {
            tensors: Tensors::new(problem, operands, parts),
            columns: problem.columns as u32,
            inverse_columns: (problem.columns as f32).recip(),
            of_rows: operands.scratch.address + scratch(problem, operands.device).bytes,
        }
    }

    fn in_round(self, partials: Partials) -> Self {
        Self { tensors: Tensors { partials, ..self.tensors }, ..self }
    }
}

fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    problem.scratch(MAX_BLOCKS_PER_UNIT * device.units)
}

fn scratch_with_terms(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    let terms = problem.rows.min(MOST_ROWS_IN_PASSES) * ROW_TERMS_BYTES;
    ScratchSize::bytes(scratch(problem, device).bytes + terms)
}

fn fits_passes(problem: &Problem) -> Result<(), &'static str> {
    match problem.rows <= MOST_ROWS_IN_PASSES && problem.columns <= MOST_IN_PASSES {
        true => Ok(()),
        false => Err("up to 2^18 rows of up to 32768 elements"),
    }
}

/// Whether the rows start at whole vectors, and are evenly spaced.
fn is_regular(problem: &Problem, operands: &Operands) -> bool {
    let Tensors { x, grad_y, grad_sum, grad_x, rstd, mean, .. } =
        Tensors::new(problem, operands, 0);
    [x, grad_y, grad_sum, grad_x].iter().all(|it| it.is_aligned(VECTOR_BYTES))
        && [x, grad_y, grad_sum, grad_x, rstd, mean].iter().all(|it| it.even_step().is_some())
}

unsafe fn passes(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    /// With fewer rows, a part's sums would cost as much as the rows do.
    const LEAST_ROWS: usize = 4;
    let [along, down] = [&ALONG_ROWS, &DOWN_COLUMNS].map(|it| Kernel::for_dtype(it, problem.dtype));
    let (bands, units) = (problem.columns.div_ceil(BAND_COLUMNS), operands.device.units);
    let fitting = (down.resident_blocks(units) / bands).clamp(1, MAX_BLOCKS_PER_UNIT * units);
    let params = Params::new(problem, operands, fitting.min(problem.rows.div_ceil(LEAST_ROWS)));
    let partials = &params.tensors.partials;
    // SAFETY: the operands are valid for the problem, and the scratch has room for each part's sums
    // and each row's terms.
    unsafe {
        if partials.parts > 0 {
            launcher.launch(along, problem.rows, &params)?;
        }
        partials.sum_on_gpu(launcher, 1, |round| {
            launcher.launch(down, bands * round.parts, &params.in_round(round))
        })
    }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(&BASELINE_FAMILY, problem, operands, launcher) }
}

unsafe fn launch(
    family: &'static Family,
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let at_once = family.blocks_per_unit * operands.device.units;
    let params = Params::new(problem, operands, problem.rows.div_ceil(family.teams).min(at_once));
    let (kernel, partials) =
        (Kernel::for_dtype(&family.kernels, problem.dtype), &params.tensors.partials);
    // SAFETY: the operands are valid for the problem, and regular if the kernel needs that. The
    // scratch has room for each block's sums.
    unsafe {
        partials.sum_on_gpu(launcher, family.teams, |round| {
            launcher.launch(kernel, round.parts, &params.in_round(round))
        })
    }
}
