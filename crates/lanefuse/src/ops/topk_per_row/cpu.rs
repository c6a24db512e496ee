//! The op on the CPU. A task is a batch of rows or, when there are fewer rows than threads, a part
//! of one.

use std::ops::Range;
use std::slice;

use super::{Problem, Tensors, TopKOrder};
use crate::backend::DeviceInfo;
use crate::backend::cpu::pool;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::cpu::top_k;
use crate::ops::common::order::{Entry, keep_best_in_order, select_plainly};
use crate::ops::common::{TASK_COLUMNS, write_index};
use crate::simd::{self, EntryPoint, Float, Job, Simd, with_float};
use crate::tensor::{Scratch, ScratchSize};

pub(super) const BASELINE: Variant<Problem> =
    Variant::cpu_baseline("A scalar pass over each row", baseline).with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Selection,
    launch: launch,
    scratch: scratch,
    source: ["cpu.rs"],
    about: "Vectors sift each row once, against a floor from a sample",
}

/// A part has at least this many columns for each entry that it must hand on to be merged.
const PART_COLUMNS_PER_ENTRY: usize = 32;

/// A room for each thread, or each part. Splitting makes fewer than two parts for each thread.
fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    let rooms = 2 * device.units - 1;
    ScratchSize::bytes(rooms * top_k::room_for(problem.most_chosen()) * size_of::<Entry>())
}

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    let job = Selection::new(problem, operands);
    // SAFETY: the operands are valid, a task has its row to itself, and a thread its room.
    pool::for_each(problem.rows, &|row, thread| unsafe {
        with_float!(problem.dtype, T => job.select_plainly::<T>(row, thread));
    });
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Selection>) {
    let job = Selection::new(problem, operands);
    // SAFETY: the caller vouches for the level and the operands. Rows are merged after all tasks end.
    unsafe {
        entry.run(&job, problem.rows.div_ceil(job.batch) * job.parts);
        if job.parts > 1 {
            (0..problem.rows).for_each(|row| with_float!(problem.dtype, T => job.merge::<T>(row)));
        }
    }
}

/// Its `unsafe` methods need valid operands with this row and type, and rooms that no one else uses.
struct Selection {
    problem: Problem,
    tensors: Tensors,
    scratch: Scratch,
    /// The rows in a task, and the tasks in a row. One of the two is 1.
    batch: usize,
    parts: usize,
}

impl Selection {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let Problem { rows, columns, k, .. } = *problem;
        let least_part = (2 * TASK_COLUMNS).max(PART_COLUMNS_PER_ENTRY * k);
        Self {
            problem: *problem,
            tensors: Tensors::new(operands),
            scratch: operands.scratch,
            batch: (2 * TASK_COLUMNS / (columns + PART_COLUMNS_PER_ENTRY * k)).max(1),
            parts: operands.device.units.div_ceil(rows).min(columns / least_part).max(1),
        }
    }

    fn room_len(&self) -> usize {
        top_k::room_for(self.problem.most_chosen())
    }

    unsafe fn rooms<'a>(&self, first: usize, count: usize) -> &'a mut [Entry] {
        // SAFETY: the caller vouches for the rooms, and for `first` as a multiple of `count`.
        unsafe { self.scratch.room(first / count, count * self.room_len()) }
    }

    unsafe fn scores<T>(&self, row: usize) -> &[T] {
        match self.problem.columns {
            0 => &[],
            // SAFETY: the caller vouches for the row.
            columns => unsafe { slice::from_raw_parts(self.tensors.scores.start(row), columns) },
        }
    }

    unsafe fn window(&self, row: usize) -> Range<usize> {
        let (columns, next_n) = (self.problem.columns as i64, self.problem.next_n);
        let Tensors { starts, ends, .. } = &self.tensors;
        // SAFETY: the caller vouches for the row, whose sequence then has a length.
        let (start, length) =
            unsafe { (starts.integer(row, 0), ends.integer(row / next_n, columns)) };
        let start = start.clamp(0, columns);
        let end = length.saturating_sub((next_n - 1 - row % next_n) as i64).clamp(start, columns);
        start as usize..end as usize
    }

    /// The columns of one part of a row's window.
    unsafe fn part(&self, row: usize, part: usize) -> Range<usize> {
        // SAFETY: the caller vouches for the row.
        let window = unsafe { self.window(row) };
        let start = |part: usize| window.start + part * window.len() / self.parts;
        start(part)..start(part + 1)
    }

    unsafe fn select_plainly<T: Float>(&self, row: usize, thread: usize) {
        // SAFETY: the caller vouches for the row and the thread's room.
        unsafe {
            let (window, room) = (self.window(row), self.rooms(thread, 1));
            let scores = self.scores::<T>(row)[window.clone()].iter().map(|&score| score.into());
            let best = match self.problem.k.min(window.len()) {
                0 => &mut [],
                k => select_plainly(scores, window.start, k, &mut room[..2 * k]),
            };
            best.sort_unstable_by_key(|entry| entry.index());
            self.write::<T>(row, best);
        }
    }

    /// Each part has left its best at the start of its room.
    unsafe fn merge<T: Float>(&self, row: usize) {
        // SAFETY: the caller vouches for the row, whose tasks are done with their rooms.
        unsafe {
            let (rooms, mut count) = (self.rooms(row * self.parts, self.parts), 0);
            for part in 0..self.parts {
                let (start, len) = (part * self.room_len(), self.part(row, part).len());
                rooms.copy_within(start..start + len.min(self.problem.k), count);
                count += len.min(self.problem.k);
            }
            let (entries, spare) = rooms.split_at_mut(count);
            if count > self.problem.k {
                keep_best_in_order(entries, self.problem.k, spare);
            }
            self.write::<T>(row, &mut entries[..count.min(self.problem.k)]);
        }
    }

    /// `best` is by ascending index.
    unsafe fn write<T: Float>(&self, row: usize, best: &mut [Entry]) {
        let Problem { k, is_relative, order, index_type, .. } = self.problem;
        if order == TopKOrder::Value {
            best.sort_unstable_by(|a, b| b.cmp(a));
        }
        let Tensors { indices, values, .. } = &self.tensors;
        let columns = || (0..k).map(|at| best.get(at).map(|entry| entry.index() as usize));
        // SAFETY: the caller vouches for the row, which has k elements in each output.
        unsafe {
            let (origin, indices) =
                (if is_relative { self.window(row).start } else { 0 }, indices.start(row));
            for (at, column) in columns().enumerate() {
                write_index(indices, index_type, at, column.map_or(-1, |it| (it - origin) as i32));
            }
            if values.is_present() {
                // The value is read again, since a key has lost the sign of a zero.
                let (scores, values) = (self.scores::<T>(row), values.start::<f32>(row));
                for (at, column) in columns().enumerate() {
                    values.add(at).write(column.map_or(f32::NEG_INFINITY, |it| scores[it].into()));
                }
            }
        }
    }
}

impl Job for Selection {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize) {
        let (is_split, first_row) = (self.parts > 1, task / self.parts * self.batch);
        for row in first_row..self.problem.rows.min(first_row + self.batch) {
            // SAFETY: the row is this task's. Each thread has a room, or each part, whose entries must
            // last until the merge.
            unsafe {
                let (part, room) = (
                    self.part(row, task % self.parts),
                    self.rooms(if is_split { task } else { thread }, 1),
                );
                let scores = &self.scores::<T>(row)[part.clone()];
                let best = match self.problem.k.min(part.len()) {
                    0 => &mut [],
                    k => top_k::select(simd, scores, part.start, k, room),
                };
                if !is_split {
                    self.write::<T>(row, best);
                }
            }
        }
    }
}
