//! How the ops are launched on a GPU of either vendor.

mod variants;

pub(super) use variants::{backward, forward};

use super::{MAX_TILE, Problem, Sequences, Tensors};
use crate::backend::DeviceInfo;
use crate::backend::gpu::{self, Kernel, Launcher, Source};
use crate::dispatch::Operands;
use crate::error::Result;
use crate::ops::common::gpu::{self as common, VECTOR_BYTES};
use crate::tensor::ScratchSize;

/// Fewer would not make up for reading the gates twice.
const MIN_CHUNKS: usize = 4;
/// Each chunk folds the effects of all before it, which must stay a small part of its work.
const MAX_CHUNKS: usize = 256;
/// Time is cut until each multiprocessor has about this many channels to work on.
const CHANNELS_PER_UNIT: usize = 512;
/// A chunk's effect on a channel: two `f32`.
const EFFECT_BYTES: usize = 8;

static TILE: Source =
    Source { name: "tile.cuh", text: include_str!("tile.cuh"), includes: &[&common::BASICS] };
static RELAY: Source =
    Source { name: "relay.cuh", text: include_str!("relay.cuh"), includes: &[&TILE] };
static SOURCE: Source =
    Source { name: "mingru.cuh", text: include_str!("kernel.cuh"), includes: &[&RELAY] };

/// A block lasts a whole sequence, so a last round of blocks that fills only part of the GPU leaves
/// the rest idle for that long. This is for the usual block, in steps of the whole GPU.
pub(super) fn idle_steps(problem: &Problem, device: &DeviceInfo) -> f64 {
    /// Six blocks, each 128 bytes wide.
    const RESIDENT_BYTES: usize = 768;
    let rounds = problem.step_bytes().max(1) as f64 / (device.units * RESIDENT_BYTES) as f64;
    problem.steps as f64 * (1.0 - rounds / rounds.ceil())
}

/// Kernels of one function and one shape of tile, as `tile.cuh` describes it.
struct Family {
    /// Of a load, or 0 for an element at a time.
    bits: usize,
    tile: usize,
    lanes: usize,
    /// For each type: without x, and then with it unless that makes no difference.
    kernels: &'static [[Kernel; 3]],
}

impl Family {
    const fn all(&self) -> &'static [Kernel] {
        self.kernels.as_flattened()
    }

    /// The channels that a thread has.
    fn width(&self, problem: &Problem) -> usize {
        (self.bits / 8 / problem.dtype.size()).max(1)
    }

    fn divides(&self, problem: &Problem) -> bool {
        problem.channels.is_multiple_of(self.width(problem))
    }

    /// Whether its loads suit these tensors, whose places a plan does not know.
    fn can_reach(&self, problem: &Problem, tensors: &Tensors) -> bool {
        let Tensors { combined, x, y, grad_y, grad_combined, grad_x, .. } = tensors;
        let Tensors { state, checkpoints, final_state, grad_final_state, grad_state, .. } = tensors;
        let (width, activations) =
            (self.width(problem), [combined, x, y, grad_y, grad_combined, grad_x]);
        let states = [state, checkpoints, final_state, grad_final_state, grad_state];
        self.divides(problem)
            && activations.iter().all(|it| it.is_aligned(width * problem.dtype.size()))
            && states.iter().all(|it| it.is_aligned(VECTOR_BYTES.min(width * size_of::<f32>())))
    }

    /// Launches a block for each `lanes` columns of each chunk.
    ///
    /// # Safety
    ///
    /// The tensors must be valid for the problem and within this family's reach. With several chunks,
    /// the summaries must have room for them all.
    unsafe fn launch(&self, call: &Call<'_>, params: Params) -> Result<()> {
        let Call { problem, launcher, .. } = call;
        let form = if params.tensors.x.is_present() { self.kernels.len() - 1 } else { 0 };
        let kernel = Kernel::for_dtype(&self.kernels[form], problem.dtype);
        let per_sequence = problem.channels / self.width(problem);
        let at_once = (gpu::MAX_BLOCKS * self.lanes / per_sequence).max(1);
        (0..problem.batch).step_by(at_once).try_for_each(|first| {
            let columns = at_once.min(problem.batch - first) * per_sequence;
            let column_blocks = columns.div_ceil(self.lanes);
            let params = Params {
                first_batch: first as u32,
                columns: columns as u32,
                column_blocks: column_blocks as u32,
                ..params
            };
            let blocks = column_blocks * params.chunks as usize;
            // SAFETY: the caller vouches for the tensors, and these columns are within them.
            unsafe { launcher.launch(kernel, blocks, &params) }
        })
    }
}

/// A way through time: the kernel that walks it, and the one that lets it be cut into chunks.
#[derive(Clone, Copy)]
struct Pass {
    walk: &'static Family,
    summarize: Option<&'static Family>,
}

/// How a variant computes.
#[derive(Clone, Copy)]
struct Route {
    usual: Pass,
    /// In scalar loads and the longest tiles, so that it takes any tensors and checkpoints.
    fallback: Pass,
    /// For backward, how it makes the checkpoints that it is not given. It is chunked only if this is.
    forward: Option<&'static Route>,
}

struct Call<'a> {
    problem: &'a Problem,
    operands: &'a Operands,
    launcher: &'a Launcher<'a>,
}

impl Route {
    fn is_chunked(&self) -> bool {
        self.usual.summarize.is_some()
    }

    /// What the summaries take. It does not depend on the problem, so it never shrinks.
    fn summary_bytes(&self, device: &DeviceInfo) -> usize {
        if self.is_chunked() { device.units * CHANNELS_PER_UNIT * EFFECT_BYTES } else { 0 }
    }

    /// The summaries, and then the checkpoints that backward must make for itself.
    fn scratch(&self, problem: &Problem, device: &DeviceInfo) -> ScratchSize {
        let is_given = !problem.is_backward || problem.has_checkpoints_for(MAX_TILE);
        let count = if is_given { 0 } else { problem.steps.div_ceil(MAX_TILE) };
        let checkpoints = problem.batch * count * problem.channels * size_of::<f32>();
        ScratchSize::bytes(self.summary_bytes(device) + checkpoints)
    }

    /// What it needs of a problem, if this one lacks it. Only the tensors' places make it fall back.
    fn accepts(&self, problem: &Problem) -> Result<(), &'static str> {
        let walk = self.usual.walk;
        if !walk.divides(problem) && !self.is_chunked() {
            return Err("an H that is a whole number of its loads");
        }
        if problem.is_backward && walk.tile < MAX_TILE && !problem.has_checkpoints_for(walk.tile) {
            return Err("checkpoints at an interval that divides its tile, or a T within one tile");
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for a variant's launch.
    unsafe fn launch(&self, call: &Call<'_>) -> Result<()> {
        let tensors = Tensors::new(call.problem, call.operands);
        // SAFETY: the caller's promises are passed on.
        unsafe {
            match self.forward {
                None => self.forward(call, tensors, call.problem.interval),
                Some(forward) => self.backward(call, tensors, forward),
            }
        }
    }

    /// `tensors` may also be in the scratch, beyond the summaries.
    unsafe fn forward(&self, call: &Call<'_>, tensors: Tensors, interval: usize) -> Result<()> {
        let is_usual = self.usual.walk.can_reach(call.problem, &tensors);
        let pass = if is_usual { self.usual } else { self.fallback };
        // SAFETY: the caller vouches for the tensors, and the fallback reaches any.
        unsafe { pass.launch(call, tensors, interval) }
    }

    unsafe fn backward(&self, call: &Call<'_>, mut tensors: Tensors, forward: &Self) -> Result<()> {
        let mut problem = *call.problem;
        if !problem.has_checkpoints_for(MAX_TILE) {
            let time_step = problem.channels * size_of::<f32>();
            tensors.checkpoints = Sequences {
                address: call.operands.scratch.address + self.summary_bytes(call.operands.device),
                batch_step: problem.steps.div_ceil(MAX_TILE) * time_step,
                time_step,
            };
            (problem.has_checkpoints, problem.interval) = (true, MAX_TILE);
            let only_states = Tensors { x: Sequences::default(), ..tensors };
            // SAFETY: the scratch has room for these checkpoints, and forward has no other output.
            unsafe { forward.forward(call, only_states, MAX_TILE) }?;
        }
        let usual = self.usual.walk;
        let is_usual =
            usual.can_reach(&problem, &tensors) && problem.has_checkpoints_for(usual.tile);
        let pass = if is_usual { self.usual } else { self.fallback };
        tensors.checkpoints = tensors.checkpoints.every(pass.walk.tile / problem.interval);
        // SAFETY: there is a checkpoint for each tile, and the fallback reaches any tensors.
        unsafe { pass.launch(call, tensors, pass.walk.tile) }
    }
}

impl Pass {
    /// # Safety
    ///
    /// As for [`Family::launch`], with the summaries at the start of the scratch.
    unsafe fn launch(self, call: &Call<'_>, tensors: Tensors, interval: usize) -> Result<()> {
        let Problem { batch, steps, channels, .. } = *call.problem;
        let room = call.operands.device.units * CHANNELS_PER_UNIT / (batch * channels);
        let most = room.min(steps.div_ceil(MAX_TILE)).min(MAX_CHUNKS);
        let most = if self.summarize.is_some() && most >= MIN_CHUNKS { most } else { 1 };
        let chunk_len = steps.div_ceil(most).max(1).next_multiple_of(MAX_TILE);
        let params = Params {
            tensors,
            summaries: call.operands.scratch.address,
            first_batch: 0,
            columns: 0,
            column_blocks: 0,
            steps: steps as u32,
            channels: channels as u32,
            interval: interval as u32,
            chunks: steps.div_ceil(chunk_len).max(1) as u32,
            chunk_len: chunk_len as u32,
        };
        // SAFETY: the caller vouches for the tensors, and the summaries have `room` chunks.
        unsafe {
            if let Some(summarize) = self.summarize.filter(|_| params.chunks > 1) {
                summarize.launch(call, params)?;
            }
            self.walk.launch(call, params)
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Params {
    tensors: Tensors,
    /// An effect for each chunk and channel.
    summaries: usize,
    first_batch: u32,
    /// In this launch, over all of its sequences.
    columns: u32,
    column_blocks: u32,
    steps: u32,
    channels: u32,
    interval: u32,
    chunks: u32,
    /// Whole tiles.
    chunk_len: u32,
}

// SAFETY: the kernel's struct has the fields of `Tensors` and then the others, in this order.
unsafe impl gpu::Params for Params {
    const NAME: &'static str = "mingru::Params";
}
