//! How the op is launched on a GPU of either vendor.

use super::{Call, Problem};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::DType;
use crate::ops::common::{flat, gpu as common};
use crate::tensor::ScratchSize;

/// As in the kernels.
const THREADS: u32 = 256;
const FACTORS_BYTES: usize = 32;

static SOURCE: Source = Source {
    name: "adamw.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::ROUNDING, &common::SCALAR],
};

const fn kernel(function: &'static str, threads: u32) -> Kernel {
    Kernel::new::<Params>(&SOURCE, function, threads).starting_early()
}

static BEGIN_KERNEL: [Kernel; 1] = [kernel("adamw::begin", 64)];
static BORROWED: [&[Kernel]; 1] = [&BEGIN_KERNEL];
static VECTOR_KERNELS: [Kernel; 3] =
    kernel("adamw::update", THREADS).arguments("4").blocks_per_unit(5).for_each_float();
static BASELINE_KERNELS: [Kernel; 3] =
    kernel("adamw::update", THREADS).arguments("1").for_each_float();

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Four elements a thread", &VECTOR_KERNELS, vectors)
        .borrowing(&BORROWED)
        .with_scratch(scratch);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "An element a thread", &BASELINE_KERNELS, baseline)
        .borrowing(&BORROWED)
        .with_scratch(scratch);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    call: Call,
    factors: usize,
    first_block: u32,
    /// Packs are counted from this many elements before the first, where the weights are aligned.
    lead: u32,
    is_working_f16: u32,
}

// SAFETY: the kernel's struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "adamw::Params";
}

fn scratch(_: &Problem, _: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(FACTORS_BYTES)
}

unsafe fn vectors(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(&VECTOR_KERNELS, 4, problem, operands, launcher) }
}

unsafe fn baseline(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(&BASELINE_KERNELS, 1, problem, operands, launcher) }
}

unsafe fn launch(
    family: &'static [Kernel],
    per_thread: usize,
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let call = Call::new(problem, operands);
    let lead = flat::lead(call.params.new, size_of::<f32>()) % per_thread;
    let params = Params {
        call,
        factors: operands.scratch.address,
        first_block: 0,
        lead: lead as u32,
        is_working_f16: (problem.working_type == Some(DType::F16)).into(),
    };
    let kernel = Kernel::for_dtype(family, problem.grad_type);
    let blocks = (lead + call.len).div_ceil(per_thread * THREADS as usize);
    // SAFETY: the kernels stay within the validated operands and the scratch, for any table.
    unsafe {
        launcher.launch(&BEGIN_KERNEL[0], 1, &params)?;
        launcher.launch_rows(kernel, blocks, |first_block| Params { first_block, ..params })
    }
}
