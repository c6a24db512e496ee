//! The ops' definition, in plain f64.

/// One query's answer.
pub(super) struct Answer {
    pub(super) out: Vec<f64>,
    pub(super) lse: f64,
    /// What `out` would be if no value were negative. Errors grow with it.
    pub(super) magnitudes: Vec<f64>,
    /// The same for the largest score.
    pub(super) score_magnitude: f64,
}

/// `seen` has the key and the value of each token that the query sees.
pub(super) fn attend(q: &[f64], seen: &[(&[f64], &[f64])], scale: f64) -> Answer {
    let mut score_magnitude = 0f64;
    let score = |&(k, _): &(&[f64], _)| {
        let products = q.iter().zip(k).map(|(q, k)| scale * q * k);
        let (sum, magnitude) = products.fold((0.0, 0.0), |(a, b), it| (a + it, b + it.abs()));
        score_magnitude = score_magnitude.max(if sum.is_finite() { magnitude } else { 0.0 });
        sum
    };
    let scores: Vec<f64> = seen.iter().map(score).collect();
    let peak = scores.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();

    let (mut out, mut magnitudes) = (vec![0.0; q.len()], vec![0.0; q.len()]);
    for (score, (_, v)) in scores.iter().zip(seen) {
        let weight = if total == 0.0 { 0.0 } else { (score - peak).exp() / total };
        for ((out, magnitude), v) in out.iter_mut().zip(&mut magnitudes).zip(*v) {
            *out += weight * v;
            *magnitude += weight * v.abs();
        }
    }
    Answer { out, lse: peak + total.ln(), magnitudes, score_magnitude }
}
