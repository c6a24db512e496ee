//! `copy`, `fill` and `scale`. Each writes every element of `y` once, so they share their kernels.

mod api;
mod cases;
mod cpu;
mod gpu;
mod reference;
mod specs;

pub use api::{CopyTensor, Fill, Scale};
pub(crate) use gpu::{ROW_COPIER, copy_rows};
pub(crate) use specs::{CopyOp, ScaleOp};

use crate::dispatch::{Feature, Operands, Variant};
use crate::layout::{DType, Layout, Rows};
use crate::ops::common::flat;
use crate::ops::common::rounding::Noise;
use crate::ops::common::scalar::{Integer, Number};

// Slots. `fill` has no setting on the device, so its output comes a slot sooner.
const X: usize = 0;
const SETTING: usize = 1;
const Y: usize = 2;
const FILLED: usize = 1;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    x_type: DType,
    /// The output's type and shape.
    y: Layout,
    work: Work,
}

#[derive(Debug, Clone, Copy)]
enum Work {
    /// The bits stay as they are.
    Move,
    /// With an element's bits, repeated to make eight bytes.
    Fill(u64),
    Scale(f32),
    RoundToNearest,
    RoundStochastically {
        noise: Noise,
        offset: u64,
    },
}

impl Problem {
    /// Whether the elements are numbers to the op, and not just bits.
    fn has_floats(&self) -> bool {
        !matches!(self.work, Work::Move | Work::Fill(_))
    }
}

const VARIANTS: &[Variant<Problem>] =
    &[gpu::VECTORS, gpu::BASELINE, cpu::AVX512, cpu::AVX2, cpu::PORTABLE, cpu::BASELINE];

const FEATURES: &[Feature<Problem>] = &[
    Feature::per_unit("elements_per_unit", |it| it.y.len()),
    Feature::new("columns", |it| it.y.row_len()),
];

/// A call as the kernels of all backends see it: both tensors as rows of one length, the longest
/// that their strides allow. `Call` in `kernel.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    /// Absent in a fill.
    x: Rows,
    y: Rows,
    rows: usize,
    columns: usize,
    pattern: u64,
    factor: Number,
    step: Integer,
    seed: u64,
    offset: u64,
    is_stochastic: u32,
}

impl Call {
    fn plain([x, y]: [Rows; 2], [rows, columns]: [usize; 2]) -> Self {
        Self {
            x,
            y,
            rows,
            columns,
            pattern: 0,
            factor: Number::constant(1.0),
            step: Integer::constant(0),
            seed: 0,
            offset: 0,
            is_stochastic: 0,
        }
    }

    fn new(problem: &Problem, operands: &Operands) -> Self {
        let is_fill = matches!(problem.work, Work::Fill(_));
        let [(from, x), (to, y)] =
            if is_fill { [FILLED; 2] } else { [X, Y] }.map(|slot| operands.tensor(slot));
        let [x, y] = flat::longest_rows([*x, *y]);
        let rows = [Rows::new(from, &x), Rows::new(to, &y)];
        let plain = Self::plain(rows, [y.row_count(), y.row_len()]);
        match problem.work {
            Work::Move | Work::RoundToNearest => plain,
            Work::Fill(pattern) => Self { x: Rows::ABSENT, pattern, ..plain },
            Work::Scale(factor) => Self { factor: Number::new(operands, SETTING, factor), ..plain },
            Work::RoundStochastically { noise: Noise { seed, step }, offset } => {
                let step = Integer::new(operands, SETTING, step as i64);
                Self { step, seed, offset, is_stochastic: 1, ..plain }
            }
        }
    }
}
