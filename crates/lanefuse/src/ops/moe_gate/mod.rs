//! Routes tokens to experts: scores, the best groups, the best experts in those, and their weights.

mod api;
mod cases;
mod cpu;
mod gpu;
mod judge;
mod reference;

pub use api::{MoeGate, Routing, Scoring};

use super::common::per_row::PerRow;
use super::common::{MAX_COLUMNS, selectable_rows};
use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
    flag_option, index_type_option,
};
use crate::error::Result;
use crate::layout::{DType, Layout, Rows};

// Slots, and places among the options.
const LOGITS: usize = 0;
const BIAS: usize = 1;
const LIVE_ROWS: usize = 2;
const WEIGHTS: usize = 3;
const IDS: usize = 4;
const K: usize = 0;
const SCORING: usize = 1;
const RENORMALIZE: usize = 2;
const SCALE: usize = 3;
const GROUPS: usize = 4;
const TOPK_GROUPS: usize = 5;
const SHARED_EXPERTS: usize = 6;
const INDEX_TYPE: usize = 7;

/// Weights that sum to less than this are renormalised to equal shares.
const LEAST_TOTAL: f32 = 1e-30;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    tokens: usize,
    experts: usize,
    k: usize,
    scoring: Scoring,
    has_bias: bool,
    is_renormalized: bool,
    scale: f32,
    /// Both are 1 if no group is excluded.
    groups: usize,
    kept_groups: usize,
    shared_experts: usize,
    index_type: DType,
}

impl Problem {
    fn group_len(&self) -> usize {
        self.experts / self.groups
    }

    /// Whether a group scores the sum of its two largest keys, rather than its largest.
    fn sums_two(&self) -> bool {
        self.has_bias && self.group_len() > 1
    }
}

/// The op, apart from the tensors that its builder borrows.
pub(crate) struct MoeGateOp;

const fn count(name: &'static str, least: i128, default: Option<Value>) -> OptionSpec {
    OptionSpec { name, kind: Kind::Int(least, MAX_COLUMNS as i128), default, about: "" }
}

impl Op for MoeGateOp {
    const SPEC: &'static Spec = &Spec {
        name: "moe_gate",
        about: "The k best experts for each token, and their weights",
        tensors: &[
            TensorSpec::input("logits", DType::FLOATS, "[..., E]", "The router's output"),
            TensorSpec::input(
                "bias",
                &[DType::F32],
                "[E]",
                "Added to the scores, only to rank them",
            )
            .optional(),
            TensorSpec::input("live_rows", DType::INDICES, "[]", "The rows before the padding")
                .optional(),
            TensorSpec::output("weights", &[DType::F32], "[..., k]", "Best first"),
            TensorSpec::output("ids", DType::INDICES, "[..., k]", "The experts"),
        ],
        options: &[
            OptionSpec { about: "How many experts to choose", ..count("k", 1, None) },
            OptionSpec {
                name: "scoring",
                kind: Kind::Choice(&["softmax", "sigmoid"]),
                default: Some(Value::Choice("softmax")),
                about: "How logits become scores",
            },
            flag_option("renormalize", "Divide the chosen scores by their sum"),
            OptionSpec {
                name: "scale",
                kind: Kind::Float,
                default: Some(Value::Float(1.0)),
                about: "What the weights are then multiplied by",
            },
            OptionSpec {
                about: "How many equal runs the experts form",
                ..count("groups", 1, Some(Value::Int(1)))
            },
            OptionSpec {
                about: "How many of the best groups to choose from; by default all",
                ..count("topk_groups", 1, Some(Value::Unset))
            },
            OptionSpec {
                about: "More columns, with ids from E and a weight of 1",
                ..count("shared_experts", 0, Some(Value::Int(0)))
            },
            index_type_option(),
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::WAVE,
        gpu::TEAM,
        gpu::GROUPED_WAVE,
        gpu::GROUPED_TEAM,
        gpu::ANY_GROUPS,
        gpu::BASELINE,
        cpu::AVX512,
        cpu::AVX2,
        cpu::PORTABLE,
        cpu::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("tokens_per_unit", |it| it.tokens),
        Feature::per_unit("scores_per_unit", |it| it.tokens * it.experts),
        Feature::derived("tokens_per_unit_and_expert", |it, device| {
            it.tokens as f64 / (device.units * it.experts) as f64
        }),
        Feature::new("experts", |it| it.experts),
        Feature::new("k", |it| it.k),
        Feature::new("groups", |it| it.groups),
        Feature::new("group_len", Problem::group_len),
        Feature::new("has_bias", |it| it.has_bias.into()),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, logits) = (Self::SPEC, &inputs[LOGITS]);
        let (tokens, experts) = selectable_rows(spec, LOGITS, logits)?;
        if let Some(bias) = inputs.get(BIAS).filter(|bias| bias.shape() != [experts]) {
            return Err(spec.wrong("bias", format!("f32 [{experts}]: one for each expert"), bias));
        }
        if let Some(live_rows) = inputs.get(LIVE_ROWS).filter(|it| it.len() != 1) {
            return Err(spec.wrong("live_rows", "one element", live_rows));
        }

        let [k, groups, shared_experts] = [K, GROUPS, SHARED_EXPERTS].map(|at| options.size(at));
        let kept_groups =
            if options.is_set(TOPK_GROUPS) { options.size(TOPK_GROUPS) } else { groups };
        if !experts.is_multiple_of(groups) {
            return Err(spec.wrong("groups", format!("a count that divides E, {experts}"), groups));
        }
        if kept_groups > groups {
            return Err(spec.wrong(
                "topk_groups",
                format!("at most `groups`, {groups}"),
                kept_groups,
            ));
        }
        let kept = experts / groups * kept_groups;
        if k > kept {
            let of = if kept == experts { "" } else { " in the kept groups" };
            return Err(spec.wrong("k", format!("at most the {kept} experts{of}"), k));
        }
        if shared_experts > MAX_COLUMNS - experts {
            let expected = format!("at most {MAX_COLUMNS} experts in all");
            return Err(spec.wrong("shared_experts", expected, shared_experts));
        }

        let (groups, kept_groups) = if kept == experts { (1, 1) } else { (groups, kept_groups) };
        Ok(Problem {
            dtype: logits.dtype(),
            tokens,
            experts,
            k,
            scoring: options.choice(SCORING, &Scoring::ALL, Scoring::name),
            has_bias: inputs.get(BIAS).is_some(),
            is_renormalized: options.flag(RENORMALIZE),
            scale: options.float(SCALE),
            groups,
            kept_groups,
            shared_experts,
            index_type: options.choice(INDEX_TYPE, DType::INDICES, DType::name),
        })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        let dtype = if slot == WEIGHTS { DType::F32 } else { problem.index_type };
        inputs[LOGITS].with_rows_of(dtype, problem.k + problem.shared_experts)
    }
}

/// The tensors as kernels read them.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tensors {
    logits: Rows,
    weights: Rows,
    ids: Rows,
    live_rows: PerRow,
    /// Zero if there is none.
    bias: usize,
}

impl Tensors {
    fn new(operands: &Operands) -> Self {
        let [logits, weights, ids] = [LOGITS, WEIGHTS, IDS].map(|slot| operands.rows(slot));
        let bias = operands.get(BIAS).map_or(0, |(address, _)| address);
        Self { logits, weights, ids, live_rows: PerRow::new(operands, LIVE_ROWS), bias }
    }
}
