//! `attention` on the CPU. A task is a tile of queries that share their keys, with a lane for each.
//! So the softmax never crosses lanes, and both products are one loop: a number from a key or a value
//! times a vector of queries or of weights, into registers.

use std::ops::Range;
use std::slice;

use super::{NO_PEAK, inverse};
use crate::backend::DeviceInfo;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::attention::{Problem, Tensors};
use crate::ops::common::cpu::columns::convert;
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
    job: Tiles,
    launch: launch,
    scratch: scratch,
    source: ["prefill.rs"],
    about: "Tiles of queries in registers, with a lane for each",
}

/// The vectors of queries in a tile.
const VECTORS: usize = 3;
/// The keys or columns that each meets at once, with 32 registers and with 16. Four would just fit
/// in sixteen, but the compiler then keeps a sum on the stack.
const MANY_ABREAST: usize = 4;
const FEW_ABREAST: usize = 3;
/// The keys in a block, which stays in the nearest cache.
const KEYS: usize = 3 * MANY_ABREAST * FEW_ABREAST;
/// The queries in a task: one tile at the widest level, and several at the others.
const TASK_ROWS: usize = VECTORS * MAX_LANES;

/// A number for each query of a tile.
type Lanes<S> = [<S as Simd>::Vector; VECTORS];

fn padded(head_len: usize) -> usize {
    head_len.next_multiple_of(MAX_LANES)
}

/// In `f32`s, for a [`Tile`].
fn room_len(head_len: usize) -> usize {
    (2 * padded(head_len) + FEW_ABREAST + KEYS) * TASK_ROWS + KEYS * padded(head_len)
}

fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(device.units * room_len(problem.head_len) * size_of::<f32>())
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Tiles>) {
    let tensors = Tensors::new(problem, operands);
    let per_group = problem.group_rows().div_ceil(TASK_ROWS);
    let job = Tiles { problem: *problem, tensors, scratch: operands.scratch, per_group };
    // SAFETY: the caller vouches for the level and the operands.
    unsafe { entry.run(&job, problem.batch * problem.kv_heads * per_group) }
}

struct Tiles {
    problem: Problem,
    tensors: Tensors,
    scratch: Scratch,
    /// The tasks that share a head of keys.
    per_group: usize,
}

impl Job for Tiles {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize) {
        let (group, kv_heads) = (task / self.per_group, self.problem.kv_heads);
        // Late queries see the most keys, so they come first in a thread's share.
        let first = (self.per_group - 1 - task % self.per_group) * TASK_ROWS;
        let end = self.problem.group_rows().min(first + TASK_ROWS);
        for start in (first..end).step_by(Tile::<S>::ROWS) {
            let rows = start..end.min(start + Tile::<S>::ROWS);
            // SAFETY: the caller's promises are passed on, with the task's own queries.
            unsafe {
                let tile =
                    Tile::new(simd, self, thread, [group / kv_heads, group % kv_heads], rows);
                match S::LANES {
                    MAX_LANES => tile.run::<T, MANY_ABREAST>(),
                    _ => tile.run::<T, FEW_ABREAST>(),
                }
            }
        }
    }
}

struct Tile<'a, S: Simd> {
    simd: S,
    job: &'a Tiles,
    sequence: usize,
    kv_head: usize,
    /// Among the group's queries. Lanes beyond them repeat the last.
    rows: Range<usize>,
    /// For each column, the scaled queries and the weighted sums.
    queries: &'a mut [Lanes<S>],
    sums: &'a mut [Lanes<S>],
    /// For each key of a block, its scores and then its weights.
    weights: &'a mut [Lanes<S>],
    /// A block's keys and then its values, in padded rows.
    block: &'a mut [f32],
    peaks: Lanes<S>,
    totals: Lanes<S>,
}

/// How many of a block's keys each query sees.
struct Mask<S: Simd> {
    counts: Lanes<S>,
    /// The fewest and the most.
    least: usize,
    most: usize,
}

impl<'a, S: Simd> Tile<'a, S> {
    const ROWS: usize = VECTORS * S::LANES;

    /// `thread` must be the caller's, and the rest must name queries of the job that no other has.
    #[inline(always)]
    unsafe fn new(
        simd: S,
        job: &'a Tiles,
        thread: usize,
        [sequence, kv_head]: [usize; 2],
        rows: Range<usize>,
    ) -> Self {
        const { assert!(size_of::<Lanes<S>>() == Self::ROWS * size_of::<f32>()) };
        let (head_len, zeros) = (job.problem.head_len, [simd.splat(0.0); VECTORS]);
        // SAFETY: the room is this thread's, in whole cache lines, and any bits are a vector.
        let (block, vectors) = unsafe {
            let room = job.scratch.room::<f32>(thread, room_len(head_len));
            let (block, rest) = room.split_at_mut(KEYS * padded(head_len));
            (block, slice::from_raw_parts_mut(rest.as_mut_ptr().cast(), rest.len() / TASK_ROWS))
        };
        let (weights, columns) = vectors.split_at_mut(KEYS);
        let (queries, sums) = columns.split_at_mut(padded(head_len));
        sums.fill(zeros);
        let peaks = [simd.splat(NO_PEAK); VECTORS];
        Self {
            simd,
            job,
            sequence,
            kv_head,
            rows,
            queries,
            sums,
            weights,
            block,
            peaks,
            totals: zeros,
        }
    }

    /// The job's memory must be valid, and `T` its type. So too for the methods that this calls.
    #[inline(always)]
    unsafe fn run<T: Float, const ABREAST: usize>(mut self) {
        let (Tensors { k, v, .. }, end) = (&self.job.tensors, self.keys_seen(Self::ROWS - 1));
        // SAFETY: the caller's promises are passed on, with keys that there are.
        unsafe {
            self.load_queries::<T>();
            for start in (0..end).step_by(KEYS) {
                let mask = self.mask(start);
                self.load_block::<T>(k, start..start + mask.most);
                self.score::<ABREAST>(&mask);
                let decays = self.weigh(&mask);
                self.load_block::<T>(v, start..start + mask.most);
                self.gather::<ABREAST>(&mask, decays);
            }
            self.store::<T>();
        }
    }

    /// The token and the head of a lane's query.
    #[inline(always)]
    fn query(&self, lane: usize) -> (usize, usize) {
        let (row, group) =
            ((self.rows.start + lane).min(self.rows.end - 1), self.job.problem.group);
        (row / group, self.kv_head * group + row % group)
    }

    #[inline(always)]
    fn keys_seen(&self, lane: usize) -> usize {
        self.job.problem.keys_seen(self.query(lane).0)
    }

    #[inline(always)]
    fn mask(&self, start: usize) -> Mask<S> {
        let count = |lane| self.keys_seen(lane).saturating_sub(start).min(KEYS);
        let (least, most) = (count(0), count(Self::ROWS - 1));
        let mut counts = [[self.simd.splat(0.0); VECTORS]];
        if least < most {
            for (lane, own) in numbers::<S>(&mut counts).iter_mut().enumerate() {
                *own = count(lane) as f32;
            }
        }
        Mask { counts: counts[0], least, most }
    }

    #[inline(always)]
    unsafe fn load_queries<T: Float>(&mut self) {
        let Tiles { problem, tensors, .. } = self.job;
        for lane in 0..Self::ROWS {
            let (token, head) = self.query(lane);
            let (from, line) =
                (tensors.q.at::<T>(self.sequence, token, head), self.block.as_mut_ptr());
            // SAFETY: it is a head of `q`, and the block has room for many.
            unsafe { convert(self.simd, from, line, problem.head_len, problem.scale_log2()) };
            let columns = numbers::<S>(self.queries).chunks_exact_mut(Self::ROWS);
            for (column, &value) in columns.zip(&self.block[..problem.head_len]) {
                column[lane] = value;
            }
        }
    }

    #[inline(always)]
    unsafe fn load_block<T: Float>(&mut self, tensor: &Heads, keys: Range<usize>) {
        let head_len = self.job.problem.head_len;
        for (key, line) in keys.zip(self.block.chunks_exact_mut(padded(head_len))) {
            let from = tensor.at::<T>(self.sequence, key, self.kv_head);
            // SAFETY: it is a head of the tensor, and the line has room for one.
            unsafe { convert(self.simd, from, line.as_mut_ptr(), head_len, 1.0) };
        }
    }

    #[inline(always)]
    fn score<const ABREAST: usize>(&mut self, mask: &Mask<S>) {
        let (simd, head_len) = (self.simd, self.job.problem.head_len);
        let lines = self.block.chunks_exact(ABREAST * padded(head_len));
        let groups = self.weights.as_chunks_mut::<ABREAST>().0.iter_mut().zip(lines);
        for (scores, lines) in groups.take(mask.most.div_ceil(ABREAST)) {
            let mut sums = [[simd.splat(0.0); VECTORS]; ABREAST];
            for (column, queries) in self.queries[..head_len].iter().enumerate() {
                for (key, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: there are that many lines, each with that many columns.
                    let k = simd
                        .splat(unsafe { *lines.get_unchecked(key * padded(head_len) + column) });
                    for at in 0..VECTORS {
                        sums[at] = k.mul_add(queries[at], sums[at]);
                    }
                }
            }
            *scores = sums;
        }
        for key in mask.least..mask.most {
            let (needed, hidden) = (simd.splat((key + 1) as f32), simd.splat(f32::NEG_INFINITY));
            for (score, counts) in self.weights[key].iter_mut().zip(mask.counts) {
                *score = counts.choose_at_least(needed, *score, hidden);
            }
        }
    }

    /// Turns scores into weights, and returns what earlier sums must be multiplied by.
    #[inline(always)]
    fn weigh(&mut self, mask: &Mask<S>) -> Lanes<S> {
        let (simd, weights, before) = (self.simd, &mut self.weights[..mask.most], self.peaks);
        let (mut peaks, mut totals) = (before, [simd.splat(0.0); VECTORS]);
        for scores in &*weights {
            for at in 0..VECTORS {
                peaks[at] = scores[at].max(peaks[at]);
            }
        }
        for own in weights {
            *own = relative_to(simd, *own, peaks);
            for at in 0..VECTORS {
                totals[at] = totals[at] + own[at];
            }
        }
        let decays = relative_to(simd, before, peaks);
        for at in 0..VECTORS {
            self.totals[at] = self.totals[at].mul_add(decays[at], totals[at]);
        }
        self.peaks = peaks;
        decays
    }

    /// Adds the block's weighted values to the sums.
    #[inline(always)]
    fn gather<const ABREAST: usize>(&mut self, mask: &Mask<S>, decays: Lanes<S>) {
        let (simd, head_len) = (self.simd, self.job.problem.head_len);
        let groups = self.sums.as_chunks_mut::<ABREAST>().0.iter_mut();
        for (earlier, first) in groups.zip((0..head_len).step_by(ABREAST)) {
            // A last group that is not full repeats the last column.
            let columns: [_; ABREAST] =
                std::array::from_fn(|at| self.block[(first + at).min(head_len - 1)..].as_ptr());
            // SAFETY: the block has a line for each key.
            let value = |key: usize, at: usize| unsafe { *columns[at].add(key * padded(head_len)) };
            let mut sums = [[simd.splat(0.0); VECTORS]; ABREAST];
            for (key, weights) in self.weights[..mask.least].iter().enumerate() {
                for (column, sums) in sums.iter_mut().enumerate() {
                    let v = simd.splat(value(key, column));
                    for at in 0..VECTORS {
                        sums[at] = v.mul_add(weights[at], sums[at]);
                    }
                }
            }
            // A weight of zero would not keep a hidden NaN out.
            for key in mask.least..mask.most {
                let (needed, weights) = (simd.splat((key + 1) as f32), self.weights[key]);
                for (column, sums) in sums.iter_mut().enumerate() {
                    let v = simd.splat(value(key, column));
                    for at in 0..VECTORS {
                        sums[at] =
                            mask.counts[at].if_at_least(needed, v).mul_add(weights[at], sums[at]);
                    }
                }
            }
            for (earlier, sums) in earlier.iter_mut().zip(sums) {
                for at in 0..VECTORS {
                    earlier[at] = earlier[at].mul_add(decays[at], sums[at]);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store<T: Float>(&mut self) {
        let Tiles { problem, tensors, .. } = self.job;
        let mut statistics = [self.peaks, self.totals];
        let (peaks, totals) = numbers::<S>(&mut statistics).split_at(Self::ROWS);
        for lane in 0..self.rows.len() {
            let (token, head) = self.query(lane);
            let columns = numbers::<S>(self.sums).chunks_exact(Self::ROWS);
            for (value, column) in self.block[..problem.head_len].iter_mut().zip(columns) {
                *value = column[lane];
            }
            // SAFETY: the query is this tile's, and so are its places in the outputs.
            unsafe {
                let to = tensors.out.at::<T>(self.sequence, token, head);
                convert(
                    self.simd,
                    self.block.as_ptr(),
                    to,
                    problem.head_len,
                    inverse(totals[lane]),
                );
                if tensors.lse.is_present() {
                    let lse = peaks[lane] * std::f32::consts::LN_2 + totals[lane].ln();
                    tensors.lse.at::<f32>(self.sequence, token, head).write(lse);
                }
            }
        }
    }
}

/// Two to the power of each difference.
#[inline(always)]
fn relative_to<S: Simd>(simd: S, mut scores: Lanes<S>, peaks: Lanes<S>) -> Lanes<S> {
    for at in 0..VECTORS {
        scores[at] = scores[at] - peaks[at];
    }
    simd::exp2(simd, scores)
}

/// Each lane on its own.
#[inline(always)]
fn numbers<S: Simd>(vectors: &mut [Lanes<S>]) -> &mut [f32] {
    let len = size_of_val(vectors) / size_of::<f32>();
    // SAFETY: a vector is just its lanes.
    unsafe { slice::from_raw_parts_mut(vectors.as_mut_ptr().cast(), len) }
}
