//! The declaration of `attention_decode`.

use super::{K, Problem, Q, SCALE_OPTION, Tensors, V, cpu, gpu};
use crate::dispatch::{Feature, Inputs, Op, Operands, Options, Spec, TensorSpec, Variant};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::heads::{self, Heads};
use crate::ops::common::per_row::{self, PerRow};

pub(super) const LENGTHS: usize = 3;
pub(super) const OUT: usize = 4;

pub(crate) struct DecodeOp;

impl Op for DecodeOp {
    const SPEC: &'static Spec = &Spec {
        name: "attention_decode",
        about: "Attention of one query a sequence over a cache, whose lengths are on the device",
        tensors: &[
            TensorSpec::input("q", DType::FLOATS, "[B, H, D]", "The queries"),
            TensorSpec::input(
                "k_cache",
                DType::FLOATS,
                "[B, S, Hkv, D]",
                "The keys; Hkv divides H",
            ),
            TensorSpec::input("v_cache", DType::FLOATS, "[B, S, Hkv, D]", "The values"),
            TensorSpec::input("lengths", DType::INDICES, "[B]", "How many keys each sequence has"),
            TensorSpec::output("out", DType::FLOATS, "[B, H, D]", "The weighted values"),
        ],
        options: &[SCALE_OPTION],
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::decode::WIDE,
        gpu::decode::NARROW,
        gpu::decode::GROUPED,
        gpu::decode::BROAD,
        gpu::BASELINE,
        cpu::decode::AVX512,
        cpu::decode::AVX2,
        cpu::decode::PORTABLE,
        cpu::decode::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("tiles_per_unit", gpu::decode::tiles),
        Feature::new("capacity", |it| it.keys),
        Feature::new("group", |it| it.group),
        Feature::new("head_bytes", |it| it.head_len * it.dtype.size()),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let [batch, heads, head_len] = heads::sizes(Self::SPEC, Q, &inputs[Q])?;
        let problem = Problem::new(Self::SPEC, options, inputs, [batch, 1, heads, head_len])?;
        per_row::check_each(Self::SPEC, inputs, LENGTHS, batch)?;
        Ok(Problem { is_decode: true, ..problem })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, _: usize) -> Result<Layout> {
        Layout::contiguous(problem.dtype, inputs[Q].shape())
    }
}

pub(super) fn tensors(operands: &Operands) -> Tensors {
    let [q, out] = [Q, OUT].map(|slot| Heads::over(operands, slot, [Some(0), None, Some(1)]));
    let [k, v] = [K, V].map(|slot| Heads::new(operands, slot));
    Tensors { q, k, v, out, lse: Heads::default(), lengths: PerRow::new(operands, LENGTHS) }
}
