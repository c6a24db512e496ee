//! The op on the CPU, in up to three rounds: x is staged, tiles of slots meet runs of rows, and sums
//! that could not be finished at once are. Memory bounds a few tokens, and arithmetic a prompt.

mod band;
mod blocks;
mod dots;
mod finish;
mod lanes;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod slabs;
mod staging;

use std::ops::Range;

use self::band::{Band, SUMS_LEN};
use super::Problem;
use super::call::{Call, Tile, Workspace};
use crate::backend::DeviceInfo;
use crate::backend::cpu::{Extension, Level, pool};
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::weights::WeightFormat;
use crate::simd::{self, EntryPoint, Float, Job, Simd};
use crate::tensor::{Scratch, ScratchSize};

simd::variants! {
    problem: Problem,
    job: Work<'_>,
    launch: launch,
    scratch: scratch,
    source: [
        "mod.rs", "band.rs", "blocks.rs", "dots.rs", "finish.rs", "lanes.rs", "pairs.rs",
        "slabs.rs", "staging.rs",
        "../../common/cpu/product.rs", "../../common/cpu/transpose.rs", "../../common/weights/blocks.rs"
    ],
    about: "A row a lane for blocks, with x as bytes; tiles of rows and tokens for floats",
}
simd::variants!(@vnni Problem, Work<'_>, launch, scratch, "As avx512, with VNNI's dot products");

pub(super) const BF16: Variant<Problem> =
    Variant::cpu(Level::Avx512, "As avx512, with dot products of bf16", SOURCE, in_pairs)
        .extended(Extension::Bf16)
        .accepting(has_pairs)
        .with_scratch(scratch);

pub(super) const UNFUSED: Variant<Problem> = Variant::cpu(
    Level::Portable,
    "The products alone at the device's level, and the rest in a pass of its own",
    SOURCE,
    unfused,
)
.named("unfused")
.accepting(Problem::may_be_unfused)
.with_scratch(|problem, device| with_rooms(workspace(&problem.within_unfused(), true), device));

pub(super) const BASELINE: Variant<Problem> =
    Variant::cpu_baseline("A row at a time", baseline).with_scratch(scratch);

/// Their staged x stays in the second cache.
const TILE_SLOTS: usize = 64;
/// A thread's sums of a band of the weight, and of the gate.
const ROOM_BYTES: usize = 2 * SUMS_LEN * size_of::<f32>();
/// The terms that a lane of a norm or of [`dots`] sums in f32 before the sum moves to f64.
const STRETCH: usize = 1024;
/// The products whose work pays for handing a task to another thread.
const LEAST_TASK_PRODUCTS: usize = 1 << 15;
/// Each task starts with nothing prefetched, so there are only enough to even out the threads' ends.
const TASKS_PER_THREAD: usize = 4;
const MOST_TASK_PRODUCTS: usize = 1 << 22;

fn has_pairs(problem: &Problem) -> Result<(), &'static str> {
    let is_bf16 = problem.storage.format() == WeightFormat::BF16 && problem.x_type == DType::BF16;
    match is_bf16 && problem.columns.is_multiple_of(2) {
        true => Ok(()),
        false => Err("x and weights of bf16, with an even number of columns"),
    }
}

fn workspace(problem: &Problem, keeps_sums: bool) -> Workspace {
    Workspace::new(problem, staging::row_bytes(problem), keeps_sums, Some(TILE_SLOTS))
}

fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    with_rooms(workspace(problem, problem.is_summed), device)
}

/// Each thread's room follows the workspace.
fn with_rooms(workspace: Workspace, device: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(workspace.end + device.units * ROOM_BYTES)
}

unsafe fn launch<'a>(problem: &'a Problem, operands: &Operands, entry: EntryPoint<Work<'a>>) {
    // SAFETY: the caller's promises are passed on.
    unsafe { Work::new(problem, operands, problem.is_summed).run_all(entry) }
}

unsafe fn in_pairs(problem: &Problem, operands: &Operands) {
    let work = Work { is_paired: true, ..Work::new(problem, operands, problem.is_summed) };
    // SAFETY: the caller's promises are passed on, and include the dot products.
    unsafe { work.run_all(EntryPoint(avx512_entry)) }
}

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    // SAFETY: the caller's promises are passed on.
    unsafe { launch(problem, operands, EntryPoint::scalar()) }
}

unsafe fn unfused(problem: &Problem, operands: &Operands) {
    let entry = match operands.device.level {
        Some(Level::Avx512) if Extension::Vnni.is_present() => vnni_entry,
        Some(Level::Avx512) => avx512_entry,
        Some(Level::Avx2) => avx2_entry,
        _ => portable_entry,
    };
    // SAFETY: the device has that level, and the variant's scratch has room for the sums.
    unsafe { Work::new(problem, operands, true).run_all(EntryPoint(entry)) }
}

#[derive(Clone, Copy)]
enum Round {
    Stage,
    Multiply,
    Finish,
}

struct Work<'a> {
    problem: &'a Problem,
    call: Call,
    scratch: Scratch,
    workspace: Workspace,
    /// Whether the products leave their sums in the scratch.
    keeps_sums: bool,
    /// Whether x is staged as bf16, for the dot products of that.
    is_paired: bool,
    round: Round,
    /// A round's rows of x, of the matrix or of y, and how many a task takes.
    rows: usize,
    task_rows: usize,
}

impl<'a> Work<'a> {
    fn new(problem: &'a Problem, operands: &Operands, keeps_sums: bool) -> Self {
        let (call, workspace) = (Call::new(problem, operands), workspace(problem, keeps_sums));
        Self {
            problem,
            call,
            scratch: operands.scratch,
            workspace,
            keeps_sums,
            is_paired: false,
            round: Round::Stage,
            rows: 0,
            task_rows: 1,
        }
    }

    /// # Safety
    ///
    /// The processor must have the entry point's level, and the operands and scratch be valid.
    unsafe fn run_all(mut self, entry: EntryPoint<Self>) {
        let problem = self.problem;
        let tiles = if problem.has_ids {
            // SAFETY: the caller vouches for the scratch, which nothing else uses yet.
            unsafe { self.sort_slots() }
        } else {
            problem.most_tiles(TILE_SLOTS)
        };
        let row_products =
            (problem.slots() * problem.columns * (1 + usize::from(problem.has_gate))).max(1);
        let rows_with = |products: usize| (products * tiles).div_ceil(row_products).max(1);
        let most_rows = rows_with(MOST_TASK_PRODUCTS).max(band::TILE_BAND_ROWS);
        let matrix_rows = (problem.rows * tiles / (TASKS_PER_THREAD * pool::thread_count()))
            .clamp(rows_with(LEAST_TASK_PRODUCTS), most_rows)
            .next_multiple_of(band::least_rows(problem));
        let rows_of = |len: usize| crate::ops::common::TASK_COLUMNS.div_ceil(len.max(1));
        let rounds = [
            (Round::Stage, problem.x_rows(), rows_of(problem.columns), 1),
            (Round::Multiply, problem.rows, matrix_rows, tiles),
            (Round::Finish, problem.y.row_count(), rows_of(problem.rows), self.keeps_sums.into()),
        ];
        for (round, rows, task_rows, times) in rounds {
            (self.round, self.rows, self.task_rows) = (round, rows, task_rows);
            // SAFETY: the caller's promises are passed on, and each round follows the one it reads.
            unsafe { entry.run(&self, rows.div_ceil(task_rows) * times) };
        }
    }

    /// Fills the order and the tiles, and counts those.
    unsafe fn sort_slots(&self) -> usize {
        // SAFETY: the workspace has room for the slots, and the caller vouches for the scratch.
        let order: &mut [u32] = unsafe {
            std::slice::from_raw_parts_mut(
                self.scratch.at(self.workspace.order),
                self.problem.slots(),
            )
        };
        order.iter_mut().zip(0..).for_each(|(place, slot)| *place = slot);
        // SAFETY: these are the problem's slots.
        let expert = |&slot: &u32| unsafe { self.expert_of(slot as usize) } as u32;
        order.sort_unstable_by_key(expert);
        let runs =
            order.chunk_by(|a, b| expert(a) == expert(b)).flat_map(|run| run.chunks(TILE_SLOTS));
        let (mut first, mut tiles) = (0, 0);
        for run in runs {
            let tile = Tile { expert: expert(&run[0]), first, count: run.len() as u32 };
            // SAFETY: the workspace has room for the most tiles that there can be.
            unsafe { self.scratch.at::<Tile>(self.workspace.tiles).add(tiles).write(tile) };
            (first, tiles) = (first + tile.count, tiles + 1);
        }
        tiles
    }

    /// The number of experts for an id that names none. `slot` must be one of the problem's.
    #[inline(always)]
    unsafe fn expert_of(&self, slot: usize) -> usize {
        // SAFETY: the caller vouches for the slot.
        (unsafe { self.call.ids.integer(slot, 0) } as usize).min(self.problem.experts)
    }

    /// A tile's expert, and its slots at the start of `room`.
    #[inline(always)]
    unsafe fn tile<'r>(&self, at: usize, room: &'r mut [u32; TILE_SLOTS]) -> (usize, &'r [u32]) {
        if !self.problem.has_ids {
            let slots = &mut room[..TILE_SLOTS.min(self.problem.tokens - at * TILE_SLOTS)];
            slots
                .iter_mut()
                .zip((at * TILE_SLOTS) as u32..)
                .for_each(|(place, slot)| *place = slot);
            return (0, slots);
        }
        // SAFETY: the caller vouches that the slots were sorted, and that there is such a tile.
        unsafe {
            let Tile { expert, first, count } =
                self.scratch.at::<Tile>(self.workspace.tiles).add(at).read();
            let slots = self.scratch.at::<u32>(self.workspace.order).add(first as usize);
            (expert as usize, std::slice::from_raw_parts(slots, count as usize))
        }
    }

    /// Where a row of x is staged.
    #[inline(always)]
    fn staged(&self, x_row: usize) -> *mut u8 {
        self.scratch.at(self.workspace.staged + x_row * staging::row_bytes(self.problem))
    }

    /// Where a slot's sums are kept.
    #[inline(always)]
    fn kept_sums(&self, slot: usize) -> *mut f32 {
        self.scratch
            .at::<f32>(self.workspace.sums)
            .wrapping_add(slot * self.problem.sums_per_slot())
    }

    #[inline(always)]
    unsafe fn run_task<S: Simd>(&self, simd: S, task: usize, thread: usize) {
        let runs = self.rows.div_ceil(self.task_rows);
        let first = task % runs * self.task_rows;
        let (rows, columns) = (first..self.rows.min(first + self.task_rows), self.problem.rows);
        // SAFETY: the caller's promises are passed on, with the task's own rows.
        unsafe {
            match self.round {
                Round::Multiply => self.multiply(simd, task / runs, rows, thread),
                Round::Stage => {
                    for row in rows {
                        staging::stage(simd, &self.call, row, self.staged(row), self.is_paired);
                    }
                }
                Round::Finish => {
                    for row in rows {
                        self.finish(simd, row, 0..columns, |slot| {
                            [0, columns]
                                .map(|at| self.kept_sums(slot).wrapping_add(at).cast_const())
                        });
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn multiply<S: Simd>(&self, simd: S, tile: usize, rows: Range<usize>, thread: usize) {
        let (problem, mut room, mut x) =
            (self.problem, [0; TILE_SLOTS], [std::ptr::null(); TILE_SLOTS]);
        // SAFETY: the caller vouches for the tile.
        let (expert, slots) = unsafe { self.tile(tile, &mut room) };
        let slots_per_x = if problem.x_is_per_slot { 1 } else { problem.slots_per_token as u32 };
        for (x, slot) in x.iter_mut().zip(slots) {
            *x = self.staged((slot / slots_per_x) as usize).cast_const();
        }
        let matrices = if expert < problem.experts { 1 + usize::from(problem.has_gate) } else { 0 };
        let band_rows = band::most_rows::<S>(problem, slots.len(), self.is_paired);
        let own = self.scratch.at::<f32>(self.workspace.end + thread * ROOM_BYTES);
        let sums = [own, own.wrapping_add(SUMS_LEN)].map(|it| band::sums(it, band_rows));
        for first in rows.clone().step_by(band_rows) {
            let (band, x) = (first..rows.end.min(first + band_rows), &x[..slots.len()]);
            for (matrix, sums) in
                [&self.call.weight, &self.call.gate].into_iter().zip(sums).take(matrices)
            {
                let (rows, is_paired) = (band.clone(), self.is_paired);
                // SAFETY: the matrix has this expert and these rows, and the slots' x is staged.
                unsafe {
                    Band { problem, matrix, expert, rows, x, is_paired }.multiply(simd, sums)
                };
            }
            for (place, &slot) in slots.iter().enumerate() {
                let (slot, sums) = (slot as usize, sums.map(|it| it.at(place, 0).cast_const()));
                // SAFETY: no other task has this slot with these rows.
                unsafe {
                    if !self.keeps_sums {
                        self.finish(simd, slot, band.clone(), |_| sums);
                        continue;
                    }
                    for (half, sums) in sums.into_iter().enumerate().take(matrices) {
                        self.kept_sums(slot)
                            .add(half * problem.rows + first)
                            .copy_from_nonoverlapping(sums, band.len());
                    }
                }
            }
        }
    }
}

impl Job for Work<'_> {
    const IS_TYPED: bool = false;

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.run_task(simd, task, thread) }
    }
}
