//! GELU and the gated linear units, as ops of their own and in a product's epilogue.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::simd::{self, Simd, Vector};

/// How a gate `v` and a value `u` combine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum GluKind {
    /// `silu(v) * u`.
    #[default]
    SwiGlu,
    /// `gelu_tanh(v) * u`.
    GeGlu,
    /// gpt-oss's: `v * sigmoid(alpha * v) * (u + 1)`, with `v` at most `limit` and `u` within it.
    SwiGluOai,
}

impl GluKind {
    pub(crate) const ALL: [Self; 3] = [Self::SwiGlu, Self::GeGlu, Self::SwiGluOai];
    pub(crate) const NAMES: [&str; 3] = ["swiglu", "geglu", "swiglu-oai"];

    pub(crate) const fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// Which formula GELU takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum GeluKind {
    /// `x` times the normal distribution function of `x`.
    #[default]
    Exact,
    /// The approximation by tanh, as in GPT-2.
    Tanh,
}

impl GeluKind {
    pub(crate) const ALL: [Self; 2] = [Self::Exact, Self::Tanh];
    pub(crate) const NAMES: [&str; 2] = ["exact", "tanh"];

    pub(crate) const fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// The definition.
    pub(crate) fn reference(self, x: f64) -> f64 {
        match self {
            Self::Exact => x * 0.5 * erfc(-x * FRAC_1_SQRT_2),
            Self::Tanh => x * sigmoid(TANH_LINEAR * (x + TANH_CUBIC * x.powi(3))),
        }
    }

    /// Within 3e-7 of `|x|`.
    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, simd: S, x: S::Vector) -> S::Vector {
        x * match self {
            Self::Exact => {
                let (zero, [tail, _]) = (simd.splat(0.0), normal_tail(simd, x));
                x.choose_at_least(zero, simd.splat(1.0) - tail, tail)
            }
            Self::Tanh => {
                let cubic = simd.splat((TANH_LINEAR * TANH_CUBIC) as f32);
                simd::sigmoid(simd, [x * (x * x).mul_add(cubic, simd.splat(TANH_LINEAR as f32))])[0]
            }
        }
    }

    /// The derivative's definition. An infinity gives NaN, as in PyTorch.
    pub(crate) fn reference_slope(self, x: f64) -> f64 {
        match self {
            Self::Exact => 0.5 * erfc(-x * FRAC_1_SQRT_2) + x * BELL_HEIGHT * (-0.5 * x * x).exp(),
            Self::Tanh => {
                let gate = sigmoid(TANH_LINEAR * (x + TANH_CUBIC * x.powi(3)));
                gate + x * gate * (1.0 - gate) * TANH_LINEAR * (1.0 + 3.0 * TANH_CUBIC * x * x)
            }
        }
    }

    /// The derivative, within 1e-6. Those at `x` and `-x` add up to 1, and less cancels below zero.
    #[inline(always)]
    pub(crate) fn slope<S: Simd>(self, simd: S, x: S::Vector) -> S::Vector {
        let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
        let negative = (zero - x).min(x);
        let below = match self {
            Self::Exact => {
                let [tail, bell] = normal_tail(simd, x);
                (negative * bell).mul_add(simd.splat(BELL_HEIGHT as f32), tail)
            }
            Self::Tanh => {
                const LINEAR: f32 = TANH_LINEAR as f32;
                const CUBIC: f32 = (TANH_LINEAR * TANH_CUBIC) as f32;
                // The gate is shut long before this, and must not meet an infinite factor.
                let square = (x * x).min(simd.splat(1e4));
                let inner = negative * square.mul_add(simd.splat(CUBIC), simd.splat(LINEAR));
                let steepness = square.mul_add(simd.splat(3.0 * CUBIC), simd.splat(LINEAR));
                let [gate] = simd::sigmoid(simd, [inner]);
                (negative * gate).mul_add((one - gate) * steepness, gate)
            }
        };
        x.choose_at_least(zero, one - below, below)
    }
}

/// The normal density at zero.
const BELL_HEIGHT: f64 = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// (1 + tanh(z)) / 2 is the sigmoid of 2z, so this is twice the root of 2 / pi.
const TANH_LINEAR: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const TANH_CUBIC: f64 = 0.044_715;

/// A kind of GLU with its settings. `Gating` in `activation.cuh` is its twin.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Gating {
    kind: u32,
    alpha: f32,
    limit: f32,
}

impl Gating {
    pub(crate) const DEFAULT_ALPHA: f32 = 1.702;
    pub(crate) const DEFAULT_LIMIT: f32 = 7.0;

    /// `limit` must not be negative.
    pub(crate) fn new(kind: GluKind, alpha: f32, limit: f32) -> Self {
        Self { kind: kind as u32, alpha, limit }
    }

    /// The definition.
    pub(crate) fn reference(self, gate: f64, up: f64) -> f64 {
        match GluKind::ALL[self.kind as usize] {
            GluKind::SwiGlu => gate * sigmoid(gate) * up,
            GluKind::GeGlu => GeluKind::Tanh.reference(gate) * up,
            GluKind::SwiGluOai => {
                let limit = f64::from(self.limit);
                let gate = gate.clamp(f64::NEG_INFINITY, limit);
                gate * sigmoid(f64::from(self.alpha) * gate) * (up.clamp(-limit, limit) + 1.0)
            }
        }
    }

    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, simd: S, gate: S::Vector, up: S::Vector) -> S::Vector {
        match GluKind::ALL[self.kind as usize] {
            GluKind::SwiGlu => gate * simd::sigmoid(simd, [gate])[0] * up,
            GluKind::GeGlu => GeluKind::Tanh.apply(simd, gate) * up,
            GluKind::SwiGluOai => {
                // In this order, a NaN passes the limits.
                let gate = simd.splat(self.limit).min(gate);
                let up = simd.splat(-self.limit).max(simd.splat(self.limit).min(up));
                let [opening] = simd::sigmoid(simd, [gate * simd.splat(self.alpha)]);
                gate * opening * (up + simd.splat(1.0))
            }
        }
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// By a series near zero, and by a continued fraction beyond.
fn erfc(x: f64) -> f64 {
    const TERMS: u32 = 60;
    let bell = FRAC_2_SQRT_PI * (-x * x).exp();
    if x.abs() < 2.5 {
        let nested = |inner, n| 1.0 + 2.0 * x * x / f64::from(2 * n + 1) * inner;
        return 1.0 - bell * x * (1..TERMS).rev().fold(1.0, nested);
    }
    let fraction = (1..TERMS).rev().fold(x.abs(), |below, n| x.abs() + f64::from(n) / 2.0 / below);
    let tail = bell / 2.0 / fraction;
    if x < 0.0 { 2.0 - tail } else { tail }
}

/// The normal distribution's mass beyond `|x|`, and `e^(-x²/2)`. By formula 26.2.17 of Abramowitz and
/// Stegun, whose error is under 8e-8.
#[inline(always)]
fn normal_tail<S: Simd>(simd: S, x: S::Vector) -> [S::Vector; 2] {
    /// Over the root of 2 pi, and the highest power first.
    const FIT: [f32; 5] = [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8];
    let (zero, one) = (simd.splat(0.0), simd.splat(1.0));
    let t = one / (zero - x).max(x).mul_add(simd.splat(0.231_641_9), one);
    let mut fit = simd.splat(FIT[0]);
    for &coefficient in &FIT[1..] {
        fit = fit.mul_add(t, simd.splat(coefficient));
    }
    let [bell] = simd::exp2(simd, [x * x * simd.splat(-0.5 * std::f32::consts::LOG2_E)]);
    [fit * (t * bell), bell]
}

#[test]
fn erfc_meets_its_tabulated_values() {
    for (x, value) in
        [(0.5, 0.479_500_122_186_953), (-2.0, 1.995_322_265_018_953), (3.0, 2.209_049_699_858_5e-5)]
    {
        assert!((erfc(x) / value - 1.0).abs() < 1e-11, "{x}");
    }
}
