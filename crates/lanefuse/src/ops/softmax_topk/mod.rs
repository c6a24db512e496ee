//! The k most likely columns of each row of logits, with their probabilities.

mod api;
mod cases;
mod cpu;
mod gpu;
mod reference;

pub use api::{SoftmaxOutput, SoftmaxTopK, TopProbs};

use super::common::{MAX_COLUMNS, selectable_rows};
use crate::dispatch::{
    Feature, Inputs, Kind, Op, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
    index_type_option,
};
use crate::error::Result;
use crate::layout::{DType, Layout};

// Slots, and places among the options.
const LOGITS: usize = 0;
const PROBS: usize = 1;
const INDICES: usize = 2;
const K: usize = 0;
const TEMPERATURE: usize = 1;
const OUTPUT: usize = 2;
const INDEX_TYPE: usize = 3;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    rows: usize,
    columns: usize,
    k: usize,
    temperature: f32,
    output: SoftmaxOutput,
    index_type: DType,
}

impl Problem {
    /// A logit's weight is 2^((logit - max) * this). It is neither 0 nor infinite, which would turn
    /// a mask or the maximum into NaN.
    fn exponent_scale(&self) -> f32 {
        (std::f32::consts::LOG2_E / self.temperature).clamp(f32::MIN_POSITIVE, f32::MAX)
    }
}

impl Op for SoftmaxTopK {
    const SPEC: &'static Spec = &Spec {
        name: "softmax_topk",
        about: "The k most likely columns of each row of logits, with their probabilities",
        tensors: &[
            TensorSpec::input("logits", DType::FLOATS, "[..., V]", "Scores; -inf masks a column"),
            TensorSpec::output("probs", &[DType::F32], "[..., k]", "Probabilities, best first"),
            TensorSpec::output("indices", DType::INDICES, "[..., k]", "Their columns"),
        ],
        options: &[
            OptionSpec {
                name: "k",
                kind: Kind::Int(1, MAX_COLUMNS as i128),
                default: None,
                about: "How many columns to keep, from 1 to V",
            },
            OptionSpec {
                name: "temperature",
                kind: Kind::Float,
                default: Some(Value::Float(1.0)),
                about: "What the logits are divided by; above 0",
            },
            OptionSpec {
                name: "output",
                kind: Kind::Choice(&["probs", "logprobs", "renormalized"]),
                default: Some(Value::Choice("probs")),
                about: "Probabilities over all V, their logarithms, or probabilities over the k",
            },
            index_type_option(),
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::STREAM,
        gpu::SPLIT,
        gpu::SAMPLED,
        gpu::SHORT,
        gpu::MEDIUM,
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
        Feature::derived("bytes_spared_by_split", |it, device| {
            gpu::split_of(it).spared_bytes(it.dtype, device)
        }),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let logits = &inputs[LOGITS];
        let (rows, columns) = selectable_rows(Self::SPEC, LOGITS, logits)?;
        let (k, temperature) = (options.size(K), options.float(TEMPERATURE));
        if k > columns {
            let expected = format!("at most the {columns} columns of `logits`, {logits}");
            return Err(Self::SPEC.wrong("k", expected, k));
        }
        if temperature <= 0.0 {
            return Err(Self::SPEC.wrong("temperature", "a number above 0", temperature));
        }
        let output = options.choice(OUTPUT, &SoftmaxOutput::ALL, SoftmaxOutput::name);
        let index_type = options.choice(INDEX_TYPE, DType::INDICES, DType::name);
        Ok(Problem { dtype: logits.dtype(), rows, columns, k, temperature, output, index_type })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        let dtype = if slot == PROBS { DType::F32 } else { problem.index_type };
        inputs[LOGITS].with_rows_of(dtype, problem.k)
    }
}
