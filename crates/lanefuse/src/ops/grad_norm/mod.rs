//! The global norm of the gradients, and the factor that clips them.

mod api;
mod cases;
mod cpu;
mod gpu;
mod reference;

pub use api::{Clipping, GradNorm};

use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::Result;
use crate::layout::DType::{self, F32};
use crate::layout::Layout;
use crate::ops::common::scalar::{self, Number};
use crate::ops::common::terms::Terms;

// Slots.
const GRADS: usize = 0;
const INV_SCALE: usize = 1;
const PRIOR: usize = 2;
const NORM: usize = 3;
const FACTOR: usize = 4;
const SUM_SQUARES: usize = 5;

// Places among the options.
const MAX_NORM: usize = 0;
const INV_SCALE_OPTION: usize = 1;

/// What PyTorch adds to the norm before it divides by it.
const NORM_GUARD: f32 = 1e-6;

/// The squares of `f32` values need twice its range. So their sum is given three times, multiplied
/// by 2 to each of these powers: one of the three is always in range, and each can be added to.
const SCALES_LOG2: [i32; 3] = [0, -180, 180];
/// Below this, a plain sum of squares may have lost terms that underflowed.
const LEAST_PLAIN_SUM: f32 = 1.0 / (1u64 << 60) as f32;

pub(crate) struct GradNormOp;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    len: usize,
    /// Infinite if nothing is clipped.
    max_norm: f32,
    inv_scale: f32,
}

impl Op for GradNormOp {
    const SPEC: &'static Spec = &Spec {
        name: "grad_norm",
        about: "The global norm of the gradients, and the factor that clips them",
        tensors: &[
            TensorSpec::input("grads", DType::FLOATS, "[...]", "The gradients"),
            TensorSpec::input("inv_scale", &[F32], "[]", "In place of the option").optional(),
            TensorSpec::input("prior_sum_squares", &[F32], "[3]", "Of other gradients").optional(),
            TensorSpec::output("norm", &[F32], "[]", "Of the gradients times inv_scale"),
            TensorSpec::output("factor", &[F32], "[]", "What unscales and clips the gradients"),
            TensorSpec::output("sum_squares", &[F32], "[3]", "norm^2 times 1, 2^-180 and 2^180")
                .on_request()
                .replacing(&[PRIOR]),
        ],
        options: &[
            OptionSpec {
                name: "max_norm",
                kind: Kind::Float,
                default: Some(Value::Unset),
                about: "The norm to clip to [default: no clipping]",
            },
            OptionSpec {
                name: "inv_scale",
                kind: Kind::Float,
                default: Some(Value::Float(1.0)),
                about: "What the gradients are multiplied by first: one over the loss scale",
            },
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] =
        &[gpu::VECTORS, gpu::BASELINE, cpu::AVX512, cpu::AVX2, cpu::PORTABLE, cpu::BASELINE];

    const FEATURES: &'static [Feature<Problem>] =
        &[Feature::per_unit("elements_per_unit", |it| it.len)];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        scalar::check(Self::SPEC, inputs, &[INV_SCALE])?;
        if let Some(prior) = inputs.get(PRIOR).filter(|it| it.shape() != [SCALES_LOG2.len()]) {
            return Err(Self::SPEC.wrong(
                "prior_sum_squares",
                "f32 [3], as `sum_squares` is",
                prior,
            ));
        }
        let max_norm =
            if options.is_set(MAX_NORM) { options.float(MAX_NORM) } else { f32::INFINITY };
        if max_norm < 0.0 {
            return Err(Self::SPEC.wrong("max_norm", "0 or more", max_norm));
        }
        Ok(Problem {
            len: inputs[GRADS].len(),
            max_norm,
            inv_scale: options.float(INV_SCALE_OPTION),
        })
    }

    fn output(_: &Problem, _: &Inputs<'_>, slot: usize) -> Result<Layout> {
        match slot {
            SUM_SQUARES => Layout::contiguous(F32, [SCALES_LOG2.len()]),
            _ => Layout::contiguous(F32, []),
        }
    }
}

/// Which of the scales brings a plain sum of squares into range.
#[inline(always)]
fn in_range(plain: f32) -> usize {
    match plain {
        f32::INFINITY => 1,
        ..LEAST_PLAIN_SUM => 2,
        _ => 0,
    }
}

/// The sum that three scaled ones stand for.
fn unscaled(sums: [f32; 3]) -> f64 {
    let scale = in_range(sums[0]);
    f64::from(sums[scale]) * 2f64.powi(-SCALES_LOG2[scale])
}

/// A call as the kernels of all backends see it. `Call` in `kernel.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    grads: Terms,
    inv_scale: Number,
    /// Addresses, which are zero for absent tensors.
    prior: usize,
    norm: usize,
    factor: usize,
    sum_squares: usize,
    /// The sums of the parts, in scratch.
    partials: usize,
    parts: u32,
    max_norm: f32,
}

impl Call {
    fn new(problem: &Problem, operands: &Operands, parts: usize) -> Self {
        let address = |slot| operands.get(slot).map_or(0, |(address, _)| address);
        Self {
            grads: Terms::all(address(GRADS), operands.tensor(GRADS).1),
            inv_scale: Number::new(operands, INV_SCALE, problem.inv_scale),
            prior: address(PRIOR),
            norm: address(NORM),
            factor: address(FACTOR),
            sum_squares: address(SUM_SQUARES),
            partials: operands.scratch.address,
            parts: parts as u32,
            max_norm: problem.max_norm,
        }
    }
}
