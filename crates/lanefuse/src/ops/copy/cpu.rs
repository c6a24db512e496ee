//! The ops on the CPU. Memory bounds them, so a task is simply a run of the output's elements.

use std::ops::Range;
use std::slice;

use super::{Call, Problem, Work};
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::runs::{for_each_vector, load, store};
use crate::ops::common::flat::{self, TASK_ELEMENTS};
use crate::ops::common::rounding::{BATCH, Noise};
use crate::simd::{self, EntryPoint, Float, Job, Simd, with_float};

pub(super) const BASELINE: Variant<Problem> = Variant::cpu_baseline("A plain loop", baseline);

simd::variants! {
    problem: Problem,
    job: Pass,
    launch: launch,
    source: ["cpu.rs"],
    about: "A vector at a time",
}

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    // SAFETY: the caller's promises are passed on, and every processor has one lane.
    unsafe { launch(problem, operands, EntryPoint::scalar()) }
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Pass>) {
    let call = Call::new(problem, operands);
    // SAFETY: the caller vouches for the level and the operands.
    unsafe {
        let noise = Noise { seed: call.seed, step: call.step.get(0) as u64 };
        let pass = Pass { problem: *problem, call, factor: call.factor.get(), noise };
        entry.run(&pass, problem.y.len().div_ceil(TASK_ELEMENTS));
    }
}

struct Pass {
    problem: Problem,
    call: Call,
    factor: f32,
    noise: Noise,
}

/// Each method takes columns of a row that exist, and are its task's alone.
impl Pass {
    /// `E` is any type of the elements' size.
    #[inline(always)]
    unsafe fn write_bits<E: bytemuck::Pod>(&self, row: usize, columns: Range<usize>) {
        let Call { x, y, pattern, .. } = &self.call;
        // SAFETY: the caller vouches for the columns, and a copy is never in place.
        unsafe {
            let to = slice::from_raw_parts_mut(y.start::<E>(row).add(columns.start), columns.len());
            if x.is_present() {
                to.copy_from_slice(slice::from_raw_parts(
                    x.start::<E>(row).add(columns.start),
                    to.len(),
                ));
            } else {
                to.fill(bytemuck::cast_slice(slice::from_ref(pattern))[0]);
            }
        }
    }

    #[inline(always)]
    unsafe fn convert<S: Simd, T: Float, U: Float>(
        &self,
        simd: S,
        row: usize,
        columns: Range<usize>,
    ) {
        let (x, y) = (self.call.x.address(row), self.call.y.address(row));
        let factor = simd.splat(self.factor);
        for_each_vector::<S>(
            columns,
            #[inline(always)]
            // SAFETY: the caller vouches for the columns and the types.
            |at, len| unsafe {
                store::<S, U>(simd, y, at, len, load::<S, T>(simd, x, at, len) * factor)
            },
        );
    }

    #[inline(always)]
    unsafe fn round<S: Simd, T: Float>(&self, simd: S, row: usize, columns: Range<usize>) {
        let (call, mut widened) = (&self.call, [0f32; BATCH]);
        for start in columns.clone().step_by(BATCH) {
            let len = BATCH.min(columns.end - start);
            // SAFETY: the caller vouches for the columns and the type, and a copy is never in place.
            let (values, codes) = unsafe {
                let values = slice::from_raw_parts(call.x.start::<T>(row).add(start), len);
                (values, slice::from_raw_parts_mut(call.y.start::<u16>(row).add(start), len))
            };
            simd.for_each(
                values,
                T::NAN,
                #[inline(always)]
                |at, vector| simd.write(&mut widened[at..], vector),
            );
            let index = call.offset + (row * call.columns + start) as u64;
            self.noise.round(self.problem.y.dtype(), index, &widened[..len], codes);
        }
    }
}

impl Job for Pass {
    fn dtype(&self) -> DType {
        self.problem.x_type
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, _thread: usize) {
        let Problem { y, work, .. } = &self.problem;
        let elements = task * TASK_ELEMENTS..y.len().min((task + 1) * TASK_ELEMENTS);
        for (row, columns) in flat::row_parts(self.call.columns, elements) {
            // SAFETY: the caller's promises are passed on. `T` is only used for floats.
            unsafe {
                match (work, y.dtype().size()) {
                    (Work::RoundStochastically { .. }, _) => self.round::<S, T>(simd, row, columns),
                    (Work::Scale(_) | Work::RoundToNearest, _) => {
                        with_float!(y.dtype(), U => self.convert::<S, T, U>(simd, row, columns))
                    }
                    (_, 1) => self.write_bits::<u8>(row, columns),
                    (_, 2) => self.write_bits::<u16>(row, columns),
                    (_, 4) => self.write_bits::<u32>(row, columns),
                    (_, _) => self.write_bits::<u64>(row, columns),
                }
            }
        }
    }
}
