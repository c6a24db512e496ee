//! The declaration of `attention`.

use super::{K, Problem, Q, SCALE_OPTION, Tensors, V, cpu, gpu};
use crate::dispatch::{
    Feature, Inputs, Op, Operands, Options, Spec, TensorSpec, Variant, flag_option,
};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::heads::{self, Heads};
use crate::ops::common::per_row::PerRow;

pub(super) const OUT: usize = 3;
pub(super) const LSE: usize = 4;
const CAUSAL: usize = 1;

pub(crate) struct AttentionOp;

impl Op for AttentionOp {
    const SPEC: &'static Spec = &Spec {
        name: "attention",
        about: "Scaled dot-product attention with grouped heads, which never stores its scores",
        tensors: &[
            TensorSpec::input("q", DType::FLOATS, "[B, Tq, H, D]", "The queries"),
            TensorSpec::input("k", DType::FLOATS, "[B, Tk, Hkv, D]", "The keys; Hkv divides H"),
            TensorSpec::input("v", DType::FLOATS, "[B, Tk, Hkv, D]", "The values"),
            TensorSpec::output("out", DType::FLOATS, "[B, Tq, H, D]", "The weighted values"),
            TensorSpec::output("lse", &[DType::F32], "[B, H, Tq]", "The scores' log-sum-exp")
                .on_request(),
        ],
        options: &[
            SCALE_OPTION,
            flag_option("causal", "No query sees later keys; the last query is at the last key"),
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::strips::FORWARD,
        gpu::strips::BROAD,
        gpu::TILES,
        gpu::BASELINE,
        cpu::prefill::AVX512,
        cpu::prefill::AVX2,
        cpu::prefill::PORTABLE,
        cpu::prefill::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("rows_per_unit", |it| it.batch * it.queries * it.heads()),
        Feature::new("group_rows", Problem::group_rows),
        Feature::new("keys", |it| it.keys),
        Feature::new("head_len", |it| it.head_len),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        problem(Self::SPEC, options, inputs)
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        match slot {
            OUT => Layout::contiguous(problem.dtype, inputs[Q].shape()),
            _ => Layout::contiguous(DType::F32, [problem.batch, problem.heads(), problem.queries]),
        }
    }
}

/// For this op or its backward one.
pub(super) fn problem(spec: &Spec, options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
    let problem = Problem::new(spec, options, inputs, heads::sizes(spec, Q, &inputs[Q])?)?;
    Ok(Problem { is_causal: options.flag(CAUSAL), ..problem })
}

pub(super) fn tensors(operands: &Operands) -> Tensors {
    let [q, k, v, out] = [Q, K, V, OUT].map(|slot| Heads::new(operands, slot));
    let lse = Heads::over(operands, LSE, [0, 2, 1].map(Some));
    Tensors { q, k, v, out, lse, lengths: PerRow::ABSENT }
}
