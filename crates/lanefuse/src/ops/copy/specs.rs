//! The declarations of the three ops.

use half::{bf16, f16};

use super::{FEATURES, Fill, Problem, SETTING, VARIANTS, Work, X, gpu};
use crate::backend::gpu::Kernel;
use crate::dispatch::{
    Feature, Inputs, Kind, Op, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::Result;
use crate::layout::DType::{self, BF16, E4M3FN, E4M3FNUZ, F16, F32, I32, I64, U8, U32, U64};
use crate::layout::Layout;
use crate::ops::common::rounding::{Noise, OFFSET_OPTION, Rounding, SEED_OPTION};
use crate::ops::common::scalar;

pub(super) const ALL_TYPES: &[DType] = &[F32, F16, BF16, I32, U32, I64, U64, U8, E4M3FN, E4M3FNUZ];
pub(super) const FILLED_TYPES: &[DType] = &[F32, F16, BF16, I32, U32, I64, U64, U8];

// Places among the options of `copy`,
const OUT_TYPE: usize = 0;
const ROUNDING: usize = 1;
const SEED: usize = 2;
const STEP: usize = 3;
const OFFSET: usize = 4;
// of `fill`,
const VALUE: usize = 0;
const INTEGER: usize = 1;
const NON_FINITE: usize = 2;
// and of `scale`.
const FACTOR: usize = 0;

/// What an option that is a number cannot be.
pub(super) const NON_FINITE_VALUES: [(&str, f32); 3] =
    [("inf", f32::INFINITY), ("neg_inf", f32::NEG_INFINITY), ("nan", f32::NAN)];

pub(crate) struct CopyOp;
pub(crate) struct ScaleOp;

/// What all three declare alike.
macro_rules! shared {
    () => {
        const VARIANTS: &'static [Variant<Problem>] = VARIANTS;
        const FEATURES: &'static [Feature<Problem>] = FEATURES;

        type Problem = Problem;

        fn output(problem: &Problem, _: &Inputs<'_>, _: usize) -> Result<Layout> {
            Ok(problem.y)
        }

        fn may_launch(problem: &Problem, kernel: &Kernel) -> bool {
            gpu::may_launch(problem, kernel)
        }
    };
}

fn problem(x: &Layout, y_type: DType, work: Work) -> Result<Problem> {
    Ok(Problem { x_type: x.dtype(), y: Layout::contiguous(y_type, x.shape())?, work })
}

impl Op for CopyOp {
    const SPEC: &'static Spec = &Spec {
        name: "copy",
        about: "Copies a tensor, and converts between float types",
        tensors: &[
            TensorSpec::input("x", ALL_TYPES, "[...]", "The source"),
            TensorSpec::input("step", DType::INDICES, "[]", "In place of the option").optional(),
            TensorSpec::output("y", ALL_TYPES, "[...]", "The copy"),
        ],
        options: &[
            OptionSpec {
                name: "out_type",
                kind: Kind::Choice(&["f32", "f16", "bf16"]),
                default: Some(Value::Unset),
                about: "The type of y, if x has floats [default: that of x]",
            },
            OptionSpec {
                name: "rounding",
                kind: Rounding::KIND,
                default: Some(Value::Choice(Rounding::Nearest.name())),
                about: "How a value that the new type cannot hold is rounded",
            },
            SEED_OPTION,
            OptionSpec {
                name: "step",
                kind: Kind::Int(0, u64::MAX as i128),
                default: Some(Value::Int(0)),
                about: "The counter of stochastic rounding",
            },
            OFFSET_OPTION,
        ],
    };

    shared!();

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        scalar::check(Self::SPEC, inputs, &[SETTING])?;
        let x = &inputs[X];
        let y_type = match options.is_set(OUT_TYPE) {
            true => options.choice(OUT_TYPE, DType::FLOATS, DType::name),
            false => x.dtype(),
        };
        let work = if y_type == x.dtype() {
            Work::Move
        } else if !DType::FLOATS.contains(&x.dtype()) {
            let expected = format!("none, since only f32, f16 and bf16 convert and `x` is {x}");
            return Err(Self::SPEC.wrong("out_type", expected, y_type));
        } else if y_type == F32
            || options.choice(ROUNDING, Rounding::ALL, Rounding::name) == Rounding::Nearest
        {
            Work::RoundToNearest
        } else {
            let [seed, step, offset] = [SEED, STEP, OFFSET].map(|at| options.size(at) as u64);
            Work::RoundStochastically { noise: Noise { seed, step }, offset }
        };
        problem(x, y_type, work)
    }
}

impl Op for Fill {
    const SPEC: &'static Spec = &Spec {
        name: "fill",
        about: "Gives every element one value",
        tensors: &[
            TensorSpec::input("x", FILLED_TYPES, "[...]", "Only its type and shape count"),
            TensorSpec::output("y", FILLED_TYPES, "[...]", "Like x, and filled").replacing(&[X]),
        ],
        options: &[
            OptionSpec {
                name: "value",
                kind: Kind::Float,
                default: Some(Value::Unset),
                about: "The value, as an f32 [default: 0]",
            },
            OptionSpec {
                name: "integer",
                kind: Kind::Int(i64::MIN as i128, i64::MAX as i128),
                default: Some(Value::Unset),
                about: "The value, as an i64",
            },
            OptionSpec {
                name: "non_finite",
                kind: Kind::Choice(&["inf", "neg_inf", "nan"]),
                default: Some(Value::Unset),
                about: "The value, where it is not finite",
            },
        ],
    };

    shared!();

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, x) = (Self::SPEC, &inputs[X]);
        let mut given = [VALUE, INTEGER, NON_FINITE].into_iter().filter(|&at| options.is_set(at));
        let (first, second) = (given.next(), given.next());
        if let Some(second) = second {
            return Err(spec.wrong(spec.options[second].name, "one way to give the value", "two"));
        }
        let (number, integer) = match first {
            None => (0.0, Some(0)),
            Some(INTEGER) => {
                let value = options.size(INTEGER) as i64;
                (value as f32, Some(value.into()))
            }
            Some(NON_FINITE) => (options.choice(NON_FINITE, &NON_FINITE_VALUES, |it| it.0).1, None),
            Some(_) => {
                let value = options.float(VALUE);
                (value, (value.fract() == 0.0).then_some(value as i128))
            }
        };
        let Some(bits) = element_bits(x.dtype(), number, integer) else {
            let name = spec.options[first.unwrap_or(VALUE)].name;
            let given = integer.map_or(number.to_string(), |it| it.to_string());
            return Err(spec.wrong(name, format!("a value that fits `x`, {x}"), given));
        };
        let width = 8 * x.dtype().size();
        let pattern = (0..64).step_by(width).fold(0, |pattern, shift| pattern | bits << shift);
        problem(x, x.dtype(), Work::Fill(pattern))
    }
}

/// A float is rounded to nearest even, but may not overflow. An integer must fit as it is.
fn element_bits(dtype: DType, number: f32, integer: Option<i128>) -> Option<u64> {
    let unless_overflowed =
        |is_finite: bool, bits: u16| (is_finite == number.is_finite()).then_some(bits.into());
    let (as_f16, as_bf16) = (f16::from_f32(number), bf16::from_f32(number));
    match dtype {
        F32 => Some(number.to_bits().into()),
        F16 => unless_overflowed(as_f16.is_finite(), as_f16.to_bits()),
        BF16 => unless_overflowed(as_bf16.is_finite(), as_bf16.to_bits()),
        I32 => i32::try_from(integer?).ok().map(|it| it.cast_unsigned().into()),
        U32 => u32::try_from(integer?).ok().map(u64::from),
        I64 => i64::try_from(integer?).ok().map(i64::cast_unsigned),
        U64 => u64::try_from(integer?).ok(),
        _ => u8::try_from(integer?).ok().map(u64::from),
    }
}

impl Op for ScaleOp {
    const SPEC: &'static Spec = &Spec {
        name: "scale",
        about: "Multiplies every element by one factor",
        tensors: &[
            TensorSpec::input("x", DType::FLOATS, "[...]", "The values"),
            TensorSpec::input("factor", &[F32], "[]", "In place of the option").optional(),
            TensorSpec::output("y", DType::FLOATS, "[...]", "The products").replacing(&[X]),
        ],
        options: &[OptionSpec {
            name: "factor",
            kind: Kind::Float,
            default: Some(Value::Float(1.0)),
            about: "What x is multiplied by",
        }],
    };

    shared!();

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        scalar::check(Self::SPEC, inputs, &[SETTING])?;
        problem(&inputs[X], inputs[X].dtype(), Work::Scale(options.float(FACTOR)))
    }
}
