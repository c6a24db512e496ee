//! What the ops are checked and timed on.

use super::{BackwardOp, COLUMN_SUMS, GRAD_BIAS, GRAD_SUM, GRAD_WEIGHT, GRAD_X, GRAD_Y, Problem};
use super::{PRIOR_COLUMN_SUMS, PRIOR_GRAD_BIAS, PRIOR_GRAD_WEIGHT, RSTD, WEIGHT, X};
use super::{output_slot, reference};
use crate::backend::{BackendKind, DeviceInfo};
use crate::layout::DType::{self, BF16, F16, F32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Size, Sums, label, optional, required, scaled,
};
use crate::ops::norm::{DEFAULT_EPS, reference::statistics};

/// Of the sizes of the terms that make up an output.
const TOLERANCE: f64 = 1e-5;

/// Some rows whose mean dwarfs their spread.
const FINITE: &[Pattern] =
    &[Pattern::Around(0.0), Pattern::Around(3e4), Pattern::One(-1e4), Pattern::Around(-2.0)];
/// These leave little to check in the sums of columns.
const BAD: &[Pattern] = &[
    Pattern::Around(0.0),
    Pattern::One(f32::NAN),
    Pattern::All(1000.1),
    Pattern::One(f32::INFINITY),
    Pattern::All(0.0),
];

/// Sums of columns cannot be checked on rows that repeat on the device, so sweeps keep to this.
const MOST_GRID_ELEMENTS: usize = 1 << 22;

#[derive(Clone)]
struct Recipe {
    is_centred: bool,
    /// Random rows, if there are none.
    patterns: Option<&'static [Pattern]>,
    dtype: DType,
    weight_type: DType,
    has_grad_sum: bool,
    /// The type of the priors, if all sums accumulate.
    priors: Option<DType>,
    shape: Vec<usize>,
}

impl Recipe {
    fn of(self, patterns: &'static [Pattern]) -> Self {
        Self { patterns: Some(patterns), ..self }
    }

    /// As a block of a transformer calls it.
    fn fused(self) -> Self {
        Self { has_grad_sum: true, priors: Some(F32), ..self }
    }

    fn case(self) -> Case {
        let name = format!("{} {}", self.dtype, label(&self.shape));
        let grad_sum = if self.has_grad_sum { "residual" } else { "" };
        let priors = if self.priors.is_some() { "accumulating" } else { "" };
        let case = Case::new(name, move |rng| {
            let Self { dtype, is_centred, ref shape, .. } = self;
            let (leading, row) = shape.split_at(shape.len() - 1);
            let x = match self.patterns {
                Some(patterns) => Pattern::tensor(patterns, dtype, shape, rng),
                None => HostTensor::repeating_normal(dtype, shape, 3.0, rng),
            };
            let saved = |row| statistics(is_centred, DEFAULT_EPS, row);
            let (mean, rstd): (Vec<_>, Vec<_>) = x.values().chunks(row[0]).map(saved).unzip();
            let [mean, rstd] = [mean, rstd]
                .map(|it| HostTensor::new(F32, leading, it.into_iter().map(|it| it as f32)));
            let mut normal = |dtype, shape| HostTensor::repeating_normal(dtype, shape, 1.0, rng);
            [
                Some(x),
                Some(normal(self.weight_type, row)),
                Some(rstd),
                Some(normal(dtype, shape)),
                self.has_grad_sum.then(|| normal(dtype, shape)),
                self.priors.map(|dtype| normal(dtype, row)),
                self.priors.map(|dtype| normal(dtype, row)),
                is_centred.then_some(mean),
                self.priors.filter(|_| is_centred).map(|dtype| normal(dtype, row)),
            ]
        });
        case.tagged(grad_sum).tagged(priors)
    }
}

impl<const IS_CENTRED: bool> BackwardOp<IS_CENTRED> {
    fn random(dtype: DType, shape: &[usize]) -> Recipe {
        Recipe {
            is_centred: IS_CENTRED,
            patterns: None,
            dtype,
            weight_type: dtype,
            has_grad_sum: false,
            priors: None,
            shape: shape.into(),
        }
    }

    /// Equal rows, whose rounding errors do not cancel in the sums of columns.
    fn drifting(rows: usize) -> Case {
        const X_ROW: [f64; 8] = [0.5, -1.0, 2.0, 3.5, -4.0, 0.0, 1.5, -2.5];
        let case = Case::new(format!("f32 {rows}x8 equal rows"), move |_| {
            let repeated = |row: &[f64], shape: &[usize]| {
                let values = row.iter().cycle().take(shape.iter().product());
                Some(HostTensor::new(F32, shape, values.map(|&it| it as f32)))
            };
            let (mean, rstd) = statistics(IS_CENTRED, DEFAULT_EPS, &X_ROW);
            [
                repeated(&X_ROW, &[rows, 8]),
                repeated(&[1.0], &[8]),
                repeated(&[rstd], &[rows]),
                repeated(&[0.1, 0.7], &[rows, 8]),
                None,
                repeated(&[1e4], &[8]),
                None,
                repeated(&[mean], &[rows]).filter(|_| IS_CENTRED),
                None,
            ]
        });
        case.with("column_sums", true)
    }

    /// Rows of each length, with types and optional tensors taken in turn.
    fn edges(rows: usize, lengths: &[usize]) -> impl Iterator<Item = Case> {
        lengths.iter().enumerate().map(move |(turn, &columns)| {
            let dtype = DType::FLOATS[turn % 3];
            let recipe = Recipe {
                weight_type: if turn % 5 == 2 { F32 } else { dtype },
                has_grad_sum: turn % 2 == 1,
                priors: [None, Some(F32), Some(dtype), None][turn % 4],
                ..Self::random(dtype, &[rows, columns]).of(FINITE)
            };
            recipe.case().with("column_sums", turn % 8 != 4)
        })
    }
}

impl<const IS_CENTRED: bool> Checked for BackwardOp<IS_CENTRED> {
    fn cases() -> Vec<Case> {
        let slot = |place| output_slot(IS_CENTRED, place);
        let mut cases = vec![
            Self::random(F32, &[0, 8]).case(),
            Self::random(BF16, &[0, 8]).fused().case(),
            Self::random(F16, &[40]).case().with("grad_type", "f32").without(slot(GRAD_X)),
            Self::random(BF16, &[3, 1, 19, 24]).fused().case().without(slot(GRAD_WEIGHT)),
            Self::random(F32, &[5, 16]).of(BAD).case(),
        ];
        cases.extend(Self::edges(4, &[1, 67, 264]));
        if IS_CENTRED {
            // A GPU as small as the simulator's sums these in more than one round.
            cases.push(Self::random(BF16, &[515, 8]).fused().case());
        }

        let lengths =
            [768, 7, 8, 776, 1023, 1024, 1032, 576, 4096, 4104, 2048, 8192, 8200, 100_003, 32_767];
        let mut real: Vec<_> = Self::edges(13, &lengths).collect();
        real.push(Self::random(BF16, &[5, 768]).of(BAD).fused().case());
        real.push(Self::random(F32, &[6, 1 << 20]).case());
        real.push(Self::random(BF16, &[70_000, 16]).fused().case());
        real.push(Self::random(BF16, &[3500, 768]).fused().case());
        real.push(Self::drifting(250_001));
        cases.extend(real.into_iter().map(|case| case.sized(Size::Real)));
        if !IS_CENTRED {
            // Only this op can do without all its sums. The other has the same kernels.
            let mut huge = Self::random(BF16, &[16, 1024]).case().without(slot(GRAD_WEIGHT));
            huge.name = "bf16 2097168x1024".into();
            cases.push(huge.repeating(&[X, RSTD, GRAD_Y], 16, (1 << 21) + 16).sized(Size::Huge));
        }
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        let is_cpu = device.kind == BackendKind::Cpu;
        let (rows, width) = if IS_CENTRED { (16_384, 768) } else { (4096, 4096) };
        let shape = [if is_cpu { rows / 8 } else { rows }, width];
        vec![
            Self::random(BF16, &shape).case(),
            Self::random(BF16, &shape).fused().case(),
            Self::random(F32, &shape).case(),
        ]
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        [[2048, 4096], [2048, 4095], [2048, 4104], [512, 8200], [512, 16_384], [8, 4096]]
            .map(|[rows, columns]| Self::random(F16, &[scaled(device, rows), columns]).case())
            .into()
    }

    fn grid_case(point: &mut Point) -> Case {
        let columns = 8 * point.size(8..=2048);
        let most_rows = (point.most_elements() / 4).min(MOST_GRID_ELEMENTS) / columns;
        let shape = [point.size(1..=most_rows), columns];
        let recipe = Self::random(point.pick(DType::FLOATS), &shape);
        if point.pick(&[false, true]) { recipe.fused().case() } else { recipe.case() }
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let columns = problem.columns;
        let [x, weight, rstd, grad_y] =
            [X, WEIGHT, RSTD, GRAD_Y].map(|it| required(inputs, it).values());
        let grad_sum = optional(inputs, GRAD_SUM);
        let mut grad_x = Sums::new(grad_sum, x.len());
        let [mut grad_weight, mut column_sums, mut grad_bias] =
            [PRIOR_GRAD_WEIGHT, PRIOR_COLUMN_SUMS, PRIOR_GRAD_BIAS]
                .map(|slot| Sums::new(optional(inputs, slot), columns));
        for (row, (x, grad_y)) in x.chunks(columns).zip(grad_y.chunks(columns)).enumerate() {
            let elements = reference::row(IS_CENTRED, [x, &weight, grad_y], rstd[row]);
            for (column, (it, of_y)) in elements.into_iter().zip(grad_y).enumerate() {
                let added = grad_sum.map_or(0.0, |tensor| tensor.value(row * columns + column));
                grad_x.add(row * columns + column, it.grad_x, it.size);
                column_sums.add(column, it.grad_x + added, it.size + added.abs());
                let size = of_y.abs() * (it.normalized.abs() + 1.0);
                grad_weight.add(column, of_y * it.normalized, size);
                grad_bias.add(column, *of_y, of_y.abs());
            }
        }
        Box::new(move |outputs| {
            let got = |place| optional(outputs, output_slot(IS_CENTRED, place));
            grad_x.hold("grad_x", got(GRAD_X), TOLERANCE)?;
            grad_weight.hold("grad_weight", got(GRAD_WEIGHT), TOLERANCE)?;
            column_sums.hold("column_sums", got(COLUMN_SUMS), TOLERANCE)?;
            grad_bias.hold("grad_bias", got(GRAD_BIAS), TOLERANCE)
        })
    }
}
