//! The sum over a run of adjacent axes.

mod api;
mod cases;
mod cpu;
mod gpu;
mod pass;
mod reference;

pub use api::Sum;

use crate::dispatch::{
    Feature, Inputs, Kind, Op, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::Result;
use crate::layout::{DType, Layout, MAX_RANK};
use crate::ops::common::{expect, scalar};

// Slots.
const X: usize = 0;
const SCALE: usize = 1;
const PRIOR: usize = 2;
const OUT: usize = 3;

// Places among the options.
const START_AXIS: usize = 0;
const END_AXIS: usize = 1;
const SCALE_OPTION: usize = 2;
const OUT_TYPE: usize = 3;

/// Kernels count groups in 32 bits. Only an empty input can have more.
const MAX_GROUPS: usize = i32::MAX as usize;

pub(crate) struct SumOp;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    len: usize,
    /// The axes that are summed over.
    start: usize,
    end: usize,
    /// Whether the last axis is among them. If not, each of its columns has a sum of its own.
    is_along_rows: bool,
    /// The output's type and shape.
    out: Layout,
    scale: f32,
}

impl Problem {
    /// The elements of the output, or its rows if the last axis is kept.
    fn groups(&self) -> usize {
        if self.is_along_rows { self.out.len() } else { self.out.row_count() }
    }
}

const AXIS: Kind = Kind::Int(-(MAX_RANK as i128), MAX_RANK as i128);

impl Op for SumOp {
    const SPEC: &'static Spec = &Spec {
        name: "sum",
        about: "The sum over a run of adjacent axes, or over all, in a fixed order",
        tensors: &[
            TensorSpec::input("x", DType::FLOATS, "[...]", "The terms"),
            TensorSpec::input("scale", &[DType::F32], "[]", "In place of the option").optional(),
            TensorSpec::input("prior_out", DType::FLOATS, "[...]", "What to add to").optional(),
            TensorSpec::output("out", DType::FLOATS, "[...]", "The sums, without those axes")
                .replacing(&[PRIOR]),
        ],
        options: &[
            OptionSpec {
                name: "start_axis",
                kind: AXIS,
                default: Some(Value::Int(0)),
                about: "The first axis that is summed over; -1 is the last",
            },
            OptionSpec {
                name: "end_axis",
                kind: AXIS,
                default: Some(Value::Unset),
                about: "The first axis after those; -1 keeps only the last [default: none]",
            },
            OptionSpec {
                name: "scale",
                kind: Kind::Float,
                default: Some(Value::Float(1.0)),
                about: "What the sums are multiplied by",
            },
            OptionSpec {
                name: "out_type",
                kind: Kind::Choice(&["f32", "f16", "bf16"]),
                default: Some(Value::Unset),
                about: "The type of the sums [default: that of prior_out, or else of x]",
            },
        ],
    };

    const VARIANTS: &'static [Variant<Problem>] =
        &[gpu::VECTORS, gpu::BASELINE, cpu::AVX512, cpu::AVX2, cpu::PORTABLE, cpu::BASELINE];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("elements_per_unit", |it| it.len),
        Feature::new("terms", |it| it.len / it.out.len().max(1)),
        Feature::new("is_along_rows", |it| it.is_along_rows.into()),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (spec, x) = (Self::SPEC, &inputs[X]);
        scalar::check(spec, inputs, &[SCALE])?;
        let start = axis(options, START_AXIS, x)?;
        let end = if options.is_set(END_AXIS) { axis(options, END_AXIS, x)? } else { x.rank() };
        if end < start {
            return Err(spec.wrong("end_axis", format!("axis {start} or a later one"), end));
        }
        let out_type = match options.is_set(OUT_TYPE) {
            true => options.choice(OUT_TYPE, DType::FLOATS, DType::name),
            false => inputs.get(PRIOR).unwrap_or(x).dtype(),
        };
        let mut shape = [0; MAX_RANK];
        let kept = x.shape()[..start].iter().chain(&x.shape()[end..]);
        shape.iter_mut().zip(kept).for_each(|(size, &kept)| *size = kept);
        let out = Layout::contiguous(out_type, &shape[..x.rank() - (end - start)])?;
        expect(spec, inputs, PRIOR, out)?;

        let (is_along_rows, scale) = (start < end && end == x.rank(), options.float(SCALE_OPTION));
        let problem = Problem { len: x.len(), start, end, is_along_rows, out, scale };
        if problem.groups() > MAX_GROUPS {
            return Err(spec.wrong("x", format!("at most {MAX_GROUPS} rows to sum"), x));
        }
        Ok(problem)
    }

    fn output(problem: &Problem, _: &Inputs<'_>, _: usize) -> Result<Layout> {
        Ok(problem.out)
    }
}

/// The place among the axes that an option names. As in PyTorch, a scalar may be taken to have one.
fn axis(options: Options<'_>, at: usize, x: &Layout) -> Result<usize> {
    let (given, rank) = (options.size(at) as isize, x.rank().max(1) as isize);
    if given.abs() > rank {
        let (name, expected) =
            (SumOp::SPEC.options[at].name, format!("-{rank} to {rank}, for {x}"));
        return Err(SumOp::SPEC.wrong(name, expected, given));
    }
    Ok(x.rank().min(if given < 0 { given + rank } else { given } as usize))
}
