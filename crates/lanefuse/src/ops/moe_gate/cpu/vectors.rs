//! The vector kernel's arithmetic.

use std::f32::consts::LOG2_E;

use super::plain::Plain;
use super::{Entry, Leaders, Method, Problem, Room, Token};
use crate::ops::common::cpu::{few, tile};
use crate::ops::moe_gate::Scoring;
use crate::simd::{self, Float, LaneRows, Simd, Vector};

/// How many vectors are scored side by side.
const ABREAST: usize = 4;
/// How many scores are summed in f32 before the sum moves to f64.
const STRETCH: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Vectors<S>(pub(super) S);

impl<S: Simd> Vectors<S> {
    /// Writes the logits as keys and the scores of `N` vectors from `start`, and returns their sum.
    #[inline(always)]
    fn score_vectors<T: Float, const N: usize>(
        self,
        logits: &[T],
        start: usize,
        peak: Option<f32>,
        room: &mut Room<'_>,
    ) -> S::Vector {
        let simd = self.0;
        let mut values = simd.read_padded::<T, N>(&logits[start..], T::NEG_INFINITY);
        let keys = &mut room.keys[start..][..N * S::LANES];
        for (at, &logits) in values.iter().enumerate() {
            simd.write(&mut keys[at * S::LANES..], logits);
        }
        let values = match peak {
            None => simd::sigmoid(simd, values),
            Some(peak) => {
                for value in &mut values {
                    *value = (*value - simd.splat(peak)) * simd.splat(LOG2_E);
                }
                simd::exp2(simd, values)
            }
        };
        let (scores, mut sum) = (&mut room.scores[start..][..N * S::LANES], simd.splat(0.0));
        for (at, &value) in values.iter().enumerate() {
            simd.write(&mut scores[at * S::LANES..], value);
            sum = sum + value;
        }
        sum
    }
}

impl<S: Simd> Method for Vectors<S> {
    const TOKENS: usize = S::LANES;

    #[inline(always)]
    unsafe fn leaders(self, rows: &LaneRows, len: usize) -> Option<Leaders> {
        // SAFETY: the caller's promises are passed on.
        Some(unsafe { Leaders::of(self.0, rows, len) })
    }

    #[inline(always)]
    fn score<T: Float>(self, problem: &Problem, token: Token<'_, T>, room: &mut Room<'_>) -> f32 {
        let (simd, logits) = (self.0, token.logits);
        let peak = match problem.scoring {
            Scoring::Softmax => Some(tile::maxima(simd, logits).reduce_max()),
            Scoring::Sigmoid => None,
        };
        let (mut start, mut total) = (0, 0.0);
        while start < logits.len() {
            let (end, mut sums) = (logits.len().min(start + STRETCH), simd.splat(0.0));
            while start + ABREAST * S::LANES <= end {
                sums = sums + self.score_vectors::<T, ABREAST>(logits, start, peak, room);
                start += ABREAST * S::LANES;
            }
            while start < end {
                sums = sums + self.score_vectors::<T, 1>(logits, start, peak, room);
                start += S::LANES;
            }
            total += f64::from(sums.reduce_sum());
        }
        let factor = if peak.is_some() { (total as f32).recip() } else { 1.0 };
        if let Some(bias) = token.bias {
            for ((key, score), bias) in room.keys.iter_mut().zip(&*room.scores).zip(bias) {
                *key = score * factor + bias;
            }
        }
        factor
    }

    #[inline(always)]
    fn group_score(self, problem: &Problem, keys: &[f32]) -> f32 {
        let (simd, nothing) = (self.0, self.0.splat(f32::NEG_INFINITY));
        let (mut firsts, mut seconds) = (nothing, nothing);
        simd.for_each(
            keys,
            f32::NAN,
            #[inline(always)]
            |_, keys| (firsts, seconds) = (keys.max(firsts), firsts.min(keys).max(seconds)),
        );
        let first = firsts.reduce_max();
        let score = match firsts.at_least(simd.splat(first)).is_power_of_two() {
            _ if !problem.sums_two() => first,
            true => {
                let others = firsts + firsts.if_at_least(simd.splat(first), nothing);
                first + others.max(seconds).reduce_max()
            }
            false => first + first,
        };
        // The vectors took no notice of NaN, which matters only if they found too few numbers.
        if score.is_finite() { score } else { Plain.group_score(problem, keys) }
    }

    #[inline(always)]
    fn rank(self, values: &mut [f32], len: usize, order: &mut [u32], entries: &mut [Entry]) {
        few::rank(self.0, values, len, order, entries);
    }
}
