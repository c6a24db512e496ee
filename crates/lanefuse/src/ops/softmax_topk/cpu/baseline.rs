//! One scalar pass to select and another to sum.

use super::{Problem, Tensors};
use crate::backend::cpu::pool;
use crate::dispatch::{Operands, Variant};
use crate::ops::common::order::{Entry, keep_best};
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
        let room = operands.scratch.at(thread * 2 * k * size_of::<Entry>());
        // SAFETY: the row is in the validated operands, and each thread has its own scratch.
        let (logits, room) =
            unsafe { (tensors.logits::<T>(row), std::slice::from_raw_parts_mut(room, 2 * k)) };
        let best = select(logits, k, room);
        let peak = best.iter().max().expect("k is at least 1").value();
        let weight = |&logit: &T| f64::from(((logit.into() - peak) / temperature).exp());
        // SAFETY: no other task has this row.
        unsafe { tensors.write(row, best, logits.iter().map(weight).sum()) };
    });
}

/// The `k` first entries, in no particular order.
fn select<'a, T: Float>(logits: &[T], k: usize, room: &'a mut [Entry]) -> &'a mut [Entry] {
    let (mut count, mut floor) = (0, Entry::ABSENT);
    for (column, &logit) in logits.iter().enumerate() {
        let entry = Entry::new(logit.into(), column as u32);
        if entry > floor {
            room[count] = entry;
            count += 1;
            if count == room.len() {
                floor = keep_best(room, k)[k - 1];
                count = k;
            }
        }
    }
    keep_best(&mut room[..count], k)
}
