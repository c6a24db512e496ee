//! The op's definition, in plain f64.

use super::Problem;
use crate::ops::common::testing::HostTensor;

/// For each element of the output, the sum of its terms and that of their magnitudes.
pub(super) fn sums(problem: &Problem, x: &HostTensor) -> Vec<[f64; 2]> {
    let shape = x.layout().shape();
    let [outer, terms, inner] =
        [0..problem.start, problem.start..problem.end, problem.end..shape.len()]
            .map(|axes| shape[axes].iter().product::<usize>());
    let mut sums = vec![[0.0; 2]; outer * inner];
    for row in 0..outer * terms {
        for (column, [sum, size]) in sums[row / terms * inner..][..inner].iter_mut().enumerate() {
            let term = x.value(row * inner + column);
            *sum += term;
            *size += term.abs();
        }
    }
    sums
}
