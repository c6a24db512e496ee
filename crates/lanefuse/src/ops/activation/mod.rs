//! `gelu` and `glu`. Each maps one or two tensors to another, element by element, so they share
//! their problem and their kernels. `common/activation.rs` has the functions themselves.

mod api;
mod backward;
mod cases;
mod cpu;
mod gpu;

pub use api::{Gelu, Glu};
pub use backward::{GeluBackward, GeluGradients};

use super::common::activation::{Gating, GeluKind, GluKind};
use super::common::expect;
use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows, merge_axes};

// The slots of inputs, which the output follows, and places among the options.
const X: usize = 0;
const GATE: usize = 0;
const UP: usize = 1;
const KIND: usize = 0;
const ALPHA: usize = 1;
const LIMIT: usize = 2;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    elements: usize,
    function: Function,
}

#[derive(Debug, Clone, Copy)]
enum Function {
    Gelu(GeluKind),
    Glu(Gating),
}

impl Function {
    /// The slots of the first input, the last input and the output.
    fn slots(self) -> [usize; 3] {
        match self {
            Self::Gelu(_) => [X, X, X + 1],
            Self::Glu(_) => [GATE, UP, UP + 1],
        }
    }
}

const VARIANTS: &[Variant<Problem>] =
    &[gpu::VECTORS, gpu::BASELINE, cpu::AVX512, cpu::AVX2, cpu::PORTABLE, cpu::BASELINE];

const FEATURES: &[Feature<Problem>] = &[
    Feature::per_unit("elements_per_unit", |it| it.elements),
    Feature::new("element_bytes", |it| it.dtype.size()),
];

const GELU_KIND_OPTION: OptionSpec = OptionSpec {
    name: "kind",
    kind: Kind::Choice(&GeluKind::NAMES),
    default: Some(Value::Choice("exact")),
    about: "The formula",
};

impl Op for Gelu {
    const SPEC: &'static Spec = &Spec {
        name: "gelu",
        about: "The Gaussian error linear unit, exact or by tanh",
        tensors: &[
            TensorSpec::input("x", DType::FLOATS, "[...]", "The input"),
            TensorSpec::output("y", DType::FLOATS, "[...]", "Its GELU").replacing(&[X]),
        ],
        options: &[GELU_KIND_OPTION],
    };

    const VARIANTS: &'static [Variant<Problem>] = VARIANTS;
    const FEATURES: &'static [Feature<Problem>] = FEATURES;

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let function = Function::Gelu(options.choice(KIND, &GeluKind::ALL, GeluKind::name));
        Ok(Problem { dtype: inputs[X].dtype(), elements: inputs[X].len(), function })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, _: usize) -> Result<Layout> {
        Layout::contiguous(problem.dtype, inputs[X].shape())
    }
}

impl Op for Glu {
    const SPEC: &'static Spec = &Spec {
        name: "glu",
        about: "A gated linear unit: SwiGLU, GeGLU, or gpt-oss's SwiGLU",
        tensors: &[
            TensorSpec::input("gate", DType::FLOATS, "[...]", "What the activation is applied to"),
            TensorSpec::input("up", DType::FLOATS, "[...]", "What that multiplies; like gate"),
            TensorSpec::output("y", DType::FLOATS, "[...]", "The product").replacing(&[GATE, UP]),
        ],
        options: &[
            OptionSpec {
                name: "kind",
                kind: Kind::Choice(&GluKind::NAMES),
                default: Some(Value::Choice("swiglu")),
                about: "The formula",
            },
            OptionSpec {
                name: "alpha",
                kind: Kind::Float,
                default: Some(Value::Float(Gating::DEFAULT_ALPHA)),
                about: "For swiglu-oai: the slope within the sigmoid",
            },
            OptionSpec {
                name: "limit",
                kind: Kind::Float,
                default: Some(Value::Float(Gating::DEFAULT_LIMIT)),
                about: "For swiglu-oai: what gate and up are clamped to",
            },
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] = VARIANTS;
    const FEATURES: &'static [Feature<Problem>] = FEATURES;

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (gate, limit) = (&inputs[GATE], options.float(LIMIT));
        expect(Self::SPEC, inputs, UP, *gate)?;
        if limit < 0.0 {
            return Err(Self::SPEC.wrong("limit", "0 or more", limit));
        }
        let kind = options.choice(KIND, &GluKind::ALL, GluKind::name);
        let function = Function::Glu(Gating::new(kind, options.float(ALPHA), limit));
        Ok(Problem { dtype: gate.dtype(), elements: gate.len(), function })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, _: usize) -> Result<Layout> {
        Layout::contiguous(problem.dtype, inputs[GATE].shape())
    }
}

/// The tensors as rows of one length, the longest that their strides allow.
#[derive(Clone, Copy)]
#[repr(C)]
struct Walk {
    /// Both are `x` for `gelu`.
    gate: Rows,
    up: Rows,
    y: Rows,
    rows: usize,
    columns: usize,
}

impl Walk {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let tensors = problem.function.slots().map(|slot| operands.tensor(slot));
        let given = tensors.map(|(_, layout)| *layout);
        // Without its last axis, a tensor of one column could seem to be a row that is broadcast.
        let layouts =
            Some(merge_axes(given)).filter(|it| it.iter().all(Layout::has_contiguous_rows));
        let layouts = layouts.unwrap_or(given);
        let [gate, up, y] = std::array::from_fn(|at| Rows::new(tensors[at].0, &layouts[at]));
        Self { gate, up, y, rows: layouts[0].row_count(), columns: layouts[0].row_len() }
    }
}
