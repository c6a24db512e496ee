//! What the ops are checked and timed on.

use super::{BIAS, MEAN, NormOp, Problem, RESIDUAL, RSTD, SUM, WEIGHT, X, Y};
use super::{output_slot, reference};
use crate::backend::{BackendKind, DeviceInfo};
use crate::layout::DType::{self, BF16, F16, F32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Size, Tolerance, compare, label, required,
    scaled,
};

/// Of `rstd`; of `mean` and the spread; and of the terms of `y`, with the weight itself as one.
const TOLERANCE: f64 = 1e-5;

const RANDOM: &[Pattern] = &[Pattern::Around(0.0)];
/// Good rows and bad ones side by side, and some whose mean dwarfs their spread.
const MIXED: &[Pattern] = &[
    Pattern::Around(0.0),
    Pattern::One(f32::NAN),
    Pattern::Around(3e4),
    Pattern::One(-1e4),
    Pattern::One(f32::INFINITY),
    Pattern::All(1000.1),
    Pattern::All(0.0),
];

#[derive(Clone)]
struct Recipe {
    patterns: &'static [Pattern],
    dtype: DType,
    weight_type: DType,
    bias_type: Option<DType>,
    has_residual: bool,
    shape: Vec<usize>,
}

impl Recipe {
    fn residual(self, has_residual: bool) -> Self {
        Self { has_residual, ..self }
    }

    fn case(self) -> Case {
        self.repeated(usize::MAX)
    }

    /// Many rows, made on the device out of `distinct` ones.
    fn repeated(mut self, distinct: usize) -> Case {
        let tag = if self.has_residual { "residual" } else { "" };
        let (name, rows) = (format!("{} {}", self.dtype, label(&self.shape)), self.shape[0]);
        self.shape[0] = rows.min(distinct);
        let case = Case::new(name, move |rng| {
            let Self { dtype, ref shape, .. } = self;
            let row = &shape[shape.len() - 1..];
            [
                Some(Pattern::tensor(self.patterns, dtype, shape, rng)),
                Some(HostTensor::normal(self.weight_type, row, 1.0, rng)),
                self.has_residual.then(|| HostTensor::normal(dtype, shape, 1.0, rng)),
                self.bias_type.map(|dtype| HostTensor::normal(dtype, row, 1.0, rng)),
            ]
        });
        case.tagged(tag).repeating(&[X, RESIDUAL], distinct, rows)
    }
}

impl<const IS_CENTRED: bool> NormOp<IS_CENTRED> {
    fn random(dtype: DType, shape: &[usize]) -> Recipe {
        let (bias_type, shape) = (IS_CENTRED.then_some(dtype), shape.into());
        Recipe {
            patterns: RANDOM,
            dtype,
            weight_type: dtype,
            bias_type,
            has_residual: false,
            shape,
        }
    }

    fn mixed(dtype: DType, shape: &[usize]) -> Recipe {
        Recipe { patterns: MIXED, ..Self::random(dtype, shape) }
    }

    /// Rows of each length, with types and optional tensors taken in turn.
    fn edges(lengths: &[usize]) -> impl Iterator<Item = Case> {
        lengths.iter().enumerate().map(|(turn, &columns)| {
            let dtype = DType::FLOATS[turn % 3];
            let bias_type = [Some(dtype), Some(F32), Some(F32), None][turn % 4];
            let recipe = Recipe {
                weight_type: if turn % 5 == 2 { F32 } else { dtype },
                bias_type: bias_type.filter(|_| IS_CENTRED),
                ..Self::mixed(dtype, &[MIXED.len(), columns])
            };
            recipe.residual(turn % 2 == 1).case()
        })
    }
}

impl<const IS_CENTRED: bool> Checked for NormOp<IS_CENTRED> {
    fn cases() -> Vec<Case> {
        let slot = |place| output_slot(IS_CENTRED, place);
        let mut cases = vec![
            Self::random(F32, &[0, 8]).case(),
            Self::random(F16, &[40]).case().with("eps", 4.0).without(slot(RSTD)),
            Self::random(BF16, &[2, 1, 2, 24]).residual(true).case().without(slot(SUM)),
            Self::random(BF16, &[1, 8192]).case().with("eps", 0.0),
            Self::mixed(F32, &[3, 4099]).case(),
        ];
        cases.extend(Self::edges(&[1, 67, 1024, 136]));

        let lengths = [
            768, 7, 8, 776, 1023, 1032, 576, 4096, 4104, 2048, 8192, 8200, 5120, 100_003, 16_384,
            32_767,
        ];
        let mut real: Vec<_> = Self::edges(&lengths).collect();
        real.push(Self::mixed(F32, &[3, 1 << 20]).case());
        real.push(Self::mixed(BF16, &[70_000, 16]).residual(true).case());
        cases.extend(real.into_iter().map(|case| case.sized(Size::Real)));
        cases.push(Self::random(BF16, &[(1 << 21) + 16, 1024]).repeated(16).sized(Size::Huge));
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let many = if device.kind == BackendKind::Cpu { 2048 } else { 16_384 };
        let width = if IS_CENTRED { 768 } else { 4096 };
        let case = |dtype, rows, has_residual| {
            Self::random(dtype, &[rows, width]).residual(has_residual).repeated(32)
        };
        vec![
            case(BF16, 1, false),
            case(BF16, 128, true),
            case(BF16, many, false),
            case(BF16, many, true),
            case(F32, many, false),
        ]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        [
            [4096, 4096],
            [4096, 4095],
            [4096, 4104],
            [2048, 8192],
            [2048, 8200],
            [1024, 16_384],
            [65_536, 128],
            [8, 4096],
            [512, 4096],
            [8, 1 << 15],
            [128, 1 << 17],
            [8, 1 << 20],
        ]
        .map(|[rows, columns]| {
            Self::random(F16, &[scaled(device, rows), columns])
                .repeated(Case::distinct_rows(columns))
        })
        .into()
    }

    fn grid_case(point: &mut Point) -> Case {
        let columns = 8 * point.size(8..=2048);
        let shape = [point.rows(4 * columns), columns];
        Self::random(point.pick(DType::FLOATS), &shape)
            .residual(point.pick(&[false, true]))
            .repeated(Case::distinct_rows(columns))
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let (columns, weight) = (problem.columns, required(inputs, WEIGHT).values());
        let optional = |slot: usize| inputs.get(slot)?.as_ref().map(HostTensor::values);
        let bias = optional(BIAS).unwrap_or(vec![0.0; columns]);
        let mut sum = required(inputs, X).values();
        if let Some(residual) = optional(RESIDUAL) {
            let exact = sum.iter().zip(residual).map(|(x, residual)| (x + residual) as f32);
            sum = HostTensor::new(problem.dtype, &[sum.len()], exact).values();
        }
        let rows: Vec<_> = sum
            .chunks(columns)
            .map(|it| reference::statistics(IS_CENTRED, problem.eps, it))
            .collect();
        let (mean, rstd): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
        let normalize = |(at, &x): (usize, &f64)| {
            reference::normalize(x, rows[at / columns], weight[at % columns], bias[at % columns])
        };
        let y: Vec<_> = sum.iter().enumerate().map(normalize).collect();

        Box::new(move |outputs| {
            let within = |size: f64| Tolerance { relative: TOLERANCE, absolute: TOLERANCE * size };
            let hold = |name, place, expected: &[f64], tolerance: &dyn Fn(usize) -> Tolerance| {
                match outputs.get(output_slot(IS_CENTRED, place)) {
                    Some(Some(got)) => compare(name, got, expected, tolerance),
                    _ => Ok(()),
                }
            };
            hold("y", Y, &y, &|at| within(weight[at % columns].abs() + bias[at % columns].abs()))?;
            hold("sum", SUM, &sum, &|_| Tolerance::EXACT)?;
            hold("rstd", RSTD, &rstd, &|_| within(0.0))?;
            hold("mean", MEAN, &mean, &|row| within(rstd[row].recip()))
        })
    }
}
