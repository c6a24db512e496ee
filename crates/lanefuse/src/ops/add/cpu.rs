//! The op on the CPU.

use half::{bf16, f16};

use super::{Problem, Walk};
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;

pub(super) const BASELINE: Variant<Problem> = Variant::cpu_baseline("A plain loop", baseline);

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    let walk = Walk::new(problem, operands);
    // SAFETY: the caller's promises are passed on, with the tensors' own type.
    unsafe {
        match problem.sum.dtype() {
            DType::F16 => scalar_rows(&walk, problem.alpha, f16::from_f32),
            DType::BF16 => scalar_rows(&walk, problem.alpha, bf16::from_f32),
            _ => scalar_rows(&walk, problem.alpha, |sum| sum),
        }
    }
}

unsafe fn scalar_rows<T: Copy + Into<f32>>(walk: &Walk, alpha: f32, round: impl Fn(f32) -> T) {
    for row in 0..walk.rows {
        let [a, b, out] = [walk.a, walk.b, walk.out].map(|rows| rows.start::<T>(row));
        for column in 0..walk.columns {
            // SAFETY: the walk stays within the validated operands.
            unsafe {
                let (a, b) = (*a.add(column * walk.a_step), *b.add(column * walk.b_step));
                out.add(column).write(round(a.into() + alpha * b.into()));
            }
        }
    }
}
