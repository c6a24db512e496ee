//! The ops' definition, in plain f64.

/// What one element contributes.
pub(super) struct Element {
    pub(super) normalized: f64,
    pub(super) grad_x: f64,
    /// Of the terms of `grad_x`, which may cancel.
    pub(super) size: f64,
}

/// One row, without the gradient of the sum. The mean is the row's own, which the saved one rounds.
pub(super) fn row(is_centred: bool, [x, weight, grad_y]: [&[f64]; 3], rstd: f64) -> Vec<Element> {
    let mean_of =
        |term: &dyn Fn(usize) -> f64| (0..x.len()).map(term).sum::<f64>() / x.len() as f64;
    let centred_mean_of =
        |term: &dyn Fn(usize) -> f64| if is_centred { mean_of(term) } else { 0.0 };
    let mean = centred_mean_of(&|at| x[at]);
    let normalized = |at: usize| (x[at] - mean) * rstd;
    let weighted = |at: usize| grad_y[at] * weight[at];
    let (shift, stretch) =
        (centred_mean_of(&weighted), mean_of(&|at| weighted(at) * normalized(at)));
    let typical = mean_of(&|at| weighted(at).abs());
    let element = |at| Element {
        normalized: normalized(at),
        grad_x: rstd * (weighted(at) - shift - normalized(at) * stretch),
        size: rstd * (weighted(at).abs() + typical + (normalized(at) * stretch).abs()),
    };
    (0..x.len()).map(element).collect()
}
