//! `embedding_backward`. The rows of both tables are numbered as one, the positions' after the
//! tokens'. Each token makes an entry for each table, and sorting the entries by row brings together
//! the terms of each sum, in the order of the tokens.

mod api;
mod cases;
mod cpu;
mod gpu;
mod reference;

pub use api::{EmbeddingBackward, EmbeddingGradients};

use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::floats::Floats;
use crate::ops::common::gradient::{self, Gradient, MAX_COLUMNS};
use crate::ops::common::per_row::PerRow;

// Slots, and places among the options.
const IDS: usize = 0;
const GRAD_Y: usize = 1;
const POSITIONS: usize = 2;
const PRIOR_GRAD_WEIGHT: usize = 3;
const PRIOR_GRAD_POSITION_WEIGHT: usize = 4;
const GRAD_WEIGHT: usize = 5;
const GRAD_POSITION_WEIGHT: usize = 6;
const VOCABULARY: usize = 0;
const POSITION_COUNT: usize = 1;
const SCALE: usize = 2;
const GRAD_TYPE: usize = 3;

/// So that the entries, and the rows of both tables, are counted in 32 bits.
const MAX_TOKENS: usize = 1 << 30;
const MAX_TABLE_ROWS: i128 = i32::MAX as i128;

pub(crate) struct EmbeddingBackwardOp;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    grad_type: DType,
    tokens: usize,
    columns: usize,
    vocabulary: usize,
    /// The rows of the positions' table, if there is one.
    places: Option<usize>,
    /// The last axis of the ids.
    sequence_len: usize,
    scale: f32,
}

impl Op for EmbeddingBackwardOp {
    const SPEC: &'static Spec = &Spec {
        name: "embedding_backward",
        about: "The gradients of embedding's tables, summed in a fixed order",
        tensors: &[
            TensorSpec::input("ids", DType::INDICES, "[...]", "The tokens"),
            TensorSpec::input("grad_y", DType::FLOATS, "[..., K]", "The gradient of their rows"),
            TensorSpec::input("positions", DType::INDICES, "[...]", "As for embedding").optional(),
            TensorSpec::input("prior_grad_weight", DType::FLOATS, "[V, K]", "Added to grad_weight")
                .optional(),
            TensorSpec::input(
                "prior_grad_position_weight",
                DType::FLOATS,
                "[P, K]",
                "Added to grad_position_weight",
            )
            .optional(),
            TensorSpec::output("grad_weight", DType::FLOATS, "[V, K]", "Of the tokens' table")
                .optional()
                .replacing(&[PRIOR_GRAD_WEIGHT]),
            TensorSpec::output(
                "grad_position_weight",
                DType::FLOATS,
                "[P, K]",
                "Of the positions' table",
            )
            .optional()
            .replacing(&[PRIOR_GRAD_POSITION_WEIGHT]),
        ],
        options: &[
            OptionSpec {
                name: "vocabulary",
                kind: Kind::Int(0, MAX_TABLE_ROWS),
                default: None,
                about: "V, the rows of the tokens' table",
            },
            OptionSpec {
                name: "position_count",
                kind: Kind::Int(0, MAX_TABLE_ROWS),
                default: Some(Value::Unset),
                about: "P, the rows of the positions' table, if there is one",
            },
            OptionSpec {
                name: "scale",
                kind: Kind::Float,
                default: Some(Value::Float(1.0)),
                about: "As for embedding",
            },
            gradient::type_option("Of both gradients: by default the priors', or else grad_y's"),
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] =
        &[gpu::VECTORS, gpu::BASELINE, cpu::AVX512, cpu::AVX2, cpu::PORTABLE, cpu::BASELINE];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("elements_per_unit", |it| it.tokens * it.columns),
        Feature::new("columns", |it| it.columns),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, ids, grad_y) = (Self::SPEC, &inputs[IDS], &inputs[GRAD_Y]);
        if ids.len() > MAX_TOKENS {
            return Err(spec.wrong("ids", format!("at most {MAX_TOKENS} ids"), ids));
        }
        let columns = match grad_y.shape().split_last() {
            Some((&columns @ ..=MAX_COLUMNS, leading)) if leading == ids.shape() => columns,
            _ => {
                let expected = format!("a row of up to {MAX_COLUMNS} elements for each of {ids}");
                return Err(spec.wrong("grad_y", expected, grad_y));
            }
        };
        let places = options.is_set(POSITION_COUNT).then(|| options.size(POSITION_COUNT));
        for slot in [POSITIONS, PRIOR_GRAD_POSITION_WEIGHT] {
            if inputs.get(slot).is_some() && places.is_none() {
                let expected = format!("a number, since there is `{}`", spec.tensors[slot].name);
                return Err(spec.wrong("position_count", expected, "none"));
            }
        }
        if let Some(positions) = inputs.get(POSITIONS).filter(|it| it.shape() != ids.shape()) {
            return Err(spec.wrong("positions", format!("the shape of `ids`, {ids}"), positions));
        }
        let vocabulary = options.size(VOCABULARY);
        let priors = [
            (PRIOR_GRAD_WEIGHT, &[vocabulary, columns][..]),
            (PRIOR_GRAD_POSITION_WEIGHT, &[places.unwrap_or(0), columns]),
        ];
        let types = [grad_y.dtype(); 2];
        Ok(Problem {
            grad_type: gradient::check(spec, (options, GRAD_TYPE), inputs, &priors, types)?,
            tokens: ids.len(),
            columns,
            vocabulary,
            places,
            sequence_len: ids.row_len(),
            scale: options.float(SCALE),
        })
    }

    fn output(problem: &Problem, _: &Inputs<'_>, slot: usize) -> Result<Layout> {
        let rows = match (slot, problem.places) {
            (GRAD_WEIGHT, _) => problem.vocabulary,
            (_, Some(places)) => places,
            _ => {
                let expected = "a number, since there is `grad_position_weight`";
                return Err(Self::SPEC.wrong("position_count", expected, "none"));
            }
        };
        Layout::contiguous(problem.grad_type, [rows, problem.columns])
    }

    fn has_output(problem: &Problem, slot: usize) -> bool {
        slot != GRAD_POSITION_WEIGHT || problem.places.is_some()
    }
}

impl Problem {
    /// One for each token and table.
    fn entries(&self) -> usize {
        self.tokens * (1 + usize::from(self.places.is_some()))
    }
}

/// A table's gradient as kernels write it.
#[derive(Clone, Copy)]
#[repr(C)]
struct Table {
    gradient: Gradient,
    /// Zero if it is not wanted.
    rows: u32,
    scale: f32,
}

impl Table {
    /// The rows that must first be given the prior, or zeros: none if it accumulates in place.
    fn rows_to_begin(&self) -> usize {
        let [prior, new] = [self.gradient.prior.rows, self.gradient.new.rows]
            .map(|it| (it.address(0), it.even_step()));
        if prior == new { 0 } else { self.rows as usize }
    }
}

/// A validated call as kernels read it. `Call` in `kernel.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    ids: PerRow,
    positions: PerRow,
    grad_y: Floats,
    /// The tokens', and the positions'.
    tables: [Table; 2],
    tokens: u32,
    columns: u32,
    vocabulary: u32,
    sequence_len: u32,
}

impl Call {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let table = |prior, new, rows: usize, scale| {
            let gradient = Gradient::of(operands, prior, new);
            Table { gradient, rows: if gradient.is_wanted() { rows as u32 } else { 0 }, scale }
        };
        let places = problem.places.unwrap_or(0);
        Self {
            ids: PerRow::new(operands, IDS),
            positions: PerRow::new(operands, POSITIONS),
            grad_y: Floats::of(operands, GRAD_Y),
            tables: [
                table(PRIOR_GRAD_WEIGHT, GRAD_WEIGHT, problem.vocabulary, problem.scale),
                table(PRIOR_GRAD_POSITION_WEIGHT, GRAD_POSITION_WEIGHT, places, 1.0),
            ],
            tokens: problem.tokens as u32,
            columns: problem.columns as u32,
            vocabulary: problem.vocabulary as u32,
            sequence_len: problem.sequence_len as u32,
        }
    }
}
