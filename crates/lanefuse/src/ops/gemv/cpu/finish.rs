//! From sums to y.

use std::ops::Range;

use super::Work;
use crate::ops::common::floats::Floats;
use crate::simd::{Simd, Vector};

impl Work<'_> {
    /// Writes some columns of a row of y. `sums_of(slot)` gives where a slot's sums for the first of
    /// them are: the weight's, and the gate's.
    ///
    /// # Safety
    ///
    /// Those columns must be the caller's alone, and the sums of slots with an expert be readable.
    #[inline(always)]
    pub(super) unsafe fn finish<S: Simd>(
        &self,
        simd: S,
        row: usize,
        columns: Range<usize>,
        sums_of: impl Fn(usize) -> [*const f32; 2],
    ) {
        let (problem, call, end) = (self.problem, &self.call, columns.end);
        let terms = if problem.is_summed { problem.slots_per_token } else { 1 };
        let y = call.y.row(row).expect("there is a y");
        for column in columns.clone().step_by(S::LANES) {
            let mut total = simd.splat(0.0);
            // SAFETY: the tensors were validated for these rows and columns, and the caller vouches
            // for the sums and for y.
            unsafe {
                for slot in row * terms..(row + 1) * terms {
                    let expert = self.expert_of(slot);
                    if expert == problem.experts {
                        continue;
                    }
                    let [up, gate] =
                        sums_of(slot).map(|sums| sums.wrapping_add(column - columns.start));
                    let mut value =
                        plus(simd, load(simd, up, end - column), &call.bias, expert, column..end);
                    if problem.has_gate {
                        let gate = plus(
                            simd,
                            load(simd, gate, end - column),
                            &call.gate_bias,
                            expert,
                            column..end,
                        );
                        value = problem.gating.apply(simd, gate, value);
                    } else if let Some(gelu) = problem.gelu {
                        value = gelu.apply(simd, value);
                    }
                    total = value.mul_add(simd.splat(call.expert_weights.number(slot, 1.0)), total);
                }
                let total =
                    plus(simd, total * simd.splat(problem.scale), &call.residual, row, column..end);
                y.store(simd, column, end, total);
            }
        }
    }
}

#[inline(always)]
unsafe fn load<S: Simd>(simd: S, from: *const f32, len: usize) -> S::Vector {
    // SAFETY: the caller vouches for `len` sums.
    unsafe { if len < S::LANES { simd.load_part(from, len, 0.0) } else { simd.load(from) } }
}

/// Adds the first of these columns of an optional tensor's row.
#[inline(always)]
unsafe fn plus<S: Simd>(
    simd: S,
    values: S::Vector,
    term: &Floats,
    row: usize,
    columns: Range<usize>,
) -> S::Vector {
    match term.row(row) {
        // SAFETY: the caller vouches for the row and the columns.
        Some(term) => values + unsafe { term.load(simd, columns.start, columns.end) },
        None => values,
    }
}
