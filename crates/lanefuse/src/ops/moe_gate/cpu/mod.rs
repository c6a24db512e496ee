//! The op on the CPU. A task is a batch of tokens, and a [`Method`] does the arithmetic.

mod leaders;
mod plain;
mod vectors;

use std::array::from_fn;
use std::ops::Range;
use std::slice;

use self::leaders::Leaders;
use super::{LEAST_TOTAL, Problem, Tensors};
use crate::backend::DeviceInfo;
use crate::backend::cpu::pool;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::tile;
use crate::ops::common::order::Entry;
use crate::ops::common::{TASK_COLUMNS, write_index};
use crate::simd::{self, EntryPoint, Float, Job, LaneRows, MAX_LANES, Simd, with_float};
use crate::tensor::{Scratch, ScratchSize};

pub(super) const BASELINE: Variant<Problem> =
    Variant::cpu_baseline("Scalar arithmetic on each token", baseline).with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Tokens,
    launch: launch,
    scratch: scratch,
    source: ["mod.rs", "leaders.rs", "plain.rs", "vectors.rs"],
    about: "Vectors score the experts, and rank them with a token in each lane",
}

/// Choosing one expert takes about as long as streaming this many columns.
const COLUMNS_PER_CHOICE: usize = 32;
/// Fewer tokens are ranked sooner one by one.
const FEWEST_ABREAST: usize = 4;
/// With more, the tokens' scores would not stay in the nearest cache together.
const MAX_EXPERTS_ABREAST: usize = 256;

/// Slices that are written have [`MAX_LANES`] more elements than they need, for whole vectors.
trait Method: Copy {
    /// The most tokens that [`leaders`](Self::leaders) takes.
    const TOKENS: usize = 1;

    /// As for [`Leaders::of`].
    unsafe fn leaders(self, _rows: &LaneRows, _len: usize) -> Option<Leaders> {
        None
    }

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

/// A token's working memory.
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

    /// How many a thread needs, if it can take so many tokens at once.
    fn count(problem: &Problem, lanes: usize) -> usize {
        let is_small = problem.kept_groups * problem.group_len()
            <= leaders::MAX_LEN_PER_LANE * lanes
            && problem.experts <= MAX_EXPERTS_ABREAST
            && problem.k <= leaders::MAX_K;
        if is_small && problem.tokens >= FEWEST_ABREAST { lanes } else { 1 }
    }

    fn len(problem: &Problem) -> usize {
        Self::lens(problem).iter().sum()
    }

    /// A thread's rooms, and as many unused. Its core prefetches on from room to room, and would
    /// take the lines that the next thread is writing.
    fn thread_len(problem: &Problem) -> usize {
        2 * Self::count(problem, MAX_LANES) * Self::len(problem)
    }

    #[inline(always)]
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

    /// Leaves the keys of the groups that stay.
    #[inline(always)]
    fn keep_groups(&mut self, method: impl Method, problem: &Problem) {
        let Problem { groups, kept_groups, .. } = *problem;
        if groups == 1 {
            return;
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
    }

    /// Turns the chosen columns of those keys into experts.
    #[inline(always)]
    fn name_chosen(&mut self, problem: &Problem) {
        if problem.groups == 1 {
            return;
        }
        let len = problem.group_len() as u32;
        self.chosen
            .iter_mut()
            .for_each(|it| *it = self.kept[(*it / len) as usize] * len + *it % len);
    }
}

fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(device.units * Room::thread_len(problem) * size_of::<u32>())
}

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    let job = Tokens::new(problem, operands);
    // SAFETY: the operands are valid, and the pool gives each task and each thread's number once.
    pool::for_each(job.tasks(), &|task, thread| unsafe {
        with_float!(problem.dtype, T => job.route::<T, _>(plain::Plain, task, thread));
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
        // With a few tasks, one more than there are threads would double the time.
        let tasks = problem.tokens.div_ceil(batch).max(1);
        let tasks = tasks.next_multiple_of(tasks.min(pool::thread_count()));
        let batch =
            problem.tokens.div_ceil(tasks).max(1).next_multiple_of(Room::count(problem, MAX_LANES));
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
    unsafe fn route<T: Float, M: Method>(&self, method: M, task: usize, thread: usize) {
        let Self { problem, tensors, batch, .. } = self;
        let (first, end) = (task * batch, problem.tokens.min((task + 1) * batch));
        let abreast = Room::count(problem, M::TOKENS);
        // SAFETY: the tokens are this task's, the rooms this thread's, and the rest is only read.
        unsafe {
            let rooms = self.scratch.room(thread, Room::thread_len(problem));
            let live_rows = tensors.live_rows.integer(0, i64::MAX);
            let live_end = live_rows.clamp(first as i64, end as i64) as usize;
            for start in (first..live_end).step_by(abreast) {
                self.route_abreast::<T>(method, start..live_end.min(start + abreast), rooms);
            }
            for token in live_end..end {
                let places = 0..problem.k + problem.shared_experts;
                places.for_each(|place| self.writer(token)(place, -1, 0.0));
            }
        }
    }

    /// The tokens must be the caller's alone, `T` the problem's type, and there be a room for each.
    #[inline(always)]
    unsafe fn route_abreast<T: Float>(
        &self,
        method: impl Method,
        tokens: Range<usize>,
        rooms: &mut [u32],
    ) {
        let Self { problem, tensors, .. } = self;
        let Problem { experts, kept_groups, k, .. } = *problem;
        let (len, room_len) = (kept_groups * problem.group_len(), Room::len(problem));
        let mut factors = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for the tokens, and the keys are padded before they are ranked.
        unsafe {
            let bias = std::ptr::with_exposed_provenance(tensors.bias);
            let bias = problem.has_bias.then(|| slice::from_raw_parts(bias, experts));
            for (lane, token) in tokens.clone().enumerate() {
                let mut room = Room::new(problem, &mut rooms[lane * room_len..]);
                let logits = slice::from_raw_parts(tensors.logits.start::<T>(token), experts);
                tile::prefetch_ahead(logits);
                factors[lane] = method.score(problem, Token { logits, bias }, &mut room);
                room.keep_groups(method, problem);
                room.keys[len..][..leaders::MAX_K].fill(leaders::PADDING);
            }

            let keys_at =
                |lane: usize| lane.min(tokens.len() - 1) * room_len + Room::lens(problem)[0];
            let leaders = match tokens.len() {
                ..FEWEST_ABREAST => None,
                _ => method.leaders(&from_fn(|lane| rooms[keys_at(lane)..].as_ptr().cast()), len),
            };
            let are_short = size_of::<T>() == 2 && bias.is_none();
            for (lane, token) in tokens.enumerate() {
                let mut room = Room::new(problem, &mut rooms[lane * room_len..]);
                if !leaders.as_ref().is_some_and(|it| it.order(lane, room.chosen, are_short)) {
                    method.rank(room.keys, len, room.chosen, &mut room.entries[..2 * k]);
                }
                room.name_chosen(problem);
                self.write_chosen(token, &room, factors[lane]);
            }
        }
    }

    /// The token must be the caller's alone.
    #[inline(always)]
    unsafe fn write_chosen(&self, token: usize, room: &Room<'_>, factor: f32) {
        let Problem { experts, k, shared_experts, is_renormalized, scale, .. } = self.problem;
        // SAFETY: the caller's promise is passed on.
        let write = unsafe { self.writer(token) };
        let score = |expert: u32| room.scores[expert as usize] * factor;
        let total = match is_renormalized {
            true => room.chosen.iter().map(|&it| f64::from(score(it))).sum::<f64>() as f32,
            false => 1.0,
        };
        let (inverse, even) = (total.recip(), (k as f32).recip());
        for (place, &expert) in room.chosen.iter().enumerate() {
            let share = if total < LEAST_TOTAL { even } else { score(expert) * inverse };
            write(place, expert as i32, share * scale);
        }
        (0..shared_experts).for_each(|at| write(k + at, (experts + at) as i32, 1.0));
    }

    /// The token must be the caller's alone, and the function be given only its places.
    #[inline(always)]
    unsafe fn writer(&self, token: usize) -> impl Fn(usize, i32, f32) {
        let (weights, ids) =
            (self.tensors.weights.start::<f32>(token), self.tensors.ids.start(token));
        let index_type = self.problem.index_type;
        // SAFETY: the caller vouches for the token and the place.
        move |place, id, weight| unsafe {
            weights.add(place).write(weight);
            write_index(ids, index_type, place, id);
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
        unsafe { self.route::<T, _>(vectors::Vectors(simd), task, thread) }
    }
}
