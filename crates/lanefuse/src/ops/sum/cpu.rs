//! The op on the CPU, which memory bounds. A few vectors are added in `f32`, and their sum is carried
//! on in `f64`. How the work is cut depends on the shape alone, never on the threads.

use std::ops::Range;
use std::ptr;

use super::Problem;
use super::pass::Pass;
use crate::backend::DeviceInfo;
use crate::backend::cpu::CACHE_LINE;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::runs::{for_each_vector, load};
use crate::ops::common::flat::TASK_ELEMENTS;
use crate::simd::{self, EntryPoint, Float, Job, MAX_LANES, Scalar, Simd, Vector};
use crate::tensor::ScratchSize;

pub(super) const BASELINE: Variant<Problem> =
    Variant::cpu_baseline("A plain loop", baseline).with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Sums,
    launch: launch,
    scratch: scratch,
    source: ["cpu.rs"],
    about: "A vector at a time",
}

/// Groups are cut into parts only to make up to this many tasks.
const ENOUGH_TASKS: usize = 256;
/// The columns whose sums are kept while rows go by.
const TILE: usize = 1024;
/// The terms that a lane adds in `f32`.
const BATCH: usize = 8;

fn scratch(problem: &Problem, _: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes((problem.len / TASK_ELEMENTS).min(ENOUGH_TASKS) * TILE * size_of::<f32>())
}

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    // SAFETY: the caller's promises are passed on, and every processor has one lane.
    unsafe { launch(problem, operands, EntryPoint::scalar()) }
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Sums>) {
    let (whole, is_along_rows) = (Pass::new(problem, operands), problem.is_along_rows);
    let tiles = if is_along_rows { 1 } else { whole.terms.columns.div_ceil(TILE) };
    let run = |pass: Pass| {
        let pieces = pass.groups as usize * pass.parts as usize * tiles;
        let per_task = TASK_ELEMENTS / (pass.terms.len() / tiles / pass.parts as usize).max(1);
        // SAFETY: the caller vouches for the level, the operands and the scratch.
        unsafe {
            let (scale, per_task) = (pass.scale.get(), per_task.max(1));
            let sums = Sums { pass, is_along_rows, scale, tiles, pieces, per_task };
            entry.run(&sums, pieces.div_ceil(per_task));
        }
    };
    match (problem.len / TASK_ELEMENTS).min(ENOUGH_TASKS) / (problem.groups() * tiles) {
        0 | 1 => run(whole),
        parts => {
            whole.split(is_along_rows, parts, operands.scratch.address).into_iter().for_each(run)
        }
    }
}

/// A pass in pieces: a tile of a part of a group each.
struct Sums {
    pass: Pass,
    is_along_rows: bool,
    scale: f32,
    tiles: usize,
    pieces: usize,
    per_task: usize,
}

/// Each method takes a row of the output, and columns of it, that are its task's alone.
impl Sums {
    /// The bytes to the terms of a row of the output, and which of so many parts it is.
    #[inline(always)]
    fn locate(&self, out_row: usize) -> (usize, usize, usize) {
        match self.pass.parts as usize {
            1 => (self.pass.offsets.address(out_row), 0, 1),
            parts => (self.pass.offsets.address(out_row / parts), out_row % parts, parts),
        }
    }

    #[inline(always)]
    unsafe fn along_rows<S: Simd, T: Float>(&self, simd: S, out_row: usize) {
        let (terms, (offset, part, parts)) = (&self.pass.terms, self.locate(out_row));
        let mut total = 0.0;
        // SAFETY: the caller vouches for the terms and their type.
        for run in unsafe { terms.runs::<T>(offset, terms.part(part, parts)) } {
            for batch in run.chunks(2 * BATCH * S::LANES) {
                let mut sum = simd.splat(0.0);
                simd.for_each(
                    batch,
                    T::zeroed(),
                    #[inline(always)]
                    |_, vector| sum = sum + vector,
                );
                total += f64::from(sum.reduce_sum());
            }
        }
        // SAFETY: the caller vouches for the row, which has one column.
        unsafe { self.write(Scalar, out_row, 0..1, total as f32) }
    }

    #[inline(always)]
    unsafe fn down_columns<S: Simd, T: Float>(
        &self,
        simd: S,
        out_row: usize,
        tile: Range<usize>,
        totals: &mut [f64; TILE],
    ) {
        let (terms, (offset, part, parts)) = (&self.pass.terms, self.locate(out_row));
        let rows = terms.rows * part / parts..terms.rows * (part + 1) / parts;
        let mut lanes = [0f32; MAX_LANES];
        totals[..tile.len().next_multiple_of(S::LANES)].fill(0.0);
        // Memory delivers long runs fastest, so a batch's rows are far apart.
        let apart = rows.len().div_ceil(BATCH);
        for first in rows.start..rows.start + apart {
            let (mut starts, count) = ([0; 2 * BATCH], (rows.end - first).div_ceil(apart));
            for (at, start) in starts.iter_mut().enumerate() {
                let row = first + at % BATCH * apart + at / BATCH;
                *start = terms.x.rows.address(row.min(rows.end - 1)) + offset;
            }
            let (starts, next) = starts.split_at(BATCH);
            for_each_vector::<S>(
                tile.clone(),
                #[inline(always)]
                |column, len| {
                    if (column * size_of::<T>()).is_multiple_of(CACHE_LINE) {
                        for &start in next {
                            simd::prefetch_far(
                                ptr::without_provenance(start + column * size_of::<T>()),
                                1,
                            );
                        }
                    }
                    let mut sum = simd.splat(0.0);
                    for (at, &start) in starts.iter().enumerate() {
                        if at < count {
                            // SAFETY: the caller vouches for the terms and their type.
                            sum = sum + unsafe { load::<S, T>(simd, start, column, len) };
                        }
                    }
                    simd.write(&mut lanes, sum);
                    for (total, lane) in
                        totals[column - tile.start..][..S::LANES].iter_mut().zip(lanes)
                    {
                        *total += f64::from(lane);
                    }
                },
            );
        }
        for column in tile.clone().step_by(S::LANES) {
            for (lane, &total) in lanes.iter_mut().zip(&totals[column - tile.start..][..S::LANES]) {
                *lane = total as f32;
            }
            // SAFETY: the caller vouches for the row and the tile.
            unsafe { self.write(simd, out_row, column..tile.end, simd.read(&lanes)) }
        }
    }

    /// Finishes the first vector of these columns.
    #[inline(always)]
    unsafe fn write<S: Simd>(&self, simd: S, row: usize, columns: Range<usize>, sums: S::Vector) {
        let (mut sums, Range { start, end }) = (sums * simd.splat(self.scale), columns);
        // SAFETY: the caller vouches for the columns, which both tensors have.
        unsafe {
            if let Some(prior) = self.pass.prior.row(row) {
                sums = sums + prior.load(simd, start, end);
            }
            self.pass.out.row(row).expect("it is required").store(simd, start, end, sums);
        }
    }
}

impl Job for Sums {
    fn dtype(&self) -> DType {
        self.pass.terms.x.dtype()
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, _thread: usize) {
        let pieces = task * self.per_task..self.pieces.min((task + 1) * self.per_task);
        if self.is_along_rows {
            for piece in pieces {
                // SAFETY: the caller's promises are passed on, with a piece of the task.
                unsafe { self.along_rows::<S, T>(simd, piece) }
            }
            return;
        }
        let mut totals = [0.0; TILE];
        for piece in pieces {
            let start = piece % self.tiles * TILE;
            let tile = start..self.pass.terms.columns.min(start + TILE);
            // SAFETY: the caller's promises are passed on, with a piece of the task.
            unsafe { self.down_columns::<S, T>(simd, piece / self.tiles, tile, &mut totals) }
        }
    }
}
