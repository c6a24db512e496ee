//! Holds every variant to its op's reference. The test suite and `lanefuse check` both run this.

mod guarded;
mod planted;
mod runs;

pub use planted::{Bug, Planted, plant_bugs};

pub use super::Progress;
use super::stage::{Staged, Trial};
use crate::error::Result;
use crate::ops::common::testing::{Case, Size};
use crate::ops::erased::AnyOp;
use crate::tensor::Device;

/// Huge cases need a GPU with this much memory.
const MEMORY_FOR_HUGE_CASES: usize = 40 << 30;

/// What to check.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// Only the small cases, as for an emulator or a sanitizer.
    pub quick: bool,
    /// Only this variant.
    pub variant: Option<String>,
    /// Only the cases whose name contains this.
    pub filter: Option<String>,
    /// A fault to commit on purpose, which the check should then report.
    pub bug: Option<Bug>,
}

/// How one variant did on one case.
#[derive(Debug, Clone)]
pub struct Outcome {
    /// The op.
    pub op: &'static str,
    /// The case's name.
    pub case: String,
    /// The variant.
    pub variant: &'static str,
    /// `None` if it passed.
    pub failure: Option<String>,
}

/// The cases of an op that these settings run on this device.
pub fn cases(device: &Device, op: &dyn AnyOp, settings: &Settings) -> Vec<Case> {
    let largest = match device.info().memory {
        _ if settings.quick => Size::Small,
        Some(MEMORY_FOR_HUGE_CASES..) => Size::Huge,
        _ => Size::Real,
    };
    let is_named = |case: &Case| settings.filter.as_ref().is_none_or(|it| case.name.contains(it));
    op.cases().into_iter().filter(|case| case.size <= largest && is_named(case)).collect()
}

/// Checks each op on all of its cases.
pub fn run(
    device: &Device,
    ops: &[&dyn AnyOp],
    settings: &Settings,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Vec<Outcome>> {
    let all =
        ops.iter().flat_map(|&op| cases(device, op, settings).into_iter().map(move |it| (op, it)));
    let all: Vec<_> = all.collect();
    super::load_kernels(device, ops, settings.variant.as_deref())?;
    let mut outcomes = Vec::new();
    for (done, (op, case)) in all.iter().enumerate() {
        progress(Progress { done, total: all.len(), op: op.spec().name, case: &case.name });
        outcomes.extend(run_case(device, *op, case, settings)?);
    }
    Ok(outcomes)
}

/// Checks every variant that accepts the case. An error of the device counts as a variant's failure.
pub fn run_case(
    device: &Device,
    op: &dyn AnyOp,
    case: &Case,
    settings: &Settings,
) -> Result<Vec<Outcome>> {
    let trial = Trial::new(device, op, case)?;
    let mut plans = trial.plans()?;
    plans.retain(|plan| settings.variant.as_ref().is_none_or(|only| only == plan.variant()));
    let outcomes = plans.iter().map(|plan| {
        let verdict = match case.repetition {
            None if case.size < Size::Huge => runs::check(&trial, plan, settings.bug),
            _ => Staged::new(&trial).and_then(|mut staged| staged.verify(plan.variant())),
        };
        let failure = verdict.unwrap_or_else(|error| Err(error.to_string())).err();
        Outcome { op: op.spec().name, case: case.name.clone(), variant: plan.variant(), failure }
    });
    Ok(outcomes.collect())
}
