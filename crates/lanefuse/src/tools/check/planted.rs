//! Faults committed on purpose, which show that the check can fail.

use super::{Settings, run_case};
use crate::error::Result;
use crate::layout::DType;
use crate::ops::common::testing::{Case, HostTensor};
use crate::ops::erased::erase;
use crate::ops::softmax_topk::SoftmaxTopK;
use crate::tensor::Device;

/// A way for a kernel to go wrong. The real kernel runs, and its call is bent to have that effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// Numeric options are off by a thousandth.
    Imprecise,
    /// The last row is left unwritten.
    SkipsARow,
    /// Inputs are read one element late.
    ReadsOutside,
    /// The results are right, but a byte before an output is overwritten.
    WritesOutside,
    /// A replay differs in the last bits of one element.
    Unrepeatable,
}

impl Bug {
    /// Every one.
    pub const ALL: [Self; 5] = [
        Self::Imprecise,
        Self::SkipsARow,
        Self::ReadsOutside,
        Self::WritesOutside,
        Self::Unrepeatable,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Imprecise => "imprecise",
            Self::SkipsARow => "skips-a-row",
            Self::ReadsOutside => "reads-outside",
            Self::WritesOutside => "writes-outside",
            Self::Unrepeatable => "unrepeatable",
        }
    }
}

/// What the check made of one planted bug.
#[derive(Debug, Clone)]
pub struct Planted {
    /// The bug.
    pub bug: Bug,
    /// The failure that it reported. `None` means that it missed the bug.
    pub caught: Option<String>,
}

/// Plants each bug in turn, in a small case that passes without them.
pub fn plant_bugs(device: &Device) -> Result<Vec<Planted>> {
    let case = Case::new("planted", |rng| [HostTensor::normal(DType::F32, &[3, 100], 3.0, rng)]);
    let case = case.with("k", 5);
    let plant = |bug| {
        let settings = Settings { bug: Some(bug), ..Settings::default() };
        let outcomes = run_case(device, erase::<SoftmaxTopK>(), &case, &settings)?;
        let failures: Option<Vec<_>> = outcomes.into_iter().map(|it| it.failure).collect();
        Ok(Planted { bug, caught: failures.and_then(|all| all.into_iter().next()) })
    };
    Bug::ALL.into_iter().map(plant).collect()
}
