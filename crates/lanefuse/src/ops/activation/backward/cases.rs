//! What the op is checked and timed on.

use std::iter::repeat_n;

use super::{COLUMN_SUMS, GRAD_X, GRAD_Y, GeluBackward, PRIOR_COLUMN_SUMS, Problem, X};
use crate::backend::DeviceInfo;
use crate::layout::DType::{self, BF16, F16, F32};
use crate::ops::activation::cases::{GATES, RANDOM, many_rows};
use crate::ops::common::activation::GeluKind::{self, Exact, Tanh};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Size, Sums, label, optional, required, scaled,
};

/// Of `|grad_x| + |grad_y| / 10`, and of the sum of those down a column.
const TOLERANCE: f64 = 1e-5;

const FINITE: &[Pattern] =
    &[Pattern::Around(0.0), Pattern::Descending, Pattern::Ascending, Pattern::One(-6e4)];
/// The squares of these overflow.
const VAST: &[Pattern] = &[Pattern::One(3e38), Pattern::One(-1e20)];

/// Random rows if there are no patterns. It accumulates sums of the type of the `prior`.
fn case(
    kind: GeluKind,
    patterns: Option<&'static [Pattern]>,
    dtype: DType,
    shape: &[usize],
    prior: Option<DType>,
) -> Case {
    let (name, shape) = (format!("{dtype} {} {}", label(shape), kind.name()), shape.to_vec());
    let case = Case::new(name, move |rng| {
        let x = match patterns {
            Some(patterns) => Pattern::tensor(patterns, dtype, &shape, rng),
            None => HostTensor::repeating_normal(dtype, &shape, 3.0, rng),
        };
        let grad_y = HostTensor::repeating_normal(dtype, &shape, 1.0, rng);
        let row = &shape[shape.len() - 1..];
        [Some(x), Some(grad_y), prior.map(|dtype| HostTensor::normal(dtype, row, 1.0, rng))]
    });
    case.with("kind", kind.name()).tagged(if prior.is_some() { "accumulating" } else { "" })
}

fn summed(case: Case) -> Case {
    case.with("column_sums", true).tagged("sums")
}

/// Many rows with no sums, made on the device out of fewer.
fn repeated(kind: GeluKind, dtype: DType, [rows, columns]: [usize; 2]) -> Case {
    let distinct = rows.min(Case::distinct_rows(columns));
    let mut case = case(kind, Some(RANDOM), dtype, &[distinct, columns], None);
    case.name = format!("{dtype} {rows}x{columns} {}", kind.name());
    case.repeating(&[X, GRAD_Y], distinct, rows)
}

/// Equal terms, whose rounding errors do not cancel in the sums of columns.
fn drifting(rows: usize) -> Case {
    let case = Case::new(format!("f32 {rows}x4 equal terms"), move |_| {
        let all = |value| Some(HostTensor::new(F32, &[rows, 4], repeat_n(value, 4 * rows)));
        [all(1.0), all(0.1), None]
    });
    summed(case)
}

impl Checked for GeluBackward {
    fn cases() -> Vec<Case> {
        let finite = Some(FINITE);
        let mut cases = vec![
            case(Exact, None, F32, &[0, 4], None),
            summed(case(Exact, None, F16, &[0, 8], None)),
            case(Tanh, None, F32, &[0, 4], Some(F32)),
            summed(case(Tanh, None, F16, &[1], None)).with("grad_type", "f32"),
            case(Tanh, None, BF16, &[3, 8], Some(F32)).without(COLUMN_SUMS),
            summed(case(Tanh, None, F32, &[7, 2056], None)),
            summed(case(Tanh, None, F32, &[160, 131], None)),
        ];
        for (turn, kind) in GeluKind::ALL.into_iter().enumerate() {
            let dtype = [F16, BF16][turn];
            cases.extend(
                DType::FLOATS.iter().map(|&it| case(kind, Some(GATES), it, &[9, 40], None)),
            );
            cases.push(case(kind, Some(VAST), F32, &[2, 4], None));
            cases.push(case(kind, finite, dtype, &[3, 3, 35], Some(dtype)));
            let ragged = [257, 509][turn];
            cases.push(case(kind, finite, dtype, &[41, ragged], None));
            cases.push(case(kind, finite, dtype, &[5500, ragged], Some(F32)).sized(Size::Real));
            cases.push(case(kind, finite, dtype, &[21, 24], Some(F32)));
            cases.push(summed(case(kind, finite, F32, &[8, 50_001], None)).sized(Size::Real));
            cases.push(case(kind, None, dtype, &[1000, 3072], Some(F32)).sized(Size::Real));
        }
        cases.push(case(Tanh, finite, BF16, &[70_000, 8], Some(F32)).sized(Size::Real));
        cases.push(summed(case(Tanh, None, BF16, &[5, 1 << 21], None)).sized(Size::Real));
        cases.push(drifting(600_001).sized(Size::Real));
        cases.push(repeated(Exact, BF16, [65_600, 65_536]).sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let shape = [many_rows(device), 3072];
        vec![
            repeated(Tanh, BF16, shape),
            repeated(Exact, BF16, shape),
            repeated(Tanh, F32, shape),
            case(Tanh, None, BF16, &shape, Some(F32)),
        ]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        [3072, 3071].map(|columns| repeated(Tanh, F16, [scaled(device, 4096), columns])).into()
    }

    fn grid_case(point: &mut Point) -> Case {
        /// Sums cannot be checked on rows that repeat on the device, so those cases are smaller.
        const MOST_SUMMED: usize = 1 << 22;
        let columns = point.size(8..=16_384);
        let (kind, dtype) = (point.pick(&GeluKind::ALL), point.pick(DType::FLOATS));
        let shape = [point.rows(4 * columns), columns];
        match point.pick(&[false, true]) && shape[0] * columns <= MOST_SUMMED {
            true => case(kind, None, dtype, &shape, Some(F32)),
            false => repeated(kind, dtype, shape),
        }
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let [x, grad_y] = [X, GRAD_Y].map(|slot| required(inputs, slot));
        let mut grad_x = Sums::new(None, x.layout().len());
        let mut column_sums = Sums::new(optional(inputs, PRIOR_COLUMN_SUMS), problem.columns);
        for at in 0..x.layout().len() {
            let gradient = grad_y.value(at) * problem.kind.reference_slope(x.value(at));
            let size = gradient.abs() + grad_y.value(at).abs() / 10.0;
            grad_x.add(at, gradient, size);
            column_sums.add(at % problem.columns, gradient, size);
        }
        Box::new(move |outputs| {
            grad_x.hold("grad_x", optional(outputs, GRAD_X), TOLERANCE)?;
            column_sums.hold("column_sums", optional(outputs, COLUMN_SUMS), TOLERANCE)
        })
    }
}
