//! An RMS norm over each head, gated by SiLU, and quantised to FP8 in groups.

mod api;
mod cases;
mod cpu;
mod gpu;
mod reference;

pub use api::{GatedRmsNormQuant, Quantized, ScaleRounding};

use super::common::MAX_COLUMNS;
use super::common::fp8::Format;
use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
    flag_option,
};
use crate::error::Result;
use crate::layout::{DType, Layout, MAX_RANK, Rows};

// Slots, and places among the options.
const X: usize = 0;
const Z: usize = 1;
const WEIGHT: usize = 2;
const Q: usize = 3;
const SCALES: usize = 4;
const EPS: usize = 0;
const GROUP: usize = 1;
const FORMAT: usize = 2;
const MAX: usize = 3;
const TRANSPOSE_SCALES: usize = 4;
const SCALE_ROUNDING: usize = 5;

/// The scale of a group whose largest magnitude is no more than this.
const LEAST_PEAK: f32 = 1e-10;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    dtype: DType,
    has_f32_weight: bool,
    /// The axes of `x` that count tokens.
    token_axes: usize,
    tokens: usize,
    heads: usize,
    head_len: usize,
    group_len: usize,
    format: Format,
    eps: f32,
    max: f32,
    has_transposed_scales: bool,
    rounding: ScaleRounding,
}

impl Problem {
    /// In a head.
    fn groups(&self) -> usize {
        self.head_len / self.group_len
    }
}

impl Op for GatedRmsNormQuant {
    const SPEC: &'static Spec = &Spec {
        name: "gated_rmsnorm_quant",
        about: "An RMS norm over each head, gated by SiLU, and quantised to FP8 in groups",
        tensors: &[
            TensorSpec::input("x", DType::FLOATS, "[..., H, D]", "What is normalised"),
            TensorSpec::input("z", DType::FLOATS, "[..., H, D]", "The gate, of the same type"),
            TensorSpec::input("weight", DType::FLOATS, "[D]", "Of the same type, or f32"),
            TensorSpec::output("q", DType::FP8, "[..., H*D]", "The codes"),
            TensorSpec::output("scales", &[DType::F32], "[..., H*D/group]", "What a code of 1 is"),
        ],
        options: &[
            OptionSpec {
                name: "eps",
                kind: Kind::Float,
                default: Some(Value::Float(1e-6)),
                about: "Added to the mean square",
            },
            OptionSpec {
                name: "group",
                kind: Kind::Int(1, MAX_COLUMNS as i128),
                default: Some(Value::Int(128)),
                about: "The elements that share a scale; it must divide D",
            },
            OptionSpec {
                name: "format",
                kind: Kind::Choice(&["e4m3fn", "e4m3fnuz"]),
                default: Some(Value::Choice("e4m3fn")),
                about: "The type of the codes",
            },
            OptionSpec {
                name: "max",
                kind: Kind::Float,
                default: Some(Value::Unset),
                about: "What a group's largest magnitude becomes; by default the format's largest",
            },
            flag_option("transpose_scales", "Give the scales as [H*D/group, ...]"),
            OptionSpec {
                name: "scale_rounding",
                kind: Kind::Choice(&["none", "pow2"]),
                default: Some(Value::Choice("none")),
                about: "Whether scales are rounded up to a power of two before quantising",
            },
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] = &[
        gpu::LANES,
        gpu::BLOCK,
        gpu::BASELINE,
        cpu::AVX512,
        cpu::AVX2,
        cpu::PORTABLE,
        cpu::BASELINE,
    ];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("heads_per_unit", |it| it.tokens * it.heads),
        Feature::per_unit("elements_per_unit", |it| it.tokens * it.heads * it.head_len),
        Feature::new("head_len", |it| it.head_len),
        Feature::new("group", |it| it.group_len),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, x, z, weight) = (Self::SPEC, &inputs[X], &inputs[Z], &inputs[WEIGHT]);
        let (dtype, head_len) = (x.dtype(), x.row_len());
        if x.rank() == 0 || !(1..=MAX_COLUMNS).contains(&head_len) {
            return Err(spec.wrong("x", format!("heads of 1 to {MAX_COLUMNS} elements"), x));
        }
        if (z.dtype(), z.shape()) != (dtype, x.shape()) {
            return Err(spec.wrong("z", format!("{x}, like `x`"), z));
        }
        if weight.shape() != [head_len] || ![dtype, DType::F32].contains(&weight.dtype()) {
            let expected = format!("the shape [{head_len}], of f32 or the type of `x`");
            return Err(spec.wrong("weight", expected, weight));
        }

        let (eps, group_len) = (options.float(EPS), options.size(GROUP));
        if eps < 0.0 {
            return Err(spec.wrong("eps", "0 or more", eps));
        }
        if !head_len.is_multiple_of(group_len) {
            return Err(spec.wrong(
                "group",
                format!("a size that divides D, {head_len}"),
                group_len,
            ));
        }
        let format = options.choice(FORMAT, &Format::ALL, |it| it.dtype().name());
        let max = if options.is_set(MAX) { options.float(MAX) } else { format.max() };
        if !(1.0..=format.max()).contains(&max) {
            let expected = format!("from 1 to {}, the largest in {}", format.max(), format.dtype());
            return Err(spec.wrong("max", expected, max));
        }

        let (token_axes, heads) = match *x.shape() {
            [.., _, heads, _] => (x.rank() - 2, heads),
            _ => (x.rank() - 1, 1),
        };
        Ok(Problem {
            dtype,
            has_f32_weight: weight.dtype() == DType::F32,
            token_axes,
            tokens: x.row_count() / heads.max(1),
            heads,
            head_len,
            group_len,
            format,
            eps,
            max,
            has_transposed_scales: options.flag(TRANSPOSE_SCALES),
            rounding: options.choice(SCALE_ROUNDING, &ScaleRounding::ALL, ScaleRounding::name),
        })
    }

    fn output(problem: &Problem, inputs: &Inputs<'_>, slot: usize) -> Result<Layout> {
        let (dtype, per_head) = match slot {
            Q => (problem.format.dtype(), problem.head_len),
            _ => (DType::F32, problem.groups()),
        };
        let shape = &mut [0; MAX_RANK][..=problem.token_axes];
        shape.copy_from_slice(&inputs[X].shape()[..=problem.token_axes]);
        shape[problem.token_axes] = problem.heads.saturating_mul(per_head);
        if slot == SCALES && problem.has_transposed_scales {
            shape.rotate_right(1);
        }
        Layout::contiguous(dtype, shape)
    }
}

/// A tensor as tokens, each with evenly spaced items: heads, or their codes, or groups' scales.
#[derive(Clone, Copy)]
#[repr(C)]
struct Grid {
    tokens: Rows,
    /// In bytes.
    step: usize,
}

impl Grid {
    #[inline(always)]
    fn at<T>(&self, token: usize, item: usize) -> *mut T {
        self.tokens.start::<T>(token).wrapping_byte_add(item * self.step)
    }

    fn is_aligned(&self, bytes: usize) -> bool {
        self.tokens.is_aligned(bytes) && self.step.is_multiple_of(bytes)
    }
}

/// The tensors as kernels read them.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tensors {
    x: Grid,
    z: Grid,
    q: Grid,
    scales: Grid,
    weight: usize,
}

impl Tensors {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let axes = problem.token_axes;
        let grid = |slot, token_axes, item_axis: usize| {
            let (address, layout) = operands.tensor(slot);
            // The stride of an axis with one position means nothing.
            let stride =
                if layout.shape()[item_axis] > 1 { layout.strides()[item_axis] } else { 0 };
            Grid {
                tokens: Rows::over(address, layout, token_axes),
                step: stride * layout.dtype().size(),
            }
        };
        let [x, z] = [X, Z].map(|slot| match problem.heads {
            1 => Grid { tokens: operands.rows(slot), step: 0 },
            _ => grid(slot, 0..axes, axes),
        });
        let scales = match problem.has_transposed_scales {
            true => grid(SCALES, 1..axes + 1, 0),
            false => grid(SCALES, 0..axes, axes),
        };
        let q = Grid { tokens: operands.rows(Q), step: problem.head_len };
        Self { x, z, q, scales, weight: operands.tensor(WEIGHT).0 }
    }
}
