//! What the op is checked and timed on.

use std::ops::Range;

use super::{OUT, PRIOR, Problem, SCALE, SumOp, X, reference};
use crate::backend::DeviceInfo;
use crate::dispatch::Value;
use crate::layout::DType::{self, BF16, F16, F32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Size, Tolerance, compare, label, required,
    scaled,
};

/// Of the sum of the terms' magnitudes.
const ERROR: f64 = 1e-6;

fn name(dtype: DType, shape: &[usize], axes: &Range<usize>) -> String {
    let sizes = if shape.is_empty() { "scalar".into() } else { label(shape) };
    format!("{dtype} {sizes} axes={axes:?}")
}

fn over(case: Case, axes: Range<usize>) -> Case {
    case.with("start_axis", axes.start).with("end_axis", axes.end)
}

/// Into `f32`.
fn case(dtype: DType, shape: &[usize], axes: Range<usize>) -> Case {
    let own = shape.to_vec();
    let terms = move |rng: &mut _| [HostTensor::repeating_normal(dtype, &own, 1.0, rng)];
    over(Case::new(name(dtype, shape, &axes), terms), axes).with("out_type", "f32")
}

/// With a scale on the device, and sums of another type to add to.
fn accumulated([dtype, out_type]: [DType; 2], shape: &'static [usize], axes: Range<usize>) -> Case {
    let kept = [&shape[..axes.start], &shape[axes.end..]].concat();
    let case = Case::new(name(dtype, shape, &axes), move |rng| {
        let (x, scale) =
            (HostTensor::normal(dtype, shape, 1.0, rng), HostTensor::new(F32, &[], [-0.3]));
        [x, scale, HostTensor::normal(out_type, &kept, 5.0, rng)]
    });
    over(case, axes).tagged(&format!("onto {out_type}"))
}

/// The sums of many rows, which are made on the device out of fewer.
fn repeated(dtype: DType, [rows, columns]: [usize; 2]) -> Case {
    let distinct = rows.min(Case::distinct_rows(columns));
    let mut case = case(dtype, &[distinct, columns], 1..2);
    case.name = name(dtype, &[rows, columns], &(1..2));
    case.repeating(&[X], distinct, rows)
}

impl Checked for SumOp {
    fn cases() -> Vec<Case> {
        let small: [(&[usize], Range<usize>); _] = [
            (&[], 0..0),
            (&[0], 0..1),
            (&[1], 0..1),
            (&[7], 0..1),
            (&[9], 0..0),
            (&[9], 1..1),
            (&[513], 0..1),
            (&[1025], 0..1),
            (&[42_001], 0..1),
            (&[0, 5], 0..1),
            (&[0, 5], 1..2),
            (&[5, 0], 1..2),
            (&[300, 1], 0..1),
            (&[300, 1], 1..2),
            (&[70, 33], 1..2),
            (&[9, 200], 1..2),
            (&[2, 21_000], 1..2),
            (&[700, 13], 0..2),
            (&[3, 2100], 0..1),
            (&[37, 130], 0..1),
            (&[700, 40], 0..1),
            (&[5200, 3], 0..1),
            (&[3, 50, 17], 0..2),
            (&[3, 50, 17], 1..2),
            (&[3, 50, 17], 1..3),
            (&[3, 50, 17], 0..1),
            (&[2, 2, 3, 2, 2, 9], 1..3),
            (&[2, 2, 3, 2, 2, 9], 0..6),
            (&[2, 2, 3, 2, 2, 9], 5..6),
            (&[9001], 0..1),
        ];
        let mut cases: Vec<_> = (small.into_iter().enumerate())
            .map(|(turn, (shape, axes))| match (DType::FLOATS[turn % 3], turn % 4) {
                (dtype, 0) => accumulated([dtype, DType::FLOATS[turn / 8 % 3]], shape, axes),
                (dtype, 1) => {
                    case(dtype, shape, axes).with("out_type", Value::Unset).with("scale", 0.1)
                }
                (dtype, _) => case(dtype, shape, axes),
            })
            .collect();
        for axes in [0..1, 1..2] {
            let rows = [f32::NAN, 1.0, f32::INFINITY, f32::NEG_INFINITY].map(Pattern::One);
            let terms = move |rng: &mut _| [Pattern::tensor(&rows, F16, &[4, 90], rng)];
            cases.push(over(Case::new(name(F16, &[4, 90], &axes), terms), axes).tagged("specials"));
        }
        let real = [
            case(F32, &[5_000_011], 0..1),
            case(BF16, &[3, 700_001], 1..2),
            case(F16, &[70_000, 9], 0..2),
            case(F16, &[70_000, 9], 1..2),
            case(BF16, &[8000, 1500], 1..2),
            repeated(BF16, [110_000, 770]),
            case(F32, &[70_000, 9], 0..1),
            case(BF16, &[16, 300_001], 0..1),
            accumulated([BF16, F32], &[4, 512, 768], 0..2),
            accumulated([F32, BF16], &[2, 300, 1100], 1..2),
        ];
        cases.extend(real.map(|case| case.sized(Size::Real)));
        // Equal terms round the same way at every addition.
        for axes in [0..1, 0..2] {
            let terms = |_: &mut _| [HostTensor::new(F32, &[200_000, 20], vec![0.1; 4_000_000])];
            let case = Case::new(name(F32, &[200_000, 20], &axes), terms).tagged("all equal");
            cases.push(over(case, axes).sized(Size::Real));
        }
        cases.push(repeated(BF16, [65_600, 65_536]).sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        // The tokens of a step of GPT-2 124M, and for a CPU a quarter.
        let tokens = if device.level.is_some() { 4096 } else { 16_384 };
        vec![
            case(F32, &[tokens], 0..1),
            case(F32, &[tokens, 8192], 0..2),
            repeated(BF16, [8 * tokens, 768]),
            case(BF16, &[tokens, 768], 0..1),
            case(BF16, &[tokens, 3072], 0..1),
            case(F32, &[tokens, 8192], 0..1),
        ]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let rows = scaled(device, 16_384);
        vec![
            case(F16, &[rows, 768], 0..1),
            case(F16, &[rows, 767], 0..1),
            repeated(F16, [rows, 767]),
            repeated(F16, [64 * rows, 8]),
            case(F16, &[8, 1 << 20], 1..2),
        ]
    }

    fn grid_case(point: &mut Point) -> Case {
        let columns = point.size(8..=16_384);
        let (shape, [start, end]) =
            ([point.rows(4 * columns), columns], point.pick(&[[0, 1], [1, 2], [0, 2]]));
        case(point.pick(DType::FLOATS), &shape, start..end)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let scale = inputs[SCALE].as_ref().map_or(problem.scale.into(), |it| it.value(0));
        let sums = reference::sums(problem, required(inputs, X)).into_iter().enumerate();
        let (expected, errors): (Vec<_>, Vec<_>) = sums
            .map(|(at, [sum, size])| {
                let prior = inputs[PRIOR].as_ref().map_or(0.0, |it| it.value(at));
                (prior + scale * sum, ERROR * (prior.abs() + scale.abs() * size))
            })
            .unzip();
        Box::new(move |outputs| {
            let tolerance = |at: usize| Tolerance { relative: 0.0, absolute: errors[at] };
            compare("out", required(outputs, OUT), &expected, tolerance)
        })
    }
}
