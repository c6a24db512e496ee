//! `rms_norm` and `layer_norm`, with an optional residual. They differ only in whether a row is
//! centred first and has a bias, so they share their problem and their kernels.

mod api;
mod backward;
mod cases;
mod cpu;
mod gpu;
mod reference;

pub use api::{LayerNorm, Normalized, RmsNorm};
pub use backward::{LayerNormBackward, NormGradients, RmsNormBackward};
pub(crate) use backward::{LayerNormBackwardOp, RmsNormBackwardOp};

use super::common::{MAX_COLUMNS, expect};
use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows};

// The slots of inputs, of which `rms_norm` lacks the last, and the place of the option.
const X: usize = 0;
const WEIGHT: usize = 1;
const RESIDUAL: usize = 2;
const BIAS: usize = 3;
const EPS: usize = 0;
// Places among the outputs, of which `rms_norm` lacks the last too.
const Y: usize = 0;
const SUM: usize = 1;
const RSTD: usize = 2;
const MEAN: usize = 3;

const DEFAULT_EPS: f32 = 1e-5;

const INPUTS: [TensorSpec; 4] = [
    TensorSpec::input("x", DType::FLOATS, "[..., D]", "The rows"),
    TensorSpec::input("weight", DType::FLOATS, "[D]", "Of the same type, or f32"),
    TensorSpec::input("residual", DType::FLOATS, "[..., D]", "Added to x first").optional(),
    TensorSpec::input("bias", DType::FLOATS, "[D]", "Of the type of x, or f32").optional(),
];

const OUTPUTS: [TensorSpec; 4] = [
    TensorSpec::output("y", DType::FLOATS, "[..., D]", "The normalised rows").replacing(&[X]),
    TensorSpec::output("sum", DType::FLOATS, "[..., D]", "x + residual, if there is one")
        .optional()
        .replacing(&[X, RESIDUAL]),
    TensorSpec::output("rstd", &[DType::F32], "[...]", "What each row is scaled by").on_request(),
    TensorSpec::output("mean", &[DType::F32], "[...]", "Each row's mean").on_request(),
];

const OPTIONS: &[OptionSpec] = &[OptionSpec {
    name: "eps",
    kind: Kind::Float,
    default: Some(Value::Float(DEFAULT_EPS)),
    about: "Added under the square root",
}];

const RMS_NORM: Spec = Spec {
    name: "rms_norm",
    about: "Each row over its root mean square, after an optional residual is added",
    tensors: &[
        INPUTS[X],
        INPUTS[WEIGHT],
        INPUTS[RESIDUAL],
        OUTPUTS[Y],
        OUTPUTS[SUM],
        OUTPUTS[RSTD],
    ],
    options: OPTIONS,
};

const LAYER_NORM: Spec = Spec {
    name: "layer_norm",
    about: "Each row brought to mean 0 and variance 1, after an optional residual is added",
    tensors: &[
        INPUTS[X],
        INPUTS[WEIGHT],
        INPUTS[RESIDUAL],
        INPUTS[BIAS],
        OUTPUTS[Y],
        OUTPUTS[SUM],
        OUTPUTS[RSTD],
        OUTPUTS[MEAN],
    ],
    options: OPTIONS,
};

pub(crate) struct NormOp<const IS_CENTRED: bool>;
pub(crate) type RmsNormOp = NormOp<false>;
pub(crate) type LayerNormOp = NormOp<true>;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    rows: usize,
    columns: usize,
    is_centred: bool,
    has_residual: bool,
    eps: f32,
}

/// The slot of the output at this place.
const fn output_slot(is_centred: bool, place: usize) -> usize {
    BIAS + is_centred as usize + place
}

impl<const IS_CENTRED: bool> Op for NormOp<IS_CENTRED> {
    const SPEC: &'static Spec = if IS_CENTRED { &LAYER_NORM } else { &RMS_NORM };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::HEADS,
        gpu::SHORT,
        gpu::WAVE,
        gpu::BLOCK,
        gpu::LONG,
        gpu::VAST,
        gpu::NARROW,
        gpu::WIDE,
        gpu::PASSES,
        gpu::ENDLESS,
        gpu::SPLIT,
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
        let (spec, x, eps) = (Self::SPEC, &inputs[X], options.float(EPS));
        let (dtype, columns) = (x.dtype(), x.row_len());
        if x.rank() == 0 || !(1..=MAX_COLUMNS).contains(&columns) {
            return Err(spec.wrong("x", format!("rows of 1 to {MAX_COLUMNS} elements"), x));
        }
        expect(spec, inputs, RESIDUAL, *x)?;
        for &slot in if IS_CENTRED { &[WEIGHT, BIAS][..] } else { &[WEIGHT] } {
            Parameter::check(spec, inputs, slot)?;
        }
        if eps < 0.0 {
            return Err(spec.wrong("eps", "0 or more", eps));
        }
        let (rows, has_residual) = (x.row_count(), inputs.get(RESIDUAL).is_some());
        Ok(Problem { dtype, rows, columns, is_centred: IS_CENTRED, has_residual, eps })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        let shape = inputs[X].shape();
        match slot - output_slot(IS_CENTRED, Y) {
            SUM if !problem.has_residual => {
                Err(Self::SPEC.wrong("sum", "none, since there is no `residual`", "a tensor"))
            }
            Y | SUM => Layout::contiguous(problem.dtype, shape),
            _ => Layout::contiguous(DType::F32, &shape[..shape.len() - 1]),
        }
    }

    fn has_output(problem: &Problem, slot: usize) -> bool {
        slot != output_slot(IS_CENTRED, SUM) || problem.has_residual
    }
}

/// The weight or the bias.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Parameter {
    /// Zero if there is none.
    address: usize,
    element_bytes: usize,
}

impl Parameter {
    /// Holds the input in `slot`, if it is there, to the rows of `x`.
    fn check(spec: &Spec, inputs: &Inputs<'_>, slot: usize) -> Result<()> {
        let (types, columns) = ([inputs[X].dtype(), DType::F32], inputs[X].row_len());
        match inputs.get(slot) {
            Some(given) if given.shape() != [columns] || !types.contains(&given.dtype()) => {
                let expected = format!("the shape [{columns}], of f32 or the type of `x`");
                Err(spec.wrong(spec.tensors[slot].name, expected, given))
            }
            _ => Ok(()),
        }
    }

    fn new((address, layout): (usize, &Layout)) -> Self {
        Self { address, element_bytes: layout.dtype().size() }
    }
}

/// The tensors as kernels read them.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tensors {
    x: Rows,
    residual: Rows,
    y: Rows,
    sum: Rows,
    rstd: Rows,
    mean: Rows,
    weight: Parameter,
    bias: Parameter,
}

impl Tensors {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let slot = |place| output_slot(problem.is_centred, place);
        let statistic = |place| {
            let given = operands.get(slot(place));
            given.map_or(Rows::ABSENT, |(address, layout)| Rows::of_elements(address, layout))
        };
        let bias = operands.get(BIAS).filter(|_| problem.is_centred);
        Self {
            x: operands.rows(X),
            residual: operands.rows(RESIDUAL),
            y: operands.rows(slot(Y)),
            sum: operands.rows(slot(SUM)),
            rstd: statistic(RSTD),
            mean: statistic(MEAN),
            weight: Parameter::new(operands.tensor(WEIGHT)),
            bias: bias.map(Parameter::new).unwrap_or_default(),
        }
    }
}
