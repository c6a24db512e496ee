//! One scalar pass to select and another to sum.

use super::{Problem, Tensors};
use crate::backend::cpu::pool;
use crate::dispatch::{Operands, Variant};
use crate::ops::common::order::{Entry, select_plainly};
use crate::simd::{Float, with_float};
use crate::tensor::ScratchSize;

pub(crate) const BASELINE: Variant<Problem> =
    Variant::cpu_baseline("Scalar passes over each row", baseline).with_scratch(
        |problem, device| ScratchSize::bytes(device.units * 2 * problem.k * size_of::<Entry>()),
    );

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    // SAFETY: the caller's promises are passed on, with the logits' own type.
    unsafe { with_float!(problem.dtype, T => scalar_rows::<T>(problem, operands)) }
}

unsafe fn scalar_rows<T: Float>(problem: &Problem, operands: &Operands) {
    let Problem { k, temperature, .. } = *problem;
    let tensors = Tensors::new(problem, operands);
    pool::for_each(problem.rows, &|row, thread| {
        // SAFETY: the row is in the validated operands, and each thread has its own scratch.
        let (logits, room) =
            unsafe { (tensors.logits::<T>(row), operands.scratch.room(thread, 2 * k)) };
        let best = select_plainly(logits.iter().map(|&logit| logit.into()), 0, k, room);
        let peak = best.iter().max().expect("k is at least 1").value();
        let weight = |&logit: &T| f64::from(((logit.into() - peak) / temperature).exp());
        // SAFETY: no other task has this row.
        unsafe { tensors.write(row, best, logits.iter().map(weight).sum()) };
    });
}
