//! The ops' definition, in plain f64.

/// One query's answer.
pub(super) struct Answer {
    pub(super) out: Vec<f64>,
    pub(super) lse: f64,
    /// What `out` would be if no value were negative. Errors grow with it.
    pub(super) magnitudes: Vec<f64>,
    /// The same for the largest score.
    pub(super) score_magnitude: f64,
    /// What `magnitudes` would be at most, if every weight were the largest.
    pub(super) bulk: f64,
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
    let largest = |v: &[f64]| v.iter().fold(0f64, |most, it| most.max(it.abs()));
    let bulk = seen.iter().map(|(_, v)| largest(v)).sum::<f64>() / total.max(1.0);
    Answer { out, lse: peak + total.ln(), magnitudes, score_magnitude, bulk }
}

/// A query with what `attention` gave for it, and the gradient of that.
pub(super) struct Query<'a> {
    pub(super) q: &'a [f64],
    pub(super) out: &'a [f64],
    pub(super) lse: f64,
    pub(super) grad_out: &'a [f64],
}

/// What joins a query to a key that it sees. The gradient of `q` is the sum over its links of
/// `scale · grad_score · k`, that of `k` is the sum of `scale · grad_score · q`, and that of `v` is the
/// sum of `weight · grad_out`.
pub(super) struct Link {
    pub(super) weight: f64,
    pub(super) grad_score: f64,
    /// What the score and its gradient would be if no term of theirs were negative.
    pub(super) score_magnitude: f64,
    pub(super) grad_magnitude: f64,
}

pub(super) fn link(query: &Query<'_>, k: &[f64], v: &[f64], scale: f64) -> Link {
    let dot = |a: &[f64], b: &[f64]| {
        let products = a.iter().zip(b).map(|(a, b)| a * b);
        products.fold((0.0, 0.0), |(sum, magnitude), it| (sum + it, magnitude + it.abs()))
    };
    let [score, grad_weight, mean] =
        [dot(query.q, k), dot(query.grad_out, v), dot(query.grad_out, query.out)];
    let weight = (scale * score.0 - query.lse).exp();
    Link {
        weight,
        grad_score: weight * (grad_weight.0 - mean.0),
        score_magnitude: (scale * score.1).abs().max(query.lse.abs()),
        grad_magnitude: weight * (grad_weight.1 + mean.1),
    }
}
