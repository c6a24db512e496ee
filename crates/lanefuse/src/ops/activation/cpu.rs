//! The ops on the CPU. A task is a run of the output's elements.

use super::{Function, Problem, Walk};
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::TASK_COLUMNS;
use crate::ops::common::cpu::columns::Columns;
use crate::simd::{self, EntryPoint, Float, Job, Simd};

pub(super) const BASELINE: Variant<Problem> =
    // SAFETY: only the dispatcher calls a kernel, and every processor has one lane.
    Variant::cpu_baseline("An element at a time", |problem, operands| unsafe {
            launch(problem, operands, EntryPoint::scalar());
        });

simd::variants! {
    problem: Problem,
    job: Map,
    launch: launch,
    source: ["cpu.rs", "../common/activation.rs"],
    about: "A vector at a time",
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Map>) {
    let job = Map { problem: *problem, walk: Walk::new(problem, operands) };
    // SAFETY: the caller vouches for the level and the operands.
    unsafe { entry.run(&job, problem.elements.div_ceil(TASK_COLUMNS)) }
}

struct Map {
    problem: Problem,
    walk: Walk,
}

impl Job for Map {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, _thread: usize) {
        let Self { problem: Problem { elements, function, .. }, ref walk } = *self;
        let (start, end) = (task * TASK_COLUMNS, elements.min((task + 1) * TASK_COLUMNS));
        for row in start / walk.columns..end.div_ceil(walk.columns) {
            let first = start.saturating_sub(row * walk.columns);
            let [gate, up, y] =
                [&walk.gate, &walk.up, &walk.y].map(|it| it.start::<T>(row).wrapping_add(first));
            Columns::for_each(
                simd,
                walk.columns.min(end - row * walk.columns) - first,
                #[inline(always)]
                // SAFETY: the columns are the task's own, and are read before they are written.
                |at| unsafe {
                    match function {
                        Function::Gelu(kind) => at.store(y, kind.apply(simd, at.load(gate))),
                        Function::Glu(it) => {
                            at.store(y, it.apply(simd, at.load(gate), at.load(up)))
                        }
                    }
                },
            );
        }
    }
}
