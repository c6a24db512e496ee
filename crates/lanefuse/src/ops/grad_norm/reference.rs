//! The op's definition, in plain f64.

use super::NORM_GUARD;

/// The norm and the factor, from the sum of the squares of the unscaled gradients.
pub(super) fn norm_and_factor(sum_squares: f64, max_norm: f64, inv_scale: f64) -> [f64; 2] {
    let norm = sum_squares.sqrt();
    let clip = (max_norm / (norm + f64::from(NORM_GUARD))).min(1.0);
    [norm, if (norm as f32).is_finite() { inv_scale * clip } else { f64::NAN }]
}
