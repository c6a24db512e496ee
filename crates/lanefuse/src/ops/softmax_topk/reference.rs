//! The op's definition, in plain f64.

use super::{Problem, SoftmaxOutput};
use crate::ops::common::testing::{Tolerance, ranking};

/// One row's `probs` and `indices`.
pub(super) fn softmax_topk(problem: &Problem, logits: &[f64]) -> (Vec<f64>, Vec<usize>) {
    let mut indices = ranking(logits);
    indices.truncate(problem.k);

    let max = logits[indices[0]];
    if !max.is_finite() || logits.iter().any(|logit| logit.is_nan()) {
        return (vec![f64::NAN; problem.k], indices);
    }
    let exponent = |column: usize| (logits[column] - max) / f64::from(problem.temperature);
    let total: f64 = (0..logits.len()).map(|column| exponent(column).exp()).sum();
    let selected_total: f64 = indices.iter().map(|&column| exponent(column).exp()).sum();

    let probs = indices.iter().map(|&column| match problem.output {
        SoftmaxOutput::Probs => exponent(column).exp() / total,
        SoftmaxOutput::Logprobs => exponent(column) - total.ln(),
        SoftmaxOutput::Renormalized => exponent(column).exp() / selected_total,
    });
    (probs.collect(), indices)
}

/// For `probs`. Indices are exact.
pub(super) fn tolerance(problem: &Problem) -> Tolerance {
    let absolute = match problem.output {
        // The logarithm of a total near 1 keeps the total's absolute error.
        SoftmaxOutput::Logprobs => 1e-5,
        // Subnormal probabilities may be flushed to zero.
        _ => 2.0 * f64::from(f32::MIN_POSITIVE),
    };
    Tolerance { relative: 1e-4, absolute }
}
