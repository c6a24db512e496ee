//! The columns of the k largest scores in a window of each row.

mod api;
mod cases;
mod cpu;
mod gpu;
mod reference;

pub use api::{TopColumns, TopKOrder, TopKPerRow};

use super::common::per_row::{self, PerRow};
use super::common::{MAX_COLUMNS, selectable_rows};
use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
    flag_option, index_type_option,
};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows};

// Slots, and places among the options.
const SCORES: usize = 0;
const STARTS: usize = 1;
const ENDS: usize = 2;
const SEQ_LENS: usize = 3;
const INDICES: usize = 4;
const VALUES: usize = 5;
const K: usize = 0;
const RELATIVE: usize = 1;
const ORDER: usize = 2;
const WITH_VALUES: usize = 3;
const NEXT_N: usize = 4;
const INDEX_TYPE: usize = 5;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    rows: usize,
    columns: usize,
    k: usize,
    is_relative: bool,
    order: TopKOrder,
    has_values: bool,
    next_n: usize,
    index_type: DType,
}

impl Problem {
    /// The most columns that a row can give.
    fn most_chosen(&self) -> usize {
        self.k.min(self.columns)
    }
}

/// The op, apart from the tensors that its builder borrows.
pub(crate) struct TopKPerRowOp;

impl Op for TopKPerRowOp {
    const SPEC: &'static Spec = &Spec {
        name: "topk_per_row",
        about: "The columns of the k largest scores in a window of each row",
        tensors: &[
            TensorSpec::input("scores", DType::FLOATS, "[..., L]", "What is ranked"),
            TensorSpec::input("starts", DType::INDICES, "[...]", "Each row's first column")
                .optional(),
            TensorSpec::input("ends", DType::INDICES, "[...]", "One past each row's last")
                .optional(),
            TensorSpec::input("seq_lens", DType::INDICES, "[S]", "Ends of runs of next_n rows")
                .optional(),
            TensorSpec::output("indices", DType::INDICES, "[..., k]", "The columns, and then -1"),
            TensorSpec::output("values", &[DType::F32], "[..., k]", "Their scores, and then -inf")
                .optional(),
        ],
        options: &[
            OptionSpec {
                name: "k",
                kind: Kind::Int(1, MAX_COLUMNS as i128),
                default: None,
                about: "How many columns to give; it may exceed L",
            },
            flag_option("relative", "Count columns from each row's start"),
            OptionSpec {
                name: "order",
                kind: Kind::Choice(&["index", "value", "any"]),
                default: Some(Value::Choice("index")),
                about: "By ascending column, best first, or whatever is fastest",
            },
            flag_option("values", "Also give the scores"),
            OptionSpec {
                name: "next_n",
                kind: Kind::Int(1, i32::MAX as i128),
                default: Some(Value::Int(1)),
                about: "The rows for each of seq_lens; each ends one column after the one before",
            },
            index_type_option(),
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::BLOCK,
        gpu::CLUSTER,
        gpu::SPLIT,
        gpu::MANY,
        gpu::BASELINE,
        cpu::AVX512,
        cpu::AVX2,
        cpu::PORTABLE,
        cpu::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("rows_per_unit", |it| it.rows),
        Feature::new("columns", |it| it.columns),
        Feature::new("row_bytes", |it| it.columns * it.dtype.size()),
        Feature::new("k", |it| it.k),
        Feature::new("sorts_by_value", |it| (it.order == TopKOrder::Value).into()),
        Feature::derived("blocks_per_row", |it, device| gpu::parts(it, device) as f64),
        Feature::derived("split_gain", gpu::split_gain),
        Feature::derived("cluster_fill", gpu::cluster_fill),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, scores) = (Self::SPEC, &inputs[SCORES]);
        let (rows, columns) = selectable_rows(spec, SCORES, scores)?;
        per_row::check(spec, inputs, STARTS, scores)?;
        per_row::check(spec, inputs, ENDS, scores)?;
        let next_n = options.size(NEXT_N);
        match inputs.get(SEQ_LENS) {
            None if next_n != 1 => {
                return Err(spec.wrong("next_n", "1, since there are no `seq_lens`", next_n));
            }
            Some(_) if inputs.get(ENDS).is_some() => {
                return Err(spec.wrong("seq_lens", "either it or `ends`", "both"));
            }
            Some(lens) if lens.rank() > 1 || lens.len().checked_mul(next_n) != Some(rows) => {
                let expected = format!("one axis, with a length for every {next_n} of {rows} rows");
                return Err(spec.wrong("seq_lens", expected, lens));
            }
            _ => {}
        }
        Ok(Problem {
            dtype: scores.dtype(),
            rows,
            columns,
            k: options.size(K),
            is_relative: options.flag(RELATIVE),
            order: options.choice(ORDER, &TopKOrder::ALL, TopKOrder::name),
            has_values: options.flag(WITH_VALUES),
            next_n,
            index_type: options.choice(INDEX_TYPE, DType::INDICES, DType::name),
        })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        let dtype = if slot == VALUES { DType::F32 } else { problem.index_type };
        inputs[SCORES].with_rows_of(dtype, problem.k)
    }

    fn has_output(problem: &Problem, slot: usize) -> bool {
        slot != VALUES || problem.has_values
    }
}

/// The tensors as kernels read them.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tensors {
    scores: Rows,
    indices: Rows,
    values: Rows,
    starts: PerRow,
    /// Or `seq_lens`: plain ends are the lengths of sequences with one row each.
    ends: PerRow,
}

impl Tensors {
    fn new(operands: &Operands) -> Self {
        let [scores, indices, values] = [SCORES, INDICES, VALUES].map(|slot| operands.rows(slot));
        let ends = if operands.get(SEQ_LENS).is_some() { SEQ_LENS } else { ENDS };
        let [starts, ends] = [STARTS, ends].map(|slot| PerRow::new(operands, slot));
        Self { scores, indices, values, starts, ends }
    }
}
