//! The op's definition, written plainly.

use super::{Format, LEAST_PEAK, Problem, ScaleRounding};

/// One head's `y`.
pub(super) fn gated_norm(problem: &Problem, x: &[f64], z: &[f64], weight: &[f64]) -> Vec<f64> {
    let mean_square = x.iter().map(|x| x * x).sum::<f64>() / x.len() as f64;
    let norm = (mean_square + f64::from(problem.eps)).sqrt().recip();
    let silu = |z: f64| z / (1.0 + (-z).exp());
    (0..x.len()).map(|at| x[at] * norm * weight[at] * silu(z[at])).collect()
}

/// The largest magnitude in a group, or NaN if any is not finite.
pub(super) fn peak(y: &[f64]) -> f64 {
    match y.iter().all(|y| y.is_finite()) {
        true => y.iter().fold(0.0, |peak, y| y.abs().max(peak)),
        false => f64::NAN,
    }
}

pub(super) fn scale(problem: &Problem, peak: f64) -> f64 {
    let least = f64::from(LEAST_PEAK);
    let scale = if peak <= least { least } else { peak / f64::from(problem.max) };
    match problem.rounding {
        ScaleRounding::None => scale,
        ScaleRounding::Pow2 => scale.log2().ceil().exp2(),
    }
}

/// What a byte is worth.
pub(super) fn decode(format: Format, code: u8) -> f64 {
    let (bias, is_nan) = match format {
        Format::E4m3fn => (7, code & 0x7f == 0x7f),
        Format::E4m3fnuz => (8, code == 0x80),
    };
    let (exponent, fraction) = (i32::from(code >> 3 & 15), f64::from(code & 7) / 8.0);
    let magnitude = match exponent {
        _ if is_nan => f64::NAN,
        0 => fraction * 2f64.powi(1 - bias),
        _ => (1.0 + fraction) * 2f64.powi(exponent - bias),
    };
    if code < 0x80 { magnitude } else { -magnitude }
}

/// Rounds to a format by searching its values.
pub(super) struct Rounding {
    /// By code, and so ascending.
    magnitudes: Vec<f64>,
    max: f64,
}

impl Rounding {
    pub(super) fn new(problem: &Problem) -> Self {
        let magnitudes = (0..0x80).map(|code| decode(problem.format, code));
        Self { magnitudes: magnitudes.filter(|it| !it.is_nan()).collect(), max: problem.max.into() }
    }

    /// The nearest to a value that is first clamped. Of two, it is the one with the even code.
    pub(super) fn round(&self, value: f64) -> f64 {
        let size = value.abs().min(self.max);
        let above = self.magnitudes.partition_point(|&it| it < size).max(1);
        let [low, high] = [above - 1, above].map(|code| self.magnitudes[code]);
        let is_low = size - low < high - size || size - low == high - size && above % 2 == 1;
        if is_low { low } else { high }.copysign(value)
    }
}
