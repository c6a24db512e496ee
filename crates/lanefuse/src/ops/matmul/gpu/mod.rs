//! How the ops are launched on a GPU of either vendor.

mod library;
mod slabs;
mod staging;

use self::slabs::Slabs;
use self::staging::Panels;
use super::Problem;
use super::backward::{bias_scratch, sum_bias};
use super::product::Product;
use crate::backend::gpu::blas::{WORKSPACE_ALIGNMENT, WORKSPACE_BYTES};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::DType;
use crate::ops::common::gpu::{self as common, TILE_BYTES, VECTOR_BYTES};
use crate::ops::copy::ROW_COPIER;
use crate::ops::sum::SumOp;
use crate::tensor::ScratchSize;

// These mirror the constants in the kernels.
const THREADS: u32 = 256;
const PLAIN_SIDE: u32 = 64;
const STRIP_SIDE: u32 = 128;

static COMMON: Source =
    Source { name: "matmul.cuh", text: include_str!("matmul.cuh"), includes: &[&common::FLOATS] };

static BASELINE_KERNELS: [Kernel; 3] = Kernel::new::<Product>(&COMMON, "matmul::baseline", THREADS)
    .blocks_per_unit(2)
    .for_each_float();

static STRIP_SOURCE: Source = Source {
    name: "matmul_strips.cuh",
    text: include_str!("strips.cuh"),
    includes: &[&COMMON, &common::STRIPS],
};

const fn strip_kernels(transposes: &'static str) -> [Kernel; 2] {
    let kernel =
        Kernel::on_matrix_units::<Product>(&STRIP_SOURCE, "matmul::in_strips", 8 * TILE_BYTES);
    kernel.blocks_per_unit(2).arguments(transposes).for_each_16_bit_float()
}

/// By whether `a` is transposed, and then `b`.
static STRIP_KERNELS: [[Kernel; 2]; 4] = [
    strip_kernels("false, false"),
    strip_kernels("false, true"),
    strip_kernels("true, false"),
    strip_kernels("true, true"),
];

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
.borrowing(const { &[STRIP_KERNELS.as_flattened(), ROW_COPIER] })
.through_blas()
.running::<SumOp>()
.with_scratch(|problem, device| {
    let rooms = staging::room_bytes(problem) + slabs::room_bytes(problem);
    let bytes = WORKSPACE_ALIGNMENT + WORKSPACE_BYTES + rooms;
    ScratchSize::bytes(bytes).max(bias_scratch(problem, device))
});

pub(super) const STRIPS: Variant<Problem> = Variant::gpu(
    "strips",
    "A block takes 128 x 128 outputs on the matrix units",
    STRIP_KERNELS.as_flattened(),
    // SAFETY: as above.
    |problem, operands, launcher| unsafe { launch(problem, operands, launcher, in_strips) },
)
.borrowing(const { &[&BASELINE_KERNELS] })
.running::<SumOp>()
.with_scratch(bias_scratch)
.accepting(|problem| if problem.dtype == DType::F32 { Err("f16 or bf16") } else { Ok(()) });

pub(super) const BASELINE: Variant<Problem> = Variant::gpu(
    "baseline",
    "A block takes 64 x 64 outputs, in f32 multiply-adds",
    &BASELINE_KERNELS,
    // SAFETY: as above.
    |problem, operands, launcher| unsafe { launch(problem, operands, launcher, plainly) },
)
.running::<SumOp>()
.with_scratch(bias_scratch);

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
    let call = Call { dtype: problem.dtype, operands, launcher };
    // SAFETY: the operands are valid for the problem.
    unsafe {
        sum_bias(problem, operands, Some(launcher))?;
        problem.products(operands).try_for_each(|product| method(&product, &call))
    }
}

/// Behind the library's workspace are the room for copies, and then that for the sums of slabs.
fn room_for_copies(call: &Call<'_>) -> usize {
    call.operands.scratch.address.next_multiple_of(WORKSPACE_ALIGNMENT) + WORKSPACE_BYTES
}

unsafe fn by_library(product: &Product, call: &Call<'_>) -> Result<()> {
    // SAFETY: the caller vouches for the product, and the scratch has the room.
    unsafe {
        match Slabs::new(product, call.dtype, room_for_copies(call) + staging::MOST_BYTES) {
            Some(slabs) => slabs.launch(call, by_library_in_panels),
            None => by_library_in_panels(product, call),
        }
    }
}

unsafe fn by_library_in_panels(product: &Product, call: &Call<'_>) -> Result<()> {
    // SAFETY: as above.
    unsafe {
        match Panels::new(product, call.dtype) {
            Some(panels) => panels.launch(call, room_for_copies(call), by_library_as_it_lies),
            None => by_library_as_it_lies(product, call),
        }
    }
}

unsafe fn by_library_as_it_lies(product: &Product, call: &Call<'_>) -> Result<()> {
    let blas = call.launcher.gpu.blas()?.expect("the variant runs only where there is one");
    let translation = library::translate(product, call.dtype, blas, call.operands.scratch);
    // SAFETY: all three describe the caller's product, and the scratch holds the workspace.
    unsafe {
        let Some(it) = translation else { return in_strips(product, call) };
        it.prelude.map_or(Ok(()), |prelude| plainly(&prelude, call))?;
        match blas.multiply(call.launcher.stream, &it.gemm)? {
            true => Ok(()),
            false => in_strips(&it.remainder(product), call),
        }
    }
}

/// Or plainly, if the matrix units cannot take it.
unsafe fn in_strips(product: &Product, call: &Call<'_>) -> Result<()> {
    let Product { a, b, bias, prior, out, rows, columns, depth } = *product;
    let family =
        &STRIP_KERNELS[2 * usize::from(a.is_transposed()) + usize::from(b.is_transposed())];
    let row_lens = [
        columns,
        if a.is_transposed() { rows } else { depth },
        if b.is_transposed() { depth } else { columns },
    ];
    let blocks = (rows.div_ceil(STRIP_SIDE) as usize) * columns.div_ceil(STRIP_SIDE) as usize;
    let is_suited = call.dtype != DType::F32
        && family[0].suits(&call.operands.device.arch)
        && blocks <= gpu::MAX_BLOCKS
        && row_lens.iter().all(|len| len.is_multiple_of(8))
        && [a, b]
            .iter()
            .all(|it| it.rows.even_step().is_some() && it.rows.is_aligned(VECTOR_BYTES))
        && [bias, prior, out].iter().all(|it| it.is_aligned());
    // SAFETY: the caller vouches for the product, and it suits the kernel.
    unsafe {
        match is_suited {
            true => call.launcher.launch(Kernel::for_dtype(family, call.dtype), blocks, product),
            false => plainly(product, call),
        }
    }
}

unsafe fn plainly(product: &Product, call: &Call<'_>) -> Result<()> {
    let blocks = [product.rows, product.columns].map(|size| size.div_ceil(PLAIN_SIDE) as usize);
    let kernel = Kernel::for_dtype(&BASELINE_KERNELS, call.dtype);
    // SAFETY: the caller vouches for the product.
    unsafe { call.launcher.launch(kernel, blocks[0] * blocks[1], product) }
}
