//! `rms_norm_backward` and `layer_norm_backward`, which share their problem and their kernels.

mod api;
mod cases;
mod cpu;
mod gpu;
mod reference;

pub use api::{LayerNormBackward, NormGradients, RmsNormBackward};

use super::Parameter;
use crate::dispatch::{
    Feature, Inputs, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Variant, flag_option,
};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows};
use crate::ops::common::expect;
use crate::ops::common::gradient::{self, Gradient, MAX_COLUMNS};
use crate::ops::common::partials::Partials;
use crate::tensor::ScratchSize;

// The slots of inputs, of which `rms_norm_backward` lacks the last two.
const X: usize = 0;
const WEIGHT: usize = 1;
const RSTD: usize = 2;
const GRAD_Y: usize = 3;
const GRAD_SUM: usize = 4;
const PRIOR_GRAD_WEIGHT: usize = 5;
const PRIOR_COLUMN_SUMS: usize = 6;
const MEAN: usize = 7;
const PRIOR_GRAD_BIAS: usize = 8;
// Places among the outputs, of which it lacks the last. The sums' order is the kernels'.
const GRAD_X: usize = 0;
const GRAD_WEIGHT: usize = 1;
const COLUMN_SUMS: usize = 2;
const GRAD_BIAS: usize = 3;
// Places among the options.
const GRAD_TYPE: usize = 0;
const GIVES_COLUMN_SUMS: usize = 1;

const FLOATS: &[DType] = DType::FLOATS;

const INPUTS: [TensorSpec; 9] = [
    TensorSpec::input("x", FLOATS, "[..., D]", "What was normalised: x, or the sum"),
    TensorSpec::input("weight", FLOATS, "[D]", "Of the same type, or f32"),
    TensorSpec::input("rstd", &[DType::F32], "[...]", "From the forward op"),
    TensorSpec::input("grad_y", FLOATS, "[..., D]", "The gradient of y"),
    TensorSpec::input("grad_sum", FLOATS, "[..., D]", "The gradient of the sum").optional(),
    TensorSpec::input("prior_grad_weight", FLOATS, "[D]", "Added to grad_weight").optional(),
    TensorSpec::input("prior_column_sums", FLOATS, "[D]", "Added to column_sums").optional(),
    TensorSpec::input("mean", &[DType::F32], "[...]", "From the forward op"),
    TensorSpec::input("prior_grad_bias", FLOATS, "[D]", "Added to grad_bias").optional(),
];

const OUTPUTS: [TensorSpec; 4] = [
    TensorSpec::output("grad_x", FLOATS, "[..., D]", "The gradient of x, and of the residual")
        .optional()
        .replacing(&[GRAD_SUM, GRAD_Y]),
    TensorSpec::output("grad_weight", FLOATS, "[D]", "The gradient of the weight")
        .optional()
        .replacing(&[PRIOR_GRAD_WEIGHT]),
    TensorSpec::output("column_sums", FLOATS, "[D]", "grad_x summed over its rows")
        .optional()
        .replacing(&[PRIOR_COLUMN_SUMS]),
    TensorSpec::output("grad_bias", FLOATS, "[D]", "The gradient of the bias")
        .optional()
        .replacing(&[PRIOR_GRAD_BIAS]),
];

const OPTIONS: &[OptionSpec] = &[
    gradient::type_option("Of the outputs [D]: by default the priors', or else the weight's"),
    flag_option("column_sums", "Give those sums: the gradient of a bias that was added to x"),
];

const RMS_NORM: Spec = Spec {
    name: "rms_norm_backward",
    about: "The gradients of rms_norm",
    tensors: &[
        INPUTS[X],
        INPUTS[WEIGHT],
        INPUTS[RSTD],
        INPUTS[GRAD_Y],
        INPUTS[GRAD_SUM],
        INPUTS[PRIOR_GRAD_WEIGHT],
        INPUTS[PRIOR_COLUMN_SUMS],
        OUTPUTS[GRAD_X],
        OUTPUTS[GRAD_WEIGHT],
        OUTPUTS[COLUMN_SUMS],
    ],
    options: OPTIONS,
};

const LAYER_NORM: Spec = Spec {
    name: "layer_norm_backward",
    about: "The gradients of layer_norm",
    tensors: &[
        INPUTS[X],
        INPUTS[WEIGHT],
        INPUTS[RSTD],
        INPUTS[GRAD_Y],
        INPUTS[GRAD_SUM],
        INPUTS[PRIOR_GRAD_WEIGHT],
        INPUTS[PRIOR_COLUMN_SUMS],
        INPUTS[MEAN],
        INPUTS[PRIOR_GRAD_BIAS],
        OUTPUTS[GRAD_X],
        OUTPUTS[GRAD_WEIGHT],
        OUTPUTS[COLUMN_SUMS],
        OUTPUTS[GRAD_BIAS],
    ],
    options: OPTIONS,
};

pub(crate) struct BackwardOp<const IS_CENTRED: bool>;
pub(crate) type RmsNormBackwardOp = BackwardOp<false>;
pub(crate) type LayerNormBackwardOp = BackwardOp<true>;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    grad_type: DType,
    rows: usize,
    columns: usize,
    is_centred: bool,
    has_column_sums: bool,
}

/// The slot of the output at this place.
const fn output_slot(is_centred: bool, place: usize) -> usize {
    MEAN + 2 * is_centred as usize + place
}

impl<const IS_CENTRED: bool> Op for BackwardOp<IS_CENTRED> {
    const SPEC: &'static Spec = if IS_CENTRED { &LAYER_NORM } else { &RMS_NORM };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::SHORT,
        gpu::WAVE,
        gpu::BLOCK,
        gpu::WIDE,
        gpu::PASSES,
        gpu::BASELINE,
        cpu::AVX512,
        cpu::AVX2,
        cpu::PORTABLE,
        cpu::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("rows_per_unit", |it| it.rows),
        Feature::new("columns", |it| it.columns),
        Feature::new("element_bytes", |it| it.dtype.size()),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, x, weight) = (Self::SPEC, &inputs[X], &inputs[WEIGHT]);
        let (dtype, columns) = (x.dtype(), x.row_len());
        if x.rank() == 0 || !(1..=MAX_COLUMNS).contains(&columns) {
            return Err(spec.wrong("x", format!("rows of 1 to {MAX_COLUMNS} elements"), x));
        }
        Parameter::check(spec, inputs, WEIGHT)?;
        let statistic = Layout::contiguous(DType::F32, &x.shape()[..x.rank() - 1])?;
        let expected = [(RSTD, statistic), (GRAD_Y, *x), (GRAD_SUM, *x), (MEAN, statistic)];
        for &(slot, layout) in &expected[..3 + usize::from(IS_CENTRED)] {
            expect(spec, inputs, slot, layout)?;
        }
        let row = weight.shape();
        let priors = [PRIOR_GRAD_WEIGHT, PRIOR_COLUMN_SUMS, PRIOR_GRAD_BIAS].map(|it| (it, row));
        let (priors, types) = (&priors[..2 + usize::from(IS_CENTRED)], [dtype, weight.dtype()]);
        Ok(Problem {
            dtype,
            grad_type: gradient::check(spec, (options, GRAD_TYPE), inputs, priors, types)?,
            rows: x.row_count(),
            columns,
            is_centred: IS_CENTRED,
            has_column_sums: options.flag(GIVES_COLUMN_SUMS)
                || inputs.get(PRIOR_COLUMN_SUMS).is_some(),
        })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        match slot - output_slot(IS_CENTRED, GRAD_X) {
            GRAD_X => Layout::contiguous(problem.dtype, inputs[X].shape()),
            _ => Layout::contiguous(problem.grad_type, [problem.columns]),
        }
    }

    fn has_output(problem: &Problem, slot: usize) -> bool {
        slot != output_slot(IS_CENTRED, COLUMN_SUMS) || problem.has_column_sums
    }
}

impl Problem {
    /// For all of the op's sums, in up to so many parts.
    fn scratch(&self, parts: usize) -> ScratchSize {
        Partials::scratch(2 + usize::from(self.is_centred), parts, [self.rows, self.columns])
    }
}

/// The tensors as kernels read them.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tensors {
    x: Rows,
    grad_y: Rows,
    grad_sum: Rows,
    grad_x: Rows,
    rstd: Rows,
    mean: Rows,
    weight: Parameter,
    partials: Partials,
}

impl Tensors {
    /// The rows are dealt into up to `parts` parts.
    fn new(problem: &Problem, operands: &Operands, parts: usize) -> Self {
        let slot = |place| output_slot(problem.is_centred, place);
        let statistic = |slot| {
            let (address, layout) = operands.tensor(slot);
            Rows::of_elements(address, layout)
        };
        let gradient = |prior, place| Gradient::of(operands, prior, slot(place));
        let (mean, grad_bias) = match problem.is_centred {
            true => (statistic(MEAN), gradient(PRIOR_GRAD_BIAS, GRAD_BIAS)),
            false => (Rows::ABSENT, Gradient::ABSENT),
        };
        let gradients = [
            gradient(PRIOR_GRAD_WEIGHT, GRAD_WEIGHT),
            gradient(PRIOR_COLUMN_SUMS, COLUMN_SUMS),
            grad_bias,
        ];
        Self {
            x: operands.rows(X),
            grad_y: operands.rows(GRAD_Y),
            grad_sum: operands.rows(GRAD_SUM),
            grad_x: operands.rows(slot(GRAD_X)),
            rstd: statistic(RSTD),
            mean,
            weight: Parameter::new(operands.tensor(WEIGHT)),
            partials: Partials::new(operands, parts, [problem.rows, problem.columns], gradients),
        }
    }
}
