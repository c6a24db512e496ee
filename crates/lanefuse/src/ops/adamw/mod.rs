//! One step of AdamW over a flat buffer.

mod api;
mod cases;
mod cpu;
mod gpu;
mod reference;

pub use api::{AdamW, AdamWState};

use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::Result;
use crate::layout::DType::{self, BF16, F16, F32};
use crate::layout::Layout;
use crate::ops::common::expect;
use crate::ops::common::rounding::{OFFSET_OPTION, Rounding, SEED_OPTION};
use crate::ops::common::scalar::{self, Integer, Number};

// Slots.
const PARAMS: usize = 0;
const GRADS: usize = 1;
const M: usize = 2;
const V: usize = 3;
const STEP: usize = 4;
const WORKING: usize = 5;
const SEGMENT_ENDS: usize = 6;
const SEGMENT_DECAYS: usize = 7;
const LR: usize = 8;
const GRAD_SCALE: usize = 9;
const GRAD_NORM: usize = 10;
const NEW_PARAMS: usize = 11;
const NEW_M: usize = 12;
const NEW_V: usize = 13;
const NEW_STEP: usize = 14;
const NEW_WORKING: usize = 15;

// Places among the options.
const LR_OPTION: usize = 0;
const BETA1: usize = 1;
const BETA2: usize = 2;
const EPS: usize = 3;
const WEIGHT_DECAY: usize = 4;
const ROUNDING: usize = 5;
const SEED: usize = 6;
const OFFSET: usize = 7;

/// Kernels count segments in 32 bits.
const MAX_SEGMENTS: usize = i32::MAX as usize;

pub(crate) struct AdamWOp;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    len: usize,
    grad_type: DType,
    working_type: Option<DType>,
    step_type: DType,
    segments: usize,
    lr: f32,
    betas: [f32; 2],
    eps: f32,
    weight_decay: f32,
    rounding: Rounding,
    seed: u64,
    offset: u64,
}

const fn number(name: &'static str, default: f32, about: &'static str) -> OptionSpec {
    OptionSpec { name, kind: Kind::Float, default: Some(Value::Float(default)), about }
}

impl Op for AdamWOp {
    const SPEC: &'static Spec = &Spec {
        name: "adamw",
        about: "One step of AdamW over a flat buffer, with an optional 16-bit working copy",
        tensors: &[
            TensorSpec::input("params", &[F32], "[N]", "The master weights"),
            TensorSpec::input("grads", DType::FLOATS, "[N]", "Their gradients"),
            TensorSpec::input("m", &[F32], "[N]", "The running mean of the gradients"),
            TensorSpec::input("v", &[F32], "[N]", "That of their squares"),
            TensorSpec::input("step", DType::INDICES, "[]", "How many steps have been taken"),
            TensorSpec::input("working", &[F16, BF16], "[N]", "The weights in 16 bits").optional(),
            TensorSpec::input("segment_ends", DType::INDICES, "[S]", "Ascending").optional(),
            TensorSpec::input("segment_decays", &[F32], "[S]", "Each one's decay").optional(),
            TensorSpec::input("lr", &[F32], "[]", "In place of the option").optional(),
            TensorSpec::input("grad_scale", &[F32], "[]", "Multiplies the gradients").optional(),
            TensorSpec::input("grad_norm", &[F32], "[]", "Skips the step unless finite").optional(),
            TensorSpec::output("new_params", &[F32], "[N]", "After the step").replacing(&[PARAMS]),
            TensorSpec::output("new_m", &[F32], "[N]", "After the step").replacing(&[M]),
            TensorSpec::output("new_v", &[F32], "[N]", "After the step").replacing(&[V]),
            TensorSpec::output("new_step", DType::INDICES, "[]", "One more, unless it was skipped")
                .replacing(&[STEP]),
            TensorSpec::output("new_working", &[F16, BF16], "[N]", "The new weights, rounded")
                .optional()
                .replacing(&[WORKING]),
        ],
        options: &[
            number("lr", 1e-3, "The learning rate"),
            number("beta1", 0.9, "How much of m a step keeps"),
            number("beta2", 0.999, "How much of v a step keeps"),
            number("eps", 1e-8, "What is added to the root of v"),
            number("weight_decay", 0.01, "The decay of elements that are in no segment"),
            OptionSpec {
                name: "rounding",
                kind: Rounding::KIND,
                default: Some(Value::Unset),
                about: "Of the working copy [default: stochastic for bf16, nearest for f16]",
            },
            SEED_OPTION,
            OFFSET_OPTION,
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] =
        &[gpu::VECTORS, gpu::BASELINE, cpu::AVX512, cpu::AVX2, cpu::PORTABLE, cpu::BASELINE];

    const FEATURES: &'static [Feature<Problem>] =
        &[Feature::per_unit("elements_per_unit", |it| it.len)];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, params) = (Self::SPEC, &inputs[PARAMS]);
        let &[len] = params.shape() else {
            return Err(spec.wrong("params", "one axis", params));
        };
        for slot in [GRADS, M, V, WORKING] {
            let Some(given) = inputs.get(slot) else { continue };
            expect(spec, inputs, slot, Layout::contiguous(given.dtype(), [len])?)?;
        }
        scalar::check(spec, inputs, &[STEP, LR, GRAD_SCALE, GRAD_NORM])?;
        for at in [LR_OPTION, BETA1, BETA2, EPS, WEIGHT_DECAY] {
            let (name, value) = (spec.options[at].name, options.float(at));
            if value < 0.0 {
                return Err(spec.wrong(name, "0 or more", value));
            } else if value >= 1.0 && [BETA1, BETA2].contains(&at) {
                return Err(spec.wrong(name, "less than 1", value));
            }
        }
        let working_type = inputs.get(WORKING).map(Layout::dtype);
        Ok(Problem {
            len,
            grad_type: inputs[GRADS].dtype(),
            working_type,
            step_type: inputs[STEP].dtype(),
            segments: count_segments(inputs)?,
            lr: options.float(LR_OPTION),
            betas: [BETA1, BETA2].map(|at| options.float(at)),
            eps: options.float(EPS),
            weight_decay: options.float(WEIGHT_DECAY),
            rounding: match (options.is_set(ROUNDING), working_type) {
                (true, _) => options.choice(ROUNDING, Rounding::ALL, Rounding::name),
                (false, Some(BF16)) => Rounding::Stochastic,
                (false, _) => Rounding::Nearest,
            },
            seed: options.size(SEED) as u64,
            offset: options.size(OFFSET) as u64,
        })
    }

    fn output(_: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        match inputs.get(Self::SPEC.tensors[slot].replaces[0]) {
            Some(old) => Layout::contiguous(old.dtype(), old.shape()),
            None => {
                Err(Self::SPEC.wrong("new_working", "none, since there is no `working`", "one"))
            }
        }
    }

    fn has_output(problem: &Problem, slot: usize) -> bool {
        slot != NEW_WORKING || problem.working_type.is_some()
    }
}

fn count_segments(inputs: &Inputs<'_>) -> Result<usize> {
    let spec = AdamWOp::SPEC;
    match (inputs.get(SEGMENT_ENDS), inputs.get(SEGMENT_DECAYS)) {
        (None, None) => Ok(0),
        (None, Some(_)) => Err(spec.wrong("segment_ends", "an end for each decay", "none")),
        (Some(_), None) => Err(spec.wrong("segment_decays", "a decay for each end", "none")),
        (Some(ends), _) if ends.rank() != 1 || ends.len() > MAX_SEGMENTS => {
            Err(spec.wrong("segment_ends", format!("one axis, of at most {MAX_SEGMENTS}"), ends))
        }
        (Some(ends), Some(decays)) if decays.shape() != ends.shape() => {
            Err(spec.wrong("segment_decays", format!("a decay for each of {ends}"), decays))
        }
        (Some(ends), Some(_)) => Ok(ends.len()),
    }
}

/// A call as the kernels of all backends see it. `Call` in `kernel.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    grads: usize,
    params: Update,
    m: Update,
    v: Update,
    working: Update,
    segments: Segments,
    step: Integer,
    new_step: Integer,
    /// Where the step's type ends, and the count stays.
    last_step: i64,
    lr: Number,
    grad_scale: Number,
    grad_norm: Number,
    len: usize,
    seed: u64,
    offset: u64,
    betas: [f32; 2],
    eps: f32,
    is_stochastic: u32,
}

/// The addresses of an input and of the output that may replace it. Zero for one that is absent.
#[derive(Clone, Copy)]
#[repr(C)]
struct Update {
    old: usize,
    new: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Segments {
    ends: Integer,
    decays: usize,
    count: u32,
    /// The decay beyond the last.
    other_decay: f32,
}

impl Call {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let address = |slot| operands.get(slot).map_or(0, |(address, _)| address);
        let update = |old, new| Update { old: address(old), new: address(new) };
        Self {
            grads: address(GRADS),
            params: update(PARAMS, NEW_PARAMS),
            m: update(M, NEW_M),
            v: update(V, NEW_V),
            working: update(WORKING, NEW_WORKING),
            segments: Segments {
                ends: Integer::new(operands, SEGMENT_ENDS, 0),
                decays: address(SEGMENT_DECAYS),
                count: problem.segments as u32,
                other_decay: problem.weight_decay,
            },
            step: Integer::new(operands, STEP, 0),
            new_step: Integer::new(operands, NEW_STEP, 0),
            last_step: problem.last_step(),
            lr: Number::new(operands, LR, problem.lr),
            grad_scale: Number::new(operands, GRAD_SCALE, 1.0),
            grad_norm: Number::new(operands, GRAD_NORM, 0.0),
            len: problem.len,
            seed: problem.seed,
            offset: problem.offset,
            betas: problem.betas,
            eps: problem.eps,
            is_stochastic: (problem.rounding == Rounding::Stochastic).into(),
        }
    }
}

impl Problem {
    fn last_step(&self) -> i64 {
        match self.step_type {
            DType::I32 => i32::MAX.into(),
            DType::U32 => u32::MAX.into(),
            _ => i64::MAX,
        }
    }
}
