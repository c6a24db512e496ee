//! The ops on the CPU. A task is a batch of tokens. Each token's cosines and sines are made once for
//! all its heads, which turn as f32 in their thread's room.

use std::f32::consts::PI;
use std::f64::consts::TAU;
use std::slice;

use super::{Pass, Problem};
use crate::backend::DeviceInfo;
use crate::dispatch::{Operands, Variant};
use crate::layout::DType;
use crate::ops::common::TASK_COLUMNS;
use crate::ops::common::cpu::columns::convert;
use crate::simd::{self, EntryPoint, Float, Job, MAX_LANES, Simd};
use crate::tensor::{Scratch, ScratchSize};

pub(super) const BASELINE: Variant<Problem> =
    // SAFETY: only the dispatcher calls a kernel, and every processor has one lane.
    Variant::cpu_baseline("Scalar loads and stores", |problem, operands| unsafe {
            launch(problem, operands, EntryPoint::scalar());
        })
        .with_scratch(scratch);

simd::variants! {
    problem: Problem,
    job: Tokens,
    launch: launch,
    scratch: scratch,
    source: ["cpu.rs"],
    about: "Vectors, with a token's angles shared by its heads",
}

/// For the cosines, the sines and a head's pairs, in whole cache lines.
fn room_len(pairs: usize) -> usize {
    (4 * pairs).next_multiple_of(MAX_LANES)
}

fn scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    ScratchSize::bytes(device.units * room_len(problem.rotation.pairs) * size_of::<f32>())
}

unsafe fn launch(problem: &Problem, operands: &Operands, entry: EntryPoint<Tokens>) {
    for pass in Pass::all(problem, operands) {
        let batch = (TASK_COLUMNS / (pass.heads() * problem.head_len)).max(1);
        let job = Tokens { pass, dtype: problem.dtype, scratch: operands.scratch, batch };
        // SAFETY: the caller vouches for the level and the operands.
        unsafe { entry.run(&job, pass.token_count().div_ceil(batch)) }
    }
}

struct Tokens {
    pass: Pass,
    dtype: DType,
    scratch: Scratch,
    /// The tokens in a task.
    batch: usize,
}

impl Job for Tokens {
    fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline(always)]
    unsafe fn run<S: Simd, T: Float>(&self, simd: S, task: usize, thread: usize) {
        let pass = &self.pass;
        let (tokens, head_len) = (pass.tokens as usize, pass.head_len as usize);
        // SAFETY: the room is this thread's, the tokens are this task's, and a place in the caches is
        // checked to be one. No two tokens of a sequence have the same.
        unsafe {
            let mut turner = Turner::new(pass, self.scratch, thread);
            for token in task * self.batch..pass.token_count().min((task + 1) * self.batch) {
                let (b, t) = (token / tokens, token % tokens);
                let index = b * pass.per_sequence as usize + t * pass.per_token as usize;
                let advance = t as i64 * i64::from(pass.advance);
                let position = pass.positions.integer(index, 0).wrapping_add(advance);
                turner.set(position, pass.scale);
                for h in 0..pass.q_heads as usize {
                    turner.turn::<S, T>(simd, pass.q.from.at(b, t, h), pass.q.to.at(b, t, h));
                }
                if !(0..pass.capacity.into()).contains(&position) {
                    continue;
                }
                let place = position as usize;
                for h in 0..pass.kv_heads as usize {
                    turner.turn::<S, T>(simd, pass.k.from.at(b, t, h), pass.k.to.at(b, place, h));
                    pass.v.to.at::<T>(b, place, h).copy_from(pass.v.from.at(b, t, h), head_len);
                }
            }
        }
    }
}

/// Turns heads by one position at a time. The compiler makes vector code of its plain loops.
#[derive(Default)]
struct Turner<'a> {
    inv_freq: &'a [f32],
    cos: &'a mut [f32],
    sin: &'a mut [f32],
    head: &'a mut [f32],
    head_len: usize,
    is_adjacent: bool,
}

impl Turner<'_> {
    /// The pass and the scratch must be valid, and `thread` the caller's.
    #[inline(always)]
    unsafe fn new(pass: &Pass, scratch: Scratch, thread: usize) -> Self {
        let (pairs, head_len) = (pass.pairs as usize, pass.head_len as usize);
        if pairs == 0 {
            return Self { head_len, ..Self::default() };
        }
        let inv_freq = std::ptr::with_exposed_provenance(pass.inv_freq);
        // SAFETY: the caller vouches for the frequencies and the room.
        let (inv_freq, room) = unsafe {
            (slice::from_raw_parts(inv_freq, pairs), scratch.room(thread, room_len(pairs)))
        };
        let (head, angles) = room[..4 * pairs].split_at_mut(2 * pairs);
        let (cos, sin) = angles.split_at_mut(pairs);
        Self { inv_freq, cos, sin, head, head_len, is_adjacent: pass.is_adjacent != 0 }
    }

    #[inline(always)]
    fn set(&mut self, position: i64, scale: f32) {
        let position = position as f64 / TAU;
        for ((cos, sin), &frequency) in self.cos.iter_mut().zip(&mut *self.sin).zip(self.inv_freq) {
            let (unit_cos, unit_sin) = cos_sin(position * f64::from(frequency));
            (*cos, *sin) = (unit_cos * scale, unit_sin * scale);
        }
    }

    /// Both must be whole heads: the same one, or apart.
    #[inline(always)]
    unsafe fn turn<S: Simd, T: Float>(&mut self, simd: S, from: *const T, to: *mut T) {
        let rot = self.head.len();
        // SAFETY: the caller vouches for the head, which has at least that many elements.
        unsafe { convert(simd, from, self.head.as_mut_ptr(), rot, 1.0) };
        let angles = self.cos.iter().zip(&*self.sin);
        if self.is_adjacent {
            for ([a, b], (cos, sin)) in self.head.as_chunks_mut().0.iter_mut().zip(angles) {
                (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
            }
        } else {
            let (firsts, seconds) = self.head.split_at_mut(rot / 2);
            for ((a, b), (cos, sin)) in firsts.iter_mut().zip(seconds).zip(angles) {
                (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
            }
        }
        // SAFETY: as above.
        unsafe {
            convert(simd, self.head.as_ptr(), to, rot, 1.0);
            if rot < self.head_len {
                to.add(rot).copy_from(from.add(rot), self.head_len - rot);
            }
        }
    }
}

/// Of an angle in whole turns. Its half is within a quarter turn, where short Taylor series do.
#[inline(always)]
fn cos_sin(turns: f64) -> (f32, f32) {
    /// Adding this rounds to a whole number.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    const TERMS: u8 = 6;

    let half = PI * (turns - ((turns + ROUNDER) - ROUNDER)) as f32;
    let (square, mut cos, mut sin) = (half * half, 1.0, 1.0);
    for term in (1..=TERMS).rev() {
        let power = f32::from(2 * term);
        cos = 1.0 - cos * (square * (power * (power - 1.0)).recip());
        sin = 1.0 - sin * (square * (power * (power + 1.0)).recip());
    }
    sin *= half;
    (1.0 - 2.0 * sin * sin, 2.0 * sin * cos)
}
