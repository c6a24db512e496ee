//! What `resident` takes, and how it is launched.

use super::is_aligned;
use super::kernels::{self, member};
use super::single::{Room, accepts_single, parts_of_row, single};
use crate::backend::gpu::{self, Launcher};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::floats::Floats;
use crate::ops::common::gpu::{Divisor, VECTOR_BYTES};
use crate::ops::common::weights::blocks::PIECE_WEIGHTS;
use crate::ops::gemv::call::{Call, Finish};
use crate::ops::gemv::{NORM_BIAS, Norm, Problem};

/// A block gets these in about the time that it stages x.
const PREFETCHED_BYTES: usize = 56 << 10;
/// As in the kernel.
const LANE_PIECES: usize = 2;
/// A stretch for each of a block's waves.
const MOST_COLUMNS: usize = 32_768;

pub(in crate::ops::gemv) const RESIDENT: Variant<Problem> =
    Variant::gpu("resident", "As `single`, with x in registers", &kernels::RESIDENT, launch)
        .accepting(accepts)
        .borrowing(const { &[&kernels::SINGLE, &kernels::BASELINE] });

/// A tensor whose rows are a step apart. An absent one has no start and no step.
#[derive(Clone, Copy)]
#[repr(C)]
struct EvenRows {
    start: usize,
    step: usize,
    float_type: u32,
}

impl EvenRows {
    fn new(floats: Floats) -> Option<Self> {
        let Floats { float_type, rows } = floats;
        Some(Self { start: rows.address(0), step: rows.even_step()?, float_type })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ResidentParams {
    /// The rows of the first pair.
    halves: [usize; 2],
    row_step: u32,
    pieces: u32,
    first_block: u32,
    /// The blocks that share a row of y. Each has so many pairs, and the first few one more.
    parts: Divisor,
    least_pairs: u32,
    longer_parts: u32,
    /// Of a row, for waves of 32 lanes and of 64.
    stretches: [Divisor; 2],
    /// Those that a block asks the cache for, after its first.
    prefetched_pairs: u32,
    x: EvenRows,
    norm_weight: EvenRows,
    bias: EvenRows,
    gate_bias: EvenRows,
    residual: EvenRows,
    y: EvenRows,
    /// Without a gate, the column of y that the first pair's second row gives.
    second_column: u32,
    /// Shared memory has x, and from here on the items' sums.
    x_bytes: u32,
    inverse_columns: f32,
    eps: f32,
    finish: Finish,
}

// SAFETY: the kernel's struct has these fields in this order.
unsafe impl gpu::Params for ResidentParams {
    const NAME: &'static str = "gemv::ResidentParams";
}

impl ResidentParams {
    /// With the launch's blocks, unless the tensors lie in a way that only `single` takes.
    fn new(problem: &Problem, operands: &Operands) -> Option<(Self, usize)> {
        let call = Call::new(problem, operands);
        let Call { weight, gate, .. } = call;
        let row_step =
            problem.storage.format().row_bytes(problem.columns)?.next_multiple_of(VECTOR_BYTES);
        let has_gaps = [weight, gate].iter().any(|it| it.is_present() && it.row_step != row_step);
        if has_gaps
            || !is_aligned(&call)
            || !call.x.is_aligned()
            || operands.get(NORM_BIAS).is_some()
        {
            return None;
        }
        let (pairs, pieces) = (problem.sums_per_slot() / 2, problem.columns / PIECE_WEIGHTS);
        let room = Room::new(problem, 1);
        let parts = parts_of_row(pairs, room.pairs, problem.tokens, operands.device);
        let second =
            if problem.has_gate { gate.address } else { weight.address + pairs * row_step };
        let params = Self {
            halves: [weight.address, second],
            row_step: row_step as u32,
            pieces: pieces as u32,
            first_block: 0,
            parts: Divisor::new(parts),
            least_pairs: (pairs / parts) as u32,
            longer_parts: (pairs % parts) as u32,
            stretches: [32, 64].map(|wave| Divisor::new(pieces.div_ceil(LANE_PIECES * wave))),
            prefetched_pairs: PREFETCHED_BYTES.div_ceil(2 * row_step) as u32,
            x: EvenRows::new(call.x)?,
            norm_weight: EvenRows::new(call.norm_weight)?,
            bias: EvenRows::new(call.bias)?,
            gate_bias: EvenRows::new(call.gate_bias)?,
            residual: EvenRows::new(call.residual)?,
            y: EvenRows::new(call.y)?,
            second_column: pairs as u32,
            x_bytes: room.x_bytes as u32,
            inverse_columns: (problem.columns as f32).recip(),
            eps: problem.eps,
            finish: call.finish,
        };
        Some((params, problem.tokens * parts))
    }
}

fn accepts(problem: &Problem) -> Result<(), &'static str> {
    if !(problem.storage.is_packed() && problem.storage.format().has_blocks()) || problem.has_ids {
        Err("packed blocks, and no experts")
    } else if problem.norm == Norm::Layer {
        Err("no LayerNorm")
    } else if problem.columns > MOST_COLUMNS || !problem.sums_per_slot().is_multiple_of(2) {
        Err("at most 32768 columns, and a gate or an even number of rows")
    } else {
        accepts_single(problem, false)
    }
}

unsafe fn launch(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let Some((params, blocks)) = ResidentParams::new(problem, operands) else {
        // SAFETY: the caller's promises are passed on, and `single` accepts the problem too.
        return unsafe { single(problem, operands, launcher) };
    };
    let kernel = member(&kernels::RESIDENT, problem);
    // SAFETY: the operands were validated, and no block has more items than it has room for.
    unsafe {
        launcher.launch_rows(kernel, blocks, |first_block| ResidentParams { first_block, ..params })
    }
}
