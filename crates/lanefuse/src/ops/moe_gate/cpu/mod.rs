//! The op on the CPU. A task is a batch of tokens, and a [`Method`] does the arithmetic.

mod plain;
mod vectors;

use std::slice;

use super::{LEAST_TOTAL, Problem, Tensors};
use crate::backend::DeviceInfo;
use crate::backend::cpu::pool;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::tile;
use crate::ops::common::order::Entry;
use crate::ops::common::{TASK_COLUMNS, write_index};
use crate::simd::{self, EntryPoint, Float, Job, MAX_LANES, Simd, with_float};
use crate::tensor::{Scratch, ScratchSize};

pub(super) const BASELINE: Variant<Problem> =
    Variant::cpu_baseline("Scalar arithmetic on each token", baseline).with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Tokens,
    launch: launch,
    scratch: scratch,
    source: ["mod.rs", "plain.rs", "vectors.rs"],
    about: "Vectors score the experts, and rank the few that may win by counting",
}

/// Choosing one expert takes about as long as streaming this many columns.
const COLUMNS_PER_CHOICE: usize = 32;

/// Slices that are written have [`MAX_LANES`] more elements than they need, for whole vectors.
trait Method: Copy {
    /// Writes what each expert is ranked by, and its score over the factor that is returned.
    fn score<T: Float>(self, problem: &Problem, token: Token<'_, T>, room: &mut Room<'_>) -> f32;

    fn group_score(self, problem: &Problem, keys: &[f32]) -> f32;

    /// Fills `order` with the columns of the first among `len` values. `entries` is twice as long.
    fn rank(self, values: &mut [f32], len: usize, order: &mut [u32], entries: &mut [Entry]);
}

struct Token<'a, T> {
    logits: &'a [T],
    bias: Option<&'a [f32]>,
}

/// A thread's working memory.
struct Room<'a> {
    scores: &'a mut [f32],
    keys: &'a mut [f32],
    group_scores: &'a mut [f32],
    kept: &'a mut [u32],
    chosen: &'a mut [u32],
    entries: &'a mut [Entry],
}

impl<'a> Room<'a> {
    /// The words in each field.
    fn lens(problem: &Problem) -> [usize; 6] {
        let Problem { experts, groups, kept_groups, k, .. } = *problem;
        [experts, experts, groups, kept_groups, k, 4 * k.max(kept_groups)]
            .map(|len| (len + MAX_LANES).next_multiple_of(MAX_LANES))
    }

    fn len(problem: &Problem) -> usize {
        Self::lens(problem).iter().sum()
    }

    fn new(problem: &Problem, mut words: &'a mut [u32]) -> Self {
        use bytemuck::cast_slice_mut as cast;
        let [scores, keys, group_scores, kept, chosen, entries] = Self::lens(problem)
            .map(|len| words.split_off_mut(..len).expect("the room has them all"));
        Self {
            scores: cast(scores),
            keys: cast(keys),
            group_scores: cast(group_scores),
            kept: &mut kept[..problem.kept_groups],
            chosen: &mut chosen[..problem.k],
            entries: bytemuck::cast_slice_mut(entries),
        }
    }

    /// Goes from the keys to the chosen experts.
    #[inline(always)]
    fn choose(&mut self, method: impl Method, problem: &Problem) {
        let Problem { experts, groups, kept_groups, k, .. } = *problem;
        if groups == 1 {
            return method.rank(self.keys, experts, self.chosen, &mut self.entries[..2 * k]);
        }
        let len = problem.group_len();
        for (score, keys) in self.group_scores[..groups].iter_mut().zip(self.keys.chunks(len)) {
            *score = method.group_score(problem, keys);
        }
        method.rank(self.group_scores, groups, self.kept, &mut self.entries[..2 * kept_groups]);

        // The kept groups close ranks, in their own sequence so that ties fall the same way.
        self.kept.sort_unstable();
        for (place, &group) in self.kept.iter().enumerate() {
            self.keys.copy_within(group as usize * len..(group as usize + 1) * len, place * len);
        }
        method.rank(self.keys, kept_groups * len, self.chosen, &mut self.entries[..2 * k]);
        let len = len as u32;
        self.chosen
            .iter_mut()
            .for_each(|it| *it = self.kept[(*it / len) as usize] * len + *it % len);
    }
}

fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(device.units * Room::len(problem) * size_of::<u32>())
}

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    let job = Tokens::new(problem, operands);
    // SAFETY: the operands are valid, and the pool gives each task and each thread's number once.
    pool::for_each(job.tasks(), &|task, thread| unsafe {
        with_float!(problem.dtype, T => job.route::<T>(plain::Plain, task, thread));
    });
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Tokens>) {
    let job = Tokens::new(problem, operands);
    // SAFETY: the caller vouches for the level and the operands.
    unsafe { entry.run(&job, job.tasks()) }
}

struct Tokens {
    problem: Problem,
    tensors: Tensors,
    scratch: Scratch,
    /// The tokens in a task.
    batch: usize,
}

impl Tokens {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let batch = (TASK_COLUMNS / (problem.experts + COLUMNS_PER_CHOICE * problem.k)).max(1);
        Self {
            problem: *problem,
            tensors: Tensors::new(operands),
            scratch: operands.scratch,
            batch,
        }
    }

    fn tasks(&self) -> usize {
        self.problem.tokens.div_ceil(self.batch)
    }

    /// # Safety
    ///
    /// As for [`Job::run`].
    #[inline(always)]
    unsafe fn route<T: Float>(&self, method: impl Method, task: usize, thread: usize) {
        let Self { problem, tensors, batch, .. } = self;
        let Problem { tokens, experts, k, shared_experts, index_type, .. } = *problem;
        // SAFETY: the tokens are this task's, the room this thread's, and the rest is only read.
        unsafe {
            let mut room = Room::new(problem, self.scratch.room(thread, Room::len(problem)));
            let bias = std::ptr::with_exposed_provenance(tensors.bias);
            let bias = problem.has_bias.then(|| slice::from_raw_parts(bias, experts));
            let live_rows = tensors.live_rows.integer(0, i64::MAX);
            for token in task * batch..tokens.min((task + 1) * batch) {
                let (weights, ids) =
                    (tensors.weights.start::<f32>(token), tensors.ids.start(token));
                let write = |place: usize, id: i32, weight: f32| {
                    weights.add(place).write(weight);
                    write_index(ids, index_type, place, id);
                };
                if token as i64 >= live_rows {
                    (0..k + shared_experts).for_each(|place| write(place, -1, 0.0));
                    continue;
                }
                let logits = slice::from_raw_parts(tensors.logits.start::<T>(token), experts);
                tile::prefetch_ahead(logits);
                let factor = method.score(problem, Token { logits, bias }, &mut room);
                room.choose(method, problem);

                let score = |expert: u32| room.scores[expert as usize] * factor;
                let total = match problem.is_renormalized {
                    true => room.chosen.iter().map(|&it| f64::from(score(it))).sum::<f64>() as f32,
                    false => 1.0,
                };
                let (inverse, even) = (total.recip(), (k as f32).recip());
                for (place, &expert) in room.chosen.iter().enumerate() {
                    let share = if total < LEAST_TOTAL { even } else { score(expert) * inverse };
                    write(place, expert as i32, share * problem.scale);
                }
                (0..shared_experts).for_each(|at| write(k + at, (experts + at) as i32, 1.0));
            }
        }
    }
}

impl Job for Tokens {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.route::<T>(vectors::Vectors(simd), task, thread) }
    }
}
