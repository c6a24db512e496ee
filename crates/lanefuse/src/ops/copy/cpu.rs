//! The ops on the CPU. Memory bounds them, so a task is simply a run of the output's elements.

use std::ops::Range;
use std::slice;

use super::{Call, Problem, Work};
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::bypass::{self, Writer};
use crate::ops::common::cpu::columns::convert;
use crate::ops::common::flat::{self, TASK_ELEMENTS};
use crate::ops::common::rounding::{BATCH, Noise};
use crate::simd::{self, EntryPoint, Float, Job, Simd, with_float};

pub(super) const BASELINE: Variant<Problem> = Variant::cpu_baseline("A plain loop", baseline);

simd::variants! {
    problem: Problem,
    job: Pass,
    launch: launch,
    source: ["cpu.rs", "../common/cpu/bypass.rs"],
    about: "A vector at a time",
}

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    // SAFETY: the caller's promises are passed on, and every processor has one lane.
    unsafe { launch(problem, operands, EntryPoint::scalar()) }
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Pass>) {
    let call = Call::new(problem, operands);
    let (size, len) = (problem.y.dtype().size(), problem.y.len());
    let read = if call.x.is_present() { len * problem.x_type.size() } else { 0 };
    let is_in_place = call.x.is_present() && call.x.address(0) == call.y.address(0);
    let bypasses = !is_in_place && bypass::pays(read + len * size, call.columns * size);
    // SAFETY: the caller vouches for the level and the operands.
    unsafe {
        let noise = Noise { seed: call.seed, step: call.step.get(0) as u64 };
        let pass = Pass { problem: *problem, call, factor: call.factor.get(), noise, bypasses };
        entry.run(&pass, problem.y.len().div_ceil(TASK_ELEMENTS));
    }
}

struct Pass {
    problem: Problem,
    call: Call,
    factor: f32,
    noise: Noise,
    bypasses: bool,
}

/// Each method takes columns of a row that exist, and are its task's alone.
impl Pass {
    /// `E` is any type of the elements' size.
    #[inline(always)]
    unsafe fn write_bits<E: bytemuck::Pod>(
        &self,
        writer: &Writer,
        row: usize,
        columns: Range<usize>,
    ) {
        let Call { x, y, pattern, .. } = &self.call;
        let (from, pattern) =
            (x.start::<E>(row), bytemuck::cast_slice(slice::from_ref(pattern))[0]);
        // SAFETY: the caller vouches for the columns, and a copy is never in place.
        unsafe {
            writer.write::<E>(
                y.start(row),
                columns,
                #[inline(always)]
                |columns, to| match x.is_present() {
                    true => to.copy_from_nonoverlapping(from.add(columns.start), columns.len()),
                    false => (0..columns.len()).for_each(|at| to.add(at).write(pattern)),
                },
            );
        }
    }

    #[inline(always)]
    unsafe fn convert<S: Simd, T: Float, U: Float>(
        &self,
        simd: S,
        writer: &Writer,
        row: usize,
        columns: Range<usize>,
    ) {
        let from = self.call.x.start::<T>(row);
        // SAFETY: the caller vouches for the columns and the types.
        unsafe {
            writer.write::<U>(
                self.call.y.start(row),
                columns,
                #[inline(always)]
                |columns, to| {
                    convert(simd, from.add(columns.start), to, columns.len(), self.factor)
                },
            );
        }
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
        let writer = &Writer::new(self.bypasses);
        for (row, columns) in flat::row_parts(self.call.columns, elements) {
            // SAFETY: the caller's promises are passed on. `T` is only used for floats.
            unsafe {
                match (work, y.dtype().size()) {
                    (Work::RoundStochastically { .. }, _) => self.round::<S, T>(simd, row, columns),
                    (Work::Scale(_) | Work::RoundToNearest, _) => {
                        with_float!(y.dtype(), U => self.convert::<S, T, U>(simd, writer, row, columns))
                    }
                    (_, 1) => self.write_bits::<u8>(writer, row, columns),
                    (_, 2) => self.write_bits::<u16>(writer, row, columns),
                    (_, 4) => self.write_bits::<u32>(writer, row, columns),
                    (_, _) => self.write_bits::<u64>(writer, row, columns),
                }
            }
        }
    }
}
