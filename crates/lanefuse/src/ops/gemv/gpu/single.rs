//! How blocks share out a row of y, and the variants `single` and `unfused`, which do so.

use super::kernels::{self, member};
use super::{AROUND, Form, Params, accepts_blocks, accepts_columns, baseline, is_aligned};
use crate::backend::DeviceInfo;
use crate::backend::gpu::Launcher;
use crate::dispatch::{Operands, Variant};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows};
use crate::ops::common::floats::Floats;
use crate::ops::common::gpu::{Divisor, VECTOR_BYTES};
use crate::ops::common::weights::Matrix;
use crate::ops::common::weights::blocks::PIECE_WEIGHTS;
use crate::ops::gemv::call::{Call, Workspace};
use crate::ops::gemv::{Norm, Problem};
use crate::tensor::ScratchSize;

// As in the kernels.
const SHARED_BYTES: usize = 47 * 1024;
pub(super) const ITEM_BYTES: usize = 8;
const MAX_TERMS: usize = 32;

pub(in crate::ops::gemv) const SINGLE: Variant<Problem> =
    Variant::gpu("single", "A row of y at a time, all in one launch", &kernels::SINGLE, single)
        .accepting(|problem| accepts_single(problem, problem.is_summed))
        .borrowing(const { &[&kernels::BASELINE] });

pub(in crate::ops::gemv) const UNFUSED: Variant<Problem> = Variant::gpu(
    "unfused",
    "The norm, each product and the rest as launches of their own",
    &kernels::SINGLE,
    unfused,
)
.accepting(|problem| problem.may_be_unfused().and(accepts_single(problem, false)))
.with_scratch(|problem, _| ScratchSize::bytes(unfused_workspace(&problem.within_unfused()).end))
.borrowing(&AROUND);

/// The weights that a lane reads at a time.
pub(super) fn piece_columns(problem: &Problem) -> usize {
    let format = problem.storage.format();
    if format.has_blocks() { PIECE_WEIGHTS } else { VECTOR_BYTES / format.dtype().size() }
}

/// What x takes in a block that stages its own, where an element of y has so many slots.
pub(super) fn staged_bytes(problem: &Problem, terms: usize) -> usize {
    let form = match problem.storage.format().has_blocks() {
        true => Form::Bytes,
        false if kernels::is_all_16_bit(problem) => Form::of(problem.x_type),
        false => Form::F32,
    };
    form.row_bytes(problem.columns * if problem.x_is_per_slot { terms } else { 1 })
}

/// The blocks that share each of so many rows of y, if one has room for the sums of `most` pairs.
pub(super) fn parts_of_row(pairs: usize, most: usize, rows: usize, device: &DeviceInfo) -> usize {
    // Whole rounds of blocks end together.
    pairs.div_ceil(most).next_multiple_of((device.units / rows).max(1)).min(pairs)
}

/// How a block of `single` divides its shared memory, where an element of y has so many slots.
pub(super) struct Room {
    pub(super) x_bytes: usize,
    /// The most that the rest has room for the sums of.
    pub(super) pairs: usize,
}

impl Room {
    pub(super) fn new(problem: &Problem, terms: usize) -> Self {
        // No kernel's stretches are shorter.
        let depth = if problem.storage.format().has_blocks() { 1 } else { 4 };
        let (x_bytes, stretch) =
            (staged_bytes(problem, terms), 32 * depth * piece_columns(problem));
        let pair_bytes = terms * problem.columns.div_ceil(stretch) * ITEM_BYTES;
        Self { x_bytes, pairs: SHARED_BYTES.saturating_sub(x_bytes) / pair_bytes }
    }
}

pub(super) fn accepts_single(problem: &Problem, is_summed: bool) -> Result<(), &'static str> {
    /// With fewer, staging x would be most of a block's work.
    const LEAST_PAIRS: usize = 16;
    accepts_columns(problem)?;
    let terms = if is_summed { problem.slots_per_token } else { 1 };
    if terms > MAX_TERMS || terms > 1 && problem.x_is_per_slot && problem.norm != Norm::None {
        Err("at most 32 experts in a sum, and a norm only on an x that they share")
    } else if Room::new(problem, terms).pairs < LEAST_PAIRS {
        Err("a token's x to fit shared memory")
    } else {
        accepts_blocks(problem.slots(), problem.rows)
    }
}

/// # Safety
///
/// `params` must be valid for the problem, but for the fields that share out the work.
unsafe fn launch_shares(
    problem: &Problem,
    params: Params,
    device: &DeviceInfo,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let terms = if problem.is_summed && params.sums == 0 { problem.slots_per_token } else { 1 };
    let pairs = if params.call.gate.is_present() { problem.rows } else { problem.rows.div_ceil(2) };
    let (runs, room) = (problem.slots() / terms, Room::new(problem, terms));
    let parts = parts_of_row(pairs, room.pairs, runs, device);
    let params = Params { parts: Divisor::new(parts), staged_step: room.x_bytes, ..params };
    // SAFETY: the caller vouches for the rest, and no block has more items than it has room for.
    unsafe { params.launch(launcher, member(&kernels::SINGLE, problem), runs * parts) }
}

pub(super) unsafe fn single(
    problem: &Problem,
    operands: &Operands,
    launcher: &Launcher<'_>,
) -> Result<()> {
    let call = Call::new(problem, operands);
    // SAFETY: the caller's promises are passed on.
    unsafe {
        if !is_aligned(&call) {
            return baseline(problem, operands, launcher);
        }
        launch_shares(problem, Params::new(call), operands.device, launcher)
    }
}

fn unfused_workspace(problem: &Problem) -> Workspace {
    let staged = if problem.norm == Norm::None { 0 } else { Form::F32.row_bytes(problem.columns) };
    Workspace::new(problem, staged, true, None)
}

unsafe fn unfused(problem: &Problem, operands: &Operands, launcher: &Launcher<'_>) -> Result<()> {
    let (call, workspace, scratch) =
        (Call::new(problem, operands), unfused_workspace(problem), operands.scratch.address);
    let whole = Params {
        staged: scratch + workspace.staged,
        staged_step: Form::F32.row_bytes(problem.columns),
        sums: scratch + workspace.sums,
        sums_step: problem.sums_per_slot(),
        ..Params::new(call)
    };
    let mut bare = call;
    (bare.gate, bare.norm) = (Matrix::ABSENT, Norm::None);
    [bare.norm_weight, bare.norm_bias, bare.bias] = [Floats::ABSENT; 3];
    // SAFETY: the operands were validated, and the workspace has room for the normalised x and for
    // the sums of both matrices.
    unsafe {
        if !is_aligned(&call) {
            return baseline(problem, operands, launcher);
        }
        if problem.norm != Norm::None {
            whole.launch(launcher, &kernels::PREPARE[0], problem.x_rows())?;
            let normalised = Layout::contiguous(DType::F32, [problem.x_rows(), problem.columns])?;
            bare.x = Floats::new(DType::F32, Rows::new(whole.staged, &normalised));
        }
        for (half, matrix) in
            [call.weight, call.gate].into_iter().filter(Matrix::is_present).enumerate()
        {
            bare.weight = matrix;
            let params = Params {
                sums: whole.sums + half * problem.rows * size_of::<f32>(),
                call: bare,
                ..whole
            };
            launch_shares(problem, params, operands.device, launcher)?;
        }
        whole.finish(problem, launcher)
    }
}
