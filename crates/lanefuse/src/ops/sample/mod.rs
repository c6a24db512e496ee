//! Draws a token from each row of logits, after temperature, top-k, top-p and min-p.

mod api;
mod cases;
mod cpu;
mod draw;
mod gpu;
mod reference;

pub use api::{Sample, Sampled};

use super::common::per_row::{self, PerRow};
use super::common::selectable_rows;
use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
    index_type_option,
};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows};

// Slots. Each setting's option has the place before its tensor's slot.
const LOGITS: usize = 0;
const TEMPERATURE: usize = 1;
const TOP_K: usize = 2;
const TOP_P: usize = 3;
const MIN_P: usize = 4;
const SEED: usize = 5;
const OFFSET: usize = 6;
const TOKENS: usize = 7;
const VALID: usize = 8;
const LOGPROB: usize = 9;
const INDEX_TYPE: usize = 6;

const WORDS: &[DType] = &[DType::U64, DType::I64, DType::U32, DType::I32];
const ANY_WORD: Kind = Kind::Int(i64::MIN as i128, u64::MAX as i128);

/// One row's settings, as they were given.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
struct Settings {
    top_k: i64,
    seed: i64,
    offset: i64,
    temperature: f32,
    top_p: f32,
    min_p: f32,
    /// What the row's number is multiplied by in the draw: 0 if it has a seed of its own.
    row_step: u32,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    rows: usize,
    columns: usize,
    /// For the settings that have no tensor.
    settings: Settings,
    has_top_k_tensor: bool,
    index_type: DType,
}

impl Problem {
    /// How many candidates every row has, if that is known on the host.
    fn top_k(&self) -> Option<usize> {
        (!self.has_top_k_tensor).then(|| self.settings.candidates(self.columns))
    }
}

/// The op, apart from the tensors that its builder borrows.
pub(crate) struct SampleOp;

const fn setting(name: &'static str, types: &'static [DType]) -> TensorSpec {
    TensorSpec::input(name, types, "[...]", "In place of the option: for each row, or for all")
        .optional()
}

const fn option(name: &'static str, kind: Kind, default: Value, about: &'static str) -> OptionSpec {
    OptionSpec { name, kind, default: Some(default), about }
}

impl Op for SampleOp {
    const SPEC: &'static Spec = &Spec {
        name: "sample",
        about: "A random token from each row, after temperature, top-k, top-p and min-p",
        tensors: &[
            TensorSpec::input("logits", DType::FLOATS, "[..., V]", "-inf masks a token"),
            setting("temperature", &[DType::F32]),
            setting("top_k", DType::INDICES),
            setting("top_p", &[DType::F32]),
            setting("min_p", &[DType::F32]),
            setting("seed", WORDS),
            setting("offset", WORDS),
            TensorSpec::output("tokens", DType::INDICES, "[...]", "What was drawn"),
            TensorSpec::output(
                "valid",
                &[DType::U8],
                "[...]",
                "0 if there was nothing to draw from",
            ),
            TensorSpec::output("logprob", &[DType::F32], "[...]", "At temperature 1, unfiltered")
                .on_request(),
        ],
        options: &[
            option(
                "temperature",
                Kind::Float,
                Value::Float(1.0),
                "Divides the logits; 0 is greedy",
            ),
            option(
                "top_k",
                Kind::Int(i64::MIN as i128, i64::MAX as i128),
                Value::Int(0),
                "Keep this many tokens; 0 or less keeps all",
            ),
            option("top_p", Kind::Float, Value::Float(1.0), "Then keep the fewest with this mass"),
            option(
                "min_p",
                Kind::Float,
                Value::Float(0.0),
                "Then keep those with this share of the largest probability",
            ),
            option("seed", ANY_WORD, Value::Int(0), "64 bits that select the random numbers"),
            option("offset", ANY_WORD, Value::Int(0), "64 more, such as the step's number"),
            index_type_option(),
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::STREAM,
        gpu::SPLIT,
        gpu::SAMPLED,
        gpu::PASSES,
        gpu::CLUSTER,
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
        Feature::new("top_k", |it| it.top_k().filter(|&k| k < it.columns).unwrap_or(0)),
        Feature::new("has_top_p", |it| (it.settings.top_p < 1.0).into()),
        Feature::derived("bytes_spared_by_split", |it, device| {
            gpu::split_of(it).spared_bytes(it.dtype, device)
        }),
        Feature::derived("split_gain", gpu::split_gain),
        Feature::derived("cluster_gain", gpu::cluster_gain),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, logits) = (Self::SPEC, &inputs[LOGITS]);
        let (rows, columns) = selectable_rows(spec, LOGITS, logits)?;
        if columns == 0 {
            return Err(spec.wrong("logits", "at least one column", logits));
        }
        (TEMPERATURE..=OFFSET).try_for_each(|slot| per_row::check(spec, inputs, slot, logits))?;
        let [temperature, top_p, min_p] =
            [TEMPERATURE, TOP_P, MIN_P].map(|it| options.float(it - 1));
        let [top_k, seed, offset] = [TOP_K, SEED, OFFSET].map(|it| options.size(it - 1) as i64);
        if temperature < 0.0 {
            return Err(spec.wrong("temperature", "0 or more", temperature));
        }
        let is_greedy = temperature == 0.0 && inputs.get(TEMPERATURE).is_none();
        let has_top_k_tensor = inputs.get(TOP_K).is_some();
        let top_k = if is_greedy { 1 } else { top_k };
        let row_step = inputs.get(SEED).is_none_or(|seeds| seeds.len() == 1).into();
        Ok(Problem {
            dtype: logits.dtype(),
            rows,
            columns,
            settings: Settings { top_k, seed, offset, temperature, top_p, min_p, row_step },
            has_top_k_tensor,
            index_type: options.choice(INDEX_TYPE, DType::INDICES, DType::name),
        })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        let dtype = match slot {
            TOKENS => problem.index_type,
            VALID => DType::U8,
            _ => DType::F32,
        };
        Layout::contiguous(dtype, &inputs[LOGITS].shape()[..inputs[LOGITS].rank() - 1])
    }
}

/// The tensors as kernels read them.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tensors {
    logits: Rows,
    tokens: Rows,
    valid: Rows,
    logprob: Rows,
    temperature: PerRow,
    top_k: PerRow,
    top_p: PerRow,
    min_p: PerRow,
    seed: PerRow,
    offset: PerRow,
}

impl Tensors {
    fn new(operands: &Operands) -> Self {
        let [tokens, valid, logprob] = [TOKENS, VALID, LOGPROB].map(|slot| {
            operands.get(slot).map_or(Rows::ABSENT, |(at, layout)| Rows::of_elements(at, layout))
        });
        let [temperature, top_k, top_p, min_p, seed, offset] =
            [TEMPERATURE, TOP_K, TOP_P, MIN_P, SEED, OFFSET]
                .map(|slot| PerRow::new(operands, slot));
        let logits = operands.rows(LOGITS);
        Self { logits, tokens, valid, logprob, temperature, top_k, top_p, min_p, seed, offset }
    }
}
