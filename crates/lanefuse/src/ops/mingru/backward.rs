//! The declaration of `mingru_backward`.

use super::{FEATURES, OPTIONS, Problem, SHARED_TENSORS, Sequences, Tensors, cpu, expect, gpu};
use crate::dispatch::{Feature, Inputs, Op, Operands, Options, Spec, TensorSpec, Variant};
use crate::error::Result;
use crate::layout::{DType, Layout};

pub(super) const GRAD_Y: usize = 4;
pub(super) const GRAD_FINAL_STATE: usize = 5;
pub(super) const CHECKPOINTS: usize = 6;
pub(super) const GRAD_COMBINED: usize = 7;
pub(super) const GRAD_X: usize = 8;
pub(super) const GRAD_STATE: usize = 9;

const F32: &[DType] = &[DType::F32];

pub(crate) struct BackwardOp;

impl Op for BackwardOp {
    const SPEC: &'static Spec = &Spec {
        name: "mingru_backward",
        about: "The gradients of mingru, recomputing h between checkpoints",
        tensors: &[
            SHARED_TENSORS[0],
            SHARED_TENSORS[1],
            SHARED_TENSORS[2],
            SHARED_TENSORS[3],
            TensorSpec::input("grad_y", DType::FLOATS, "[B, T, H]", "Of y"),
            TensorSpec::input("grad_final_state", F32, "[B, H]", "Of final_state").optional(),
            TensorSpec::input("checkpoints", F32, "[B, T/n, H]", "From mingru").optional(),
            TensorSpec::output("grad_combined", DType::FLOATS, "[B, T, 3H]", "Of combined")
                .optional(),
            TensorSpec::output("grad_x", DType::FLOATS, "[B, T, H]", "Of x").optional(),
            TensorSpec::output("grad_state", F32, "[B, H]", "Of state").optional(),
        ],
        options: OPTIONS,
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::backward::LOAD32_TILE32,
        gpu::backward::LOAD64_TILE32,
        gpu::backward::LOAD32_TILE16,
        gpu::backward::LOAD32_TILE8,
        gpu::backward::LOAD64_TILE2,
        gpu::backward::CHUNKS,
        gpu::backward::BASELINE,
        cpu::AVX512,
        cpu::AVX2,
        cpu::PORTABLE,
        cpu::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = FEATURES;

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, checkpoints) = (Self::SPEC, inputs.get(CHECKPOINTS));
        let problem = Problem::new(spec, options, inputs)?;
        expect(spec, inputs, GRAD_Y, problem.sequences(1)?)?;
        expect(spec, inputs, GRAD_FINAL_STATE, problem.state()?)?;
        let expected = problem.checkpoints()?;
        if let Some(given) = checkpoints.filter(|given| given.shape() != expected.shape()) {
            let expected = format!("{expected}, or the `checkpoint_interval` that made them");
            return Err(spec.wrong("checkpoints", expected, given));
        }
        let has_checkpoints = checkpoints.is_some_and(|it| !it.is_empty());
        Ok(Problem { is_backward: true, has_checkpoints, ..problem })
    }

    fn output(problem: &Problem, _: &Inputs<'_>, slot: usize) -> Result<Layout> {
        match slot {
            GRAD_COMBINED => problem.sequences(problem.parts()),
            GRAD_X if problem.has_x => problem.sequences(1),
            GRAD_X => Err(Self::SPEC.wrong("grad_x", "none, since there is no `x`", "a tensor")),
            _ => problem.state(),
        }
    }

    fn has_output(problem: &Problem, slot: usize) -> bool {
        slot != GRAD_X || problem.has_x
    }
}

/// The first checkpoint is the state, so each stands in for the other.
pub(super) fn tensors(shared: Tensors, operands: &Operands) -> Tensors {
    let [grad_y, grad_final_state, given, grad_combined, grad_x, grad_state] =
        [GRAD_Y, GRAD_FINAL_STATE, CHECKPOINTS, GRAD_COMBINED, GRAD_X, GRAD_STATE]
            .map(|slot| Sequences::new(operands, slot));
    let checkpoints = if given.is_present() { given } else { shared.state };
    let state = checkpoints;
    Tensors {
        state,
        checkpoints,
        grad_y,
        grad_final_state,
        grad_combined,
        grad_x,
        grad_state,
        ..shared
    }
}
