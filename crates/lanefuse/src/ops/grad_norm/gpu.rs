//! How the op is launched on a GPU of either vendor.

use super::{Call, GRADS, Problem};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::{self as common, Divisor, VECTOR_BYTES};
use crate::ops::common::terms::LOADS;
use crate::tensor::ScratchSize;

/// As in the kernels.
const THREADS: u32 = 256;
const PARTIAL_BYTES: usize = 12;
/// As many as fit. Blocks that start early are spread unevenly over a GPU that they do not fill.
const BLOCKS_PER_UNIT: usize = 5;

static SOURCE: Source = Source {
    name: "grad_norm.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::SCALAR, &common::SCAN, &common::TERMS],
};

const fn kernel(function: &'static str) -> Kernel {
    Kernel::new::<Params>(&SOURCE, function, THREADS).starting_early()
}

static FINISH_KERNEL: [Kernel; 1] = [kernel("grad_norm::finish")];
static BORROWED: [&[Kernel]; 1] = [&FINISH_KERNEL];
static VECTOR_KERNEL: [Kernel; 1] =
    [kernel("grad_norm::parts").arguments("true").blocks_per_unit(BLOCKS_PER_UNIT as u32)];
static BASELINE_KERNEL: [Kernel; 1] = [kernel("grad_norm::parts").arguments("false")];

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Sixteen bytes a load", &VECTOR_KERNEL, launch::<true>)
        .borrowing(&BORROWED)
        .with_scratch(scratch);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "An element a load", &BASELINE_KERNEL, launch::<false>)
        .borrowing(&BORROWED)
        .with_scratch(scratch);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    call: Call,
    row_lanes: Divisor,
}

// SAFETY: the kernel's struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "grad_norm::Params";
}

fn most_parts(device: &DeviceInfo) -> usize {
    device.units * BLOCKS_PER_UNIT
}

fn scratch(_: &Problem, device: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(most_parts(device) * PARTIAL_BYTES)
}

unsafe fn launch<const IN_VECTORS: bool>(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let element_size = operands.tensor(GRADS).1.dtype().size();
    let (kernel, width) = match IN_VECTORS {
        true => (&VECTOR_KERNEL[0], VECTOR_BYTES / element_size),
        false => (&BASELINE_KERNEL[0], 1),
    };
    let threads = THREADS as usize;
    let parts = problem.len.div_ceil(threads * LOADS * width).min(most_parts(operands.device));
    let call = Call::new(problem, operands, parts);
    let params = Params { call, row_lanes: call.grads.row_lanes(width, parts * threads) };
    // SAFETY: the kernels stay within the validated operands, and the scratch holds each part's sums.
    unsafe {
        if parts > 0 {
            launcher.launch(kernel, parts, &params)?;
        }
        launcher.launch(&FINISH_KERNEL[0], 1, &params)
    }
}
