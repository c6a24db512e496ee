//! The op's definition, written plainly.

use std::ops::Range;

use super::{Problem, TopKOrder};
use crate::ops::common::testing::ranking;

/// The columns in which a row selects, given its start and end.
pub(super) fn window(problem: &Problem, start: f64, end: f64) -> Range<usize> {
    let [start, end] = [start, end].map(|it| it.clamp(0.0, problem.columns as f64) as usize);
    start..end.max(start)
}

/// The end that its sequence's length stands for in a row.
pub(super) fn end_of(problem: &Problem, row: usize, seq_len: f64) -> f64 {
    seq_len - problem.next_n as f64 + (row % problem.next_n) as f64 + 1.0
}

/// One row's `indices` and `values`. For [`TopKOrder::Any`] they are by ascending index.
pub(super) fn topk_per_row(
    problem: &Problem,
    scores: &[f64],
    window: Range<usize>,
) -> Vec<(f64, f64)> {
    let mut chosen = ranking(&scores[window.clone()]);
    chosen.truncate(problem.k);
    if problem.order != TopKOrder::Value {
        chosen.sort_unstable();
    }
    let origin = if problem.is_relative { 0 } else { window.start };
    let found = chosen.into_iter().map(|at| ((origin + at) as f64, scores[window.start + at]));
    found.chain(std::iter::repeat((-1.0, f64::NEG_INFINITY))).take(problem.k).collect()
}
