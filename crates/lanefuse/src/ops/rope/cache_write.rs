//! The declaration of `cache_write`.

use super::{FEATURES, Move, OPTIONS, Pass, Positions, Problem, Rotation, VARIANTS};
use crate::dispatch::{Feature, Inputs, Op, Operands, Options, Spec, TensorSpec, Variant};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::per_row::{self, PerRow};
use crate::ops::common::{expect, heads};

pub(super) const K: usize = 0;
pub(super) const V: usize = 1;
pub(super) const POSITIONS: usize = 2;
pub(super) const K_CACHE: usize = 3;
pub(super) const V_CACHE: usize = 4;
pub(super) const Q: usize = 5;
pub(super) const INV_FREQ: usize = 6;
pub(super) const NEW_K_CACHE: usize = 7;
pub(super) const NEW_V_CACHE: usize = 8;
pub(super) const NEW_Q: usize = 9;

pub(crate) struct CacheWriteOp;

impl Op for CacheWriteOp {
    const SPEC: &'static Spec = &Spec {
        name: "cache_write",
        about: "Puts new keys and values in their caches, and can rotate keys and queries meanwhile",
        tensors: &[
            TensorSpec::input("k", DType::FLOATS, "[B, T, Hkv, D]", "The new keys"),
            TensorSpec::input("v", DType::FLOATS, "[B, T, Hkv, D]", "The new values"),
            TensorSpec::input("positions", DType::INDICES, "[B]", "Of each first new token"),
            TensorSpec::input("k_cache", DType::FLOATS, "[B, S, Hkv, D]", "The keys so far"),
            TensorSpec::input("v_cache", DType::FLOATS, "[B, S, Hkv, D]", "The values so far"),
            TensorSpec::input("q", DType::FLOATS, "[B, T, H, D]", "Queries to rotate").optional(),
            TensorSpec::input("inv_freq", &[DType::F32], "[rot/2]", "As for rope").optional(),
            TensorSpec::output("new_k_cache", DType::FLOATS, "[B, S, Hkv, D]", "With the new keys")
                .replacing(&[K_CACHE]),
            TensorSpec::output(
                "new_v_cache",
                DType::FLOATS,
                "[B, S, Hkv, D]",
                "With the new values",
            )
            .replacing(&[V_CACHE]),
            TensorSpec::output("new_q", DType::FLOATS, "[B, T, H, D]", "The rotated queries")
                .optional()
                .replacing(&[Q]),
        ],
        options: OPTIONS,
    };

    const VARIANTS: &'static [Variant<Problem>] = VARIANTS;
    const FEATURES: &'static [Feature<Problem>] = FEATURES;

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, k, inv_freq) = (Self::SPEC, &inputs[K], inputs.get(INV_FREQ));
        let [batch, tokens, kv_heads, head_len] = heads::sizes(spec, K, k)?;
        let [_, capacity, _, _] = heads::sizes(spec, K_CACHE, &inputs[K_CACHE])?;
        let q_sizes = inputs.get(Q).map(|q| heads::sizes(spec, Q, q)).transpose()?;
        let q_heads = q_sizes.map_or(0, |[_, _, heads, _]| heads);

        let like_k =
            |tokens, heads| Layout::contiguous(k.dtype(), [batch, tokens, heads, head_len]);
        expect(spec, inputs, V, *k)?;
        expect(spec, inputs, K_CACHE, like_k(capacity, kv_heads)?)?;
        expect(spec, inputs, V_CACHE, inputs[K_CACHE])?;
        expect(spec, inputs, Q, like_k(tokens, q_heads)?)?;
        per_row::check_each(spec, inputs, POSITIONS, batch)?;
        if q_heads > 0 && inv_freq.is_none() {
            return Err(spec.wrong("inv_freq", "a tensor [rot/2], to rotate `q` by", "none"));
        }
        Ok(Problem {
            dtype: k.dtype(),
            batch,
            tokens,
            q_heads,
            kv_heads,
            head_len,
            capacity,
            positions: Positions::FirstOfEachSequence,
            rotation: Rotation::new(spec, options, inv_freq, head_len)?,
        })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        match inputs.get(Self::SPEC.tensors[slot].replaces[0]) {
            Some(old) => Layout::contiguous(problem.dtype, old.shape()),
            None => Err(Self::SPEC.wrong("new_q", "none, since there is no `q`", "a tensor")),
        }
    }

    fn has_output(problem: &Problem, slot: usize) -> bool {
        slot != NEW_Q || problem.q_heads > 0
    }
}

/// A copy of the caches, unless the call is in place; and then the new tokens.
pub(super) fn passes(problem: &Problem, operands: &Operands) -> [Option<Pass>; 2] {
    let moves = [(Q, NEW_Q), (K, NEW_K_CACHE), (V, NEW_V_CACHE)];
    let moves = moves.map(|(from, to)| Move::new(operands, from, to));
    let inv_freq = operands.get(INV_FREQ).map_or(0, |(address, _)| address);
    let write = Pass::new(problem, moves, PerRow::new(operands, POSITIONS), inv_freq);

    let k = Move::new(operands, K_CACHE, NEW_K_CACHE);
    let v = Move::new(operands, V_CACHE, NEW_V_CACHE);
    let copy = (k.from != k.to || v.from != v.to).then_some(Pass {
        k,
        v,
        positions: PerRow::ABSENT,
        tokens: write.capacity,
        q_heads: 0,
        pairs: 0,
        ..write
    });
    [copy, Some(write)]
}
