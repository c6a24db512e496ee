//! The elementwise sum `a + alpha * b`, with broadcasting.

mod api;
mod cases;
mod cpu;
mod gpu;
mod reference;

pub use api::Add;

use super::common::gpu::VECTOR_BYTES;
use crate::dispatch::{
    Feature, Inputs, Kind, Op, Operands, OptionSpec, Options, Spec, TensorSpec, Value, Variant,
};
use crate::error::Result;
use crate::layout::{DType, Layout, MAX_RANK, Rows, merge_axes};

// Slots, and places among the options.
const A: usize = 0;
const B: usize = 1;
const OUT: usize = 2;
const ALPHA: usize = 0;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Problem {
    /// The output's type and shape.
    sum: Layout,
    is_broadcast: bool,
    alpha: f32,
}

impl Op for Add {
    const SPEC: &'static Spec = &Spec {
        name: "add",
        about: "The elementwise sum a + alpha * b, with broadcasting",
        tensors: &[
            TensorSpec::input("a", DType::FLOATS, "[...]", "The first term"),
            TensorSpec::input("b", DType::FLOATS, "[...]", "The second term, of the same type"),
            TensorSpec::output("out", DType::FLOATS, "[...]", "The sum").replacing(&[A, B]),
        ],
        options: &[OptionSpec {
            name: "alpha",
            kind: Kind::Float,
            default: Some(Value::Float(1.0)),
            about: "What b is multiplied by",
        }],
    };

    const VARIANTS: &'static [Variant<Problem>] =
        &[gpu::VECTORS, gpu::BASELINE, cpu::AVX512, cpu::AVX2, cpu::PORTABLE, cpu::BASELINE];

    const FEATURES: &'static [Feature<Problem>] = &[
        Feature::per_unit("elements_per_unit", |it| it.sum.len()),
        Feature::new("has_ragged_rows", |it| {
            (it.is_broadcast
                && !(it.sum.row_len() * it.sum.dtype().size()).is_multiple_of(VECTOR_BYTES))
            .into()
        }),
        Feature::new("element_bytes", |it| it.sum.dtype().size()),
    ];

    type Problem = Problem;

    fn problem(options: Options<'_>, inputs: &Inputs<'_>) -> Result<Problem> {
        let (a, b) = (&inputs[A], &inputs[B]);
        if b.dtype() != a.dtype() {
            return Err(Self::SPEC.wrong("b", format!("the type of `a`, {a}"), b));
        }
        let rank = a.rank().max(b.rank());
        let mut shape = [1; MAX_RANK];
        for layout in [a, b] {
            for (size, &own) in shape[..rank].iter_mut().rev().zip(layout.shape().iter().rev()) {
                if *size == 1 {
                    *size = own;
                } else if own != 1 && own != *size {
                    let expected = format!("a shape that broadcasts with `a`, {a}");
                    return Err(Self::SPEC.wrong("b", expected, b));
                }
            }
        }
        let sum = Layout::contiguous(a.dtype(), &shape[..rank])?;
        Ok(Problem { sum, is_broadcast: a.len() != b.len(), alpha: options.float(ALPHA) })
    }

    fn output(problem: &Problem, _: &Inputs<'_>, _: usize) -> Result<Layout> {
        Ok(problem.sum)
    }
}

/// The three tensors as rows of one length, the longest that their strides allow.
#[derive(Clone, Copy)]
#[repr(C)]
struct Walk {
    a: Rows,
    b: Rows,
    out: Rows,
    rows: usize,
    columns: usize,
    /// The elements from one column to the next: 1, or 0 for a term that is broadcast along rows.
    a_step: usize,
    b_step: usize,
}

impl Walk {
    fn new(problem: &Problem, operands: &Operands) -> Self {
        let layouts = [A, B, OUT].map(|slot| operands.tensor(slot).1.broadcast_to(&problem.sum));
        let layouts = merge_axes(layouts);
        let rows = |slot: usize| Rows::new(operands.tensor(slot).0, &layouts[slot]);
        let step = |slot: usize| layouts[slot].strides()[layouts[slot].rank() - 1];
        Self {
            a: rows(A),
            b: rows(B),
            out: rows(OUT),
            rows: layouts[OUT].row_count(),
            columns: layouts[OUT].row_len(),
            a_step: step(A),
            b_step: step(B),
        }
    }
}
