//! The declaration of `matmul`.

use super::product::{Factor, Product};
use super::{A, A_TENSOR, B, B_TENSOR, FEATURES, Problem, VARIANTS, options};
use crate::dispatch::{Feature, Inputs, Op, Operands, Options, Spec, TensorSpec, Variant};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::expect;
use crate::ops::common::floats::Floats;

pub(super) const BIAS: usize = 2;
pub(super) const PRIOR: usize = 3;
pub(super) const OUT: usize = 4;

pub(crate) struct ForwardOp;

impl Op for ForwardOp {
    const SPEC: &'static Spec = &Spec {
        name: "matmul",
        about: "A matrix product, with either factor transposed, a bias, and what to add it to",
        tensors: &[
            A_TENSOR,
            B_TENSOR,
            TensorSpec::input("bias", DType::FLOATS, "[N]", "Added to each row").optional(),
            TensorSpec::input("prior_out", DType::FLOATS, "[..., N]", "Added too").optional(),
            TensorSpec::output("out", DType::FLOATS, "[..., N]", "The product").replacing(&[PRIOR]),
        ],
        options: &options("out_type", "The type of out: that of a, or f32"),
    };

    const VARIANTS: &'static [Variant<Problem>] = VARIANTS;
    const FEATURES: &'static [Feature<Problem>] = FEATURES;

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let problem = Problem::new(Self::SPEC, options, inputs)?;
        let has_wide_bias = inputs.get(BIAS).is_some_and(|it| it.dtype() == DType::F32);
        let bias_type = if has_wide_bias { DType::F32 } else { problem.dtype };
        expect(Self::SPEC, inputs, BIAS, Layout::contiguous(bias_type, [problem.columns])?)?;
        expect(Self::SPEC, inputs, PRIOR, Self::output(&problem, inputs, OUT)?)?;
        Ok(problem)
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, _: usize) -> Result<Layout> {
        problem.out_layout(&inputs[A], problem.wide_type)
    }
}

pub(super) fn product(problem: &Problem, operands: &Operands) -> Option<Product> {
    let factors = [A, B].map(|slot| Factor::new(operands, slot, problem.transposes[slot]));
    let [bias, prior, out] = [BIAS, PRIOR, OUT].map(|slot| Floats::of(operands, slot));
    let product = Product::new(factors, out, [problem.rows, problem.columns, problem.depth]);
    product.map(|it| Product { bias, prior, ..it })
}
