//! The ops on the CPU. A task is one part of the rows. Each row stays in the cache from its sums to
//! its gradient, and so do the part's sums of columns.

use super::{Problem, Tensors};
use crate::backend::DeviceInfo;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::columns::Columns;
use crate::ops::common::partials::{MAX_CPU_PARTS, MAX_SUMS, Partials};
use crate::simd::{self, EntryPoint, Float, Job, Simd, Vector};
use crate::tensor::ScratchSize;

pub(super) const BASELINE: Variant<Problem> =
    // SAFETY: only the dispatcher calls a kernel, and every processor has one lane.
    Variant::cpu_baseline("Scalar arithmetic", |problem, operands| unsafe {
            launch(problem, operands, EntryPoint::scalar());
        })
        .with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Parts,
    launch: launch,
    scratch: scratch,
    source: ["cpu.rs"],
    about: "Vectors, with each row read from memory once",
}

/// How many terms each lane sums in f32 before the sum moves to f64.
const STRETCH: usize = 128;

fn scratch(problem: &Problem, _: &DeviceInfo) -> ScratchSize {
    problem.scratch(MAX_CPU_PARTS)
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Parts>) {
    let parts = Partials::cpu_parts(problem.rows, problem.columns);
    let tensors = Tensors::new(problem, operands, parts);
    let job = |partials| Parts { problem: *problem, tensors: Tensors { partials, ..tensors } };
    // SAFETY: the caller vouches for the level and the operands, and each task writes its part's sums.
    unsafe { tensors.partials.sum_on_cpu(|round| entry.run(&job(round), round.parts)) }
}

struct Parts {
    problem: Problem,
    tensors: Tensors,
}

impl Job for Parts {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, part: usize, _thread: usize) {
        let (columns, partials) = (self.problem.columns, &self.tensors.partials);
        let sums = std::array::from_fn(|sum| partials.row(sum, part));
        // SAFETY: the caller's promises are passed on, with the task's own rows and sums.
        unsafe {
            sums.iter().flatten().for_each(|sums| sums.write_bytes(0, columns));
            for row in partials.rows_of(part) {
                self.row::<S, T>(simd, row, sums);
            }
        }
    }
}

/// For each method, `row` must be the calling task's own, and `T` the problem's type.
impl Parts {
    #[inline(always)]
    unsafe fn row<S: Simd, T: Float>(
        &self,
        simd: S,
        row: usize,
        sums: [Option<*mut f32>; MAX_SUMS],
    ) {
        let Self { problem: Problem { columns, is_centred, .. }, ref tensors } = *self;
        let (x, grad_y) = (tensors.x.start::<T>(row), tensors.grad_y.start::<T>(row));
        let [grad_sum, grad_x] = [&tensors.grad_sum, &tensors.grad_x]
            .map(|it| it.is_present().then(|| it.start::<T>(row)));
        // Memory would be idle while a row is summed, so the next one is fetched meanwhile.
        let next = [&tensors.x, &tensors.grad_y, &tensors.grad_sum, &tensors.grad_x]
            .map(|it| if it.is_present() { it.start::<T>(row + 1) } else { x });
        // SAFETY: these are the validated operands' rows, each read before any is written.
        unsafe {
            let rstd = tensors.rstd.start::<f32>(row).read();
            let mean = if is_centred { tensors.mean.start::<f32>(row).read() } else { 0.0 };
            let [drift, shift, product] = self.means::<S, T>(simd, row, mean);
            // The drift is what the saved mean lost in its rounding.
            let [drift, shift] = if is_centred { [drift, shift] } else { [0.0; 2] };
            let stretch = (product - drift * shift) * f64::from(rstd);
            let (drift, shift) = (simd.splat(drift as f32), simd.splat(shift as f32));
            let (mean, rstd, stretch) =
                (simd.splat(mean), simd.splat(rstd), simd.splat(stretch as f32));
            Columns::for_each(
                simd,
                columns,
                #[inline(always)]
                |at| {
                    next.iter().for_each(|&row| at.prefetch(row));
                    let (normalized, of_y) = ((at.load(x) - mean - drift) * rstd, at.load(grad_y));
                    let weighted = of_y * tensors.weight.load::<S, T>(at);
                    let mut of_x = (weighted - normalized.mul_add(stretch, shift)) * rstd;
                    if let Some(grad_sum) = grad_sum {
                        of_x = of_x + at.load(grad_sum);
                    }
                    if let Some(grad_x) = grad_x {
                        at.store(grad_x, of_x);
                    }
                    let terms = [of_y * normalized, of_x, of_y];
                    for sum in 0..MAX_SUMS {
                        if let Some(sums) = sums[sum] {
                            at.store(sums, at.load(sums) + terms[sum]);
                        }
                    }
                },
            );
        }
    }

    /// The means of `x - mean`, of `grad_y * weight`, and of their product.
    #[inline(always)]
    unsafe fn means<S: Simd, T: Float>(&self, simd: S, row: usize, mean: f32) -> [f64; 3] {
        let (columns, tensors) = (self.problem.columns, &self.tensors);
        let (x, grad_y) = (tensors.x.start::<T>(row), tensors.grad_y.start::<T>(row));
        let mut totals = [0.0; 3];
        for start in (0..columns).step_by(STRETCH * S::LANES) {
            let mut sums = [simd.splat(0.0); 3];
            Columns::for_each_in(
                simd,
                start..columns.min(start + STRETCH * S::LANES),
                #[inline(always)]
                // SAFETY: these are the validated operands' rows.
                |at| unsafe {
                    let centred = at.load(x) - at.splat(mean);
                    let weighted = at.load(grad_y) * tensors.weight.load::<S, T>(at);
                    sums =
                        [sums[0] + centred, sums[1] + weighted, centred.mul_add(weighted, sums[2])];
                },
            );
            for at in 0..totals.len() {
                totals[at] += f64::from(sums[at].reduce_sum());
            }
        }
        totals.map(|total| total / columns as f64)
    }
}
