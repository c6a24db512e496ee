//! `gelu_backward`. `common/activation.rs` has the derivatives themselves.

mod api;
mod cases;
mod cpu;
mod gpu;

pub use api::{GeluBackward, GeluGradients};

use super::GELU_KIND_OPTION;
use crate::dispatch::{
    Feature, Inputs, Op, Operands, Options, Spec, TensorSpec, Variant, flag_option,
};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows};
use crate::ops::common::activation::GeluKind;
use crate::ops::common::expect;
use crate::ops::common::gradient::{self, Gradient, MAX_COLUMNS};
use crate::ops::common::partials::Partials;
use crate::tensor::ScratchSize;

// Slots, and places among the options.
const X: usize = 0;
const GRAD_Y: usize = 1;
const PRIOR_COLUMN_SUMS: usize = 2;
const GRAD_X: usize = 3;
const COLUMN_SUMS: usize = 4;
const KIND: usize = 0;
const GRAD_TYPE: usize = 1;
const GIVES_COLUMN_SUMS: usize = 2;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    kind: GeluKind,
    rows: usize,
    columns: usize,
    /// Their type, if there are any.
    column_sums: Option<DType>,
}

impl Op for GeluBackward {
    const SPEC: &'static Spec = &Spec {
        name: "gelu_backward",
        about: "The gradient of gelu, and optionally its sums over the rows",
        tensors: &[
            TensorSpec::input("x", DType::FLOATS, "[..., D]", "The forward op's input"),
            TensorSpec::input("grad_y", DType::FLOATS, "[..., D]", "The gradient of its output"),
            TensorSpec::input("prior_column_sums", DType::FLOATS, "[D]", "Added to column_sums")
                .optional(),
            TensorSpec::output("grad_x", DType::FLOATS, "[..., D]", "The gradient of x")
                .replacing(&[GRAD_Y, X]),
            TensorSpec::output("column_sums", DType::FLOATS, "[D]", "grad_x summed over its rows")
                .optional()
                .replacing(&[PRIOR_COLUMN_SUMS]),
        ],
        options: &[
            GELU_KIND_OPTION,
            gradient::type_option("Of column_sums: by default the prior's, or else that of x"),
            flag_option(
                "column_sums",
                "Give those sums: the gradient of a bias that was added to x",
            ),
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] =
        &[gpu::VECTORS, gpu::BASELINE, cpu::AVX512, cpu::AVX2, cpu::PORTABLE, cpu::BASELINE];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("elements_per_unit", |it| it.rows * it.columns),
        Feature::new("element_bytes", |it| it.dtype.size()),
        Feature::new("has_column_sums", |it| it.column_sums.is_some().into()),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, x) = (Self::SPEC, &inputs[X]);
        let (dtype, columns) = (x.dtype(), x.row_len());
        expect(spec, inputs, GRAD_Y, *x)?;
        let has_sums = options.flag(GIVES_COLUMN_SUMS) || inputs.get(PRIOR_COLUMN_SUMS).is_some();
        if has_sums && columns > MAX_COLUMNS {
            return Err(spec.wrong("x", format!("at most {MAX_COLUMNS} columns to sum"), x));
        }
        let priors = [(PRIOR_COLUMN_SUMS, &[columns][..])];
        let grad_type = gradient::check(spec, (options, GRAD_TYPE), inputs, &priors, [dtype; 2])?;
        Ok(Problem {
            dtype,
            kind: options.choice(KIND, &GeluKind::ALL, GeluKind::name),
            rows: x.row_count(),
            columns,
            column_sums: has_sums.then_some(grad_type),
        })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        match (slot, problem.column_sums) {
            (GRAD_X, _) => Layout::contiguous(problem.dtype, inputs[X].shape()),
            (_, Some(dtype)) => Layout::contiguous(dtype, [problem.columns]),
            _ => Err(Self::SPEC.wrong("column_sums", "none, since that option is off", "a tensor")),
        }
    }

    fn has_output(problem: &Problem, slot: usize) -> bool {
        slot != COLUMN_SUMS || problem.column_sums.is_some()
    }
}

impl Problem {
    /// For the sums, in up to so many parts.
    fn scratch(&self, parts: usize) -> ScratchSize {
        Partials::scratch(self.column_sums.is_some().into(), parts, [self.rows, self.columns])
    }
}

/// The tensors as kernels read them.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tensors {
    x: Rows,
    grad_y: Rows,
    grad_x: Rows,
    partials: Partials,
}

impl Tensors {
    /// The rows are dealt into up to `parts` parts.
    fn new(problem: &Problem, operands: &Operands, parts: usize) -> Self {
        let sums = Gradient::of(operands, PRIOR_COLUMN_SUMS, COLUMN_SUMS);
        let gradients = [sums, Gradient::ABSENT, Gradient::ABSENT];
        let [x, grad_y, grad_x] = [X, GRAD_Y, GRAD_X].map(|slot| operands.rows(slot));
        Self {
            x,
            grad_y,
            grad_x,
            partials: Partials::new(operands, parts, [problem.rows, problem.columns], gradients),
        }
    }
}
