//! How the ops are launched on a GPU of either vendor.

mod library;

use super::Problem;
use super::product::Product;
use crate::backend::gpu::blas::{WORKSPACE_ALIGNMENT, WORKSPACE_BYTES};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::DType;
use crate::ops::common::gpu as common;
use crate::tensor::ScratchSize;

// These mirror the constants in the kernels.
const THREADS: u32 = 256;
const PLAIN_SIDE: u32 = 64;

static COMMON: Source =
    Source { name: "matmul.cuh", text: include_str!("matmul.cuh"), includes: &[&common::FLOATS] };

static BASELINE_KERNELS: [Kernel; 3] = Kernel::new::<Product>(&COMMON, "matmul::baseline", THREADS)
    .blocks_per_unit(2)
    .for_each_float();

// SAFETY: the kernels' struct has these fields in this order.
unsafe impl gpu::Params for Product {
    const NAME: &'static str = "matmul::Params";
}

pub(super) const LIBRARY: Variant<Problem> = Variant::gpu(
    "library",
    "cuBLASLt or hipBLAS",
    &BASELINE_KERNELS,
    // SAFETY: only the dispatcher calls this, with the promises that a launch needs.
    |problem, operands, launcher| unsafe { launch(problem, operands, launcher, by_library) },
)
.through_blas()
.with_scratch(|_, _| ScratchSize::bytes(WORKSPACE_BYTES + WORKSPACE_ALIGNMENT));

pub(super) const BASELINE: Variant<Problem> = Variant::gpu(
    "baseline",
    "A block takes 64 x 64 outputs, in f32 multiply-adds",
    &BASELINE_KERNELS,
    // SAFETY: as above.
    |problem, operands, launcher| unsafe { launch(problem, operands, launcher, plainly) },
);

/// What a product is launched with.
struct Call<'a> {
    dtype: DType,
    operands: &'a Operands,
    launcher: &'a Launcher<'a>,
}

/// Queues a product, which must be one of the call's.
type Method = unsafe fn(&Product, &Call<'_>) -> Result<()>;

unsafe fn launch(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
    method: Method,
) -> Result<()> {
    let (work, call) = (problem.work(operands), Call { dtype: problem.dtype, operands, launcher });
    // SAFETY: the operands are valid for the problem.
    unsafe {
        work.row_sum.map_or(Ok(()), |sum| plainly(&sum, &call))?;
        work.products.iter().flatten().try_for_each(|product| method(product, &call))
    }
}

unsafe fn by_library(product: &Product, call: &Call<'_>) -> Result<()> {
    let blas = call.launcher.gpu.blas()?.expect("the variant runs only where there is one");
    let translation = library::translate(product, call.dtype, blas, call.operands.scratch);
    // SAFETY: all three describe the caller's product, and the scratch holds the workspace.
    unsafe {
        let Some(it) = translation else { return plainly(product, call) };
        it.prelude.map_or(Ok(()), |prelude| plainly(&prelude, call))?;
        match blas.multiply(call.launcher.stream, &it.gemm)? {
            true => Ok(()),
            false => plainly(&it.remainder(product), call),
        }
    }
}

unsafe fn plainly(product: &Product, call: &Call<'_>) -> Result<()> {
    let blocks = [product.rows, product.columns].map(|size| size.div_ceil(PLAIN_SIDE) as usize);
    let kernel = Kernel::for_dtype(&BASELINE_KERNELS, call.dtype);
    // SAFETY: the caller vouches for the product.
    unsafe { call.launcher.launch(kernel, blocks[0] * blocks[1], product) }
}
