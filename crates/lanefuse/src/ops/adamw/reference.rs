//! The op's definition, in plain f64.

use super::Problem;
use crate::ops::common::testing::Tolerance;

/// Of each term, relative: a few roundings in f32, and as many in the bias corrections.
const ERROR: f64 = 1e-6;

/// What one call does to every element.
pub(super) struct Step {
    /// Counted from 1.
    pub(super) number: i64,
    pub(super) lr: f64,
    pub(super) grad_scale: f64,
}

impl Step {
    /// An element's new weight, `m` and `v`, each with its tolerance.
    pub(super) fn apply(
        &self,
        problem: &Problem,
        decay: f64,
        [param, grad, m, v]: [f64; 4],
    ) -> [(f64, Tolerance); 3] {
        let ([beta1, beta2], grad) = (problem.betas.map(f64::from), grad * self.grad_scale);
        let correction = |beta: f64| 1.0 - beta.powf(self.number as f64);
        let m_terms = [beta1 * m, (1.0 - beta1) * grad];
        let v_terms = [beta2 * v, (1.0 - beta2) * grad * grad];
        let root = ((v_terms[0] + v_terms[1]) / correction(beta2)).sqrt();
        let rate = self.lr / correction(beta1) / (root + f64::from(problem.eps));
        let param_terms = [param * (1.0 - self.lr * decay), -rate * m_terms[0], -rate * m_terms[1]];
        [sum(&param_terms), sum(&m_terms), sum(&v_terms)]
    }
}

fn sum(terms: &[f64]) -> (f64, Tolerance) {
    let size: f64 = terms.iter().map(|term| term.abs()).sum();
    let absolute = ERROR * (size + f64::from(f32::MIN_POSITIVE));
    (terms.iter().sum(), Tolerance { relative: 0.0, absolute })
}
