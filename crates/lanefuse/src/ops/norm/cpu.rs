//! The ops on the CPU. A task is a batch of rows, and each row stays in the cache from pass to pass.

use std::ptr::with_exposed_provenance;

use super::{Parameter, Problem, Tensors};
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::TASK_COLUMNS;
use crate::ops::common::cpu::columns::Columns;
use crate::simd::{self, EntryPoint, Float, Job, Simd, Vector};

pub(super) const BASELINE: Variant<Problem> =
    // SAFETY: only the dispatcher calls a kernel, and every processor has one lane.
    Variant::cpu_baseline("Scalar arithmetic", |problem, operands| unsafe {
            launch(problem, operands, EntryPoint::scalar());
        });

simd::variants! {
    problem: Problem,
    job: Batches,
    launch: launch,
    source: ["cpu.rs"],
    about: "Vectors, with each row read from memory once",
}

/// How many vectors are summed side by side.
const ABREAST: usize = 4;
/// How many terms each lane sums in f32 before the sum moves to f64.
const STRETCH: usize = 32;

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Batches>) {
    let batch = (TASK_COLUMNS / problem.columns).max(1);
    let job = Batches { problem: *problem, tensors: Tensors::new(problem, operands), batch };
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
            unsafe { self.normalize::<S, T>(simd, row, self.add_residual(simd, row)) }
        }
    }
}

/// For each method, `row` must be the calling task's own, and `T` the problem's type.
impl Batches {
    /// Returns what is to be normalised. A sum waits for that in `y`, which also rounds it.
    #[inline(always)]
    unsafe fn add_residual<S: Simd, T: Float>(&self, simd: S, row: usize) -> *const T {
        let Tensors { x, residual, y, sum, .. } = &self.tensors;
        if !self.problem.has_residual {
            return x.start(row);
        }
        let (x, residual, y) = (x.start::<T>(row), residual.start::<T>(row), y.start::<T>(row));
        let sum = sum.is_present().then(|| sum.start::<T>(row));
        Columns::for_each(
            simd,
            self.problem.columns,
            #[inline(always)]
            // SAFETY: these are the validated operands' rows, each read before any is written.
            |at| unsafe {
                let both = at.load(x) + at.load(residual);
                at.store(y, both);
                if let Some(sum) = sum {
                    at.store(sum, both);
                }
            },
        );
        y
    }

    #[inline(always)]
    unsafe fn normalize<S: Simd, T: Float>(&self, simd: S, row: usize, x: *const T) {
        let Self { problem: Problem { columns, is_centred, eps, .. }, ref tensors, .. } = *self;
        // SAFETY: it is a whole row, which nothing writes while the slice is in use.
        let values = unsafe { std::slice::from_raw_parts(x, columns) };
        // The mean is kept in two parts, since one f32 is too coarse where it dwarfs the spread.
        let centre = if is_centred { moments(simd, values, 0.0)[0] as f32 } else { 0.0 };
        let [drift, square] = moments(simd, values, centre);
        let drift = if is_centred { drift } else { 0.0 };
        let variance = (square - drift * drift).abs();
        let (drift, rstd) = (drift as f32, (variance + f64::from(eps)).sqrt().recip() as f32);

        let (y, weight, bias) = (tensors.y.start::<T>(row), tensors.weight, tensors.bias);
        // Memory would be idle while a row is summed, so a later one is fetched meanwhile. The next
        // would come too late, and fetching y too was measured to lose.
        let later = tensors.x.start::<T>(row + 2);
        Columns::for_each(
            simd,
            columns,
            #[inline(always)]
            // SAFETY: these are the validated operands' rows, each read before any is written.
            |at| unsafe {
                at.prefetch(later);
                let deviation = at.load(x) - simd.splat(centre) - simd.splat(drift);
                let bias = if bias.address == 0 { simd.splat(0.0) } else { bias.load::<S, T>(at) };
                at.store(y, (deviation * simd.splat(rstd)).mul_add(weight.load::<S, T>(at), bias));
            },
        );
        for (output, value) in [(&tensors.rstd, rstd), (&tensors.mean, centre + drift)] {
            if output.is_present() {
                // SAFETY: it has an element for each row.
                unsafe { output.start::<f32>(row).write(value) };
            }
        }
    }
}

impl Parameter {
    /// It must be there, and `T` the problem's type.
    #[inline(always)]
    pub(super) unsafe fn load<S: Simd, T: Float>(self, at: Columns<S>) -> S::Vector {
        // SAFETY: it has an element for each column, of one of these types.
        unsafe {
            match self.element_bytes == size_of::<T>() {
                true => at.load::<T>(with_exposed_provenance(self.address)),
                false => at.load::<f32>(with_exposed_provenance(self.address)),
            }
        }
    }
}

/// The mean of a row's deviations from `centre`, and of their squares.
#[inline(always)]
fn moments<S: Simd, T: Float>(simd: S, row: &[T], centre: f32) -> [f64; 2] {
    let (mut first, mut second) = (0.0, 0.0);
    for stretch in row.chunks(STRETCH * ABREAST * S::LANES) {
        let groups = stretch.chunks_exact(ABREAST * S::LANES);
        let [mut sums, mut squares] = [[simd.splat(0.0); ABREAST]; 2];
        let rest = groups.remainder();
        Columns::for_each(
            simd,
            rest.len(),
            #[inline(always)]
            |at| {
                // SAFETY: the columns are the slice's own.
                let deviation = unsafe { at.load(rest.as_ptr()) } - at.splat(centre);
                (sums[0], squares[0]) =
                    (sums[0] + deviation, deviation.mul_add(deviation, squares[0]));
            },
        );
        for group in groups {
            for at in 0..ABREAST {
                let deviation = simd.read(&group[at * S::LANES..]) - simd.splat(centre);
                sums[at] = sums[at] + deviation;
                squares[at] = deviation.mul_add(deviation, squares[at]);
            }
        }
        for at in 1..ABREAST {
            (sums[0], squares[0]) = (sums[0] + sums[at], squares[0] + squares[at]);
        }
        first += f64::from(sums[0].reduce_sum());
        second += f64::from(squares[0].reduce_sum());
    }
    [first / row.len() as f64, second / row.len() as f64]
}
