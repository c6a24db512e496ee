//! The ops' definition, in plain f64.

/// A row's mean, which is 0 unless it is centred, and what its deviations are scaled by.
pub(super) fn statistics(is_centred: bool, eps: f32, row: &[f64]) -> (f64, f64) {
    let len = row.len() as f64;
    let mean = if is_centred { row.iter().sum::<f64>() / len } else { 0.0 };
    let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len;
    let rstd = (variance + f64::from(eps)).sqrt().recip();
    (if mean.is_finite() { mean } else { f64::NAN }, rstd)
}

pub(super) fn normalize(x: f64, (mean, rstd): (f64, f64), weight: f64, bias: f64) -> f64 {
    (x - mean) * rstd * weight + bias
}
