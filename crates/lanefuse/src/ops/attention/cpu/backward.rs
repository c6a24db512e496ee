//! `attention_backward` on the CPU. A task is one head of a sequence's keys, with all the queries that
//! share it, so it alone adds to their gradients. It widens the keys and values once, and takes the
//! queries a tile at a time through five small products.

use std::f32::consts::LOG2_E;

use crate::backend::DeviceInfo;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::attention::backward::Gradients;
use crate::ops::attention::{Problem, Tensors};
use crate::ops::common::cpu::columns::{Columns, convert};
use crate::ops::common::cpu::product::{
    Block, MAX_TILE_COLUMNS, TILE_ROWS, multiply, tile_columns,
};
use crate::simd::{self, EntryPoint, Float, Job, Simd, Vector};
use crate::tensor::{Scratch, ScratchSize};

pub(crate) const BASELINE: Variant<Problem> =
    // SAFETY: only the dispatcher calls a kernel, and every processor has one lane.
    Variant::cpu_baseline("The same in scalar arithmetic", |problem, operands| unsafe {
            launch(problem, operands, EntryPoint::scalar());
        })
        .with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Groups,
    launch: launch,
    scratch: scratch,
    source: ["backward.rs", "../../common/cpu/product.rs"],
    about: "A task takes a head of keys, and its queries in tiles",
}

/// The queries and the keys in a tile. Both are whole tiles of a product, either way round.
const QUERIES: usize = 48;
const KEYS: usize = 96;

fn padded(head_len: usize) -> usize {
    head_len.next_multiple_of(MAX_TILE_COLUMNS)
}

/// In `f32`s, for a [`Group`].
fn room_len(problem: &Problem) -> usize {
    let lines = problem.keys.next_multiple_of(KEYS).saturating_mul(5).saturating_add(3 * QUERIES);
    lines.saturating_mul(padded(problem.head_len)).saturating_add(2 * QUERIES * KEYS)
}

fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(room_len(problem).saturating_mul(device.units * size_of::<f32>()))
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Groups>) {
    let (tensors, grads) = (Tensors::new(problem, operands), Gradients::new(operands));
    let job = Groups { problem: *problem, tensors, grads, scratch: operands.scratch };
    // SAFETY: the caller vouches for the level and the operands.
    unsafe { entry.run(&job, problem.batch * problem.kv_heads) }
}

struct Groups {
    problem: Problem,
    tensors: Tensors,
    grads: Gradients,
    scratch: Scratch,
}

impl Job for Groups {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize) {
        // SAFETY: the caller's promises are passed on, and the room is this thread's.
        unsafe {
            let room = self.scratch.room::<f32>(thread, room_len(&self.problem));
            let group = Group::new(simd, self, task, room);
            group.load_keys::<T>();
            for first in (0..self.problem.group_rows()).step_by(QUERIES) {
                group.take_queries::<T>(first, QUERIES.min(self.problem.group_rows() - first));
            }
            group.store_keys::<T>();
        }
    }
}

/// A task's room. Its methods need the job's memory to be valid, and `T` to be its type.
struct Group<'a, S> {
    simd: S,
    job: &'a Groups,
    sequence: usize,
    kv_head: usize,
    /// A row for each key.
    k: Block,
    grad_k: Block,
    grad_v: Block,
    /// For each tile of keys, a row for each column of a head.
    k_columns: Block,
    v_columns: Block,
    /// A row for each query of a tile.
    q: Block,
    grad_out: Block,
    grad_q: Block,
    /// Scores and then weights; and the gradients of the weights and then of the scores.
    weights: Block,
    grad_scores: Block,
}

/// What the gradients of a query's scores need.
#[derive(Clone, Copy, Default)]
struct Query {
    lse_log2: f32,
    /// The weighted mean of the weights' gradients, which is `grad_out · out`.
    mean: f32,
    keys_seen: usize,
}

impl<'a, S: Simd> Group<'a, S> {
    #[inline(always)]
    fn new(simd: S, job: &'a Groups, task: usize, room: &mut [f32]) -> Self {
        let Problem { keys, head_len, kv_heads, .. } = job.problem;
        let (keys, width) = (keys.next_multiple_of(KEYS), padded(head_len));
        room.fill(0.0);
        let mut next = room.as_mut_ptr();
        let mut take = |rows: usize, len: usize| {
            let block = Block::new(next, len);
            next = block.at(rows, 0);
            block
        };
        Self {
            simd,
            job,
            sequence: task / kv_heads,
            kv_head: task % kv_heads,
            k: take(keys, width),
            grad_k: take(keys, width),
            grad_v: take(keys, width),
            k_columns: take(keys / KEYS * width, KEYS),
            v_columns: take(keys / KEYS * width, KEYS),
            q: take(QUERIES, width),
            grad_out: take(QUERIES, width),
            grad_q: take(QUERIES, width),
            weights: take(QUERIES, KEYS),
            grad_scores: take(QUERIES, KEYS),
        }
    }

    #[inline(always)]
    unsafe fn load_keys<T: Float>(&self) {
        let Groups { problem: Problem { keys, head_len, .. }, tensors, .. } = self.job;
        for key in 0..*keys {
            for (tensor, columns) in [(&tensors.v, self.v_columns), (&tensors.k, self.k_columns)] {
                let (from, line) =
                    (tensor.at::<T>(self.sequence, key, self.kv_head), self.k.at(key, 0));
                let to = columns.from(key / KEYS * padded(*head_len), key % KEYS);
                // SAFETY: it is a head of the tensor, and the room has a row and a column for it.
                unsafe {
                    convert(self.simd, from, line, *head_len, 1.0);
                    (0..*head_len).for_each(|at| to.at(at, 0).write(line.add(at).read()));
                }
            }
        }
    }

    /// The token and the head of one of the group's queries.
    #[inline(always)]
    fn place(&self, row: usize) -> (usize, usize) {
        let group = self.job.problem.group;
        (row / group, self.kv_head * group + row % group)
    }

    #[inline(always)]
    unsafe fn load_query<T: Float>(&self, row: usize, line: usize) -> Query {
        let (simd, Groups { problem, tensors, grads, .. }) = (self.simd, self.job);
        let (token, head) = self.place(row);
        let [q, out, grad_out] =
            [tensors.q, tensors.out, grads.out].map(|it| it.at::<T>(self.sequence, token, head));
        let mut mean = simd.splat(0.0);
        // SAFETY: these are the query's heads, and the room has a line for each.
        unsafe {
            convert(simd, q, self.q.at(line, 0), problem.head_len, 1.0);
            convert(simd, grad_out, self.grad_out.at(line, 0), problem.head_len, 1.0);
            Columns::for_each(
                simd,
                problem.head_len,
                #[inline(always)]
                |at| mean = at.load(out).mul_add(at.load(grad_out), mean),
            );
            let lse_log2 = tensors.lse.at::<f32>(self.sequence, token, head).read() * LOG2_E;
            Query { lse_log2, mean: mean.reduce_sum(), keys_seen: problem.keys_seen(token) }
        }
    }

    #[inline(always)]
    unsafe fn take_queries<T: Float>(&self, first: usize, count: usize) {
        let (simd, Groups { problem, grads, .. }) = (self.simd, self.job);
        let Self { q, grad_out, grad_q, weights, grad_scores, .. } = *self;
        let (head_len, mut queries) = (problem.head_len, [Query::default(); QUERIES]);
        // SAFETY: the queries are the group's, and each block is padded to whole tiles.
        unsafe {
            for (line, query) in queries[..count].iter_mut().enumerate() {
                *query = self.load_query::<T>(first + line, line);
                grad_q.at(line, 0).write_bytes(0, head_len);
            }
            let end = queries[count - 1].keys_seen;
            for start in (0..end).step_by(KEYS) {
                let (keys, top) = (KEYS.min(end - start), start / KEYS * padded(head_len));
                let [k, v] = [self.k_columns, self.v_columns].map(|it| it.from(top, 0));
                multiply(simd, [weights, q, k], [count, keys, head_len], false);
                multiply(simd, [grad_scores, grad_out, v], [count, keys, head_len], false);
                // The keys that pad a tile of the next products are real ones, and must gain zero.
                self.weigh(&queries[..count], start, keys.next_multiple_of(TILE_ROWS));

                let [k, grad_k, grad_v] =
                    [self.k, self.grad_k, self.grad_v].map(|it| it.from(start, 0));
                let by_keys = [keys, head_len, count];
                multiply(simd, [grad_v, weights.transposed(), grad_out], by_keys, true);
                multiply(simd, [grad_k, grad_scores.transposed(), q], by_keys, true);
                multiply(simd, [grad_q, grad_scores, k], [count, head_len, keys], true);
            }
            for line in (0..count).filter(|_| grads.q.is_present()) {
                let (token, head) = self.place(first + line);
                let to = grads.q.at::<T>(self.sequence, token, head);
                convert(simd, grad_q.at(line, 0), to, head_len, problem.scale);
            }
        }
    }

    /// Turns a tile's scores into weights, and the weights' gradients into those of the scores.
    #[inline(always)]
    unsafe fn weigh(&self, queries: &[Query], start: usize, keys: usize) {
        const PLACES: [f32; KEYS] = {
            let (mut places, mut at) = ([0.0; KEYS], 0);
            while at < KEYS {
                places[at] = (at + 1) as f32;
                at += 1;
            }
            places
        };
        let (simd, scale) = (self.simd, self.simd.splat(self.job.problem.scale_log2()));
        for (line, query) in queries.iter().enumerate() {
            let seen = simd.splat(query.keys_seen.saturating_sub(start).min(KEYS) as f32);
            let (shift, mean) = (simd.splat(-query.lse_log2), simd.splat(query.mean));
            for first in (0..keys).step_by(tile_columns::<S>()) {
                let columns = [first, first + S::LANES];
                // SAFETY: both blocks have whole tiles of a product.
                unsafe {
                    let mut powers = [scale; 2];
                    for (power, column) in powers.iter_mut().zip(columns) {
                        *power = simd.load(self.weights.at(line, column)).mul_add(scale, shift);
                    }
                    for (weight, column) in simd::exp2(simd, powers).into_iter().zip(columns) {
                        let (place, grad) =
                            (simd.read(&PLACES[column..]), self.grad_scores.at(line, column));
                        simd.store(self.weights.at(line, column), seen.if_at_least(place, weight));
                        simd.store(
                            grad,
                            seen.if_at_least(place, weight * (simd.load(grad) - mean)),
                        );
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store_keys<T: Float>(&self) {
        let Groups { problem, grads, .. } = self.job;
        for (tensor, sums, factor) in
            [(&grads.k, self.grad_k, problem.scale), (&grads.v, self.grad_v, 1.0)]
        {
            for key in (0..problem.keys).filter(|_| tensor.is_present()) {
                let to = tensor.at::<T>(self.sequence, key, self.kv_head);
                // SAFETY: the head is this task's.
                unsafe { convert(self.simd, sums.at(key, 0), to, problem.head_len, factor) };
            }
        }
    }
}
