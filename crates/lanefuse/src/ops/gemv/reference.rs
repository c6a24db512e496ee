//! The op's definition in plain f64, with how far each result may be from it.

use super::*;
use crate::ops::common::testing::{HostTensor, required};
use crate::ops::common::weights::reference::row_of;

/// A value, and a bound on its error.
#[derive(Clone, Copy, Default)]
pub(super) struct Bounded {
    pub(super) value: f64,
    pub(super) error: f64,
}

/// Of the sum of the terms' sizes, for `f32` arithmetic in any order.
const ARITHMETIC: f64 = 2e-6;
/// Rounding errors are many and independent, so their sum stays within this many deviations.
const DEVIATIONS: f64 = 6.0;

/// Some columns of a row of y.
pub(super) fn y_row(
    problem: &Problem,
    inputs: &[Option<HostTensor>],
    row: usize,
    columns: &[usize],
) -> Vec<Bounded> {
    let or = |slot: usize, at: usize, absent: f64| {
        inputs[slot].as_ref().map_or(absent, |it| it.value(at))
    };
    let terms = if problem.is_summed { problem.slots_per_token } else { 1 };
    let mut y = vec![Bounded::default(); columns.len()];
    for slot in row * terms..(row + 1) * terms {
        let (expert, share) = (or(IDS, slot, 0.0), or(EXPERT_WEIGHTS, slot, 1.0));
        if !(0.0..problem.experts as f64).contains(&expert) {
            continue;
        }
        let x_row = if problem.x_is_per_slot { slot } else { slot / problem.slots_per_token };
        let mut x: Vec<_> =
            (0..problem.columns).map(|at| or(X, x_row * problem.columns + at, 0.0)).collect();
        // Kernels count from the first value. This is its distance from the mean, once normalised.
        let mut cancelled = 0.0;
        if problem.norm != Norm::None {
            let mean_of = |term: &dyn Fn(f64) -> f64| {
                x.iter().map(|&it| term(it)).sum::<f64>() / x.len() as f64
            };
            let mean = if problem.norm == Norm::Layer { mean_of(&|it| it) } else { 0.0 };
            let deviation = (mean_of(&|it| (it - mean).powi(2)) + f64::from(problem.eps)).sqrt();
            if problem.norm == Norm::Layer {
                cancelled = x.first().map_or(0.0, |first| (first - mean).abs() / deviation);
            }
            for (at, x) in x.iter_mut().enumerate() {
                *x = (*x - mean) / deviation * or(NORM_WEIGHT, at, 1.0) + or(NORM_BIAS, at, 0.0);
            }
        }
        let noise = rounding_variances(problem, &x);

        for (y, column) in y.iter_mut().zip(columns) {
            let at = expert as usize * problem.rows + column;
            let product = |matrix: usize, bias: usize| {
                let weights = row_of(problem.storage.format(), required(inputs, matrix), at);
                let (mut value, mut size, mut variance) =
                    (or(bias, at, 0.0), or(bias, at, 0.0).abs(), 0.0);
                for ((weight, x), noise) in weights.iter().zip(&x).zip(&noise) {
                    value += weight * x;
                    size += weight.abs() * (x.abs() + cancelled);
                    variance += weight * weight * noise;
                }
                Bounded { value, error: ARITHMETIC * size + DEVIATIONS * variance.sqrt() }
            };
            let up = product(WEIGHT, BIAS);
            let result = match problem.gelu {
                _ if problem.has_gate => {
                    through(product(GATE, GATE_BIAS), up, |v, u| problem.gating.reference(v, u))
                }
                Some(gelu) => {
                    through(up, Bounded { value: 1.0, error: 0.0 }, |u, _| gelu.reference(u))
                }
                None => up,
            };
            y.value += share * result.value;
            y.error += share.abs() * result.error;
        }
    }
    for (y, column) in y.iter_mut().zip(columns) {
        let scale = f64::from(problem.scale);
        y.value = y.value * scale + or(RESIDUAL, row * problem.rows + column, 0.0);
        y.error = y.error * scale.abs() + f64::from(f32::EPSILON) * y.value.abs();
    }
    y
}

/// What the roundings that variants may make add to each column of x. With block formats, that is to
/// 8 bits for each 32 columns, or of both factors to bf16. After a norm, it is to x's own type.
fn rounding_variances(problem: &Problem, x: &[f64]) -> Vec<f64> {
    let step = match problem.x_type {
        DType::BF16 if problem.norm != Norm::None => 2f64.powi(-7),
        DType::F16 if problem.norm != Norm::None => 2f64.powi(-10),
        _ => 0.0,
    };
    let of_piece = |piece: &[f64]| {
        let largest = piece.iter().fold(0.0, |most, it| it.abs().max(most));
        let steps = piece.iter().map(|it| {
            if problem.storage.format().has_blocks() { largest / 127.0 } else { step * it }
        });
        steps.map(|step| step * step / 12.0).collect::<Vec<_>>()
    };
    x.chunks(32).flat_map(of_piece).collect()
}

/// A function's value, and the most that its arguments' errors and its own arithmetic move it.
fn through(a: Bounded, b: Bounded, function: impl Fn(f64, f64) -> f64) -> Bounded {
    let value = function(a.value, b.value);
    let moved =
        |(i, j): (f64, f64)| (function(a.value + i * a.error, b.value + j * b.error) - value).abs();
    let corners = [(-1.0, -1.0), (-1.0, 1.0), (1.0, -1.0), (1.0, 1.0)].map(moved);
    let own = ARITHMETIC * (value.abs() + (a.value * b.value).abs());
    Bounded { value, error: corners.into_iter().fold(0.0, f64::max) + own }
}
