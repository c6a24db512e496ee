//! `rope`, and `cache_write`, which can rotate as it writes. Both move heads from one tensor to
//! another, rotating some, so they share their problem and their kernels.

mod api;
mod cache_write;
mod cases;
mod cpu;
mod gpu;
mod reference;
mod rotate;

pub use api::{CacheWrite, Pairing, Rope, WrittenCaches};
pub(crate) use cache_write::CacheWriteOp;
pub(crate) use rotate::RopeOp;

use super::common::heads::Heads;
use super::common::per_row::PerRow;
use crate::dispatch::{Feature, Kind, Operands, OptionSpec, Options, Spec, Value, Variant};
use crate::error::Result;
use crate::layout::{DType, Layout};

// Places among the options.
const PAIRING: usize = 0;
const SCALE: usize = 1;

const OPTIONS: &[OptionSpec] = &[
    OptionSpec {
        name: "pairing",
        kind: Kind::Choice(&["halves", "adjacent"]),
        default: Some(Value::Choice("halves")),
        about: "Whether element i turns with i + rot/2, or 2i with 2i + 1",
    },
    OptionSpec {
        name: "scale",
        kind: Kind::Float,
        default: Some(Value::Float(1.0)),
        about: "What the cosines and sines are multiplied by",
    },
];

const VARIANTS: &[Variant<Problem>] =
    &[gpu::VECTORS, gpu::BASELINE, cpu::AVX512, cpu::AVX2, cpu::PORTABLE, cpu::BASELINE];

const FEATURES: &[Feature<Problem>] = &[
    Feature::per_unit("elements_per_unit", |it| {
        (it.batch * it.tokens).saturating_mul((it.q_heads + 2 * it.kv_heads) * it.head_len)
    }),
    Feature::new("element_bytes", |it| it.dtype.size()),
];

/// `rope` has only queries.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    batch: usize,
    tokens: usize,
    q_heads: usize,
    kv_heads: usize,
    head_len: usize,
    /// The tokens that a cache has room for.
    capacity: usize,
    positions: Positions,
    rotation: Rotation,
}

/// What the tensor of positions has a value for.
#[derive(Debug, Clone, Copy)]
enum Positions {
    EachToken,
    /// The same for all sequences.
    EachStep,
    /// Its other tokens follow.
    FirstOfEachSequence,
}

#[derive(Debug, Clone, Copy)]
struct Rotation {
    /// Half the leading elements of a head that turn.
    pairs: usize,
    pairing: Pairing,
    scale: f32,
}

impl Rotation {
    fn new(
        spec: &Spec,
        options: Options<'_>,
        inv_freq: Option<&Layout>,
        head_len: usize,
    ) -> Result<Self> {
        if let Some(given) = inv_freq.filter(|it| it.rank() != 1 || it.len() > head_len / 2) {
            let expected = format!("one axis of at most {}, which is half a head", head_len / 2);
            return Err(spec.wrong("inv_freq", expected, given));
        }
        Ok(Self {
            pairs: inv_freq.map_or(0, Layout::len),
            pairing: options.choice(PAIRING, &Pairing::ALL, Pairing::name),
            scale: options.float(SCALE),
        })
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Move {
    from: Heads,
    to: Heads,
}

impl Move {
    fn new(operands: &Operands, from: usize, to: usize) -> Self {
        Self { from: Heads::new(operands, from), to: Heads::new(operands, to) }
    }
}

/// One pass over tokens, as kernels read it. Queries are rotated and keep their token's place. Keys
/// are rotated and values are not, and both go to the place of their position, if there is one.
#[derive(Clone, Copy)]
#[repr(C)]
struct Pass {
    q: Move,
    k: Move,
    v: Move,
    positions: PerRow,
    inv_freq: usize,
    batch: u32,
    tokens: u32,
    q_heads: u32,
    kv_heads: u32,
    head_len: u32,
    capacity: u32,
    /// Token `t` of sequence `b` is at `positions[b * per_sequence + t * per_token] + t * advance`.
    per_sequence: u32,
    per_token: u32,
    advance: u32,
    pairs: u32,
    is_adjacent: u32,
    scale: f32,
}

impl Pass {
    /// All that a call takes, in order.
    fn all(problem: &Problem, operands: &Operands) -> impl Iterator<Item = Self> {
        let passes = match problem.kv_heads {
            0 => [None, Some(rotate::pass(problem, operands))],
            _ => cache_write::passes(problem, operands),
        };
        passes.into_iter().flatten().filter(|pass| pass.token_count() > 0)
    }

    fn new(problem: &Problem, [q, k, v]: [Move; 3], positions: PerRow, inv_freq: usize) -> Self {
        let [per_sequence, per_token, advance] = match problem.positions {
            Positions::EachToken => [problem.tokens as u32, 1, 0],
            Positions::EachStep => [0, 1, 0],
            Positions::FirstOfEachSequence => [1, 0, 1],
        };
        Self {
            q,
            k,
            v,
            positions,
            inv_freq,
            batch: problem.batch as u32,
            tokens: problem.tokens as u32,
            q_heads: if q.to.is_present() { problem.q_heads as u32 } else { 0 },
            kv_heads: problem.kv_heads as u32,
            head_len: problem.head_len as u32,
            capacity: problem.capacity as u32,
            per_sequence,
            per_token,
            advance,
            pairs: problem.rotation.pairs as u32,
            is_adjacent: (problem.rotation.pairing == Pairing::Adjacent).into(),
            scale: problem.rotation.scale,
        }
    }

    /// In all sequences.
    fn token_count(&self) -> usize {
        self.batch as usize * self.tokens as usize
    }

    /// Of all three kinds, in a token.
    fn heads(&self) -> usize {
        (self.q_heads + 2 * self.kv_heads) as usize
    }
}
