//! How `ring` divides its shared memory, and is launched.

use super::kernels::{self, member};
use super::single::{
    ITEM_BYTES, accepts_single, parts_of_row, piece_columns, single, staged_bytes,
};
use super::{Params, is_aligned};
use crate::backend::gpu::{self, Kernel, Launcher};
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::ops::common::gpu::{Divisor, VECTOR_BYTES};
use crate::ops::common::weights::Matrix;
use crate::ops::gemv::Problem;
use crate::ops::gemv::call::Call;

/// Two blocks fit a multiprocessor of an H100.
pub(super) const ROOM_BYTES: usize = 111 << 10;
const MOST_SUM_BYTES: usize = 8 << 10;
/// One is being read while the others fill.
const LEAST_PLACES: usize = 3;
/// Unless a single pair has more.
const MOST_BATCH_BYTES: usize = 20 << 10;
// As in the kernel.
const LINE_LANES: usize = 8;
const MOST_PLACES: usize = 64;
const WAVE: usize = 32;

static BORROWED: [&[Kernel]; 2] = [&kernels::SINGLE, &kernels::BASELINE];

pub(in crate::ops::gemv) const RING: Variant<Problem> =
    Variant::gpu("ring", "As `single`, with the weights in shared memory", &kernels::RING, launch)
        .accepting(accepts)
        .borrowing(&BORROWED);

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RingParams {
    common: Params,
    /// Rows follow each other without gaps, in the ring too.
    row_bytes: u32,
    /// Of the lanes that share a pair.
    team_log2: u32,
    /// Shared memory has x, the items' sums, and from here on so many places for a batch.
    ring_offset: u32,
    places: Divisor,
    /// Of a row; and the batches that the largest share has for each slot.
    stretches: Divisor,
    term_batches: Divisor,
}

// SAFETY: the kernel's struct has these fields in this order, the first as its base.
unsafe impl gpu::Params for RingParams {
    const NAME: &'static str = "gemv::RingParams";
}

struct Geometry {
    terms: usize,
    row_bytes: usize,
    team: usize,
    stretches: usize,
    x_bytes: usize,
    /// What the sums of a pair's items take.
    pair_bytes: usize,
}

impl Geometry {
    fn new(problem: &Problem) -> Self {
        let (format, terms) =
            (problem.storage.format(), if problem.is_summed { problem.slots_per_token } else { 1 });
        let (pieces, (weights, bytes)) = (problem.columns / piece_columns(problem), format.block());
        let raw = problem.columns / weights * bytes;
        let row_bytes =
            if problem.storage.is_packed() { raw.next_multiple_of(VECTOR_BYTES) } else { raw };
        // Small teams make large batches, and so few copies to start.
        let team = (2 * WAVE * row_bytes)
            .div_ceil(MOST_BATCH_BYTES)
            .next_power_of_two()
            .clamp(LINE_LANES, WAVE);
        let stretches = pieces.div_ceil(team * if format.has_blocks() { 4 } else { 8 });
        let (x_bytes, pair_bytes) = (staged_bytes(problem, terms), terms * stretches * ITEM_BYTES);
        Self { terms, row_bytes, team, stretches, x_bytes, pair_bytes }
    }

    fn places(&self, ring_offset: usize) -> usize {
        let batch_bytes = 2 * WAVE / self.team * self.row_bytes;
        (ROOM_BYTES.saturating_sub(ring_offset) / batch_bytes).min(MOST_PLACES)
    }

    /// Whether a batch's rows are one aligned span.
    fn can_copy(&self, matrix: &Matrix, rows: usize) -> bool {
        (!matrix.is_present() || rows == 1 || matrix.row_step == self.row_bytes)
            && (matrix.address | matrix.expert_step).is_multiple_of(VECTOR_BYTES)
    }
}

fn accepts(problem: &Problem) -> Result<(), &'static str> {
    accepts_single(problem, problem.is_summed)?;
    let geometry = Geometry::new(problem);
    // Timed alone it may win, so tuning would choose it. Amid a decoder's ops its blocks crowd.
    if problem.tokens == 1 {
        Err("more than one token")
    } else if !geometry.row_bytes.is_multiple_of(VECTOR_BYTES) {
        Err("rows of a multiple of 16 bytes")
    } else if geometry.places(geometry.x_bytes + MOST_SUM_BYTES) < LEAST_PLACES {
        Err("six rows of weights and a token's x to fit shared memory")
    } else {
        Ok(())
    }
}

unsafe fn launch(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let (call, geometry) = (Call::new(problem, operands), Geometry::new(problem));
    let can_copy = |matrix| geometry.can_copy(matrix, problem.rows);
    if !(is_aligned(&call) && can_copy(&call.weight) && can_copy(&call.gate)) {
        // SAFETY: the caller's promises are passed on, and `single` accepts the problem too.
        return unsafe { single(problem, operands, launcher) };
    }
    let Geometry { terms, row_bytes, team, stretches, x_bytes, pair_bytes } = geometry;
    let (pairs, y_rows) = (problem.sums_per_slot().div_ceil(2), problem.slots() / terms);
    let parts = parts_of_row(pairs, MOST_SUM_BYTES / pair_bytes, y_rows, operands.device);
    let ring_offset = x_bytes + (pairs.div_ceil(parts) * pair_bytes).next_multiple_of(VECTOR_BYTES);
    let params = |first_block| RingParams {
        common: Params {
            parts: Divisor::new(parts),
            staged_step: x_bytes,
            first_block,
            ..Params::new(call)
        },
        row_bytes: row_bytes as u32,
        team_log2: team.ilog2(),
        ring_offset: ring_offset as u32,
        places: Divisor::new(geometry.places(ring_offset)),
        stretches: Divisor::new(stretches),
        term_batches: Divisor::new(pairs.div_ceil(parts).div_ceil(WAVE / team)),
    };
    // SAFETY: the operands were validated, and all that a block keeps fits its shared memory.
    unsafe { launcher.launch_rows(member(&kernels::RING, problem), y_rows * parts, params) }
}
