//! The op's definition, in plain f64.

use super::Problem;

/// A row's loss and its gradient.
pub(super) fn row(problem: &Problem, logits: &[f64], target: i64, scale: f64) -> (f64, Vec<f64>) {
    let mut gradient = vec![0.0; logits.len()];
    if target == problem.ignore_index {
        return (0.0, gradient);
    }
    let logits = &logits[..problem.classes];
    let Some(&of_target) = usize::try_from(target).ok().and_then(|it| logits.get(it)) else {
        gradient[..logits.len()].fill(f64::NAN);
        return (f64::NAN, gradient);
    };
    let peak = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = logits.iter().map(|logit| (logit - peak).exp()).sum();
    for (class, logit) in logits.iter().enumerate() {
        let onehot = f64::from(class as i64 == target);
        gradient[class] = ((logit - peak).exp() / total - onehot) * scale;
    }
    (peak - of_target + total.ln(), gradient)
}
