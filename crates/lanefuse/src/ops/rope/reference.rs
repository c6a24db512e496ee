//! The ops' definition, in plain f64.

use super::{Pairing, Problem, Rotation};
use crate::ops::common::testing::Tolerance;

/// Of the length of a pair, for positions of up to 2^31 in size.
const TOLERANCE: f64 = 2e-6;

/// An element of an output.
pub(super) type Expected = (f64, Tolerance);

pub(super) fn unchanged(values: &[f64]) -> Vec<Expected> {
    values.iter().map(|&value| (value, Tolerance::EXACT)).collect()
}

/// Turns each head of `x`. `position` is given a token's sequence and its place there.
pub(super) fn rotate(
    problem: &Problem,
    x: &[f64],
    inv_freq: &[f64],
    position: impl Fn(usize, usize) -> f64,
) -> Vec<Expected> {
    let Problem { batch, tokens, head_len, rotation, .. } = *problem;
    let Rotation { pairs, pairing, scale } = rotation;
    let mut y = unchanged(x);
    let token_len = x.len() / (batch * tokens).max(1);
    for (token, heads) in y.chunks_mut(token_len.max(1)).enumerate() {
        for (pair, frequency) in inv_freq.iter().enumerate() {
            let (sin, cos) = (position(token / tokens, token % tokens) * frequency).sin_cos();
            let (first, second) = match pairing {
                Pairing::Halves => (pair, pairs + pair),
                Pairing::Adjacent => (2 * pair, 2 * pair + 1),
            };
            for head in heads.chunks_mut(head_len) {
                let [a, b] = [first, second].map(|at| head[at].0 * f64::from(scale));
                let tolerance = Tolerance { relative: 0.0, absolute: TOLERANCE * a.hypot(b) };
                head[first] = (a * cos - b * sin, tolerance);
                head[second] = (a * sin + b * cos, tolerance);
            }
        }
    }
    y
}

/// A cache with the `new` tokens in those of their places that it has.
pub(super) fn write(
    problem: &Problem,
    cache: &[f64],
    new: &[Expected],
    position: impl Fn(usize, usize) -> f64,
) -> Vec<Expected> {
    let Problem { tokens, capacity, kv_heads, head_len, .. } = *problem;
    let (mut cache, token_len) = (unchanged(cache), kv_heads * head_len);
    for (token, heads) in new.chunks(token_len).enumerate() {
        let (sequence, place) = (token / tokens, position(token / tokens, token % tokens));
        if (0.0..capacity as f64).contains(&place) {
            let start = (sequence * capacity + place as usize) * token_len;
            cache[start..][..token_len].copy_from_slice(heads);
        }
    }
    cache
}
