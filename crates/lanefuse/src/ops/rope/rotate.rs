//! The declaration of `rope`.

use super::{FEATURES, Move, OPTIONS, Pass, Positions, Problem, Rotation, VARIANTS};
use crate::dispatch::{Feature, Inputs, Op, Operands, Options, Spec, TensorSpec, Variant};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::heads;
use crate::ops::common::per_row::PerRow;

pub(super) const X: usize = 0;
pub(super) const POSITIONS: usize = 1;
pub(super) const INV_FREQ: usize = 2;
pub(super) const Y: usize = 3;

pub(crate) struct RopeOp;

impl Op for RopeOp {
    const SPEC: &'static Spec = &Spec {
        name: "rope",
        about: "Rotary position embedding: turns pairs of each head's elements by its position",
        tensors: &[
            TensorSpec::input("x", DType::FLOATS, "[B, T, H, D]", "The heads; B may be left out"),
            TensorSpec::input("positions", DType::INDICES, "[B, T]", "Or [T], for all sequences"),
            TensorSpec::input("inv_freq", &[DType::F32], "[rot/2]", "Each pair's radians a step"),
            TensorSpec::output("y", DType::FLOATS, "[B, T, H, D]", "The turned heads")
                .replacing(&[X]),
        ],
        options: OPTIONS,
    };

    const VARIANTS: &'static [Variant<Problem>] = VARIANTS;
    const FEATURES: &'static [Feature<Problem>] = FEATURES;

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, x, given) = (Self::SPEC, &inputs[X], &inputs[POSITIONS]);
        let [batch, tokens, q_heads, head_len] = match x.rank() {
            3 => heads::sizes(spec, X, x).map(|[tokens, heads, len]| [1, tokens, heads, len])?,
            _ => heads::sizes(spec, X, x)?,
        };
        let positions = match given.shape() {
            shape if shape == [batch, tokens] => Positions::EachToken,
            shape if shape == [tokens] => Positions::EachStep,
            _ => {
                let expected = format!("the shape [{batch}, {tokens}] or [{tokens}], for {x}");
                return Err(spec.wrong("positions", expected, given));
            }
        };
        Ok(Problem {
            dtype: x.dtype(),
            batch,
            tokens,
            q_heads,
            kv_heads: 0,
            head_len,
            capacity: 0,
            positions,
            rotation: Rotation::new(spec, options, inputs.get(INV_FREQ), head_len)?,
        })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, _: usize) -> Result<Layout> {
        Layout::contiguous(problem.dtype, inputs[X].shape())
    }
}

pub(super) fn pass(problem: &Problem, operands: &Operands) -> Pass {
    let moves = [Move::new(operands, X, Y), Move::default(), Move::default()];
    Pass::new(problem, moves, PerRow::new(operands, POSITIONS), operands.tensor(INV_FREQ).0)
}
