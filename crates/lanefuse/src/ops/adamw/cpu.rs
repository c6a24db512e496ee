//! The op on the CPU: one pass, which memory bounds. Each operation is rounded alone and in the order
//! of `kernel.cuh`, so that all levels and all GPUs agree to the bit.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::slice;

use half::{bf16, f16};

use super::{Call, Problem, Segments, Update};
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::runs::{for_each_vector, load, store};
use crate::ops::common::rounding::{BATCH, Noise};
use crate::simd::{self, EntryPoint, Float, Job, Simd, Vector};

pub(super) const BASELINE: Variant<Problem> = Variant::cpu_baseline("A plain loop", baseline);

simd::variants! {
    problem: Problem,
    job: Step,
    launch: launch,
    source: ["cpu.rs"],
    about: "A vector at a time",
}

const TASK_ELEMENTS: usize = 64 * BATCH;

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    // SAFETY: the caller's promises are passed on, and every processor has one lane.
    unsafe { launch(problem, operands, EntryPoint::scalar()) }
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Step>) {
    let call = Call::new(problem, operands);
    // SAFETY: the caller vouches for the level and the operands.
    unsafe {
        let (taken, lr, grad_scale) = (call.step.get(0), call.lr.get(), call.grad_scale.get());
        if !(grad_scale.is_finite() && call.grad_norm.get().is_finite()) {
            return skip(&call, taken);
        }
        let number = taken.clamp(0, call.last_step - 1) + 1;
        call.new_step.set(number);
        let [first, second] = call.betas.map(|beta| bias_correction(beta, number as u64));
        let step = Step {
            call,
            grad_type: problem.grad_type,
            working_type: problem.working_type.filter(|_| call.working.new != 0),
            noise: Noise { seed: call.seed, step: number as u64 },
            lr,
            grad_scale,
            rate: lr / first,
            root_scale: 1.0 / second.sqrt(),
        };
        entry.run(&step, call.len.div_ceil(TASK_ELEMENTS));
    }
}

/// Gives each output that is not in place its input's value.
unsafe fn skip(call: &Call, taken: i64) {
    // SAFETY: the caller vouches for the tensors, which are the same or apart.
    unsafe {
        call.new_step.set(taken);
        let all = [(call.params, 4), (call.m, 4), (call.v, 4), (call.working, 2)];
        for (Update { old, new }, size) in all {
            if new != 0 && new != old {
                pointer::<u8>(new).copy_from_nonoverlapping(pointer(old), call.len * size);
            }
        }
    }
}

/// `1 - beta^step`, by squaring. It keeps only such differences, so nothing cancels.
fn bias_correction(beta: f32, step: u64) -> f32 {
    let of_sum = |a: f32, b: f32| a + b * (1.0 - a);
    (0..=step.ilog2()).rev().fold(0.0, |so_far, bit| {
        let doubled = of_sum(so_far, so_far);
        if step >> bit & 1 == 1 { of_sum(doubled, 1.0 - beta) } else { doubled }
    })
}

impl Segments {
    /// The decay of element `index`, and for how many elements it holds from there on: one or more.
    #[inline(always)]
    unsafe fn find(&self, index: i64) -> (f32, usize) {
        let (mut candidates, mut end) = (0..self.count as usize, i64::MAX);
        let mut decay = self.other_decay;
        while !candidates.is_empty() {
            let middle = candidates.start.midpoint(candidates.end);
            // SAFETY: the caller vouches for the table, and `middle` is below its count.
            unsafe {
                if self.ends.get(middle) > index {
                    (candidates.end, end) = (middle, self.ends.get(middle));
                    decay = pointer::<f32>(self.decays).add(middle).read();
                } else {
                    candidates.start = middle + 1;
                }
            }
        }
        (decay, (end - index) as usize)
    }
}

struct Step {
    call: Call,
    grad_type: DType,
    working_type: Option<DType>,
    noise: Noise,
    lr: f32,
    grad_scale: f32,
    /// The learning rate over the first bias correction.
    rate: f32,
    /// One over the root of the second.
    root_scale: f32,
}

impl Step {
    /// Updates elements that have one decay.
    #[inline(always)]
    unsafe fn update<S: Simd, T: Float>(&self, simd: S, elements: Range<usize>, decay: f32) {
        let Call { grads, params, m, v, betas: [beta1, beta2], eps, .. } = self.call;
        let [beta1, beta2, fresh1, fresh2] = [
            simd.splat(beta1),
            simd.splat(beta2),
            simd.splat(1.0 - beta1),
            simd.splat(1.0 - beta2),
        ];
        let (kept, eps) = (simd.splat(1.0 - self.lr * decay), simd.splat(eps));
        let (rate, root_scale) = (simd.splat(self.rate), simd.splat(self.root_scale));
        let grad_scale = simd.splat(self.grad_scale);
        for_each_vector::<S>(
            elements,
            #[inline(always)]
            // SAFETY: the caller vouches for the elements, which are its task's alone.
            |at, len| unsafe {
                let grad = load::<S, T>(simd, grads, at, len) * grad_scale;
                let new_m = beta1 * load::<S, f32>(simd, m.old, at, len) + fresh1 * grad;
                let new_v = beta2 * load::<S, f32>(simd, v.old, at, len) + fresh2 * grad * grad;
                let change = rate * (new_m / (new_v.sqrt() * root_scale + eps));
                let param = load::<S, f32>(simd, params.old, at, len) * kept - change;
                store::<S, f32>(simd, m.new, at, len, new_m);
                store::<S, f32>(simd, v.new, at, len, new_v);
                store::<S, f32>(simd, params.new, at, len, param);
            },
        );
    }

    /// Rounds a batch of new weights, which are still in the cache, into the working copy.
    #[inline(always)]
    unsafe fn copy<S: Simd, W: Float>(&self, simd: S, batch: Range<usize>) {
        let Call { params, working, offset, .. } = self.call;
        // SAFETY: the caller vouches for the elements, which are its task's alone.
        unsafe {
            if self.call.is_stochastic == 0 {
                return for_each_vector::<S>(
                    batch,
                    #[inline(always)]
                    |at, len| {
                        let param = load::<S, f32>(simd, params.new, at, len);
                        store::<S, W>(simd, working.new, at, len, param);
                    },
                );
            }
            let (start, len) = (batch.start, batch.len());
            let values = slice::from_raw_parts(pointer::<f32>(params.new).add(start), len);
            let codes = slice::from_raw_parts_mut(pointer::<u16>(working.new).add(start), len);
            self.noise.round(W::DTYPE, offset + start as u64, values, codes);
        }
    }
}

impl Job for Step {
    fn dtype(&self) -> DType {
        self.grad_type
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, _thread: usize) {
        let Call { segments, offset, len, .. } = self.call;
        let (mut decay, mut left) = (0.0, 0);
        for start in (task * TASK_ELEMENTS..len.min((task + 1) * TASK_ELEMENTS)).step_by(BATCH) {
            let (mut at, end) = (start, len.min(start + BATCH));
            // SAFETY: the caller's promises are passed on, with elements of the task.
            unsafe {
                while at < end {
                    if left == 0 {
                        (decay, left) = segments.find((offset + at as u64) as i64);
                    }
                    let run = left.min(end - at);
                    self.update::<S, T>(simd, at..at + run, decay);
                    (at, left) = (at + run, left - run);
                }
                match self.working_type {
                    None => {}
                    Some(DType::F16) => self.copy::<S, f16>(simd, start..end),
                    Some(_) => self.copy::<S, bf16>(simd, start..end),
                }
            }
        }
    }
}
