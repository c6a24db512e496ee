//! The op on the CPU, which memory bounds. A batch's squares are summed in f32, and once more at
//! another scale if they were out of its range. The sums are carried on in f64, in parts that depend
//! on the size alone.

use std::ptr::with_exposed_provenance_mut as pointer;

use super::{Call, NORM_GUARD, Problem, SCALES_LOG2, in_range, unscaled};
use crate::backend::DeviceInfo;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::flat::TASK_ELEMENTS;
use crate::simd::{self, EntryPoint, Float, Job, Simd, Vector};
use crate::tensor::ScratchSize;

pub(super) const BASELINE: Variant<Problem> =
    Variant::cpu_baseline("A plain loop", baseline).with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Call,
    launch: launch,
    scratch: scratch,
    source: ["cpu.rs"],
    about: "A vector at a time",
}

const MAX_PARTS: usize = 4096;
/// Enough sums side by side that none waits for its last addition.
const SUMS: usize = 4;
/// The squares that each of them takes in a batch.
const DEPTH: usize = 16;

fn parts(problem: &Problem) -> usize {
    problem.len.div_ceil(TASK_ELEMENTS).clamp(1, MAX_PARTS)
}

fn scratch(problem: &Problem, _: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(parts(problem) * size_of::<f64>())
}

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    // SAFETY: the caller's promises are passed on, and every processor has one lane.
    unsafe { launch(problem, operands, EntryPoint::scalar()) }
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Call>) {
    let call = Call::new(problem, operands, parts(problem));
    // SAFETY: the caller vouches for the level, the operands and the scratch.
    unsafe {
        entry.run(&call, parts(problem));
        let own: f64 = operands.scratch.room::<f64>(0, parts(problem)).iter().sum();
        let prior = pointer::<[f32; 3]>(call.prior).as_ref().map_or(0.0, |&sums| unscaled(sums));
        let inv_scale = f64::from(call.inv_scale.get());
        let total = prior + own * inv_scale * inv_scale;
        let norm = total.sqrt() as f32;
        let clip = (f64::from(call.max_norm) / f64::from(norm + NORM_GUARD)).min(1.0);
        let factor = if norm.is_finite() { (inv_scale * clip) as f32 } else { f32::NAN };
        pointer::<f32>(call.norm).write(norm);
        pointer::<f32>(call.factor).write(factor);
        if let Some(sums) = pointer::<[f32; 3]>(call.sum_squares).as_mut() {
            *sums = SCALES_LOG2.map(|power| (total * 2f64.powi(power)) as f32);
        }
    }
}

impl Job for Call {
    fn dtype(&self) -> DType {
        self.grads.x.dtype()
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, part: usize, _thread: usize) {
        let mut total = 0.0;
        // SAFETY: the caller vouches for the gradients and their type.
        for run in unsafe { self.grads.runs::<T>(0, self.grads.part(part, self.parts as usize)) } {
            for batch in run.chunks(SUMS * DEPTH * S::LANES) {
                let plain = squares(simd, batch, 1.0);
                total += match SCALES_LOG2[in_range(plain)] {
                    0 => f64::from(plain),
                    power => {
                        f64::from(squares(simd, batch, 2f32.powi(power / 2))) * 2f64.powi(-power)
                    }
                };
            }
        }
        // SAFETY: the scratch has a place for each part.
        unsafe { pointer::<f64>(self.partials).add(part).write(total) };
    }
}

/// The sum of the squares of `scale` times the values.
#[inline(always)]
fn squares<S: Simd, T: Float>(simd: S, values: &[T], scale: f32) -> f32 {
    let (mut sums, scale) = ([simd.splat(0.0); SUMS], simd.splat(scale));
    for values in values.chunks(SUMS * S::LANES) {
        for (sum, vector) in sums.iter_mut().zip(simd.read_padded::<T, SUMS>(values, T::zeroed())) {
            *sum = (vector * scale).mul_add(vector * scale, *sum);
        }
    }
    ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum()
}
