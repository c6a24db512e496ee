//! `attention` over whole sequences, `attention_backward`, and `attention_decode` for one query against
//! a cache. The last is the first with one token and a length for each sequence. All three share their
//! problem.

mod api;
mod backward;
mod cases;
mod cpu;
mod decode;
mod gpu;
mod prefill;
mod reference;

pub use api::{Attended, Attention, AttentionBackward, AttentionDecode, AttentionGradients};
pub(crate) use backward::BackwardOp;
pub(crate) use decode::DecodeOp;
pub(crate) use prefill::AttentionOp;

use super::common::expect;
use super::common::heads::{self, Heads};
use super::common::per_row::PerRow;
use crate::dispatch::{Inputs, Kind, Operands, OptionSpec, Options, Spec, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};

// The slots that both ops have, and the place of their common option.
const Q: usize = 0;
const K: usize = 1;
const V: usize = 2;
const SCALE: usize = 0;

const SCALE_OPTION: OptionSpec = OptionSpec {
    name: "scale",
    kind: Kind::Float,
    default: Some(Value::Unset),
    about: "What the scores are multiplied by; by default 1 / sqrt(D)",
};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    batch: usize,
    queries: usize,
    /// In a cache, all that it has room for.
    keys: usize,
    kv_heads: usize,
    /// The query heads that share each of those.
    group: usize,
    head_len: usize,
    scale: f32,
    is_causal: bool,
    is_decode: bool,
}

impl Problem {
    /// Validates what both ops take, given the sizes of `q`.
    fn new(
        spec: &Spec,
        options: Options<'_>,
        inputs: &Inputs<'_>,
        [batch, queries, heads, head_len]: [usize; 4],
    ) -> Result<Self> {
        let (dtype, k) = (inputs[Q].dtype(), &inputs[K]);
        let [_, keys, kv_heads, _] = heads::sizes(spec, K, k)?;
        expect(spec, inputs, K, Layout::contiguous(dtype, [batch, keys, kv_heads, head_len])?)?;
        expect(spec, inputs, V, *k)?;
        if !heads.is_multiple_of(kv_heads) {
            let expected = format!("a number of heads that divides the {heads} of `q`");
            return Err(spec.wrong(spec.tensors[K].name, expected, k));
        }
        let scale = match options.is_set(SCALE) {
            true => options.float(SCALE),
            false => (head_len as f64).sqrt().recip() as f32,
        };
        Ok(Self {
            dtype,
            batch,
            queries,
            keys,
            kv_heads,
            group: heads / kv_heads,
            head_len,
            scale,
            is_causal: false,
            is_decode: false,
        })
    }

    fn heads(&self) -> usize {
        self.kv_heads * self.group
    }

    /// The queries of a sequence that share a key's head, counted by token and then by head.
    fn group_rows(&self) -> usize {
        self.queries * self.group
    }

    /// By a query of a whole sequence.
    #[inline(always)]
    fn keys_seen(&self, token: usize) -> usize {
        if self.is_causal {
            (token + 1 + self.keys).saturating_sub(self.queries)
        } else {
            self.keys
        }
    }

    /// Kernels take scores as powers of two.
    fn scale_log2(&self) -> f32 {
        self.scale * std::f32::consts::LOG2_E
    }
}

/// The tensors as kernels read them.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tensors {
    q: Heads,
    k: Heads,
    v: Heads,
    out: Heads,
    lse: Heads,
    lengths: PerRow,
}

impl Tensors {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        if problem.is_decode { decode::tensors(operands) } else { prefill::tensors(operands) }
    }
}
