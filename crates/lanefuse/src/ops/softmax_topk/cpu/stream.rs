//! The vector kernel: one pass over a row both weighs it and selects from it.
//!
//! A task is a batch of rows or, when there are fewer rows than threads, a part of one. A row's mass
//! is always merged from the same segments in the same order, and parts are made of whole segments,
//! so the bits do not depend on the number of threads.

use std::ops::Range;
use std::slice;

use super::{Problem, Tensors};
use crate::backend::DeviceInfo;
use crate::dispatch::Operands;
use crate::layout::DType;
use crate::ops::common::TASK_COLUMNS;
use crate::ops::common::cpu::mass::Mass;
use crate::ops::common::cpu::tile;
use crate::ops::common::cpu::top_k::{self, TopK};
use crate::ops::common::order::{Entry, keep_best};
use crate::simd::{self, EntryPoint, Float, Job, Simd};
use crate::tensor::{Scratch, ScratchSize};

simd::variants! {
    problem: Problem,
    job: Stream,
    launch: launch,
    scratch: scratch,
    source: ["mod.rs", "baseline.rs", "stream.rs"],
    about: "Vectors weigh each row and select from it in one pass",
}

/// Selecting and writing one entry takes about as long as streaming this many columns.
const COLUMNS_PER_ENTRY: usize = 128;
/// A part has at least this many columns for each entry that it must hand on to be merged.
const PART_COLUMNS_PER_ENTRY: usize = 8;
const MIN_SEGMENT: usize = 4096;
const MAX_SEGMENTS: usize = 64;

/// The scratch starts with the masses of split rows' segments, and goes on with rooms for [`TopK`].
fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    // Splitting makes fewer than two parts for each thread.
    let rooms = 2 * device.units - 1;
    ScratchSize::bytes(
        masses_bytes(device.units) + rooms * top_k::room_for(problem.k) * size_of::<Entry>(),
    )
}

fn masses_bytes(rows: usize) -> usize {
    rows * MAX_SEGMENTS * size_of::<Mass>()
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Stream>) {
    let job = Stream::new(problem, operands);
    // SAFETY: the caller vouches for the level and the operands. Rows are merged after all tasks end.
    unsafe {
        entry.run(&job, problem.rows.div_ceil(job.batch) * job.parts);
        if job.parts > 1 {
            (0..problem.rows).for_each(|row| job.merge_parts(row));
        }
    }
}

struct Stream {
    tensors: Tensors,
    scratch: Scratch,
    threads: usize,
    scale: f32,
    /// The columns in a segment, which depend on nothing but the row's length.
    segment: usize,
    /// The rows in a task, and the tasks in a row. One of the two is 1.
    batch: usize,
    parts: usize,
}

impl Stream {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let (Problem { rows, columns, k, .. }, threads) = (*problem, operands.device.units);
        let segment =
            columns.div_ceil(MAX_SEGMENTS).next_multiple_of(tile::MAX_LEN).max(MIN_SEGMENT);
        // Cutting at a segment takes less than a segment from a part, which leaves it k columns.
        let least_part = TASK_COLUMNS.max(PART_COLUMNS_PER_ENTRY * k).max(2 * segment);
        Self {
            tensors: Tensors::new(problem, operands),
            scratch: operands.scratch,
            threads,
            scale: problem.exponent_scale(),
            segment,
            batch: (2 * TASK_COLUMNS / (columns + COLUMNS_PER_ENTRY * k)).max(1),
            parts: threads.div_ceil(rows).min(columns / least_part).max(1),
        }
    }

    fn segments(&self) -> usize {
        self.tensors.problem.columns.div_ceil(self.segment)
    }

    /// The segments of one part of a row.
    fn part(&self, part: usize) -> Range<usize> {
        let start = |part: usize| part * self.segments() / self.parts;
        start(part)..start(part + 1)
    }

    /// The masses of a split row's segments.
    fn masses(&self, row: usize) -> *mut Mass {
        self.scratch.at(masses_bytes(row))
    }

    /// # Safety
    ///
    /// The rooms must be in the scratch, and the caller's alone.
    #[allow(clippy::mut_from_ref, reason = "the job only has the scratch's address")]
    unsafe fn rooms(&self, first: usize, count: usize) -> &mut [Entry] {
        let (rooms, len) = (masses_bytes(self.threads), top_k::room_for(self.tensors.problem.k));
        let start = self.scratch.at(rooms + first * len * size_of::<Entry>());
        // SAFETY: the caller vouches for the rooms, and any bits are entries.
        unsafe { slice::from_raw_parts_mut(start, count * len) }
    }

    /// Selects from some segments of a row, and gives `weighed` the number and mass of each.
    #[inline(always)]
    fn scan<'a, S: Simd, T: Float>(
        &self,
        simd: S,
        row: &'a [T],
        segments: Range<usize>,
        room: &'a mut [Entry],
        mut weighed: impl FnMut(usize, Mass),
    ) -> &'a mut [Entry] {
        let start = segments.start * self.segment;
        let logits = &row[start..row.len().min(segments.end * self.segment)];
        let mut top = TopK::new(simd, logits, start, self.tensors.problem.k, room);
        for (number, segment) in segments.zip(logits.chunks(self.segment)) {
            let mass = Mass::of(
                simd,
                segment,
                self.scale,
                #[inline(always)]
                |maxima| top.see(maxima),
            );
            weighed(number, mass);
        }
        top.finish()
    }

    /// # Safety
    ///
    /// The job's memory must be valid, and all its tasks done.
    unsafe fn merge_parts(&self, row: usize) {
        let k = self.tensors.problem.k;
        // SAFETY: the row's tasks have written all its masses, and are done with their rooms.
        let (masses, rooms) = unsafe {
            let masses = slice::from_raw_parts(self.masses(row), self.segments());
            (masses, self.rooms(row * self.parts, self.parts))
        };
        let mass = masses.iter().fold(Mass::EMPTY, |mass, &next| mass.merge(next, self.scale));
        for part in 1..self.parts {
            let start = part * top_k::room_for(k);
            rooms.copy_within(start..start + k, part * k);
        }
        // SAFETY: no task writes the outputs of a split row.
        unsafe {
            self.tensors.write(row, keep_best(&mut rooms[..self.parts * k], k), mass.total())
        };
    }
}

impl Job for Stream {
    fn dtype(&self) -> DType {
        self.tensors.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize) {
        let is_split = self.parts > 1;
        let (first_row, segments) = (task / self.parts * self.batch, self.part(task % self.parts));
        // SAFETY: each thread has a room, or each part, whose entries must last until the merge.
        let room = unsafe { self.rooms(if is_split { task } else { thread }, 1) };
        for row in first_row..self.tensors.problem.rows.min(first_row + self.batch) {
            let mut mass = Mass::EMPTY;
            let weighed = |number, next| match is_split {
                // SAFETY: fewer rows than threads are split, and only this task has this segment.
                true => unsafe { self.masses(row).add(number).write(next) },
                false => mass = mass.merge(next, self.scale),
            };
            // SAFETY: the row is one of the problem's, and the caller vouches for the type.
            let logits = unsafe { self.tensors.logits::<T>(row) };
            let best = self.scan(simd, logits, segments.clone(), room, weighed);
            if !is_split {
                // SAFETY: no other task has this row.
                unsafe { self.tensors.write(row, best, mass.total()) };
            }
        }
    }
}
