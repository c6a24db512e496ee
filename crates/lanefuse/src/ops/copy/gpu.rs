//! How the ops are launched on a GPU of either vendor.

use super::{Call, Problem};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::{DType, Rows};
use crate::ops::common::flat;
use crate::ops::common::gpu::{self as common, VECTOR_BYTES};

/// As in the kernels.
const THREADS: u32 = 256;
/// A thread that only stores ends so soon that starting blocks would bound a fill.
const FILLED_PACKS: u32 = 4;

static SOURCE: Source = Source {
    name: "copy.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::ROUNDING, &common::SCALAR],
};

/// One for floats of each type of source, and then one for bits.
const fn family(in_vectors: &'static str) -> [Kernel; 4] {
    const fn kernel(function: &'static str, in_vectors: &'static str) -> Kernel {
        let kernel = Kernel::new::<Params>(&SOURCE, function, THREADS).arguments(in_vectors);
        kernel.blocks_per_unit(8).starting_early()
    }
    let [f32, f16, bf16] = kernel("copy::floats", in_vectors).for_each_float();
    [f32, f16, bf16, kernel("copy::bits", in_vectors)]
}

static VECTOR_KERNELS: [Kernel; 4] = family("true");
static BASELINE_KERNELS: [Kernel; 4] = family("false");

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Sixteen bytes of y a thread", &VECTOR_KERNELS, launch::<true>);

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "An element a thread", &BASELINE_KERNELS, launch::<false>);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    call: Call,
    packs_per_row: usize,
    /// In a lone row, the spans of a block's packs that end within it.
    whole_spans: u32,
    first_block: u32,
    /// One, unless the elements are bits.
    packs_per_thread: u32,
    /// The elements in a pack.
    width: u32,
    /// Packs are counted from the whole vector of `y` in which a row starts: so many elements before a
    /// lone row, and at most so many before others.
    lead: u32,
    y_size: u32,
    /// The place among [`DType::FLOATS`].
    y_type: u32,
}

// SAFETY: the kernel's struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "copy::Params";
}

pub(super) fn may_launch(problem: &Problem, kernel: &Kernel) -> bool {
    kernel.dtype == problem.has_floats().then_some(problem.x_type)
}

unsafe fn launch<const IN_VECTORS: bool>(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let family = if IN_VECTORS { &VECTOR_KERNELS } else { &BASELINE_KERNELS };
    let kernel = family.iter().find(|it| may_launch(problem, it)).expect("the family is whole");
    let call = Call::new(problem, operands);
    // SAFETY: the operands were validated.
    unsafe { launch_call::<IN_VECTORS>(kernel, call, problem.y.dtype(), launcher) }
}

/// All that [`copy_rows`] launches.
pub(crate) static ROW_COPIER: &[Kernel] = std::slice::from_ref(&VECTOR_KERNELS[3]);

/// Queues a copy of so many rows and columns, as a step of another op. An absent source gives zeros.
///
/// # Safety
///
/// Both tensors must have them, and be apart.
pub(crate) unsafe fn copy_rows(
    [from, to]: [Rows; 2],
    sizes: [usize; 2],
    dtype: DType,
    launcher: &Launcher<'_>,
) -> Result<()> {
    // SAFETY: the caller's promises are passed on.
    unsafe { launch_call::<true>(&ROW_COPIER[0], Call::plain([from, to], sizes), dtype, launcher) }
}

unsafe fn launch_call<const IN_VECTORS: bool>(
    kernel: &'static Kernel,
    call: Call,
    y_type: DType,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let width = if IN_VECTORS { VECTOR_BYTES / y_type.size() } else { 1 };
    let lead = match call.rows {
        1 => flat::lead(call.y.address(0), y_type.size()) % width,
        _ if call.y.is_aligned(VECTOR_BYTES) => 0,
        _ => width - 1,
    };
    let packs_per_thread = if IN_VECTORS && !call.x.is_present() { FILLED_PACKS } else { 1 };
    let whole_spans = (lead + call.columns) / (width * THREADS as usize);
    let params = Params {
        call,
        packs_per_row: (lead + call.columns).div_ceil(width),
        whole_spans: if call.rows == 1 { whole_spans as u32 } else { 0 },
        first_block: 0,
        packs_per_thread,
        width: width as u32,
        lead: lead as u32,
        y_size: y_type.size() as u32,
        y_type: DType::FLOATS.iter().position(|&it| it == y_type).unwrap_or(0) as u32,
    };
    let blocks = (call.rows * params.packs_per_row).div_ceil((THREADS * packs_per_thread) as usize);
    // SAFETY: the packs stay within the call's rows.
    unsafe { launcher.launch_rows(kernel, blocks, |first_block| Params { first_block, ..params }) }
}
