//! `attention_decode` on the CPU. A task is a part of one head's keys. It takes them in blocks that
//! stay in the nearest cache while each query of the group has its turn, so memory is read once. A
//! second round of tasks, one a sequence, merges the parts.

use super::{NO_PEAK, inverse};
use crate::backend::DeviceInfo;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::attention::{Problem, Tensors};
use crate::ops::common::cpu::columns::{Columns, convert};
use crate::ops::common::heads::Heads;
use crate::simd::{self, EntryPoint, Float, Job, MAX_LANES, Simd, Vector};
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
    source: ["decode.rs"],
    about: "Vectors, with each key and value read from memory once for its group",
}

/// The keys in a block.
const KEYS: usize = 2 * MAX_LANES;
/// How many keys are scored side by side, and how many vectors of a value are summed so.
const KEYS_ABREAST: usize = 8;
const VECTORS_ABREAST: usize = 8;
/// So that the widest level takes a head of this size in one go too.
const MOST_COLUMNS_ABREAST: usize = 64;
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

/// One query's running softmax over one part.
struct Partial<'a> {
    peak: &'a mut f32,
    total: &'a mut f32,
    sums: &'a mut [f32],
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
                let block = Block::<S, T> { simd, head_len, len: KEYS.min(end - start), k, v };
                for head in heads.clone() {
                    let q = tensors.q.at(sequence, 0, head);
                    let scores = block.score(q, self.problem.scale_log2(), head == heads.start);
                    block.gather(scores, self.partial(sequence, head, part));
                }
            }
        }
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

/// Evenly spaced heads of a cache.
#[derive(Clone, Copy)]
struct Lines<T> {
    first: *const T,
    /// In bytes.
    step: usize,
}

impl<T> Lines<T> {
    #[inline(always)]
    fn new(cache: &Heads, sequence: usize, key: usize, kv_head: usize) -> Self {
        Self { first: cache.at(sequence, key, kv_head), step: cache.token_step() }
    }

    #[inline(always)]
    fn at(&self, key: usize) -> *const T {
        self.first.wrapping_byte_add(key * self.step)
    }
}

/// Up to [`KEYS`] keys and their values, which must be valid for its methods.
struct Block<S, T> {
    simd: S,
    head_len: usize,
    len: usize,
    k: Lines<T>,
    v: Lines<T>,
}

impl<S: Simd, T: Float> Block<S, T> {
    /// Keys that the block lacks get -inf. The first query also asks for what will be read next.
    #[inline(always)]
    unsafe fn score(&self, q: *const T, scale: f32, is_first: bool) -> [f32; KEYS] {
        let Self { simd, head_len, len, ref k, ref v } = *self;
        let mut scores = [0.0; KEYS];
        for first in (0..len).step_by(KEYS_ABREAST) {
            let mut lines = [k.first; KEYS_ABREAST];
            for (line, key) in lines.iter_mut().zip(first..) {
                *line = k.at(key.min(len - 1));
                if is_first {
                    simd::prefetch(v.at(key).cast(), head_len * size_of::<T>());
                    simd::prefetch(k.at(key + KEYS).cast(), head_len * size_of::<T>());
                }
            }
            let mut sums = [simd.splat(0.0); KEYS_ABREAST];
            Columns::for_each(
                simd,
                head_len,
                #[inline(always)]
                // SAFETY: the query and the lines are whole heads.
                |at| unsafe {
                    let q = at.load(q);
                    for key in 0..KEYS_ABREAST {
                        sums[key] = at.load(lines[key]).mul_add(q, sums[key]);
                    }
                },
            );
            for key in 0..KEYS_ABREAST {
                scores[first + key] = sums[key].reduce_sum() * scale;
            }
        }
        scores[len..].fill(f32::NEG_INFINITY);
        scores
    }

    /// Takes the block into a running softmax.
    #[inline(always)]
    unsafe fn gather(&self, mut weights: [f32; KEYS], partial: Partial<'_>) {
        let Self { simd, head_len, len, ref v, .. } = *self;
        let (mut peaks, mut totals) = (simd.splat(*partial.peak), simd.splat(0.0));
        for scores in weights.chunks_exact(S::LANES) {
            peaks = simd.read(scores).max(peaks);
        }
        let peak = peaks.reduce_max();
        for scores in weights.chunks_exact_mut(S::LANES) {
            let [own] = simd::exp2(simd, [simd.read(scores) - simd.splat(peak)]);
            simd.write(scores, own);
            totals = totals + own;
        }
        let decay = if peak == *partial.peak { 1.0 } else { (*partial.peak - peak).exp2() };
        (*partial.peak, *partial.total) = (peak, *partial.total * decay + totals.reduce_sum());
        let decay = simd.splat(decay);

        let abreast = MOST_COLUMNS_ABREAST.min(VECTORS_ABREAST * S::LANES);
        let (wide, rest) = partial.sums.split_at_mut(head_len - head_len % abreast);
        for (earlier, first) in wide.chunks_exact_mut(abreast).zip((0..).step_by(abreast)) {
            let mut sums = [simd.splat(0.0); VECTORS_ABREAST];
            for (key, &weight) in weights[..len].iter().enumerate() {
                for (at, sum) in sums[..abreast / S::LANES].iter_mut().enumerate() {
                    // SAFETY: the columns are within a value.
                    let value = unsafe { simd.load(v.at(key).add(first + at * S::LANES)) };
                    *sum = value.mul_add(simd.splat(weight), *sum);
                }
            }
            for (earlier, sum) in earlier.chunks_exact_mut(S::LANES).zip(sums) {
                simd.write(earlier, simd.read(earlier).mul_add(decay, sum));
            }
        }
        let (first, earlier) = (wide.len(), rest.as_mut_ptr());
        Columns::for_each(
            simd,
            head_len - first,
            #[inline(always)]
            // SAFETY: the columns are the last ones of each value and of the sums.
            |at| unsafe {
                let mut sum = simd.splat(0.0);
                for (key, &weight) in weights[..len].iter().enumerate() {
                    sum = at.load(v.at(key).add(first)).mul_add(simd.splat(weight), sum);
                }
                at.store(earlier, at.load(earlier).mul_add(decay, sum));
            },
        );
    }
}
