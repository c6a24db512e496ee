//! The definitions of the ops that compute, in plain f64.

use super::{Problem, Work};
use crate::ops::common::rounding::Noise;
use crate::ops::common::testing::HostTensor;

/// Element `at` of `y`, before any rounding to nearest even.
pub(super) fn element(problem: &Problem, setting: Option<&HostTensor>, at: usize, x: f64) -> f64 {
    match problem.work {
        Work::Scale(factor) => x * setting.map_or(factor.into(), |it| it.value(0)),
        Work::RoundStochastically { noise, offset } => {
            let step = setting.map_or(noise.step, |it| it.integer() as u64);
            Noise { step, ..noise }.reference(problem.y.dtype(), offset + at as u64, x)
        }
        _ => x,
    }
}
