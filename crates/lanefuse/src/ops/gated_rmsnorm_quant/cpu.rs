//! The op on the CPU. A task is a batch of heads. Each head's `y` goes to its thread's room, which
//! stays in the nearest cache until the groups are quantised from it.

use std::slice;

use super::{LEAST_PEAK, Problem, ScaleRounding, Tensors};
use crate::backend::DeviceInfo;
use crate::backend::cpu::pool;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::TASK_COLUMNS;
use crate::ops::common::cpu::tile;
use crate::simd::{self, EntryPoint, Float, Job, MAX_LANES, Simd, Vector, with_float};
use crate::tensor::{Scratch, ScratchSize};

pub(super) const BASELINE: Variant<Problem> =
    Variant::cpu_baseline("Scalar arithmetic on each head", baseline).with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Heads,
    launch: launch,
    scratch: scratch,
    source: ["cpu.rs"],
    about: "Vectors normalise, gate and quantise a head while it is in the cache",
}

/// How many vectors are gated side by side.
const ABREAST: usize = 4;
/// How many squares are summed in f32 before the sum moves to f64.
const STRETCH: usize = 512;

/// Whole vectors, and so whole cache lines.
fn room_len(problem: &Problem) -> usize {
    problem.head_len.next_multiple_of(MAX_LANES)
}

fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(device.units * room_len(problem) * size_of::<f32>())
}

unsafe fn baseline(problem: &Problem, operands: &Operands) {
    let job = Heads::new(problem, operands);
    // SAFETY: the operands are valid, and the pool gives each task and each thread's number once.
    pool::for_each(job.tasks(), &|task, thread| unsafe {
        with_float!(problem.dtype, T => match problem.has_f32_weight {
            true => job.for_each_head(task, thread, |head: Head<T, f32>, y| head.gate_plainly(y)),
            false => job.for_each_head(task, thread, |head: Head<T, T>, y| head.gate_plainly(y)),
        });
    });
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Heads>) {
    let job = Heads::new(problem, operands);
    // SAFETY: the caller vouches for the level and the operands.
    unsafe { entry.run(&job, job.tasks()) }
}

struct Heads {
    problem: Problem,
    tensors: Tensors,
    scratch: Scratch,
    /// The heads in a task.
    batch: usize,
}

impl Heads {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let (tensors, batch) = (Tensors::new(problem, operands), TASK_COLUMNS / problem.head_len);
        Self { problem: *problem, tensors, scratch: operands.scratch, batch: batch.max(1) }
    }

    fn tasks(&self) -> usize {
        (self.problem.tokens * self.problem.heads).div_ceil(self.batch)
    }

    /// Has `gate` fill in each head's `y` but for the norm, which it returns, and quantises that. So
    /// nothing waits for the square root.
    ///
    /// # Safety
    ///
    /// As for [`Job::run`], and `W` must be the weight's type.
    #[inline(always)]
    unsafe fn for_each_head<T, W>(
        &self,
        task: usize,
        thread: usize,
        gate: impl Fn(Head<'_, T, W>, &mut [f32]) -> f32,
    ) {
        let Self { problem, tensors, batch, .. } = self;
        let Problem { tokens, heads, head_len, group_len, eps, .. } = *problem;
        for row in task * batch..(tokens * heads).min((task + 1) * batch) {
            let (token, head) = (row / heads, row % heads);
            // SAFETY: the head is one of the problem's and this task's, and the room this thread's.
            unsafe {
                let y = self.scratch.room::<f32>(thread, room_len(problem));
                let x = slice::from_raw_parts(tensors.x.at(token, head), head_len);
                let z = slice::from_raw_parts(tensors.z.at(token, head), head_len);
                let weight = std::ptr::with_exposed_provenance(tensors.weight);
                let norm =
                    gate(Head { x, z, weight: slice::from_raw_parts(weight, head_len), eps }, y);

                let q = slice::from_raw_parts_mut(tensors.q.at(token, head), head_len);
                let groups = y.chunks_exact(group_len).zip(q.chunks_exact_mut(group_len));
                for ((y, codes), group) in groups.zip(head * problem.groups()..) {
                    tensors.scales.at::<f32>(token, group).write(quantize(problem, y, norm, codes));
                }
            }
        }
    }
}

impl Job for Heads {
    fn dtype(&self) -> DType {
        self.problem.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize) {
        // SAFETY: the caller's promises are passed on, with the weight's type.
        unsafe {
            match self.problem.has_f32_weight {
                true => self.for_each_head::<T, f32>(
                    task,
                    thread,
                    #[inline(always)]
                    |head, y| head.gate(simd, y),
                ),
                false => self.for_each_head::<T, T>(
                    task,
                    thread,
                    #[inline(always)]
                    |head, y| head.gate(simd, y),
                ),
            }
        }
    }
}

struct Head<'a, T, W> {
    x: &'a [T],
    z: &'a [T],
    weight: &'a [W],
    eps: f32,
}

impl<T: Float, W: Float> Head<'_, T, W> {
    #[inline(always)]
    fn norm(&self, sum_of_squares: f64) -> f32 {
        (sum_of_squares as f32 / self.x.len() as f32 + self.eps).sqrt().recip()
    }

    fn gate_plainly(&self, y: &mut [f32]) -> f32 {
        let norm = self.norm(self.x.iter().map(|&x| f64::from(x.into()).powi(2)).sum());
        for (at, y) in y[..self.x.len()].iter_mut().enumerate() {
            let (x, z, weight) = (self.x[at].into(), self.z[at].into(), self.weight[at].into());
            *y = x * weight * (z / (1.0 + (-z).exp()));
        }
        norm
    }

    #[inline(always)]
    fn gate<S: Simd>(&self, simd: S, y: &mut [f32]) -> f32 {
        let mut total = 0.0;
        for stretch in self.x.chunks(STRETCH) {
            tile::prefetch_ahead(stretch);
            let mut sums = simd.splat(0.0);
            simd.for_each(
                stretch,
                T::from_f32(0.0),
                #[inline(always)]
                |_, x| sums = x.mul_add(x, sums),
            );
            total += f64::from(sums.reduce_sum());
        }
        let (norm, step) = (self.norm(total), ABREAST * S::LANES);
        let whole = self.x.len() / step * step;
        for at in (0..whole).step_by(step) {
            tile::prefetch_ahead(&self.z[at..at + step]);
            self.gate_vectors::<S, ABREAST>(simd, at..at + step, y);
        }
        for at in (whole..self.x.len()).step_by(S::LANES) {
            self.gate_vectors::<S, 1>(simd, at..self.x.len(), y);
        }
        norm
    }

    /// The first `N` vectors of these columns.
    #[inline(always)]
    fn gate_vectors<S: Simd, const N: usize>(
        &self,
        simd: S,
        columns: std::ops::Range<usize>,
        y: &mut [f32],
    ) {
        let y = &mut y[columns.start..][..N * S::LANES];
        // Loading the others only now leaves the registers to the exponentials.
        let z = simd.read_padded::<T, N>(&self.z[columns.clone()], T::NAN);
        let open = simd::sigmoid(simd, z);
        let x = simd.read_padded::<T, N>(&self.x[columns.clone()], T::NAN);
        let weight = simd.read_padded::<W, N>(&self.weight[columns], W::NAN);
        for at in 0..N {
            simd.write(&mut y[at * S::LANES..], x[at] * weight[at] * (z[at] * open[at]));
        }
    }
}

/// Writes a group's codes and returns its scale. The compiler makes vector code of both loops.
#[inline(always)]
fn quantize(problem: &Problem, y: &[f32], norm: f32, codes: &mut [u8]) -> f32 {
    // Magnitudes are ordered as their bits are, with NaN above all.
    let highest = y.iter().fold(0, |highest, y| y.abs().to_bits().cast_signed().max(highest));
    let peak = f32::from_bits(highest.cast_unsigned()) * norm;
    if !peak.is_finite() {
        codes.fill(0);
        return f32::NAN;
    }
    let mut scale = if peak <= LEAST_PEAK { LEAST_PEAK } else { peak / problem.max };
    if problem.rounding == ScaleRounding::Pow2 {
        scale = f32::from_bits(scale.to_bits().next_multiple_of(1 << (f32::MANTISSA_DIGITS - 1)));
    }
    let (inverse, format, max) = (norm / scale, problem.format, problem.max);
    for (code, y) in codes.iter_mut().zip(y) {
        *code = format.encode(y * inverse, max);
    }
    scale
}
