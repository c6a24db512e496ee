//! The op on the CPU.

mod baseline;
mod stream;

pub(super) use baseline::BASELINE;
pub(super) use stream::{AVX2, AVX512, PORTABLE};

use super::{INDICES, LOGITS, PROBS, Problem, SoftmaxOutput};
use crate::dispatch::Operands;
use crate::layout::Rows;
use crate::ops::common::order::Entry;
use crate::ops::common::write_index;

/// A problem and its tensors.
struct Tensors {
    problem: Problem,
    logits: Rows,
    probs: Rows,
    indices: Rows,
}

impl Tensors {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let [logits, probs, indices] = [LOGITS, PROBS, INDICES].map(|slot| operands.rows(slot));
        Self { problem: *problem, logits, probs, indices }
    }

    /// # Safety
    ///
    /// The operands must be valid, with this row and this type.
    unsafe fn logits<T>(&self, row: usize) -> &[T] {
        // SAFETY: the caller vouches for the row.
        unsafe { std::slice::from_raw_parts(self.logits.start(row), self.problem.columns) }
    }

    /// Writes a row's outputs. `best` is its k first entries in any order, and `total` the sum of
    /// its weights when the largest is 1.
    ///
    /// # Safety
    ///
    /// The operands must be valid, and no other thread may write this row.
    unsafe fn write(&self, row: usize, best: &mut [Entry], total: f64) {
        let Problem { temperature, output, index_type, .. } = self.problem;
        best.sort_unstable_by(|a, b| b.cmp(a));
        let exponent = |entry: &Entry| (entry.value() - best[0].value()) / temperature;
        let normalizer = match output {
            _ if total.is_nan() => f64::NAN,
            SoftmaxOutput::Probs => total,
            SoftmaxOutput::Logprobs => total.ln(),
            SoftmaxOutput::Renormalized => {
                best.iter().map(|it| f64::from(exponent(it).exp())).sum()
            }
        } as f32;
        let (probs, indices) = (self.probs.start::<f32>(row), self.indices.start(row));
        for (rank, entry) in best.iter().enumerate() {
            let prob = match output {
                SoftmaxOutput::Logprobs => exponent(entry) - normalizer,
                _ => exponent(entry).exp() / normalizer,
            };
            // SAFETY: both outputs have k elements in this row, which is the caller's alone.
            unsafe {
                probs.add(rank).write(prob);
                write_index(indices, index_type, rank, entry.index() as i32);
            }
        }
    }
}
