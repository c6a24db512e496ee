//! Each row's cross-entropy against a target class, and its gradient in the same pass.

mod api;
mod cases;
mod cpu;
mod gpu;
mod reference;

pub use api::{CrossEntropy, Losses};

use super::common::MAX_COLUMNS;
use super::common::per_row::{self, PerRow};
use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows};

// Slots, and places among the options.
const LOGITS: usize = 0;
const TARGETS: usize = 1;
const GRAD_SCALES: usize = 2;
const LOSS: usize = 3;
const GRAD_LOGITS: usize = 4;
const CLASSES: usize = 0;
const IGNORE_INDEX: usize = 1;
const GRAD_SCALE: usize = 2;

const DEFAULT_IGNORE_INDEX: i64 = -100;

pub(crate) struct CrossEntropyOp;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    rows: usize,
    columns: usize,
    classes: usize,
    ignore_index: i64,
    grad_scale: f32,
}

impl Op for CrossEntropyOp {
    const SPEC: &'static Spec = &Spec {
        name: "cross_entropy",
        about: "Each row's loss against its target class, and the gradient of its logits",
        tensors: &[
            TensorSpec::input("logits", DType::FLOATS, "[..., V]", "The rows"),
            TensorSpec::input("targets", DType::INDICES, "[...]", "Each row's class"),
            TensorSpec::input(
                "grad_scale",
                &[DType::F32],
                "[...]",
                "Multiplies the option of that name: one for each row, or one for all",
            )
            .optional(),
            TensorSpec::output(
                "loss",
                &[DType::F32],
                "[...]",
                "logsumexp, less the target's logit",
            ),
            TensorSpec::output(
                "grad_logits",
                DType::FLOATS,
                "[..., V]",
                "(softmax - onehot) * grad_scale",
            )
            .on_request()
            .replacing(&[LOGITS]),
        ],
        options: &[
            OptionSpec {
                name: "classes",
                kind: Kind::Int(1, MAX_COLUMNS as i128),
                default: Some(Value::Unset),
                about: "The columns from here on are padding. By default there is none",
            },
            OptionSpec {
                name: "ignore_index",
                kind: Kind::Int(i64::MIN as i128, i64::MAX as i128),
                default: Some(Value::Int(DEFAULT_IGNORE_INDEX as i128)),
                about: "A row with this target has no loss and no gradient",
            },
            OptionSpec {
                name: "grad_scale",
                kind: Kind::Float,
                default: Some(Value::Float(1.0)),
                about: "What the gradient is multiplied by",
            },
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::SHORT,
        gpu::LANES,
        gpu::BLOCK,
        gpu::PAIR,
        gpu::WIDE,
        gpu::BASELINE,
        cpu::AVX512,
        cpu::AVX2,
        cpu::PORTABLE,
        cpu::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("rows_per_unit", |it| it.rows),
        Feature::new("row_bytes", |it| it.classes * it.dtype.size()),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, logits, targets) = (Self::SPEC, &inputs[LOGITS], &inputs[TARGETS]);
        let columns = logits.row_len();
        if logits.rank() == 0 || !(1..=MAX_COLUMNS).contains(&columns) {
            return Err(spec.wrong(
                "logits",
                format!("rows of 1 to {MAX_COLUMNS} elements"),
                logits,
            ));
        }
        let leading = &logits.shape()[..logits.rank() - 1];
        if targets.shape() != leading && (targets.len(), logits.row_count()) != (1, 1) {
            let expected = format!("the shape {leading:?}: a class for each row of {logits}");
            return Err(spec.wrong("targets", expected, targets));
        }
        per_row::check(spec, inputs, GRAD_SCALES, logits)?;
        let classes = if options.is_set(CLASSES) { options.size(CLASSES) } else { columns };
        if classes > columns {
            return Err(spec.wrong("classes", format!("at most the {columns} columns"), classes));
        }
        Ok(Problem {
            dtype: logits.dtype(),
            rows: logits.row_count(),
            columns,
            classes,
            // A size keeps the integer's low 64 bits.
            ignore_index: options.size(IGNORE_INDEX) as i64,
            grad_scale: options.float(GRAD_SCALE),
        })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        let shape = inputs[LOGITS].shape();
        match slot {
            LOSS => Layout::contiguous(DType::F32, &shape[..shape.len() - 1]),
            _ => Layout::contiguous(problem.dtype, shape),
        }
    }
}

/// The tensors as kernels read them.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tensors {
    logits: Rows,
    grad_logits: Rows,
    loss: Rows,
    targets: PerRow,
    grad_scales: PerRow,
}

impl Tensors {
    fn new(operands: &Operands) -> Self {
        let (address, loss) = operands.tensor(LOSS);
        Self {
            logits: operands.rows(LOGITS),
            grad_logits: operands.rows(GRAD_LOGITS),
            loss: Rows::of_elements(address, loss),
            targets: PerRow::new(operands, TARGETS),
            grad_scales: PerRow::new(operands, GRAD_SCALES),
        }
    }
}
