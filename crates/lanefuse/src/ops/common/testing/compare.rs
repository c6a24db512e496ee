//! Holds an output to its reference.

use half::{bf16, f16};

use super::HostTensor;
use crate::layout::DType;

/// How far a result may be from the reference, before it is rounded to its type.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tolerance {
    pub(crate) relative: f64,
    pub(crate) absolute: f64,
}

impl Tolerance {
    pub(crate) const EXACT: Self = Self { relative: 0.0, absolute: 0.0 };
}

/// Each element must be what some value within its tolerance rounds to. NaN must meet NaN.
pub(crate) fn compare(
    name: &str,
    got: &HostTensor,
    expected: &[f64],
    tolerance_at: impl Fn(usize) -> Tolerance,
) -> Result<(), String> {
    let layout = got.layout();
    compare_values(name, &got.values(), (layout.dtype(), layout.row_len()), expected, tolerance_at)
}

/// The same for values that had this type, in rows of this length.
pub(crate) fn compare_values(
    name: &str,
    got: &[f64],
    (dtype, row_len): (DType, usize),
    expected: &[f64],
    tolerance_at: impl Fn(usize) -> Tolerance,
) -> Result<(), String> {
    assert_eq!(got.len(), expected.len(), "the reference gives all of `{name}`");
    let is_right = |at: usize| {
        let (Tolerance { relative, absolute }, expected) = (tolerance_at(at), expected[at]);
        let slack = if expected.is_finite() { relative * expected.abs() + absolute } else { 0.0 };
        let [least, most] = [expected - slack, expected + slack].map(|it| round(dtype, it));
        (least..=most).contains(&got[at]) || expected.is_nan() && got[at].is_nan()
    };
    let mut wrong = (0..got.len()).filter(|&at| !is_right(at));
    let Some(first) = wrong.next() else { return Ok(()) };
    Err(format!(
        "`{name}` has {} in row {}, column {}, where the reference has {}; {} of {} are wrong",
        got[first],
        first / row_len,
        first % row_len,
        expected[first],
        wrong.count() + 1,
        got.len(),
    ))
}

/// By way of f32, in which all arithmetic is done.
pub(crate) fn round(dtype: DType, value: f64) -> f64 {
    match dtype {
        DType::F32 => f64::from(value as f32),
        DType::F16 => f16::from_f32(value as f32).into(),
        DType::BF16 => bf16::from_f32(value as f32).into(),
        _ => value,
    }
}
