//! The op on the CPU. A task is a batch of rows. The draws are those that `pool.cuh` explains.

use std::f32::consts::LOG2_E;
use std::slice;

use super::draw::{self, MAX_LISTED};
use super::{Problem, Settings, Tensors};
use crate::backend::DeviceInfo;
use crate::backend::cpu::pool;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::mass::Mass;
use crate::ops::common::cpu::tile;
use crate::ops::common::cpu::top_k::{self, TopK};
use crate::ops::common::order::{Entry, select_plainly};
use crate::ops::common::{TASK_COLUMNS, write_index};
use crate::simd::{self, EntryPoint, Float, Job, MAX_LANES, Simd, Vector, with_float};
use crate::tensor::{Scratch, ScratchSize};

pub(super) const BASELINE: Variant<Problem> =
    Variant::cpu_baseline("Scalar passes over each row", baseline).with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Draws,
    launch: launch,
    scratch: scratch,
    source: ["cpu.rs"],
    about: "Vectors weigh each row and select from it in one pass",
}

/// A draw takes about as long as streaming this many columns.
const COLUMNS_PER_DRAW: usize = 512;
/// The search for a point skips so many masses at a time.
const STRIDE: usize = 256;

/// The entries for a selection, and those that hold a row's logits and its masses.
fn room_lens(problem: &Problem) -> [usize; 2] {
    let most = problem.top_k().unwrap_or(problem.columns);
    let is_whole_row = problem.top_k() == Some(problem.columns);
    let selected = if is_whole_row { most.min(MAX_LISTED) } else { most };
    let wide = if most > MAX_LISTED { problem.columns + MAX_LANES } else { 0 };
    [top_k::room_for(selected), wide.next_multiple_of(MAX_LANES)]
}

fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    let entries: usize = room_lens(problem).iter().sum();
    ScratchSize::bytes(device.units * entries * size_of::<Entry>())
}

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    let job = Draws::new(problem, operands);
    // SAFETY: the operands are valid, and the pool gives each task and each thread's number once.
    pool::for_each(job.tasks(), &|task, thread| unsafe {
        with_float!(problem.dtype, T => job.draw::<T>(Plain, task, thread));
    });
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Draws>) {
    let job = Draws::new(problem, operands);
    // SAFETY: the caller vouches for the level and the operands.
    unsafe { entry.run(&job, job.tasks()) }
}

/// What reads a row.
trait Method: Copy {
    /// The `k` first entries in any order, and the sum of the weights when the largest is 1. That
    /// is NaN for a row with no distribution, and otherwise may be anything unless it `is_weighed`.
    fn scan<'a, T: Float>(
        self,
        logits: &'a [T],
        k: usize,
        is_weighed: bool,
        room: &'a mut [Entry],
    ) -> (&'a mut [Entry], f64);

    /// `into` has room for a vector more.
    fn widen<T: Float>(self, logits: &[T], into: &mut [f32]);
}

#[derive(Clone, Copy)]
struct Plain;

impl Method for Plain {
    fn scan<'a, T: Float>(
        self,
        logits: &'a [T],
        k: usize,
        _: bool,
        room: &'a mut [Entry],
    ) -> (&'a mut [Entry], f64) {
        let values = || logits.iter().map(|&logit| -> f32 { logit.into() });
        let peak = values().fold(f32::NEG_INFINITY, f32::max);
        let total = values().map(|logit| f64::from((logit - peak).exp())).sum();
        (select_plainly(values(), 0, k, &mut room[..2 * k]), total)
    }

    fn widen<T: Float>(self, logits: &[T], into: &mut [f32]) {
        into.iter_mut().zip(logits).for_each(|(wide, &logit)| *wide = logit.into());
    }
}

#[derive(Clone, Copy)]
struct Vectors<S>(S);

impl<S: Simd> Method for Vectors<S> {
    #[inline(always)]
    fn scan<'a, T: Float>(
        self,
        logits: &'a [T],
        k: usize,
        is_weighed: bool,
        room: &'a mut [Entry],
    ) -> (&'a mut [Entry], f64) {
        let mut top = TopK::new(self.0, logits, 0, k, room);
        if !is_weighed {
            let (simd, mut peaks, mut has_nan) = (self.0, self.0.splat(f32::NEG_INFINITY), false);
            for tile in logits.chunks(tile::len::<S>()) {
                tile::prefetch_ahead(tile);
                let maxima = tile::maxima(simd, tile);
                top.see(maxima);
                (peaks, has_nan) = (maxima.max(peaks), has_nan | tile::has_nan(simd, tile));
            }
            let is_distribution = !has_nan && peaks.reduce_max().is_finite();
            return (top.finish(), if is_distribution { 1.0 } else { f64::NAN });
        }
        let mass = Mass::of(
            self.0,
            logits,
            LOG2_E,
            #[inline(always)]
            |maxima| top.see(maxima),
        );
        (top.finish(), mass.total())
    }

    #[inline(always)]
    fn widen<T: Float>(self, logits: &[T], into: &mut [f32]) {
        self.0.for_each(
            logits,
            T::NAN,
            #[inline(always)]
            |at, vector| self.0.write(&mut into[at..], vector),
        );
    }
}

struct Draws {
    problem: Problem,
    tensors: Tensors,
    scratch: Scratch,
    /// The rows in a task.
    batch: usize,
}

impl Draws {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let batch = (2 * TASK_COLUMNS / (problem.columns + COLUMNS_PER_DRAW)).max(1);
        Self {
            problem: *problem,
            tensors: Tensors::new(operands),
            scratch: operands.scratch,
            batch,
        }
    }

    fn tasks(&self) -> usize {
        self.problem.rows.div_ceil(self.batch)
    }

    /// # Safety
    ///
    /// The operands must be valid, and have this row.
    unsafe fn settings(&self, row: usize) -> Settings {
        let (given, scalar) = (&self.tensors, self.problem.settings);
        // SAFETY: the caller vouches for the row.
        unsafe {
            Settings {
                top_k: given.top_k.integer(row, scalar.top_k),
                seed: given.seed.integer(row, scalar.seed),
                offset: given.offset.integer(row, scalar.offset),
                temperature: given.temperature.number(row, scalar.temperature),
                top_p: given.top_p.number(row, scalar.top_p),
                min_p: given.min_p.number(row, scalar.min_p),
                ..scalar
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Job::run`].
    #[inline(always)]
    unsafe fn draw<T: Float>(&self, method: impl Method, task: usize, thread: usize) {
        let Self { problem, tensors, batch, .. } = self;
        let [selection, wide] = room_lens(problem);
        for row in task * batch..problem.rows.min((task + 1) * batch) {
            // SAFETY: the row is this task's, and the room this thread's.
            unsafe {
                let rooms = self.scratch.room(thread, selection + wide).split_at_mut(selection);
                let logits = slice::from_raw_parts(tensors.logits.start::<T>(row), problem.columns);
                let settings = self.settings(row);
                let (token, logprob) =
                    draw_token(method, logits, &settings, row, tensors.logprob.is_present(), rooms);
                write_index(tensors.tokens.start(row), problem.index_type, 0, token as i32);
                let is_valid = !logprob.is_nan() && settings.has_valid_temperature();
                tensors.valid.start::<u8>(row).write(is_valid.into());
                if tensors.logprob.is_present() {
                    tensors.logprob.start::<f32>(row).write(logprob);
                }
            }
        }
    }
}

impl Job for Draws {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.draw::<T>(Vectors(simd), task, thread) }
    }
}

/// The token and its log-probability, which is NaN just if the row has no distribution.
#[inline(always)]
fn draw_token<T: Float>(
    method: impl Method,
    logits: &[T],
    settings: &Settings,
    row: usize,
    is_weighed: bool,
    (selection, wide): (&mut [Entry], &mut [Entry]),
) -> (usize, f32) {
    let k = if settings.is_random() { settings.candidates(logits.len()) } else { 1 };
    let is_whole_row = k > MAX_LISTED && k == logits.len();
    let (best, total) =
        method.scan(logits, if is_whole_row { 1 } else { k }, is_weighed, selection);
    let (first, last) =
        (best.iter()).fold((best[0], best[0]), |(a, b), &it| (a.max(it), b.min(it)));
    let balance = settings.balance(first.value());

    let token = if total.is_nan() || k == 1 {
        first.index() as usize
    } else if k <= MAX_LISTED {
        best.sort_unstable_by(|a, b| b.cmp(a));
        let masses = &mut [0; MAX_LISTED][..k];
        masses.iter_mut().zip(&*best).for_each(|(mass, it)| *mass = balance.mass(it.value()));
        best[settings.draw_listed(masses, row)].index() as usize
    } else {
        let len = wide.len();
        let (values, masses) = bytemuck::cast_slice_mut::<_, f32>(wide).split_at_mut(len);
        method.widen(logits, values);
        let masses = &mut bytemuck::cast_slice_mut(masses)[..logits.len()];
        let pool = Pool { logits: &values[..logits.len()], masses };
        pool.draw(settings, balance, (!is_whole_row).then_some(last), row)
    };
    (token, logits[token].into() - first.value() - total.ln() as f32)
}

/// A row's tokens, with a mass of 0 for those that are out. The compiler makes vector code of its loops.
struct Pool<'a> {
    logits: &'a [f32],
    masses: &'a mut [u32],
}

impl Pool<'_> {
    /// `last` is the last token in the order that `top_k` keeps.
    #[inline(always)]
    fn draw(
        mut self,
        settings: &Settings,
        balance: draw::Balance,
        last: Option<Entry>,
        row: usize,
    ) -> usize {
        for (mass, &logit) in self.masses.iter_mut().zip(self.logits) {
            *mass = balance.mass(logit);
        }
        let mut mass = match last {
            Some(last) => self.keep_before(last.value(), last.index() as usize + 1),
            None => sum(self.masses),
        };
        let (limit, least) = (settings.limit(mass), settings.least_mass());
        if least > 0 {
            self.masses.iter_mut().for_each(|mass| *mass = if *mass >= least { *mass } else { 0 });
            mass = sum(self.masses);
        }
        let mut attempt = 0;
        loop {
            let token = self.find(settings.below(mass, row, attempt));
            mass =
                if settings.has_top_p() { self.keep_before(self.logits[token], token) } else { 0 };
            if mass < limit {
                return token;
            }
            attempt += 1;
        }
    }

    /// Keeps the tokens that would come before this one in the order, and returns their mass.
    #[inline(always)]
    fn keep_before(&mut self, logit: f32, column: usize) -> u64 {
        let (early, late) = self.masses.split_at_mut(column);
        for (mass, &other) in early.iter_mut().zip(self.logits) {
            *mass = if other >= logit { *mass } else { 0 };
        }
        for (mass, &other) in late.iter_mut().zip(&self.logits[column..]) {
            *mass = if other > logit { *mass } else { 0 };
        }
        sum(self.masses)
    }

    #[inline(always)]
    fn find(&self, mut point: u64) -> usize {
        for (at, stride) in self.masses.chunks(STRIDE).enumerate() {
            match point.checked_sub(sum(stride)) {
                Some(rest) => point = rest,
                None => return at * STRIDE + draw::find(stride.iter().copied(), point),
            }
        }
        unreachable!("the point is below the pool's mass")
    }
}

#[inline(always)]
fn sum(masses: &[u32]) -> u64 {
    let mut sum = 0;
    for &mass in masses {
        sum += u64::from(mass);
    }
    sum
}
