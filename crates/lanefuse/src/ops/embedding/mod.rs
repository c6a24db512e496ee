//! Rows of a weight matrix by token, with optional absolute positions.

mod api;
mod backward;
mod cases;
mod cpu;
mod gpu;
mod reference;

pub use api::Embedding;
pub(crate) use backward::EmbeddingBackwardOp;
pub use backward::{EmbeddingBackward, EmbeddingGradients};

use super::common::floats::Floats;
use super::common::per_row::PerRow;
use super::common::weights::{self, Matrix, Storage};
use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::Result;
use crate::layout::{DType, Layout, MAX_RANK};

// Slots, and places among the options after the two that describe the weights.
const IDS: usize = 0;
const WEIGHT: usize = 1;
const POSITION_WEIGHT: usize = 2;
const POSITIONS: usize = 3;
const Y: usize = 4;
const SCALE: usize = 2;
const OUT_TYPE: usize = 3;

pub(crate) struct EmbeddingOp;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    y: Layout,
    storage: Storage,
    vocabulary: usize,
    /// The rows of `position_weight`.
    places: usize,
    /// The last axis of the ids.
    sequence_len: usize,
    scale: f32,
}

impl Op for EmbeddingOp {
    const SPEC: &'static Spec = &Spec {
        name: "embedding",
        about: "Each token's row of a matrix of floats or GGUF blocks, plus its position's",
        tensors: &[
            TensorSpec::input("ids", DType::INDICES, "[...]", "The tokens"),
            TensorSpec::input("weight", weights::TYPES, "[V, K]", "A row for each token"),
            TensorSpec::input(
                "position_weight",
                DType::FLOATS,
                "[P, K]",
                "A row for each position",
            )
            .optional(),
            TensorSpec::input(
                "positions",
                DType::INDICES,
                "[...]",
                "By default, the places on the last axis of ids",
            )
            .optional(),
            TensorSpec::output("y", DType::FLOATS, "[..., K]", "The rows"),
        ],
        options: &[
            weights::FORMAT_OPTION,
            weights::PACKED_OPTION,
            OptionSpec {
                name: "scale",
                kind: Kind::Float,
                default: Some(Value::Float(1.0)),
                about: "What the token's row is multiplied by",
            },
            OptionSpec {
                name: "out_type",
                kind: Kind::Choice(&["f32", "f16", "bf16"]),
                default: Some(Value::Unset),
                about: "The type of y: by default the weights', or f32 for blocks",
            },
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::VECTORS,
        gpu::FLOATS,
        gpu::PIECES,
        gpu::BASELINE,
        cpu::AVX512,
        cpu::AVX2,
        cpu::PORTABLE,
        cpu::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("elements_per_unit", |it| it.y.len()),
        Feature::new("has_blocks", |it| it.storage.format().has_blocks().into()),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, ids, weight) = (Self::SPEC, &inputs[IDS], &inputs[WEIGHT]);
        let &[vocabulary, _] = weight.shape() else {
            return Err(spec.wrong("weight", "[V, K]", weight));
        };
        let (storage, columns) = Storage::check(spec, options, WEIGHT, weight)?;
        if ids.rank() == MAX_RANK || ids.len() > i32::MAX as usize {
            return Err(spec.wrong("ids", format!("fewer than {MAX_RANK} axes and 2^31 ids"), ids));
        }
        let places = match (inputs.get(POSITION_WEIGHT), inputs.get(POSITIONS)) {
            (None, None) => 0,
            (None, Some(_)) => {
                return Err(spec.wrong(
                    "position_weight",
                    "a tensor, since there is `positions`",
                    "none",
                ));
            }
            (_, Some(positions)) if positions.shape() != ids.shape() => {
                return Err(spec.wrong(
                    "positions",
                    format!("the shape of `ids`, {ids}"),
                    positions,
                ));
            }
            (Some(table), _) if table.rank() == 2 && table.row_len() == columns => {
                table.row_count()
            }
            (Some(table), _) => {
                return Err(spec.wrong("position_weight", format!("[P, {columns}]"), table));
            }
        };
        let y_type = match weight.dtype() {
            _ if options.is_set(OUT_TYPE) => options.choice(OUT_TYPE, DType::FLOATS, DType::name),
            DType::U8 => DType::F32,
            dtype => dtype,
        };
        let mut shape = [columns; MAX_RANK];
        shape[..ids.rank()].copy_from_slice(ids.shape());
        let y = Layout::contiguous(y_type, &shape[..=ids.rank()])?;
        Ok(Problem {
            y,
            storage,
            vocabulary,
            places,
            sequence_len: ids.row_len(),
            scale: options.float(SCALE),
        })
    }

    fn output(problem: &Problem, _: &Inputs<'_>, _: usize) -> Result<Layout> {
        Ok(problem.y)
    }
}

/// A validated call as kernels read it. `Params` in `kernel.cuh` is its twin.
#[derive(Clone, Copy)]
#[repr(C)]
struct Lookup {
    weight: Matrix,
    storage: Storage,
    tokens: u32,
    columns: u32,
    vocabulary: u32,
    places: u32,
    sequence_len: u32,
    scale: f32,
    ids: PerRow,
    y: Floats,
    /// The same as `weight`, if that is of floats.
    float_weight: Floats,
    position_weight: Floats,
    positions: PerRow,
}

impl Lookup {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let has_blocks = problem.storage.format().has_blocks();
        Self {
            weight: Matrix::of(operands, WEIGHT),
            storage: problem.storage,
            tokens: problem.y.row_count() as u32,
            columns: problem.y.row_len() as u32,
            vocabulary: problem.vocabulary as u32,
            places: problem.places as u32,
            sequence_len: problem.sequence_len as u32,
            scale: problem.scale,
            ids: PerRow::new(operands, IDS),
            y: Floats::of(operands, Y),
            float_weight: if has_blocks { Floats::ABSENT } else { Floats::of(operands, WEIGHT) },
            position_weight: Floats::of(operands, POSITION_WEIGHT),
            positions: PerRow::new(operands, POSITIONS),
        }
    }
}
