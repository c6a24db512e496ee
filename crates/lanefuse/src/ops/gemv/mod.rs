//! The product of a few tokens with a weight matrix, and all that a decoder does around it.

mod api;
mod call;
mod cases;
mod cpu;
mod gpu;
mod judge;
mod reference;

pub use api::Gemv;

use super::common::activation::{Gating, GeluKind, GluKind};
use super::common::weights::{self, Storage};
use crate::backend::gpu::Kernel;
use crate::dispatch::{
    Feature, Inputs, Kind, Op, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::{Error, Result};
use crate::layout::{DType, Layout, MAX_RANK};

// Slots.
const X: usize = 0;
const WEIGHT: usize = 1;
const BIAS: usize = 2;
const GATE: usize = 3;
const GATE_BIAS: usize = 4;
const RESIDUAL: usize = 5;
const IDS: usize = 6;
const EXPERT_WEIGHTS: usize = 7;
const NORM_WEIGHT: usize = 8;
const NORM_BIAS: usize = 9;
const Y: usize = 10;

// Places among the options, after the two that describe the weights.
const GLU: usize = 2;
const ALPHA: usize = 3;
const LIMIT: usize = 4;
const GELU: usize = 5;
const SCALE: usize = 6;
const OUT_TYPE: usize = 7;
const NORM: usize = 8;
const EPS: usize = 9;

const DEFAULT_EPS: f32 = 1e-6;
const MAX_UNFUSED_TOKENS: usize = 32;
/// What a wave takes of a row of most block formats at a time.
const STRETCH_COLUMNS: usize = 2048;

pub(crate) struct GemvOp;

/// What is done to a row of x first. `Norm` in `call.cuh` is its twin.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(u32)]
enum Norm {
    None,
    Rms,
    Layer,
}

impl Norm {
    fn name(self) -> &'static str {
        ["none", "rms", "layer"][self as usize]
    }
}

/// A slot is one token's use of one expert. Without experts there is one of each.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    x_type: DType,
    y: Layout,
    storage: Storage,
    /// Whether no launch can be writing the weights, so that they may be read before those ahead end.
    is_frozen: bool,
    tokens: usize,
    slots_per_token: usize,
    experts: usize,
    rows: usize,
    columns: usize,
    has_ids: bool,
    x_is_per_slot: bool,
    is_summed: bool,
    has_gate: bool,
    gating: Gating,
    gelu: Option<GeluKind>,
    scale: f32,
    norm: Norm,
    eps: f32,
}

impl Problem {
    fn slots(&self) -> usize {
        self.tokens * self.slots_per_token
    }

    /// These two hold if the slots are spread evenly.
    fn used_experts(&self) -> usize {
        self.experts.min(self.slots())
    }

    fn slots_per_expert(&self) -> f64 {
        self.slots() as f64 / self.used_experts().max(1) as f64
    }

    fn x_rows(&self) -> usize {
        if self.x_is_per_slot { self.slots() } else { self.tokens }
    }

    /// The sums that a slot has before they are finished: a row's, and its gate's.
    fn sums_per_slot(&self) -> usize {
        self.rows * (1 + usize::from(self.has_gate))
    }

    /// Unfused variants keep all their sums, and `prepare` reserves for every variant. So they take only
    /// so many tokens, and their scratch is that of this problem.
    fn within_unfused(&self) -> Self {
        Self { tokens: self.tokens.min(MAX_UNFUSED_TOKENS), ..*self }
    }

    fn may_be_unfused(&self) -> Result<(), &'static str> {
        if self.tokens <= MAX_UNFUSED_TOKENS { Ok(()) } else { Err("at most 32 tokens") }
    }

    /// The most runs of up to `tile_slots` slots with one expert, or with none.
    fn most_tiles(&self, tile_slots: usize) -> usize {
        match self.has_ids {
            true => self.slots().min(self.slots() / tile_slots + self.experts + 1),
            false => self.tokens.div_ceil(tile_slots),
        }
    }
}

const fn number(name: &'static str, default: f32, about: &'static str) -> OptionSpec {
    OptionSpec { name, kind: Kind::Float, default: Some(Value::Float(default)), about }
}

const fn choice(
    name: &'static str,
    words: &'static [&'static str],
    default: Value,
    about: &'static str,
) -> OptionSpec {
    OptionSpec { name, kind: Kind::Choice(words), default: Some(default), about }
}

impl Op for GemvOp {
    const SPEC: &'static Spec = &Spec {
        name: "gemv",
        about: "Tokens times a matrix of floats or GGUF blocks, with a norm, GLU, residual and experts",
        tensors: &[
            TensorSpec::input("x", DType::FLOATS, "[M, K]", "The tokens; with ids, also [M, k, K]"),
            TensorSpec::input(
                "weight",
                weights::TYPES,
                "[N, K]",
                "The matrix; with ids, [E, N, K]",
            ),
            TensorSpec::input(
                "bias",
                DType::FLOATS,
                "[N]",
                "Added to the product; with ids, [E, N]",
            )
            .optional(),
            TensorSpec::input("gate", weights::TYPES, "[N, K]", "A second matrix, for the GLU")
                .optional(),
            TensorSpec::input("gate_bias", DType::FLOATS, "[N]", "Added to the gate's product")
                .optional(),
            TensorSpec::input("residual", DType::FLOATS, "[M, N]", "Added last; of y's shape")
                .optional(),
            TensorSpec::input("ids", DType::INDICES, "[M, k]", "Each token's experts").optional(),
            TensorSpec::input(
                "expert_weights",
                &[DType::F32],
                "[M, k]",
                "Weighs and sums the experts",
            )
            .optional(),
            TensorSpec::input("norm_weight", DType::FLOATS, "[K]", "Normalises x first").optional(),
            TensorSpec::input("norm_bias", DType::FLOATS, "[K]", "Added to the normalised x")
                .optional(),
            TensorSpec::output(
                "y",
                DType::FLOATS,
                "[M, N]",
                "The result; with unsummed ids, [M, k, N]",
            )
            .replacing(&[RESIDUAL]),
        ],
        options: &[
            weights::FORMAT_OPTION,
            weights::PACKED_OPTION,
            choice(
                "glu",
                &GluKind::NAMES,
                Value::Choice("swiglu"),
                "How the gate's product joins the other",
            ),
            number("alpha", Gating::DEFAULT_ALPHA, "The slope of swiglu-oai's sigmoid"),
            number("limit", Gating::DEFAULT_LIMIT, "Where swiglu-oai clamps"),
            choice(
                "gelu",
                &GeluKind::NAMES,
                Value::Unset,
                "Applies this GELU, where there is no gate",
            ),
            number("scale", 1.0, "What the result is multiplied by, before the residual"),
            choice(
                "out_type",
                &["f32", "f16", "bf16"],
                Value::Unset,
                "The type of y: that of x, or f32",
            ),
            choice(
                "norm",
                &["rms", "layer"],
                Value::Choice("rms"),
                "The norm that norm_weight belongs to",
            ),
            number("eps", DEFAULT_EPS, "What that norm adds to the mean square"),
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::SINGLE,
        gpu::RESIDENT,
        gpu::RING,
        gpu::NARROW,
        gpu::WIDE,
        gpu::SEVERAL,
        gpu::SPREAD,
        gpu::UNFUSED,
        gpu::BASELINE,
        cpu::VNNI,
        cpu::AVX512,
        cpu::BF16,
        cpu::AVX2,
        cpu::PORTABLE,
        cpu::UNFUSED,
        cpu::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::derived("slots_per_expert", |it, _| it.slots_per_expert()),
        // What `single` computes on weights that it has read before.
        Feature::per_unit("repeated_products_per_unit", |it| {
            ((it.slots() - it.used_experts()) * it.sums_per_slot()).saturating_mul(it.columns)
        }),
        Feature::derived("wide_tiles_per_unit", |it, device| {
            gpu::WIDE_TILING.blocks_per_unit(it, device)
        }),
        Feature::derived("wide_gain", |it, device| gpu::WIDE_TILING.gain(it, device)),
        Feature::derived("narrow_gain", |it, device| gpu::NARROW_TILING.gain(it, device)),
        Feature::new("columns", |it| it.columns),
        Feature::derived("weight_bits", |it, _| {
            let (weights, bytes) = it.storage.format().block();
            (8 * bytes) as f64 / weights as f64
        }),
        Feature::new("has_blocks", |it| it.storage.format().has_blocks().into()),
        // The share of `single`'s lanes that have columns, which `ring`'s smaller teams keep high.
        Feature::derived("stretch_fill", |it, _| {
            it.columns as f64 / it.columns.max(1).next_multiple_of(STRETCH_COLUMNS) as f64
        }),
        // Intel's dot products of bf16 are slower than its multiply-adds.
        Feature::derived("is_amd", |_, device| device.name.contains("AMD").into()),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (x, weight, ids) = (&inputs[X], &inputs[WEIGHT], inputs.get(IDS));
        for (slot, needed) in [(GATE_BIAS, GATE), (EXPERT_WEIGHTS, IDS), (NORM_BIAS, NORM_WEIGHT)] {
            if inputs.get(slot).is_some() && inputs.get(needed).is_none() {
                return Err(wrong(
                    needed,
                    format!("a tensor, since there is `{}`", name(slot)),
                    "none",
                ));
            }
        }
        let (experts, rows) = match (ids, weight.shape()) {
            (None, &[rows, _]) => (1, rows),
            (Some(_), &[experts, rows, _]) => (experts, rows),
            _ => return Err(wrong(WEIGHT, "[N, K], or with `ids` [E, N, K]", weight)),
        };
        let (storage, columns) = Storage::check(Self::SPEC, options, WEIGHT, weight)?;
        if x.rank() == 0 || x.row_len() != columns {
            return Err(wrong(X, format!("rows of {columns}, as `weight` has"), x));
        }
        let is_summed = inputs.get(EXPERT_WEIGHTS).is_some();
        let (tokens, slots_per_token, y_rows) = check_slots(x, ids, is_summed)?;
        let y_type = match options.is_set(OUT_TYPE) {
            true => options.choice(OUT_TYPE, DType::FLOATS, DType::name),
            false => x.dtype(),
        };
        if ![x.dtype(), DType::F32].contains(&y_type) {
            return Err(Self::SPEC.wrong(
                "out_type",
                format!("f32 or the type of `x`, {}", x.dtype()),
                y_type,
            ));
        }
        let mut y_shape = [rows; MAX_RANK];
        y_shape[..y_rows.len()].copy_from_slice(y_rows);
        let y = Layout::contiguous(y_type, &y_shape[..=y_rows.len()])?;

        let (of_rows, floats) = (&weight.shape()[..weight.rank() - 1], [x.dtype(), DType::F32]);
        expect(inputs, GATE, &[weight.dtype()], weight.shape())?;
        expect(inputs, BIAS, &floats, of_rows)?;
        expect(inputs, GATE_BIAS, &floats, of_rows)?;
        expect(inputs, RESIDUAL, &floats, y.shape())?;
        expect(inputs, EXPERT_WEIGHTS, &[DType::F32], ids.map_or(&[], Layout::shape))?;
        expect(inputs, NORM_WEIGHT, &floats, &[columns])?;
        expect(inputs, NORM_BIAS, &floats, &[columns])?;
        let has_gate = inputs
            .get(GATE)
            .map(|gate| Storage::check(Self::SPEC, options, GATE, gate))
            .transpose()?
            .is_some();
        let gelu =
            options.is_set(GELU).then(|| options.choice(GELU, &GeluKind::ALL, GeluKind::name));
        if let (true, Some(gelu)) = (has_gate, gelu) {
            return Err(Self::SPEC.wrong(
                "gelu",
                "none beside a `gate`, which takes `glu`",
                gelu.name(),
            ));
        }
        if let Some(&at) = [LIMIT, EPS].iter().find(|&&at| options.float(at) < 0.0) {
            return Err(Self::SPEC.wrong(
                Self::SPEC.options[at].name,
                "0 or more",
                options.float(at),
            ));
        }
        let glu = options.choice(GLU, &GluKind::ALL, GluKind::name);
        let norm = options.choice(NORM, &[Norm::Rms, Norm::Layer], Norm::name);
        Ok(Problem {
            x_type: x.dtype(),
            y,
            storage,
            is_frozen: options.flag(weights::PACKED),
            tokens,
            slots_per_token,
            experts,
            rows,
            columns,
            has_ids: ids.is_some(),
            x_is_per_slot: ids.is_some_and(|ids| x.rank() > ids.rank()),
            is_summed,
            has_gate,
            gating: Gating::new(glu, options.float(ALPHA), options.float(LIMIT)),
            gelu,
            scale: options.float(SCALE),
            norm: inputs.get(NORM_WEIGHT).map_or(Norm::None, |_| norm),
            eps: options.float(EPS),
        })
    }

    fn output(problem: &Problem, _: &Inputs<'_>, _: usize) -> Result<Layout> {
        Ok(problem.y)
    }

    fn may_launch(problem: &Problem, kernel: &Kernel) -> bool {
        gpu::may_launch(problem, kernel)
    }
}

fn name(slot: usize) -> &'static str {
    GemvOp::SPEC.tensors[slot].name
}

fn wrong(slot: usize, expected: impl ToString, given: impl ToString) -> Error {
    GemvOp::SPEC.wrong(name(slot), expected, given)
}

/// The tokens, the slots of each, and the leading axes of y.
fn check_slots<'a>(
    x: &'a Layout,
    ids: Option<&'a Layout>,
    is_summed: bool,
) -> Result<(usize, usize, &'a [usize])> {
    let x_rows = &x.shape()[..x.rank() - 1];
    let Some(ids) = ids else { return Ok((x.row_count(), 1, x_rows)) };
    let tokens = &ids.shape()[..ids.rank().saturating_sub(1)];
    if !(2..MAX_RANK).contains(&ids.rank()) || ![tokens, ids.shape()].contains(&x_rows) {
        return Err(wrong(
            IDS,
            format!("[M, k], for an `x` of [M, K] or [M, k, K]; it is {x}"),
            ids,
        ));
    }
    if ids.len() > i32::MAX as usize {
        return Err(wrong(IDS, "fewer than 2^31 ids", ids));
    }
    Ok((ids.row_count(), ids.row_len(), if is_summed { tokens } else { ids.shape() }))
}

/// Holds an optional input to one of these types and this shape.
fn expect(inputs: &Inputs<'_>, slot: usize, types: &[DType], shape: &[usize]) -> Result<()> {
    match inputs.get(slot) {
        Some(given) if given.shape() != shape || !types.contains(&given.dtype()) => {
            let mut names: Vec<_> = types.iter().map(|it| it.name()).collect();
            names.dedup();
            Err(wrong(slot, format!("{} {shape:?}", names.join(" or ")), given))
        }
        _ => Ok(()),
    }
}
