//! The op on the CPU. A task is a strip of columns in one part of the rows, whose sums stay in the
//! nearest cache.

use super::{Problem, Tensors};
use crate::backend::DeviceInfo;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::columns::Columns;
use crate::ops::common::partials::{MAX_CPU_PARTS, Partials};
use crate::simd::{self, EntryPoint, Float, Job, Simd};
use crate::tensor::ScratchSize;

pub(super) const BASELINE: Variant<Problem> =
    // SAFETY: only the dispatcher calls a kernel, and every processor has one lane.
    Variant::cpu_baseline("An element at a time", |problem, operands| unsafe {
            launch(problem, operands, EntryPoint::scalar());
        })
        .with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Strips,
    launch: launch,
    scratch: scratch,
    source: ["cpu.rs", "../../common/activation.rs"],
    about: "A vector at a time",
}

const STRIP: usize = 4096;

fn scratch(problem: &Problem, _: &DeviceInfo) -> ScratchSize {
    problem.scratch(MAX_CPU_PARTS)
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Strips>) {
    let parts = Partials::cpu_parts(problem.rows, problem.columns);
    let tensors = Tensors::new(problem, operands, parts);
    let job = |partials| Strips { problem: *problem, tensors: Tensors { partials, ..tensors } };
    let tasks = tensors.partials.parts * problem.columns.div_ceil(STRIP);
    // SAFETY: the caller vouches for the level and the operands, and each task writes its own sums.
    unsafe { tensors.partials.sum_on_cpu(|round| entry.run(&job(round), tasks)) }
}

struct Strips {
    problem: Problem,
    tensors: Tensors,
}

impl Job for Strips {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, _thread: usize) {
        let Self { problem: Problem { columns, kind, .. }, ref tensors } = *self;
        let strips = columns.div_ceil(STRIP);
        let (part, first) = (task / strips, task % strips * STRIP);
        let (strip, sums) = (first..columns.min(first + STRIP), tensors.partials.row(0, part));
        if let Some(sums) = sums {
            // SAFETY: the strip of the part's sums is the task's own.
            unsafe { sums.add(first).write_bytes(0, strip.len()) };
        }
        for row in tensors.partials.rows_of(part) {
            let [x, grad_y, grad_x] =
                [&tensors.x, &tensors.grad_y, &tensors.grad_x].map(|it| it.start::<T>(row));
            Columns::for_each_in(
                simd,
                strip.clone(),
                #[inline(always)]
                // SAFETY: the columns are the task's own, and are read before they are written.
                |at| unsafe {
                    let gradient = at.load(grad_y) * kind.slope(simd, at.load(x));
                    at.store(grad_x, gradient);
                    if let Some(sums) = sums {
                        at.store(sums, at.load(sums) + gradient);
                    }
                },
            );
        }
    }
}
