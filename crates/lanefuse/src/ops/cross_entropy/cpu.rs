//! The op on the CPU. A task is a batch of rows. One pass over a row finds its softmax's denominator,
//! and a second, from the cache, writes the gradient.

use std::f32::consts::LOG2_E;

use super::{Problem, Tensors};
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::TASK_COLUMNS;
use crate::ops::common::cpu::columns::Columns;
use crate::ops::common::cpu::mass::Mass;
use crate::simd::{self, EntryPoint, Float, Job, Simd};

pub(super) const BASELINE: Variant<Problem> =
    // SAFETY: only the dispatcher calls a kernel, and every processor has one lane.
    Variant::cpu_baseline("Scalar arithmetic", |problem, operands| unsafe {
            launch(problem, operands, EntryPoint::scalar());
        });

simd::variants! {
    problem: Problem,
    job: Batches,
    launch: launch,
    source: ["cpu.rs", "../common/cpu/mass.rs"],
    about: "Vectors, with each row read from memory once",
}

/// How many vectors are weighed side by side.
const ABREAST: usize = 4;

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Batches>) {
    let batch = (TASK_COLUMNS / problem.columns).max(1);
    let job = Batches { problem: *problem, tensors: Tensors::new(operands), batch };
    // SAFETY: the caller vouches for the level and the operands.
    unsafe { entry.run(&job, problem.rows.div_ceil(batch)) }
}

struct Batches {
    problem: Problem,
    tensors: Tensors,
    /// The rows in a task.
    batch: usize,
}

impl Job for Batches {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, _thread: usize) {
        for row in task * self.batch..self.problem.rows.min((task + 1) * self.batch) {
            // SAFETY: the caller's promises are passed on, with one of the task's own rows.
            unsafe { self.tensors.loss.start::<f32>(row).write(self.row::<S, T>(simd, row)) }
        }
    }
}

/// For each method, `row` must be the calling task's own, and `T` the problem's type.
impl Batches {
    /// Writes the gradient, and returns the loss.
    #[inline(always)]
    unsafe fn row<S: Simd, T: Float>(&self, simd: S, row: usize) -> f32 {
        let Self { problem: Problem { classes, columns, .. }, ref tensors, .. } = *self;
        // SAFETY: these are the validated operands' rows, and the target is held to the classes. The
        // slice is not used once the gradient, which may replace it, is being written.
        unsafe {
            let target = tensors.targets.integer(row, 0);
            let is_ignored = target == self.problem.ignore_index;
            if is_ignored || !(0..classes as i64).contains(&target) {
                let value = if is_ignored { 0.0 } else { f32::NAN };
                self.fill::<T>(row, 0..classes, value);
                self.fill::<T>(row, classes..columns, 0.0);
                return value;
            }

            let logits = tensors.logits.start::<T>(row);
            let values = std::slice::from_raw_parts(logits, classes);
            let mass = Mass::of(simd, values, LOG2_E, |_| ());
            let below_peak = f64::from(mass.peak()) - f64::from(values[target as usize].into());
            let loss = below_peak + mass.total().ln();
            if tensors.grad_logits.is_present() {
                let scale = self.problem.grad_scale * tensors.grad_scales.number(row, 1.0);
                let gradient = tensors.grad_logits.start::<T>(row);
                let factor = scale / mass.total() as f32;
                write_weights(simd, logits, gradient, classes, mass.peak(), factor);
                gradient.add(target as usize).write(T::from_f32((-loss).exp_m1() as f32 * scale));
                self.fill::<T>(row, classes..columns, 0.0);
            }
            loss as f32
        }
    }

    /// `columns` must be within the row.
    #[inline(always)]
    unsafe fn fill<T: Float>(&self, row: usize, columns: std::ops::Range<usize>, value: f32) {
        let gradient = &self.tensors.grad_logits;
        if gradient.is_present() {
            // SAFETY: the caller vouches for the row.
            let row = unsafe { std::slice::from_raw_parts_mut(gradient.start(row), columns.end) };
            row[columns].fill(T::from_f32(value));
        }
    }
}

/// Writes `factor * e^(logit - peak)`. Both rows, which may be one, must have `len` elements.
#[inline(always)]
unsafe fn write_weights<S: Simd, T: Float>(
    simd: S,
    logits: *const T,
    to: *mut T,
    len: usize,
    peak: f32,
    factor: f32,
) {
    let (peak, factor, log2_e) = (simd.splat(peak), simd.splat(factor), simd.splat(LOG2_E));
    let whole = len - len % (ABREAST * S::LANES);
    // SAFETY: the caller vouches for the rows, and each vector is read before it is written.
    unsafe {
        for start in (0..whole).step_by(ABREAST * S::LANES) {
            let mut exponents = [peak; ABREAST];
            for (at, exponent) in exponents.iter_mut().enumerate() {
                *exponent = (simd.load(logits.add(start + at * S::LANES)) - peak) * log2_e;
            }
            for (at, &weights) in simd::exp2(simd, exponents).iter().enumerate() {
                simd.store(to.add(start + at * S::LANES), weights * factor);
            }
        }
        Columns::for_each(
            simd,
            len - whole,
            #[inline(always)]
            |at| {
                let [weights] = simd::exp2(simd, [(at.load(logits.add(whole)) - peak) * log2_e]);
                at.store(to.add(whole), weights * factor);
            },
        );
    }
}
