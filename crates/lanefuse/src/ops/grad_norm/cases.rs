//! What the op is checked and timed on.

use super::{
    FACTOR, GRADS, GradNormOp, INV_SCALE, NORM, PRIOR, Problem, SCALES_LOG2, SUM_SQUARES,
    reference, unscaled,
};
use crate::backend::DeviceInfo;
use crate::layout::DType::{self, BF16, F16, F32};
use crate::ops::common::testing::{
    Case, Checked, HostTensor, Judge, Pattern, Point, Size, Tolerance, compare, label, required,
    scaled,
};

/// GPT-2 124M's parameters, with its vocabulary padded.
const GPT2: usize = 124_475_904;

/// The absolute term is for results that are subnormal.
const TOLERANCE: Tolerance = Tolerance { relative: 2e-6, absolute: 1e-44 };

fn case(dtype: DType, shape: &[usize], spread: f32) -> Case {
    let shape = shape.to_vec();
    let name =
        format!("{dtype} {}", if shape.is_empty() { "scalar".into() } else { label(&shape) });
    Case::new(name, move |rng| [HostTensor::repeating_normal(dtype, &shape, spread, rng)])
        .with("max_norm", 1.0)
}

/// With `inv_scale` on the device, and the squares of other gradients whose norm is `prior`.
fn continued(len: usize, spread: f32, inv_scale: f32, prior: f64) -> Case {
    Case::new(format!("f32 {len} of {spread:e} times {inv_scale:e} after {prior:e}"), move |rng| {
        let sums = SCALES_LOG2.map(|power| (prior * prior * 2f64.powi(power)) as f32);
        let grads = HostTensor::normal(F32, &[len], spread, rng);
        [grads, HostTensor::new(F32, &[], [inv_scale]), HostTensor::new(F32, &[3], sums)]
    })
    .with("max_norm", 2.5)
}

impl Checked for GradNormOp {
    fn cases() -> Vec<Case> {
        let lengths = [0, 1, 2, 7, 8, 9, 31, 33, 255, 1025, 4095, 4097, 8193, 20_001];
        let shapes: [&[usize]; 7] =
            [&[], &[0, 5], &[300, 1], &[5, 40], &[700, 3], &[3, 3001], &[2, 1, 3, 2, 2, 9]];
        let all = lengths.iter().map(std::slice::from_ref).chain(shapes).enumerate();
        let mut cases: Vec<_> = all
            .map(|(turn, shape)| {
                case(DType::FLOATS[turn % 3], shape, 0.1).with("inv_scale", [1.0, 0.3][turn % 2])
            })
            .collect();
        // On both sides of where squares overflow and underflow, and at the ends of the range.
        for spread in [0.0, 1e-43, 1e-30, 1e-21, 2e-11, 4e-11, 5e17, 8e17, 1e30, 1e37, 5e37] {
            let dtype = if cases.len() % 2 == 0 { BF16 } else { F32 };
            cases.push(case(dtype, &[999], spread).tagged(&format!("of {spread:e}")));
        }
        cases.push(case(F16, &[999], 1e4).with("inv_scale", 1.0 / 65_536.0).tagged("loss-scaled"));
        for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e25] {
            cases.push(Case::new(format!("f32 one {value:e}"), move |rng| {
                [Pattern::tensor(&[Pattern::One(value)], F32, &[5000], rng)]
            }));
        }
        cases.extend([
            continued(500, 1.0, 0.25, 7.0),
            continued(0, 1.0, 0.25, 7.0),
            continued(500, 1e37, 1e-36, 0.0),
            continued(500, 1e-30, 1e28, 0.1),
            continued(500, 1e28, 1.0, 1e29),
            continued(500, 1e-28, 1.0, 1e-27),
            continued(500, 1.0, 1.0, f64::NAN),
            continued(500, 1.0, f32::INFINITY, 1.0),
            case(F32, &[100], 1.0).without(SUM_SQUARES),
            case(F32, &[9_000_001], 0.01).sized(Size::Real),
            case(BF16, &[70_000, 9], 0.01).sized(Size::Real),
            case(F16, &[3, 700_001], 0.01).sized(Size::Real),
        ]);
        cases
    }

    fn benchmarks(device: &DeviceInfo) -> Vec<Case> {
        // A CPU is as far beyond its caches with a quarter.
        let len = if device.level.is_some() { GPT2 / 4 } else { GPT2 };
        [F32, BF16].map(|dtype| case(dtype, &[len], 0.01)).into()
    }

    fn awkward_benchmarks(device: &DeviceInfo) -> Vec<Case> {
        vec![case(F16, &[scaled(device, 32_000_016) - 1], 0.01)]
    }

    fn grid_case(point: &mut Point) -> Case {
        let len = point.size(1024..=point.most_elements() / 4);
        case(point.pick(DType::FLOATS), &[len], 0.01)
    }

    fn judge(problem: &Problem, inputs: &[Option<HostTensor>]) -> Judge {
        let grads = required(inputs, GRADS);
        let inv_scale =
            inputs[INV_SCALE].as_ref().map_or(problem.inv_scale.into(), |it| it.value(0));
        let prior =
            inputs[PRIOR].as_ref().map(|it| unscaled([0, 1, 2].map(|at| it.value(at) as f32)));
        let own: f64 = (0..problem.len).map(|at| (grads.value(at) * inv_scale).powi(2)).sum();
        let total = prior.unwrap_or(0.0) + own;
        let [norm, factor] = reference::norm_and_factor(total, problem.max_norm.into(), inv_scale);
        let sums = SCALES_LOG2.map(|power| total * 2f64.powi(power));
        Box::new(move |outputs| {
            compare("norm", required(outputs, NORM), &[norm], |_| TOLERANCE)?;
            compare("factor", required(outputs, FACTOR), &[factor], |_| TOLERANCE)?;
            let given = outputs[SUM_SQUARES].as_ref();
            given.map_or(Ok(()), |got| compare("sum_squares", got, &sums, |_| TOLERANCE))
        })
    }
}
