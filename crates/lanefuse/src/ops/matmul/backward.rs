//! The declaration of `matmul_backward`.

use super::product::{Factor, Product};
use super::{A, A_TENSOR, B, B_TENSOR, FEATURES, Problem, VARIANTS, options};
use crate::backend::DeviceInfo;
use crate::backend::gpu::Launcher;
use crate::dispatch::{
    Feature, Inner, Inputs, Op, Operands, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::expect;
use crate::ops::common::floats::Floats;
use crate::ops::sum::SumOp;
use crate::tensor::ScratchSize;

pub(super) const GRAD_OUT: usize = 2;
pub(super) const PRIOR_GRAD_B: usize = 3;
pub(super) const PRIOR_GRAD_BIAS: usize = 4;
pub(super) const GRAD_A: usize = 5;
pub(super) const GRAD_B: usize = 6;
pub(super) const GRAD_BIAS: usize = 7;

pub(crate) struct BackwardOp;

impl Op for BackwardOp {
    const SPEC: &'static Spec = &Spec {
        name: "matmul_backward",
        about: "The gradients of a matrix product's input, weight and bias",
        tensors: &[
            A_TENSOR,
            B_TENSOR,
            TensorSpec::input("grad_out", DType::FLOATS, "[..., N]", "The product's gradient"),
            TensorSpec::input("prior_grad_b", DType::FLOATS, "[K, N]", "Added to grad_b")
                .optional(),
            TensorSpec::input("prior_grad_bias", DType::FLOATS, "[N]", "Added to grad_bias")
                .optional(),
            TensorSpec::output("grad_a", DType::FLOATS, "[..., K]", "Shaped as a").optional(),
            TensorSpec::output("grad_b", DType::FLOATS, "[K, N]", "Shaped as b")
                .optional()
                .replacing(&[PRIOR_GRAD_B]),
            TensorSpec::output("grad_bias", DType::FLOATS, "[N]", "The sum of grad_out's rows")
                .optional()
                .replacing(&[PRIOR_GRAD_BIAS]),
        ],
        options: &options("grad_type", "The type of grad_b and grad_bias: that of a, or f32"),
    };

    const VARIANTS: &'static [Variant<Problem>] = VARIANTS;
    const FEATURES: &'static [Feature<Problem>] = FEATURES;

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let problem = Problem { is_backward: true, ..Problem::new(Self::SPEC, options, inputs)? };
        expect(Self::SPEC, inputs, GRAD_OUT, problem.out_layout(&inputs[A], problem.dtype)?)?;
        expect(Self::SPEC, inputs, PRIOR_GRAD_B, Self::output(&problem, inputs, GRAD_B)?)?;
        expect(Self::SPEC, inputs, PRIOR_GRAD_BIAS, Self::output(&problem, inputs, GRAD_BIAS)?)?;
        Ok(problem)
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        match slot {
            GRAD_A => Layout::contiguous(problem.dtype, inputs[A].shape()),
            GRAD_B => Layout::contiguous(problem.wide_type, inputs[B].shape()),
            _ => Layout::contiguous(problem.wide_type, [problem.columns]),
        }
    }
}

pub(super) fn products(problem: &Problem, operands: &Operands) -> [Option<Product>; 2] {
    let Problem { rows, columns, depth, transposes, .. } = *problem;
    let [a, b] = [A, B].map(|slot| Factor::new(operands, slot, transposes[slot]));
    let (grad, floats) =
        (Factor::new(operands, GRAD_OUT, false), |slot| Floats::of(operands, slot));

    let of_a = Product::new([grad, b.transposed()], floats(GRAD_A), [rows, depth, columns]);
    let of_b = Product::new([a.transposed(), grad], floats(GRAD_B), [depth, columns, rows]);
    let of_b = of_b.map(|it| Product { prior: floats(PRIOR_GRAD_B), ..it });
    [(of_a, A), (of_b, B)].map(|(product, slot)| Some(product?.of_transposes(transposes[slot])))
}

/// What makes `sum` add up the rows of `grad_out`.
fn sum_options(problem: &Problem) -> [Value; 4] {
    [Value::Int(0), Value::Int(-1), 1.0.into(), problem.wide_type.name().into()]
}

/// What [`sum_bias`] needs.
pub(super) fn bias_scratch(problem: &Problem, device: &DeviceInfo) -> ScratchSize {
    match Layout::contiguous(problem.dtype, [problem.rows, problem.columns]) {
        Ok(grad_out) if problem.is_backward => {
            Inner::<SumOp>::scratch(&sum_options(problem), &grad_out, device)
        }
        _ => ScratchSize::NONE,
    }
}

/// Computes `grad_bias`, if the call has one.
///
/// # Safety
///
/// The operands must be valid for the problem, with its [`bias_scratch`], and `launcher` their GPU's.
pub(super) unsafe fn sum_bias(
    problem: &Problem,
    operands: &Operands,
    launcher: Option<&Launcher<'_>>,
) -> Result<()> {
    if operands.get(GRAD_BIAS).is_none() || problem.columns == 0 {
        return Ok(());
    }
    let slots = [Some(GRAD_OUT), None, Some(PRIOR_GRAD_BIAS), Some(GRAD_BIAS)];
    // SAFETY: the caller's promises are passed on, and `grad_bias` is what that sum gives.
    unsafe { Inner::<SumOp>::run(&sum_options(problem), operands, &slots, launcher) }
}
