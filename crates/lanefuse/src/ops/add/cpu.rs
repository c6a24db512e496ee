//! The op on the CPU. Memory bounds it, so a task is simply a run of the output's elements.

use std::ops::Range;

use super::{A, B, OUT, Problem, Walk};
use crate::backend::cpu::pool;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::bypass::{self, Writer};
use crate::simd::{self, EntryPoint, Float, Job, MAX_LANES, Simd, Vector, with_float};

pub(super) const BASELINE: Variant<Problem> = Variant::cpu_baseline("A plain loop", baseline);

simd::variants! {
    problem: Problem,
    job: Sum,
    launch: launch,
    source: ["cpu.rs", "../common/cpu/bypass.rs"],
    about: "A vector at a time",
}

/// The elements whose work pays for handing a task to another thread.
const TASK_ELEMENTS: usize = 65_536;

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    let sum = Sum::new(problem, operands);
    // SAFETY: the caller's promises are passed on, with the tensors' own type.
    pool::for_each(sum.tasks(), &|task, _| unsafe {
        with_float!(sum.dtype, T => sum.run_scalar::<T>(task));
    });
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Sum>) {
    let sum = Sum::new(problem, operands);
    // SAFETY: the caller vouches for the level and the operands.
    unsafe { entry.run(&sum, sum.tasks()) }
}

struct Sum {
    walk: Walk,
    dtype: DType,
    alpha: f32,
    bypasses: bool,
}

impl Sum {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let (walk, dtype) = (Walk::new(problem, operands), problem.sum.dtype());
        let is_in_place = [&walk.a, &walk.b].iter().any(|it| it.address(0) == walk.out.address(0));
        let tensors = [A, B, OUT].into_iter().filter_map(|slot| operands.get(slot));
        let moved =
            tensors.map(|(_, layout)| layout.span_bytes().min(layout.len() * dtype.size())).sum();
        let bypasses = !is_in_place && bypass::pays(moved, walk.columns * dtype.size());
        Self { walk, dtype, alpha: problem.alpha, bypasses }
    }

    fn tasks(&self) -> usize {
        (self.walk.rows * self.walk.columns).div_ceil(TASK_ELEMENTS)
    }

    /// Each row that a task touches, with its columns there.
    #[inline(always)]
    fn pieces(&self, task: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let Walk { rows, columns, .. } = self.walk;
        let start = task * TASK_ELEMENTS;
        let end = (start + TASK_ELEMENTS).min(rows * columns);
        (start / columns..end.div_ceil(columns)).map(move |row| {
            (row, start.saturating_sub(row * columns)..columns.min(end - row * columns))
        })
    }

    /// Where a row of `a`, `b` and `out` starts. They are not slices, since `out` may be either term.
    #[inline(always)]
    fn starts<T>(&self, row: usize) -> (*const T, *const T, *mut T) {
        (self.walk.a.start(row), self.walk.b.start(row), self.walk.out.start(row))
    }

    unsafe fn run_scalar<T: Float>(&self, task: usize) {
        // SAFETY: the caller's promises are passed on, with the task's own pieces.
        self.pieces(task).for_each(|(row, columns)| unsafe { self.add_plainly::<T>(row, columns) });
    }

    #[inline(always)]
    unsafe fn add_plainly<T: Float>(&self, row: usize, columns: Range<usize>) {
        let Self { walk: Walk { a_step, b_step, .. }, alpha, .. } = *self;
        let (a, b, out) = self.starts::<T>(row);
        for column in columns {
            // SAFETY: the walk stays within the validated operands.
            unsafe {
                let (a, b) = (*a.add(column * a_step), *b.add(column * b_step));
                out.add(column).write(T::from_f32(a.into() + alpha * b.into()));
            }
        }
    }

    /// A term that `MOVES` has a value for each column, and any other has one for the row.
    #[inline(always)]
    unsafe fn run_vectors<S: Simd, T: Float, const A_MOVES: bool, const B_MOVES: bool>(
        &self,
        simd: S,
        task: usize,
    ) {
        let (alpha, writer) = (simd.splat(self.alpha), Writer::new(self.bypasses));
        for (row, columns) in self.pieces(task) {
            let (a, b, out) = self.starts::<T>(row);
            // SAFETY: the walk stays within the validated operands, and each access in the piece.
            unsafe {
                // Only the widest level has masks for every type.
                if columns.len() < S::LANES && S::LANES < MAX_LANES {
                    self.add_plainly::<T>(row, columns);
                    continue;
                }
                let (a, b) =
                    (Term::<S, T, A_MOVES>::new(simd, a), Term::<S, T, B_MOVES>::new(simd, b));
                writer.write(
                    out,
                    columns,
                    #[inline(always)]
                    |Range { start, end }, to| {
                        if end - start < S::LANES {
                            let sums =
                                b.load_part(start..end).mul_add(alpha, a.load_part(start..end));
                            return simd.store_part(to, end - start, sums);
                        }
                        // The last vector may overlap the one before, so it is read before that is written.
                        let last = end - S::LANES;
                        let last_sums = b.load(last).mul_add(alpha, a.load(last));
                        for column in (start..last).step_by(S::LANES) {
                            simd.store(
                                to.add(column - start),
                                b.load(column).mul_add(alpha, a.load(column)),
                            );
                        }
                        simd.store(to.add(last - start), last_sums);
                    },
                );
            }
        }
    }
}

impl Job for Sum {
    fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, _thread: usize) {
        // SAFETY: the caller's promises are passed on, with each term's own step.
        unsafe {
            match (self.walk.a_step, self.walk.b_step) {
                (1, 1) => self.run_vectors::<S, T, true, true>(simd, task),
                (1, 0) => self.run_vectors::<S, T, true, false>(simd, task),
                (0, 1) => self.run_vectors::<S, T, false, true>(simd, task),
                _ => self.run_scalar::<T>(task),
            }
        }
    }
}

/// A row of `a` or `b`. The columns given to its methods must be the row's.
struct Term<S: Simd, T, const MOVES: bool> {
    simd: S,
    start: *const T,
    /// The row's one value, unless it moves.
    repeated: S::Vector,
}

impl<S: Simd, T: Float, const MOVES: bool> Term<S, T, MOVES> {
    #[inline(always)]
    unsafe fn new(simd: S, start: *const T) -> Self {
        // SAFETY: a row is never empty, and no task writes to a term that is broadcast.
        let value = if MOVES { 0.0 } else { unsafe { *start }.into() };
        Self { simd, start, repeated: simd.splat(value) }
    }

    #[inline(always)]
    unsafe fn load(&self, column: usize) -> S::Vector {
        // SAFETY: the caller vouches for a vector of columns.
        if MOVES { unsafe { self.simd.load(self.start.add(column)) } } else { self.repeated }
    }

    #[inline(always)]
    unsafe fn load_part(&self, columns: Range<usize>) -> S::Vector {
        if !MOVES {
            return self.repeated;
        }
        // SAFETY: the caller vouches for the columns.
        unsafe { self.simd.load_part(self.start.add(columns.start), columns.len(), T::zeroed()) }
    }
}
