//! MinGRU, a recurrence whose gates depend only on its input, and its gradient. The two ops share
//! their problem, and their kernels share all but the loops.

mod api;
mod backward;
mod cases;
mod cpu;
mod forward;
mod gpu;
mod judge;
mod reference;

pub use api::{MinGru, MinGruBackward, MinGruGradients, MinGruOutput};
pub(crate) use backward::BackwardOp;
pub(crate) use forward::ForwardOp;

use super::common::expect;
use crate::dispatch::{Feature, Inputs, Kind, Operands, OptionSpec, Options, Spec};
use crate::dispatch::{TensorSpec, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};

// The slots that both ops have, and the place of their option.
const COMBINED: usize = 0;
const X: usize = 1;
const STATE: usize = 2;
const RESETS: usize = 3;
const CHECKPOINT_INTERVAL: usize = 0;

const MAX_CHANNELS: usize = 1 << 24;
const MAX_STEPS: usize = i32::MAX as usize;
/// The most steps that backward recomputes at once.
const MAX_TILE: usize = 32;
/// It suits tiles of 16 steps and of 32, and costs forward under 1% more than the longest would.
const DEFAULT_INTERVAL: usize = 16;

const SHARED_TENSORS: [TensorSpec; 4] = [
    TensorSpec::input("combined", DType::FLOATS, "[B, T, 3H]", "a, b and p; without x, a and b"),
    TensorSpec::input("x", DType::FLOATS, "[B, T, H]", "What y mixes with h").optional(),
    TensorSpec::input("state", &[DType::F32], "[B, H]", "h before the first step").optional(),
    TensorSpec::input("resets", &[DType::U8], "[B, T]", "Non-zero clears h first").optional(),
];

const OPTIONS: &[OptionSpec] = &[OptionSpec {
    name: "checkpoint_interval",
    kind: Kind::Int(1, i64::MAX as i128),
    default: Some(Value::Unset),
    about: "The steps from one checkpoint to the next; by default 16",
}];

const FEATURES: &[Feature<Problem>] = &[
    Feature::new("steps", |it| it.steps),
    Feature::new("channels", |it| it.channels),
    Feature::new("element_bytes", |it| it.dtype.size()),
    Feature::new("parts", Problem::parts),
    Feature::new("tile_percent_used", Problem::tile_percent_used),
    Feature::per_unit("channels_per_unit", |it| it.batch * it.channels),
    Feature::per_unit("elements_per_unit", |it| it.batch * it.steps * it.channels),
    Feature::per_unit("step_bytes_per_unit", Problem::step_bytes),
    // Sharing steps among threads pays less the more channels there are, and the emptier the tiles.
    Feature::derived("crowding", |it, device| {
        100.0 * it.step_bytes() as f64 / (device.units * it.tile_percent_used().max(1)) as f64
    }),
    Feature::derived("steps_over_channels_per_unit", |it, device| {
        (it.steps * device.units) as f64 / (it.batch * it.channels).max(1) as f64
    }),
    Feature::derived("idle_steps", gpu::idle_steps),
];

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    batch: usize,
    steps: usize,
    channels: usize,
    has_x: bool,
    /// No longer than the sequence.
    interval: usize,
    is_backward: bool,
    /// Whether backward is given them.
    has_checkpoints: bool,
}

impl Problem {
    /// Validates what both ops take.
    fn new(spec: &Spec, options: Options<'_>, inputs: &Inputs<'_>) -> Result<Self> {
        let (combined, has_x) = (&inputs[COMBINED], inputs.get(X).is_some());
        let (parts, form) = if has_x { (3, "3H], with `x`") } else { (2, "2H], without `x`") };
        let (batch, steps, channels) = match *combined.shape() {
            [batch, steps, width] if width.is_multiple_of(parts) => (batch, steps, width / parts),
            _ => return Err(spec.wrong("combined", format!("the shape [B, T, {form}"), combined)),
        };
        if channels > MAX_CHANNELS || steps.max(batch) > MAX_STEPS {
            let expected = format!("B and T of at most {MAX_STEPS}, and H of {MAX_CHANNELS}");
            return Err(spec.wrong("combined", expected, combined));
        }
        let is_set = options.is_set(CHECKPOINT_INTERVAL);
        let interval = if is_set { options.size(CHECKPOINT_INTERVAL) } else { DEFAULT_INTERVAL };
        let problem = Self {
            dtype: combined.dtype(),
            batch,
            steps,
            channels,
            has_x,
            interval: interval.min(steps).max(1),
            is_backward: false,
            has_checkpoints: false,
        };
        expect(spec, inputs, X, problem.sequences(1)?)?;
        expect(spec, inputs, STATE, problem.state()?)?;
        expect(spec, inputs, RESETS, Layout::contiguous(DType::U8, [batch, steps])?)?;
        Ok(problem)
    }

    /// How many of a, b and p there are.
    fn parts(&self) -> usize {
        2 + usize::from(self.has_x)
    }

    /// Of one of them, in all sequences.
    fn step_bytes(&self) -> usize {
        self.batch * self.channels * self.dtype.size()
    }

    /// How much of the longest tiles the steps fill.
    fn tile_percent_used(&self) -> usize {
        100 * self.steps / self.steps.max(1).next_multiple_of(MAX_TILE)
    }

    fn sequences(&self, parts: usize) -> Result<Layout> {
        Layout::contiguous(self.dtype, [self.batch, self.steps, parts * self.channels])
    }

    fn state(&self) -> Result<Layout> {
        Layout::contiguous(DType::F32, [self.batch, self.channels])
    }

    fn checkpoints(&self) -> Result<Layout> {
        let count = self.steps.div_ceil(self.interval);
        Layout::contiguous(DType::F32, [self.batch, count, self.channels])
    }

    /// Whether backward is given the state at the start of each tile of this many steps.
    fn has_checkpoints_for(&self, tile: usize) -> bool {
        self.steps <= tile || self.has_checkpoints && tile.is_multiple_of(self.interval)
    }
}

/// A tensor `[batch, step, channel]`, or one with two of those axes. `tile.cuh` has its twin.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Sequences {
    /// Zero for an optional tensor that was not given.
    address: usize,
    /// In bytes.
    batch_step: usize,
    time_step: usize,
}

impl Sequences {
    fn new(operands: &Operands, slot: usize) -> Self {
        let Some((address, layout)) = operands.get(slot) else { return Self::default() };
        // The stride of an axis with one position means nothing.
        let step = |axis: usize| match axis + 1 < layout.rank() && layout.shape()[axis] > 1 {
            true => layout.strides()[axis] * layout.dtype().size(),
            false => 0,
        };
        Self { address, batch_step: step(0), time_step: step(1) }
    }

    fn is_present(&self) -> bool {
        self.address != 0
    }

    /// Only every `nth` step.
    fn every(self, nth: usize) -> Self {
        Self { time_step: self.time_step * nth, ..self }
    }

    fn is_aligned(&self, bytes: usize) -> bool {
        (self.address | self.batch_step | self.time_step).is_multiple_of(bytes)
    }
}

/// The tensors of either op as kernels read them.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Tensors {
    combined: Sequences,
    x: Sequences,
    state: Sequences,
    resets: Sequences,
    checkpoints: Sequences,
    y: Sequences,
    final_state: Sequences,
    grad_y: Sequences,
    grad_final_state: Sequences,
    grad_combined: Sequences,
    grad_x: Sequences,
    grad_state: Sequences,
}

impl Tensors {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let [combined, x, state, resets] =
            [COMBINED, X, STATE, RESETS].map(|slot| Sequences::new(operands, slot));
        let shared = Self { combined, x, state, resets, ..Self::default() };
        match problem.is_backward {
            false => forward::tensors(shared, operands),
            true => backward::tensors(shared, operands),
        }
    }
}
