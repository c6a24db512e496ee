//! Holds y to the reference: each element to its own bound, and with block formats all of them to a
//! share of their energy.

use super::reference::{self, Bounded};
use super::{Problem, Y};
use crate::ops::common::testing::{HostTensor, Judge, Tolerance, compare_values, required, round};

/// Of a larger problem, only some rows and columns of y are computed.
const MOST_PRODUCTS: usize = 1 << 25;
const SAMPLED_PRODUCTS: usize = 1 << 21;
/// The most that the squared errors may be of the squared values, without a GLU and with one.
const ERROR_SHARES: [f64; 2] = [2e-4, 5e-4];
/// Fewer elements say too little about that share.
const LEAST_FOR_A_SHARE: usize = 64;

/// Up to `count` places below `len`, with the first and the last.
fn spread(len: usize, count: usize) -> Vec<usize> {
    let count = count.max(2);
    if count >= len {
        (0..len).collect()
    } else {
        (0..count).map(|at| at * (len - 1) / (count - 1)).collect()
    }
}

pub(super) fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
    let (y_rows, len) = (problem.y.row_count(), problem.rows);
    let per_element = problem.columns * if problem.is_summed { problem.slots_per_token } else { 1 };
    let (rows, columns) = match problem.y.len().saturating_mul(per_element) {
        ..=MOST_PRODUCTS => (spread(y_rows, y_rows), spread(len, len)),
        _ => {
            let rows = spread(y_rows, 13);
            let columns = spread(len, SAMPLED_PRODUCTS / (per_element * rows.len()));
            (rows, columns)
        }
    };
    let expected: Vec<_> =
        rows.iter().flat_map(|&row| reference::y_row(problem, inputs, row, &columns)).collect();
    let most_share = problem
        .storage
        .format()
        .has_blocks()
        .then_some(ERROR_SHARES[usize::from(problem.has_gate || problem.gelu.is_some())]);

    Box::new(move |outputs| {
        let y = required(outputs, Y);
        let got: Vec<_> = rows
            .iter()
            .flat_map(|row| columns.iter().map(move |column| y.value(row * len + column)))
            .collect();
        let (values, dtype): (Vec<_>, _) =
            (expected.iter().map(|it| it.value).collect(), y.layout().dtype());
        compare_values("y", &got, (dtype, columns.len()), &values, |at| Tolerance {
            relative: 0.0,
            absolute: expected[at].error,
        })?;

        let (mut errors, mut energy, mut count) = (0.0, 0.0, 0);
        for (&got, &Bounded { value, .. }) in
            got.iter().zip(&expected).filter(|it| it.0.is_finite())
        {
            // Rounding to y's type is no error.
            errors += if got == round(dtype, value) { 0.0 } else { (got - value).powi(2) };
            (energy, count) = (energy + value * value, count + 1);
        }
        match most_share {
            Some(most) if count >= LEAST_FOR_A_SHARE && errors > most * energy => Err(format!(
                "the squared errors of `y` are {:e} of its energy, over {most:e}",
                errors / energy
            )),
            _ => Ok(()),
        }
    })
}
