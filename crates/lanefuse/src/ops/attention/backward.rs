//! The declaration of `attention_backward`.

use super::prefill::{LSE, OUT};
use super::{AttentionOp, K, Problem, Q, V, cpu, gpu, prefill};
use crate::dispatch::{Feature, Inputs, Op, Operands, Options, Spec, TensorSpec, Variant};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::expect;
use crate::ops::common::heads::Heads;

pub(super) const GRAD_OUT: usize = 5;
pub(super) const GRAD_Q: usize = 6;
pub(super) const GRAD_K: usize = 7;
pub(super) const GRAD_V: usize = 8;

pub(crate) struct BackwardOp;

impl Op for BackwardOp {
    const SPEC: &'static Spec = &Spec {
        name: "attention_backward",
        about: "The gradients of attention, which recompute its scores a tile at a time",
        tensors: &[
            AttentionOp::SPEC.tensors[Q],
            AttentionOp::SPEC.tensors[K],
            AttentionOp::SPEC.tensors[V],
            TensorSpec::input("out", DType::FLOATS, "[B, Tq, H, D]", "As attention gave it"),
            TensorSpec::input("lse", &[DType::F32], "[B, H, Tq]", "As attention gave it"),
            TensorSpec::input("grad_out", DType::FLOATS, "[B, Tq, H, D]", "The gradient of out"),
            TensorSpec::output("grad_q", DType::FLOATS, "[B, Tq, H, D]", "Of q").optional(),
            TensorSpec::output("grad_k", DType::FLOATS, "[B, Tk, Hkv, D]", "Of k").optional(),
            TensorSpec::output("grad_v", DType::FLOATS, "[B, Tk, Hkv, D]", "Of v").optional(),
        ],
        options: AttentionOp::SPEC.options,
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::strips::BACKWARD,
        gpu::strips::BROAD_BACKWARD,
        gpu::backward::BASELINE,
        cpu::backward::AVX512,
        cpu::backward::AVX2,
        cpu::backward::PORTABLE,
        cpu::backward::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = AttentionOp::FEATURES;

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let problem = prefill::problem(Self::SPEC, options, inputs)?;
        for (slot, like) in [(OUT, OUT), (LSE, LSE), (GRAD_OUT, OUT)] {
            expect(Self::SPEC, inputs, slot, AttentionOp::output(&problem, inputs, like)?)?;
        }
        Ok(problem)
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        Layout::contiguous(problem.dtype, inputs[slot - GRAD_Q].shape())
    }
}

/// What the op has beyond the tensors of `attention`, as kernels read it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Gradients {
    pub(super) out: Heads,
    pub(super) q: Heads,
    pub(super) k: Heads,
    pub(super) v: Heads,
}

impl Gradients {
    pub(super) fn new(operands: &Operands) -> Self {
        let [out, q, k, v] = [GRAD_OUT, GRAD_Q, GRAD_K, GRAD_V].map(|it| Heads::new(operands, it));
        Self { out, q, k, v }
    }
}
