//! A validated call as kernels read it, on the CPU and on GPUs.

use super::*;
use crate::dispatch::Operands;
use crate::ops::common::floats::Floats;
use crate::ops::common::per_row::PerRow;
use crate::ops::common::weights::Matrix;

/// `Call` in `call.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Call {
    pub(super) weight: Matrix,
    pub(super) gate: Matrix,
    pub(super) storage: Storage,
    pub(super) tokens: u32,
    pub(super) slots_per_token: u32,
    pub(super) experts: u32,
    /// Of an expert's matrix.
    pub(super) rows: u32,
    pub(super) columns: u32,
    /// 0 without ids, 1 with them, and 2 if the slots are summed.
    routing: u32,
    pub(super) x_is_per_slot: u32,
    is_frozen: u32,
    pub(super) norm: Norm,
    pub(super) eps: f32,
    pub(super) finish: Finish,
    /// The bytes between the rows of x that a token has for its slots.
    pub(super) x_slot_step: usize,
    pub(super) x: Floats,
    pub(super) norm_weight: Floats,
    pub(super) norm_bias: Floats,
    /// These two have a row for each expert.
    pub(super) bias: Floats,
    pub(super) gate_bias: Floats,
    pub(super) residual: Floats,
    pub(super) y: Floats,
    /// These two have a value for each slot.
    pub(super) ids: PerRow,
    pub(super) expert_weights: PerRow,
}

/// What makes a value of its sums. `Finish` in `call.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Finish {
    has_gate: u32,
    gating: Gating,
    has_gelu: u32,
    gelu_kind: u32,
    scale: f32,
}

impl Call {
    pub(super) fn new(problem: &Problem, operands: &Operands) -> Self {
        let (floats, (_, x)) = (|slot| Floats::of(operands, slot), operands.tensor(X));
        Self {
            weight: Matrix::of(operands, WEIGHT),
            gate: Matrix::of(operands, GATE),
            storage: problem.storage,
            tokens: problem.tokens as u32,
            slots_per_token: problem.slots_per_token as u32,
            experts: problem.experts as u32,
            rows: problem.rows as u32,
            columns: problem.columns as u32,
            routing: u32::from(problem.has_ids) + u32::from(problem.is_summed),
            x_is_per_slot: problem.x_is_per_slot.into(),
            is_frozen: problem.is_frozen.into(),
            norm: problem.norm,
            eps: problem.eps,
            finish: Finish {
                has_gate: problem.has_gate.into(),
                gating: problem.gating,
                has_gelu: problem.gelu.is_some().into(),
                gelu_kind: problem.gelu.unwrap_or_default() as u32,
                scale: problem.scale,
            },
            x_slot_step: x.axes().rev().nth(1).map_or(0, |(_, stride)| stride * x.dtype().size()),
            x: floats(X),
            norm_weight: floats(NORM_WEIGHT),
            norm_bias: floats(NORM_BIAS),
            bias: floats(BIAS),
            gate_bias: floats(GATE_BIAS),
            residual: floats(RESIDUAL),
            y: floats(Y),
            ids: PerRow::new(operands, IDS),
            expert_weights: PerRow::new(operands, EXPERT_WEIGHTS),
        }
    }
}

/// A run of slots with one expert, which is one beyond the last for ids that name none. `Tile` in
/// `call.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Tile {
    pub(super) expert: u32,
    /// The place of its first slot, in the order by expert.
    pub(super) first: u32,
    pub(super) count: u32,
}

/// Where the parts of a call's scratch start, and its size.
#[derive(Clone, Copy)]
pub(super) struct Workspace {
    /// Rows of x, in the form that the products read.
    pub(super) staged: usize,
    /// `f32`s for each slot, where a later step finishes them.
    pub(super) sums: usize,
    /// The slots, sorted by expert.
    pub(super) order: usize,
    pub(super) tiles: usize,
    pub(super) end: usize,
}

impl Workspace {
    /// `tile_slots` is `None` where slots are not sorted.
    pub(super) fn new(
        problem: &Problem,
        staged_row_bytes: usize,
        keeps_sums: bool,
        tile_slots: Option<usize>,
    ) -> Self {
        let after = |start: usize, count: usize, size: usize| {
            // A size that no device has is refused when it is allocated.
            start + count.saturating_mul(size).min(1 << 60).next_multiple_of(64)
        };
        let tiles = tile_slots.filter(|_| problem.has_ids).map(|it| problem.most_tiles(it));
        let sums = after(0, problem.x_rows(), staged_row_bytes);
        let order = after(
            sums,
            problem.slots() * usize::from(keeps_sums),
            problem.sums_per_slot() * size_of::<f32>(),
        );
        let first_tile = after(order, tiles.map_or(0, |_| problem.slots()), size_of::<u32>());
        Self {
            staged: 0,
            sums,
            order,
            tiles: first_tile,
            end: after(first_tile, tiles.unwrap_or(0), size_of::<Tile>()),
        }
    }
}
