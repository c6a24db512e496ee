//! How the ops are launched on a GPU of either vendor.

use super::{Pass, Problem};
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::{self as common, Divisor, VECTOR_BYTES};

/// As in the kernels.
const THREADS: usize = 128;
const BLOCKS_PER_UNIT: usize = 6;
/// A thread that takes more heads than this saves little more on its angles.
const MAX_TURNS: usize = 8;
/// With the longest heads, this many fill a launch with a block of tokens.
const MAX_HEADS_AT_ONCE: usize = 64;

static SOURCE: Source = Source {
    name: "rope.cuh",
    text: include_str!("kernel.cuh"),
    includes: &[&common::DIVISOR, &common::HEADS, &common::PER_ROW, &common::PIECE],
};

const fn family(function: &'static str) -> [Kernel; 3] {
    Kernel::new::<Params>(&SOURCE, function, THREADS as u32)
        .blocks_per_unit(BLOCKS_PER_UNIT as u32)
        .starting_early()
        .for_each_float()
}

static VECTOR_KERNELS: [Kernel; 3] = family("rope::vectors");
static BASELINE_KERNELS: [Kernel; 3] = family("rope::baseline");

pub(super) const VECTORS: Variant<Problem> =
    Variant::gpu("vectors", "Two vectors a thread", &VECTOR_KERNELS, launch::<true>)
        .borrowing(const { &[&BASELINE_KERNELS] })
        .accepting(|it| match (it.head_len | (2 * it.rotation.pairs)).is_multiple_of(16) {
            true => Ok(()),
            false => Err("a head, and a rotated part of it, that are multiples of 16"),
        });

pub(super) const BASELINE: Variant<Problem> =
    Variant::gpu("baseline", "A pair a thread", &BASELINE_KERNELS, launch::<false>);

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    pass: Pass,
    /// Counted through all sequences.
    first_token: u32,
    token_divisor: Divisor,
    /// The threads that share a head.
    head_threads: Divisor,
    /// The heads of a token that have threads. Those go on to the others.
    heads_at_once: Divisor,
}

// SAFETY: the kernel's struct has these fields in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "rope::Params";
}

/// Heads that do not start at whole vectors get the baseline's kernel.
unsafe fn launch<const IN_VECTORS: bool>(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    for pass in Pass::all(problem, operands) {
        let mut tensors = [pass.q, pass.k, pass.v].into_iter().flat_map(|it| [it.from, it.to]);
        let (family, width) = match IN_VECTORS && tensors.all(|it| it.is_aligned(VECTOR_BYTES)) {
            true => (&VECTOR_KERNELS, VECTOR_BYTES / problem.dtype.size()),
            false => (&BASELINE_KERNELS, 1),
        };
        let (tokens, head_threads) = (pass.token_count(), problem.head_len.div_ceil(2 * width));
        let resident = operands.device.units * BLOCKS_PER_UNIT * THREADS;
        let turns = (tokens * pass.heads() * head_threads / resident).clamp(1, MAX_TURNS);
        let heads_at_once = pass.heads().div_ceil(turns).min(MAX_HEADS_AT_ONCE);
        let token_threads = heads_at_once * head_threads;

        // Whole blocks of tokens, so that no thread of one launch takes a token of the next.
        let per_launch = gpu::MAX_BLOCKS / token_threads * THREADS;
        for first_token in (0..tokens).step_by(per_launch) {
            let params = Params {
                pass,
                first_token: first_token as u32,
                token_divisor: Divisor::new(pass.tokens as usize),
                head_threads: Divisor::new(head_threads),
                heads_at_once: Divisor::new(heads_at_once),
            };
            let blocks = (per_launch.min(tokens - first_token) * token_threads).div_ceil(THREADS);
            // SAFETY: the operands are valid for the problem, and aligned if the kernel needs that.
            unsafe { launcher.launch(Kernel::for_dtype(family, problem.dtype), blocks, &params) }?;
        }
    }
    Ok(())
}
