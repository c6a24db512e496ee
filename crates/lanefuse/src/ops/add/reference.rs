//! The op's definition, in plain f64.

use crate::ops::common::testing::{HostTensor, Tolerance};

/// One element of the sum, and its tolerance.
pub(super) fn add(a: f64, b: f64, alpha: f64) -> (f64, Tolerance) {
    // A processor without fused multiply-add rounds the product too. The plain sum is exact.
    let product_error = (alpha * b).abs() * f64::from(f32::EPSILON) + f64::from(f32::from_bits(1));
    let absolute = if alpha.abs() == 1.0 { 0.0 } else { product_error };
    (a + alpha * b, Tolerance { relative: 0.0, absolute })
}

/// A term's values, repeated to fill `shape`.
pub(super) fn broadcast(term: &HostTensor, shape: &[usize]) -> Vec<f64> {
    let values = term.values();
    let value_at = |mut place: usize| {
        let (mut own_place, mut own_stride) = (0, 1);
        for (&size, &own_size) in shape.iter().rev().zip(term.layout().shape().iter().rev()) {
            own_place += place % size % own_size * own_stride;
            own_stride *= own_size;
            place /= size;
        }
        values[own_place]
    };
    (0..shape.iter().product()).map(value_at).collect()
}
