//! `attention_decode` on the CPU. A task is a part of one head's keys. It takes them in blocks that
//! stay in the nearest cache while the queries of the group pass, so memory is read once. A
//! second round of tasks, one a sequence, merges the parts.

use std::array::from_fn;

use super::block::{Block, KEYS, Lines, Partial};
use super::{NO_PEAK, inverse};
use crate::backend::DeviceInfo;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::attention::{Problem, Tensors};
use crate::ops::common::cpu::columns::convert;
use crate::simd::{self, EntryPoint, Float, Job, MAX_LANES, Simd};
use crate::tensor::{Scratch, ScratchSize};

pub(crate) const BASELINE: Variant<Problem> =
    // SAFETY: only the dispatcher calls a kernel, and every processor has one lane.
    Variant::cpu_baseline("The same in scalar arithmetic", |problem, operands| unsafe {
            launch(problem, operands, EntryPoint::scalar());
        })
        .with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Parts,
    launch: launch,
    scratch: scratch,
    source: ["decode.rs", "block.rs"],
    about: "Vectors, with each key and value read from memory once for its group",
}

/// The keys whose work pays for handing a task to another thread.
const PART_KEYS: usize = 128;
/// Keys are split only until there are this many tasks. It must not depend on the number of threads.
const ENOUGH_TASKS: usize = 64;

/// In `f32`s, for a [`Partial`]: whole cache lines.
fn partial_len(head_len: usize) -> usize {
    (head_len + 2).next_multiple_of(MAX_LANES)
}

fn scratch(problem: &Problem, _: &DeviceInfo) -> ScratchSize {
    let partials = (problem.batch + ENOUGH_TASKS) * problem.heads();
    ScratchSize::bytes(partials * partial_len(problem.head_len) * size_of::<f32>())
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Parts>) {
    let (tensors, scratch) = (Tensors::new(problem, operands), operands.scratch);
    let mut job = Parts { problem: *problem, tensors, scratch, parts: 1, is_merging: false };
    let groups = problem.batch * problem.kv_heads;
    // SAFETY: the caller vouches for the level and the operands.
    unsafe {
        let longest = (0..problem.batch).map(|sequence| job.length(sequence)).max().unwrap_or(0);
        job.parts = (longest / PART_KEYS).clamp(1, ENOUGH_TASKS.div_ceil(groups));
        entry.run(&job, groups * job.parts);
        job.is_merging = true;
        entry.run(&job, problem.batch);
    }
}

struct Parts {
    problem: Problem,
    tensors: Tensors,
    scratch: Scratch,
    /// Of each sequence. A short one leaves some empty.
    parts: usize,
    is_merging: bool,
}

impl Job for Parts {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, _thread: usize) {
        let (group, kv_heads) = (task / self.parts, self.problem.kv_heads);
        // SAFETY: the caller's promises are passed on, with what the task stands for.
        unsafe {
            match self.is_merging {
                false => {
                    self.scan::<S, T>(simd, group / kv_heads, group % kv_heads, task % self.parts)
                }
                true => self.merge::<S, T>(simd, task),
            }
        }
    }
}

/// For each method, the job's memory must be valid, `T` its type, and the indices the calling task's.
impl Parts {
    #[inline(always)]
    unsafe fn length(&self, sequence: usize) -> usize {
        // SAFETY: there is a length for each sequence.
        unsafe { self.tensors.lengths.integer(sequence, 0) }.clamp(0, self.problem.keys as i64)
            as usize
    }

    #[inline(always)]
    unsafe fn partial(&self, sequence: usize, head: usize, part: usize) -> Partial<'_> {
        let (head_len, heads) = (self.problem.head_len, self.problem.heads());
        let number = (sequence * self.parts + part) * heads + head;
        // SAFETY: the scratch has that many, and this one is the calling task's.
        let room = unsafe { self.scratch.room::<f32>(number, partial_len(head_len)) };
        let (sums, [peak, total, ..]) = room.split_at_mut(head_len) else { unreachable!() };
        Partial { peak, total, sums }
    }

    #[inline(always)]
    unsafe fn scan<S: Simd, T: Float>(
        &self,
        simd: S,
        sequence: usize,
        kv_head: usize,
        part: usize,
    ) {
        let Self { problem: Problem { group, head_len, .. }, ref tensors, .. } = *self;
        let heads = kv_head * group..(kv_head + 1) * group;
        // SAFETY: the caller's promises are passed on, with keys within the sequence's length.
        unsafe {
            let length = self.length(sequence);
            let part_len = length.div_ceil(self.parts).next_multiple_of(KEYS);
            let end = length.min((part + 1) * part_len);
            for head in heads.clone() {
                let partial = self.partial(sequence, head, part);
                (*partial.peak, *partial.total) = (NO_PEAK, 0.0);
                partial.sums.fill(0.0);
            }
            for start in (part * part_len..end).step_by(KEYS) {
                let [k, v] =
                    [&tensors.k, &tensors.v].map(|it| Lines::new(it, sequence, start, kv_head));
                let mut block = Block::<S, T> {
                    simd,
                    head_len,
                    len: KEYS.min(end - start),
                    k,
                    v,
                    prefetches: true,
                };
                let mut head = heads.start;
                while head < heads.end {
                    // Only the widest level has the registers for four.
                    head += match heads.end - head {
                        4.. if S::LANES == MAX_LANES => {
                            self.pass::<S, T, 4>(&block, sequence, head, part)
                        }
                        2.. => self.pass::<S, T, 2>(&block, sequence, head, part),
                        _ => self.pass::<S, T, 1>(&block, sequence, head, part),
                    };
                    block.prefetches = false;
                }
            }
        }
    }

    /// Takes the queries from `head` on past a block, and returns their number.
    #[inline(always)]
    unsafe fn pass<S: Simd, T: Float, const QUERIES: usize>(
        &self,
        block: &Block<S, T>,
        sequence: usize,
        head: usize,
        part: usize,
    ) -> usize {
        block.simd.apart(
            #[inline(always)]
            // SAFETY: the caller's promises are passed on.
            || unsafe {
                let q = from_fn(|at| self.tensors.q.at::<T>(sequence, 0, head + at).cast_const());
                let partials = from_fn(|at| self.partial(sequence, head + at, part));
                block.pass::<QUERIES>(q, self.problem.scale_log2(), partials);
            },
        );
        QUERIES
    }

    #[inline(always)]
    unsafe fn merge<S: Simd, T: Float>(&self, simd: S, sequence: usize) {
        let head_len = self.problem.head_len;
        for head in 0..self.problem.heads() {
            // SAFETY: the sequence's partials and its output are the calling task's.
            unsafe {
                let all = self.partial(sequence, head, 0);
                for part in 1..self.parts {
                    let next = self.partial(sequence, head, part);
                    let peak = f32::max(*all.peak, *next.peak);
                    let (kept, added) = ((*all.peak - peak).exp2(), (*next.peak - peak).exp2());
                    (*all.peak, *all.total) = (peak, *all.total * kept + *next.total * added);
                    for (sum, next) in all.sums.iter_mut().zip(next.sums) {
                        *sum = *sum * kept + *next * added;
                    }
                }
                let out = self.tensors.out.at::<T>(sequence, 0, head);
                convert(simd, all.sums.as_ptr(), out, head_len, inverse(*all.total));
            }
        }
    }
}
