//! How the ops are launched on a GPU of either vendor.

use super::{Problem, Tensors};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::VECTOR_BYTES;
use crate::ops::common::partials;
use crate::tensor::ScratchSize;

static SOURCE: Source = Source {
    name: "norm_backward.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&super::super::gpu::PARTS, &partials::SOURCE],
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
        let kernel = Kernel::new::<Params>(&SOURCE, "norm::backward::in_registers", threads);
        let kernel = kernel.arguments(arguments).blocks_per_unit(blocks_per_unit).starting_early();
        Self { kernels: kernel.for_each_float(), blocks_per_unit: blocks_per_unit as usize, teams }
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

macro_rules! in_registers {
    ($name:literal, $about:literal, $family:ident, most: $most:literal) => {
        // SAFETY: only the dispatcher launches a variant, on a problem that it accepts.
        Variant::gpu($name, $about, &$family.kernels, |problem, operands, launcher| unsafe {
            launch(&$family, problem, operands, launcher)
        })
        .borrowing(const { &[&BASELINE_FAMILY.kernels, &partials::KERNEL] })
        .with_scratch(scratch)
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

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "A block reads each row twice", &BASELINE_FAMILY.kernels, baseline)
        .borrowing(const { &[&partials::KERNEL] })
        .with_scratch(scratch);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    tensors: Tensors,
    rows: u32,
    columns: u32,
    inverse_columns: f32,
}

// SAFETY: the kernel's struct has the fields of `Tensors` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "norm::backward::Params";
}

fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    problem.scratch(MAX_BLOCKS_PER_UNIT * device.units)
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(&BASELINE_FAMILY, problem, operands, launcher) }
}

/// Rows that do not start at whole vectors, or are not evenly spaced, get the baseline's kernel.
unsafe fn launch(
    family: &'static Family,
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let Tensors { x, grad_y, grad_sum, grad_x, rstd, mean, .. } =
        Tensors::new(problem, operands, 0);
    let is_aligned = [x, grad_y, grad_sum, grad_x].iter().all(|it| it.is_aligned(VECTOR_BYTES));
    let is_even =
        [x, grad_y, grad_sum, grad_x, rstd, mean].iter().all(|it| it.even_step().is_some());
    let family = if is_aligned && is_even { family } else { &BASELINE_FAMILY };
    let at_once = family.blocks_per_unit * operands.device.units;
    let tensors = Tensors::new(problem, operands, problem.rows.div_ceil(family.teams).min(at_once));
    let params = Params {
        tensors,
        rows: problem.rows as u32,
        columns: problem.columns as u32,
        inverse_columns: (problem.columns as f32).recip(),
    };
    let (kernel, partials) = (Kernel::for_dtype(&family.kernels, problem.dtype), &tensors.partials);
    // SAFETY: the operands are valid for the problem, and aligned if the kernel needs that. The
    // scratch has room for each block's sums.
    unsafe {
        if partials.parts > 0 {
            launcher.launch(kernel, partials.parts, &params)?;
        }
        partials.total_on_gpu(launcher)
    }
}
