//! The op on the CPU. The calling thread sorts the entries. A task then takes a strip of columns, in
//! the rows whose entries begin within one stretch of the sorted list.

use super::{Call, Problem};
use crate::backend::DeviceInfo;
use crate::backend::cpu::pool;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::TASK_COLUMNS;
use crate::simd::{self, EntryPoint, Float, Job, Simd};
use crate::tensor::{Scratch, ScratchSize};

pub(super) const BASELINE: Variant<Problem> =
    // SAFETY: only the dispatcher calls a kernel, and every processor has one lane.
    Variant::cpu_baseline("An element at a time", |problem, operands| unsafe {
            launch(problem, operands, EntryPoint::scalar());
        })
        .with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Stretches,
    launch: launch,
    scratch: scratch,
    source: ["cpu.rs"],
    about: "A vector at a time",
}

const STRIP: usize = 1024;
/// Terms are summed in batches, and the batches in f64, so that a common token keeps its precision.
const BATCH: usize = 128;

/// A row of the tables, and then a token. They sort in that order.
type Entry = [u32; 2];

fn scratch(problem: &Problem, _: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(problem.entries() * size_of::<Entry>())
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Stretches>) {
    let (call, scratch) = (Call::new(problem, operands), operands.scratch);
    // SAFETY: the caller vouches for the level and the operands, and the scratch holds all entries.
    unsafe {
        begin(problem, &call);
        if problem.tokens > 0 {
            let count = sort_entries(&call, scratch.room(0, problem.entries()));
            let stretch = TASK_COLUMNS / problem.columns.min(STRIP);
            let tasks = count.div_ceil(stretch) * problem.columns.div_ceil(STRIP);
            entry.run(&Stretches { call, scratch, count, stretch }, tasks);
        }
    }
}

/// Gives every row its prior, or zeros.
unsafe fn begin(problem: &Problem, call: &Call) {
    let bytes = problem.columns * problem.grad_type.size();
    let batch = (TASK_COLUMNS / problem.columns).max(1);
    for table in &call.tables {
        let (rows, prior) = (table.rows_to_begin(), &table.gradient.prior.rows);
        pool::for_each(rows.div_ceil(batch), &|task, _| {
            for row in task * batch..rows.min((task + 1) * batch) {
                let to = table.gradient.new.rows.start::<u8>(row);
                // SAFETY: the row is the task's own, and a prior that is not in place is apart from it.
                unsafe {
                    match prior.is_present() {
                        true => to.copy_from_nonoverlapping(prior.start(row), bytes),
                        false => to.write_bytes(0, bytes),
                    }
                }
            }
        });
    }
}

/// Returns how many there are. `room` must have a place for each token and table.
unsafe fn sort_entries(call: &Call, room: &mut [Entry]) -> usize {
    let ([of_tokens, of_places], mut count) = (call.tables.map(|it| it.rows), 0);
    for token in 0..call.tokens {
        // SAFETY: both tensors have an element for each token.
        let (id, place) = unsafe {
            let counted = (token % call.sequence_len).into();
            (call.ids.integer(token as usize, 0), call.positions.integer(token as usize, counted))
        };
        for (index, rows, first_row) in [(id, of_tokens, 0), (place, of_places, of_tokens)] {
            if (0..call.vocabulary.into()).contains(&id) && (0..rows.into()).contains(&index) {
                room[count] = [first_row + index as u32, token];
                count += 1;
            }
        }
    }
    room[..count].sort_unstable_by_key(|&[row, token]| u64::from(row) << 32 | u64::from(token));
    count
}

struct Stretches {
    call: Call,
    /// It starts with `count` sorted entries.
    scratch: Scratch,
    count: usize,
    /// The entries in a task.
    stretch: usize,
}

impl Job for Stretches {
    fn dtype(&self) -> DType {
        self.call.grad_y.dtype()
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, _thread: usize) {
        // SAFETY: the entries are written, and tasks only read them.
        let entries =
            unsafe { std::slice::from_raw_parts(self.scratch.at::<Entry>(0), self.count) };
        let (columns, tables) = (self.call.columns as usize, &self.call.tables);
        let strips = columns.div_ceil(STRIP);
        let (stretch, first) = (task / strips, task % strips * STRIP);
        // The first entry of a row, from a stretch's start on.
        let boundary = |stretch: usize| match (stretch * self.stretch).min(self.count) {
            0 => 0,
            start => entries.partition_point(|it| it[0] <= entries[start - 1][0]),
        };
        let len = STRIP.min(columns - first);
        let strip_of =
            |token: u32| self.call.grad_y.rows.start::<T>(token as usize).wrapping_add(first);
        let own = &entries[boundary(stretch)..boundary(stretch + 1)];
        let place_of = |row: u32| match row.checked_sub(tables[0].rows) {
            None => (&tables[0], row as usize),
            Some(place) => (&tables[1], place as usize),
        };
        // Rows lie anywhere, so an entry's two are asked for while the one before it is added.
        let mut ahead = own.iter().skip(1).map(|&[row, token]| {
            let (table, row) = place_of(row);
            let (new, size) = (&table.gradient.new.rows, table.gradient.new.dtype().size());
            Ahead([
                (strip_of(token).cast(), size_of::<T>()),
                (new.start::<u8>(row).wrapping_add(first * size), size),
            ])
        });
        let (mut sums, mut totals) = ([0.0; STRIP], [0.0; STRIP]);
        for run in own.chunk_by(|a, b| a[0] == b[0]) {
            let (table, row) = place_of(run[0][0]);
            for batch in run.chunks(BATCH) {
                sums[..len].fill(0.0);
                for &[_, token] in batch {
                    // SAFETY: the token has a row, which nothing writes.
                    let terms = unsafe { std::slice::from_raw_parts(strip_of(token), len) };
                    add(simd, &mut sums, terms, ahead.next());
                }
                if run.len() > BATCH {
                    for (total, &sum) in totals.iter_mut().zip(&sums[..len]) {
                        *total += f64::from(sum);
                    }
                }
            }
            if run.len() > BATCH {
                for (sum, total) in sums[..len].iter_mut().zip(&mut totals) {
                    *sum = std::mem::take(total) as f32;
                }
            }
            // SAFETY: the row is in the table, and no other task has this strip of it.
            unsafe { table.gradient.add(simd, (row, first), &sums[..len], table.scale) };
        }
    }
}

/// Strips that are needed next, each with the size of its elements.
struct Ahead([(*const u8, usize); 2]);

#[inline(always)]
fn add<S: Simd, T: Float>(simd: S, sums: &mut [f32; STRIP], terms: &[T], ahead: Option<Ahead>) {
    simd.for_each(
        terms,
        T::from_f32(0.0),
        #[inline(always)]
        |at, terms| {
            if let Some(Ahead(strips)) = ahead.as_ref().filter(|_| S::LANES > 1) {
                strips
                    .iter()
                    .for_each(|(start, size)| simd::prefetch_far(start.wrapping_add(at * size), 1));
            }
            let both = simd.read(&sums[at..]) + terms;
            simd.write(&mut sums[at..], both);
        },
    );
}
