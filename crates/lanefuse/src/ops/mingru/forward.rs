//! The declaration of `mingru`.

use super::{FEATURES, OPTIONS, Problem, SHARED_TENSORS, STATE, Sequences, Tensors, cpu, gpu};
use crate::dispatch::{Feature, Inputs, Op, Operands, Options, Spec, TensorSpec, Variant};
use crate::error::Result;
use crate::layout::{DType, Layout};

pub(super) const Y: usize = 4;
pub(super) const FINAL_STATE: usize = 5;
pub(super) const CHECKPOINTS: usize = 6;

pub(crate) struct ForwardOp;

impl Op for ForwardOp {
    const SPEC: &'static Spec = &Spec {
        name: "mingru",
        about: "A MinGRU layer's recurrence, over whole sequences or one step of a rollout",
        tensors: &[
            SHARED_TENSORS[0],
            SHARED_TENSORS[1],
            SHARED_TENSORS[2],
            SHARED_TENSORS[3],
            TensorSpec::output("y", DType::FLOATS, "[B, T, H]", "The layer's output"),
            TensorSpec::output("final_state", &[DType::F32], "[B, H]", "h after the last step")
                .replacing(&[STATE]),
            TensorSpec::output(
                "checkpoints",
                &[DType::F32],
                "[B, T/n, H]",
                "h before each nth step",
            )
            .on_request(),
        ],
        options: OPTIONS,
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::forward::LOAD32_TILE32,
        gpu::forward::LOAD64_TILE32,
        gpu::forward::LOAD64_TILE4,
        gpu::forward::LOAD32_TILE2,
        gpu::forward::LOAD128_TILE1,
        gpu::forward::CHUNKS,
        gpu::forward::BASELINE,
        cpu::AVX512,
        cpu::AVX2,
        cpu::PORTABLE,
        cpu::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = FEATURES;

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        Problem::new(Self::SPEC, options, inputs)
    }

    fn output(problem: &Problem, _: &Inputs<'_>, slot: usize) -> Result<Layout> {
        match slot {
            Y => problem.sequences(1),
            FINAL_STATE => problem.state(),
            _ => problem.checkpoints(),
        }
    }
}

pub(super) fn tensors(shared: Tensors, operands: &Operands) -> Tensors {
    let [y, final_state, checkpoints] =
        [Y, FINAL_STATE, CHECKPOINTS].map(|slot| Sequences::new(operands, slot));
    Tensors { y, final_state, checkpoints, ..shared }
}
