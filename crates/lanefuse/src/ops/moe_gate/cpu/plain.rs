//! The baseline's arithmetic.

use super::{Entry, Float, Method, Problem, Room, Token};
use crate::ops::common::cpu::few;
use crate::ops::moe_gate::Scoring;

#[derive(Clone, Copy)]
pub(super) struct Plain;

impl Method for Plain {
    fn score<T: Float>(self, problem: &Problem, token: Token<'_, T>, room: &mut Room<'_>) -> f32 {
        let logits = || token.logits.iter().map(|&logit| -> f32 { logit.into() });
        let (peak, scores) =
            (logits().fold(f32::MIN, f32::max), &mut room.scores[..problem.experts]);
        for (score, logit) in scores.iter_mut().zip(logits()) {
            *score = match problem.scoring {
                Scoring::Softmax => (logit - peak).exp(),
                Scoring::Sigmoid => 1.0 / (1.0 + (-logit).exp()),
            };
        }
        let factor = match problem.scoring {
            Scoring::Softmax => scores.iter().map(|&it| f64::from(it)).sum::<f64>().recip() as f32,
            Scoring::Sigmoid => 1.0,
        };
        for (at, logit) in logits().enumerate() {
            room.keys[at] = token.bias.map_or(logit, |bias| scores[at] * factor + bias[at]);
        }
        factor
    }

    fn group_score(self, problem: &Problem, keys: &[f32]) -> f32 {
        let entries = keys.iter().map(|&key| Entry::new(key, 0));
        let (first, second) = entries
            .fold((Entry::ABSENT, Entry::ABSENT), |(first, second), it| {
                (first.max(it), second.max(first.min(it)))
            });
        if problem.sums_two() { first.value() + second.value() } else { first.value() }
    }

    fn rank(self, values: &mut [f32], len: usize, order: &mut [u32], entries: &mut [Entry]) {
        few::rank_plainly(&values[..len], order, entries);
    }
}
