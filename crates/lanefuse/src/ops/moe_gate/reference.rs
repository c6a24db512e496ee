//! The op's definition, written plainly.

use super::{LEAST_TOTAL, Problem, Scoring};
use crate::ops::common::testing::ranking;

pub(super) fn scores(problem: &Problem, logits: &[f64]) -> Vec<f64> {
    if problem.scoring == Scoring::Sigmoid {
        return logits.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect();
    }
    let peak = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = logits.iter().map(|logit| (logit - peak).exp()).sum();
    logits.iter().map(|logit| (logit - peak).exp() / total).collect()
}

/// What the experts are ranked by.
pub(super) fn keys(logits: &[f64], scores: &[f64], bias: Option<&[f64]>) -> Vec<f64> {
    bias.map_or(logits.into(), |bias| scores.iter().zip(bias).map(|(a, b)| a + b).collect())
}

/// For each group, the sum of `values` over the experts by whose keys it is scored.
pub(super) fn over_leaders(problem: &Problem, keys: &[f64], values: &[f64]) -> Vec<f64> {
    let (len, leaders) = (problem.group_len(), if problem.has_bias { 2 } else { 1 });
    (keys.chunks(len).zip(values.chunks(len)))
        .map(|(keys, values)| ranking(keys).iter().take(leaders).map(|&at| values[at]).sum())
        .collect()
}

pub(super) fn choose(problem: &Problem, keys: &[f64]) -> Vec<usize> {
    let kept = &ranking(&over_leaders(problem, keys, keys))[..problem.kept_groups];
    let is_kept = |expert: &usize| kept.contains(&(expert / problem.group_len()));
    ranking(keys).into_iter().filter(is_kept).take(problem.k).collect()
}

pub(super) fn weights(problem: &Problem, chosen_scores: &[f64]) -> Vec<f64> {
    let total: f64 = chosen_scores.iter().sum();
    let share = |score: f64| match problem.is_renormalized {
        true if total < LEAST_TOTAL.into() => 1.0 / problem.k as f64,
        true => score / total,
        false => score,
    };
    chosen_scores.iter().map(|&score| share(score) * f64::from(problem.scale)).collect()
}
