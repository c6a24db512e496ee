//! The ops on the CPU. A task walks a strip of channels through time, with their states in the
//! nearest cache. Backward goes over each tile of steps twice: forwards, to recompute h and note what
//! the gradients will be multiplied by, and then backwards, with nothing left to do but multiply.

use std::ops::Range;

use super::{MAX_TILE, Problem, Sequences, Tensors};
use crate::backend::DeviceInfo;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::TASK_COLUMNS;
use crate::simd::{self, EntryPoint, Float, Job, Simd, Vector};
use crate::tensor::{Scratch, ScratchSize};

pub(super) const BASELINE: Variant<Problem> =
    // SAFETY: only the dispatcher calls a kernel, with the promises that `launch` needs.
    Variant::cpu_baseline("The same, a channel at a time", |problem, operands| unsafe {
            launch(problem, operands, EntryPoint::scalar())
        })
        .with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Scan,
    launch: launch,
    scratch: scratch,
    source: ["cpu.rs"],
    about: "Vectors of channels walk through time",
}

/// The channels in a strip: whole vectors at every level.
const STRIP: usize = 256;
/// How many steps ahead inputs are asked for. A strip's rows are too far apart for the hardware.
const PREFETCHED_STEPS: usize = 2;

// The parts of `combined`.
const A: usize = 0;
const B: usize = 1;
const P: usize = 2;

/// A value for each channel of a strip.
type Row = [f32; STRIP];
/// What a step leaves for the way back: y's gradient of h, and what h's whole gradient is multiplied
/// by to give those of a, b and the h before.
type Notes = [Row; 4];
const NOTE_ROWS: usize = MAX_TILE * size_of::<Notes>() / size_of::<Row>();

/// Whether backward can start its tiles from the checkpoints that it is given.
fn has_usable_checkpoints(problem: &Problem) -> bool {
    problem.has_checkpoints && problem.interval <= MAX_TILE
}

/// A thread's room in rows: a tile's notes, and then the checkpoints that it must make itself.
fn room_rows(problem: &Problem) -> usize {
    let made = if has_usable_checkpoints(problem) { 0 } else { problem.steps.div_ceil(MAX_TILE) };
    let rows = NOTE_ROWS + (made * problem.channels.min(STRIP)).div_ceil(STRIP);
    if problem.is_backward { rows } else { 0 }
}

fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(device.units * room_rows(problem) * size_of::<Row>())
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Scan>) {
    let (tensors, strips) = (Tensors::new(problem, operands), problem.channels.div_ceil(STRIP));
    // An element here is the work of several elsewhere.
    let work = 4 * problem.steps.max(1) * problem.channels.min(STRIP);
    let per_task = (TASK_COLUMNS / work).max(1);
    let job = Scan { problem: *problem, tensors, scratch: operands.scratch, strips, per_task };
    // SAFETY: the caller vouches for the level and the operands.
    unsafe { entry.run(&job, (problem.batch * strips).div_ceil(per_task)) }
}

struct Scan {
    problem: Problem,
    tensors: Tensors,
    scratch: Scratch,
    /// In a sequence.
    strips: usize,
    per_task: usize,
}

impl Job for Scan {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize) {
        let Self { problem, tensors, strips, per_task, .. } = self;
        for at in task * per_task..(problem.batch * strips).min((task + 1) * per_task) {
            let (batch, channel) = (at / strips, at % strips * STRIP);
            let len = STRIP.min(problem.channels - channel);
            let strip = Strip { simd, problem, tensors, batch, channel, len };
            // SAFETY: the strip is one of the problem's and this task's, and the room this thread's.
            unsafe {
                match problem.is_backward {
                    false => strip.forward::<T>(),
                    true => strip.backward::<T>(self.scratch.room(thread, room_rows(problem))),
                }
            }
        }
    }
}

/// A sigmoid and its complement, each precise however small it is.
#[derive(Clone, Copy)]
struct Gate<V> {
    open: V,
    shut: V,
}

impl<V: Vector> Gate<V> {
    #[inline(always)]
    fn of<S: Simd<Vector = V>, const N: usize>(simd: S, logits: [V; N]) -> [Self; N] {
        let (one, mut exponents) = (simd.splat(1.0), logits);
        for exponent in &mut exponents {
            *exponent = *exponent * simd.splat(-std::f32::consts::LOG2_E);
        }
        let mut gates = [Self { open: one, shut: one }; N];
        for (gate, odds) in gates.iter_mut().zip(simd::exp2(simd, exponents)) {
            let open = one / (one + odds);
            *gate = Self { open, shut: odds.choose_at_least(one, one - open, odds * open) };
        }
        gates
    }

    #[inline(always)]
    fn mix(self, behind: V, ahead: V) -> V {
        self.shut.mul_add(behind, self.open * ahead)
    }
}

/// What a step's inputs come to.
struct Cell<V> {
    g: V,
    g_slope: V,
    z: Gate<V>,
    s: Gate<V>,
}

/// Up to a vector of a strip's channels.
#[derive(Clone, Copy)]
struct Lanes<S> {
    simd: S,
    at: usize,
    len: usize,
}

impl<S: Simd> Lanes<S> {
    /// # Safety
    ///
    /// `row` must be valid for the strip.
    #[inline(always)]
    unsafe fn load<E: Float>(self, row: *mut E) -> S::Vector {
        // SAFETY: these lanes are within the strip.
        unsafe {
            match self.len == S::LANES {
                true => self.simd.load(row.add(self.at)),
                false => self.simd.load_part(row.add(self.at), self.len, E::NAN),
            }
        }
    }

    /// # Safety
    ///
    /// `row` must be valid for the strip, or null for an output that is not wanted.
    #[inline(always)]
    unsafe fn store<E: Float>(self, row: *mut E, vector: S::Vector) {
        // SAFETY: these lanes are within the strip.
        unsafe {
            match self.len == S::LANES {
                _ if row.is_null() => {}
                true => self.simd.store(row.add(self.at), vector),
                false => self.simd.store_part(row.add(self.at), self.len, vector),
            }
        }
    }

    #[inline(always)]
    fn read(self, row: &Row) -> S::Vector {
        self.simd.read(&row[self.at..])
    }

    #[inline(always)]
    fn write(self, row: &mut Row, vector: S::Vector) {
        self.simd.write(&mut row[self.at..], vector);
    }

    /// # Safety
    ///
    /// The rows must be valid for the strip, but for a null `p` in the form without it.
    #[inline(always)]
    unsafe fn cell<T: Float>(self, [a, b, p]: [*mut T; 3]) -> Cell<S::Vector> {
        let [zero, half, one] = [self.simd.splat(0.0), self.simd.splat(0.5), self.simd.splat(1.0)];
        // SAFETY: the caller vouches for the rows.
        let (a, b) = unsafe { (self.load(a), self.load(b)) };
        let [below, z, s] = if p.is_null() {
            let [below, z] = Gate::of(self.simd, [a, b]);
            [below, z, Gate { open: one, shut: zero }]
        } else {
            // SAFETY: as above.
            Gate::of(self.simd, [a, b, unsafe { self.load(p) }])
        };
        let g_slope = a.choose_at_least(zero, one, below.open * (one - below.open));
        Cell { g: a.choose_at_least(zero, a + half, below.open), g_slope, z, s }
    }
}

/// Some channels of one sequence. Its `unsafe` methods need the tensors to be valid, with elements
/// of type `T`, and these channels of the outputs to be the caller's alone.
struct Strip<'a, S> {
    simd: S,
    problem: &'a Problem,
    tensors: &'a Tensors,
    batch: usize,
    channel: usize,
    len: usize,
}

impl<S: Simd> Strip<'_, S> {
    /// The strip's channels in a part of a tensor's step. Null if there is no such tensor or part.
    #[inline(always)]
    fn row<E>(&self, tensor: &Sequences, step: usize, part: usize) -> *mut E {
        let row = tensor.address + self.batch * tensor.batch_step + step * tensor.time_step;
        let address = row + (part * self.problem.channels + self.channel) * size_of::<E>();
        let exists = tensor.is_present() && part < self.problem.parts();
        std::ptr::with_exposed_provenance_mut(if exists { address } else { 0 })
    }

    /// The same for an input, whose later steps are soon needed too.
    #[inline(always)]
    fn input<T>(&self, tensor: &Sequences, step: usize, part: usize) -> *mut T {
        let row = self.row::<T>(tensor, step, part);
        if !row.is_null() && step + PREFETCHED_STEPS < self.problem.steps {
            let ahead = row.cast::<u8>().wrapping_add(PREFETCHED_STEPS * tensor.time_step);
            simd::prefetch(ahead, self.len * size_of::<T>());
        }
        row
    }

    #[inline(always)]
    fn logits<T>(&self, step: usize) -> [*mut T; 3] {
        let combined = &self.tensors.combined;
        [
            self.input(combined, step, A),
            self.input(combined, step, B),
            self.input(combined, step, P),
        ]
    }

    /// `visit` is compiled twice, so that whole vectors pay nothing for the partial one.
    #[inline(always)]
    fn for_each(&self, mut visit: impl FnMut(Lanes<S>)) {
        let (simd, whole) = (self.simd, self.len / S::LANES * S::LANES);
        for at in (0..whole).step_by(S::LANES) {
            visit(Lanes { simd, at, len: S::LANES });
        }
        if whole < self.len {
            visit(Lanes { simd, at: whole, len: self.len % S::LANES });
        }
    }

    unsafe fn load_state(&self, tensor: &Sequences, index: usize) -> Row {
        let (from, mut row) = (self.row::<f32>(tensor, index, 0), [0.0; STRIP]);
        if !from.is_null() {
            // SAFETY: the tensor has the strip's channels.
            unsafe { from.copy_to_nonoverlapping(row.as_mut_ptr(), self.len) };
        }
        row
    }

    unsafe fn store_state(&self, tensor: &Sequences, index: usize, row: &Row) {
        let to = self.row::<f32>(tensor, index, 0);
        if !to.is_null() {
            // SAFETY: the tensor has the strip's channels.
            unsafe { to.copy_from_nonoverlapping(row.as_ptr(), self.len) };
        }
    }

    #[inline(always)]
    unsafe fn clear_at_reset(&self, step: usize, row: &mut Row) {
        let Sequences { address, batch_step, .. } = self.tensors.resets;
        let flag =
            std::ptr::with_exposed_provenance::<u8>(address + self.batch * batch_step + step);
        // SAFETY: the tensor has a flag for each step.
        if address != 0 && unsafe { flag.read() } != 0 {
            row.fill(0.0);
        }
    }

    /// Takes `h` over some steps, and writes y if that is wanted.
    #[inline(always)]
    unsafe fn advance<T: Float>(&self, steps: Range<usize>, h: &mut Row) {
        for step in steps {
            let (mut logits, y) = (self.logits::<T>(step), self.row::<T>(&self.tensors.y, step, 0));
            if y.is_null() {
                logits[P] = y;
            }
            let x = self.input::<T>(&self.tensors.x, step, 0);
            // SAFETY: the rows are the strip's, and there is an x where there is a p.
            unsafe {
                self.clear_at_reset(step, h);
                self.for_each(
                    #[inline(always)]
                    |lanes| {
                        let Cell { g, z, s, .. } = lanes.cell(logits);
                        let next = z.mix(lanes.read(h), g);
                        lanes.write(h, next);
                        let has_x = !logits[P].is_null();
                        lanes.store(y, if has_x { s.mix(lanes.load(x), next) } else { next });
                    },
                );
            }
        }
    }

    #[inline(always)]
    unsafe fn forward<T: Float>(&self) {
        let Problem { steps, interval, .. } = *self.problem;
        // SAFETY: the caller's promises are passed on, with steps and checkpoints that exist.
        unsafe {
            let mut h = self.load_state(&self.tensors.state, 0);
            for (index, start) in (0..steps).step_by(interval).enumerate() {
                self.store_state(&self.tensors.checkpoints, index, &h);
                self.advance::<T>(start..steps.min(start + interval), &mut h);
            }
            self.store_state(&self.tensors.final_state, 0, &h);
        }
    }

    #[inline(always)]
    unsafe fn backward<T: Float>(&self, room: &mut [Row]) {
        let Problem { steps, interval, .. } = *self.problem;
        let is_given = has_usable_checkpoints(self.problem);
        let tile = if is_given { MAX_TILE / interval * interval } else { MAX_TILE };
        let (notes, made) = room.split_at_mut(NOTE_ROWS);
        let ((notes, _), made) = (notes.as_chunks_mut(), made.as_flattened_mut());
        // SAFETY: as for `forward`.
        unsafe {
            if !is_given {
                let mut h = self.load_state(&self.tensors.state, 0);
                for index in 0..steps.div_ceil(tile) {
                    self.advance::<T>(index.saturating_sub(1) * tile..index * tile, &mut h);
                    made[index * self.len..][..self.len].copy_from_slice(&h[..self.len]);
                }
            }
            let mut carry = self.load_state(&self.tensors.grad_final_state, 0);
            for start in (0..steps).step_by(tile).rev() {
                let mut h = [0.0; STRIP];
                match is_given {
                    true => h = self.load_state(&self.tensors.checkpoints, start / interval),
                    false => {
                        h[..self.len].copy_from_slice(&made[start / tile * self.len..][..self.len])
                    }
                }
                let steps = start..steps.min(start + tile);
                for step in steps.clone() {
                    self.recompute::<T>(step, &mut h, &mut notes[step - start]);
                }
                for step in steps.rev() {
                    self.retreat::<T>(step, &notes[step - start], &mut carry);
                }
            }
            self.store_state(&self.tensors.grad_state, 0, &carry);
        }
    }

    /// Takes `h` over a step, and writes the gradients that no later step affects.
    #[inline(always)]
    unsafe fn recompute<T: Float>(&self, step: usize, h: &mut Row, notes: &mut Notes) {
        let Tensors { x, grad_y, grad_combined, grad_x, .. } = self.tensors;
        let (x, grad_y) = (self.input::<T>(x, step, 0), self.input::<T>(grad_y, step, 0));
        let (grad_p, grad_x) =
            (self.row::<T>(grad_combined, step, P), self.row::<T>(grad_x, step, 0));
        let (logits, [from_y, to_a, to_b, to_h]) = (self.logits::<T>(step), notes);
        // SAFETY: the rows are the strip's, and there is an x where there is a p.
        unsafe {
            self.clear_at_reset(step, h);
            self.for_each(
                #[inline(always)]
                |lanes| {
                    let Cell { g, g_slope, z, s } = lanes.cell(logits);
                    let (before, grad_y) = (lanes.read(h), lanes.load(grad_y));
                    let after = z.mix(before, g);
                    lanes.write(h, after);
                    lanes.write(from_y, grad_y * s.open);
                    lanes.write(to_a, z.open * g_slope);
                    lanes.write(to_b, z.open * z.shut * (g - before));
                    lanes.write(to_h, z.shut);
                    if !logits[P].is_null() {
                        lanes.store(grad_x, grad_y * s.shut);
                        lanes.store(grad_p, grad_y * s.shut * s.open * (after - lanes.load(x)));
                    }
                },
            );
        }
    }

    /// Takes the gradient of h back over a step.
    #[inline(always)]
    unsafe fn retreat<T: Float>(&self, step: usize, notes: &Notes, carry: &mut Row) {
        let grad_a = self.row::<T>(&self.tensors.grad_combined, step, A);
        let grad_b = self.row::<T>(&self.tensors.grad_combined, step, B);
        let [from_y, to_a, to_b, to_h] = notes;
        // SAFETY: the rows are the strip's.
        unsafe {
            self.for_each(
                #[inline(always)]
                |lanes| {
                    let grad_h = lanes.read(carry) + lanes.read(from_y);
                    lanes.store(grad_a, grad_h * lanes.read(to_a));
                    lanes.store(grad_b, grad_h * lanes.read(to_b));
                    lanes.write(carry, grad_h * lanes.read(to_h));
                },
            );
            self.clear_at_reset(step, carry);
        }
    }
}
