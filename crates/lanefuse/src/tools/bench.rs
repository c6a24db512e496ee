//! Times variants against the floor.

pub use super::Progress;
use super::ceilings::Ceilings;
use super::stage::{Staged, Trial};
use super::timing::seconds_per_call;
use crate::dispatch::Variant;
use crate::error::Result;
use crate::ops::common::testing::Case;
use crate::ops::erased::AnyOp;
use crate::tensor::Device;

/// Inputs of this size or more rotate through copies that no cache holds.
const ROTATED_FROM_BYTES: usize = 4_000_000;
const ROTATED_THROUGH_BYTES: usize = 300_000_000;

/// What to time.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// Every variant, rather than the baseline and the chosen one.
    pub sweep: bool,
    /// Only the shapes whose label contains this.
    pub filter: Option<String>,
}

/// A whole run.
#[derive(Debug, Clone)]
pub struct Report {
    /// Measured in the same run.
    pub ceilings: Ceilings,
    /// One for each op and shape.
    pub rows: Vec<Row>,
}

/// One op on one shape.
#[derive(Debug, Clone)]
pub struct Row {
    /// The op.
    pub op: &'static str,
    /// A label such as `f32 64x50257 k=50`.
    pub shape: String,
    /// The bytes of all inputs and outputs.
    pub bytes: usize,
    /// The least seconds that the device could take.
    pub floor: f64,
    /// What sets the floor: `memory` or `launch`.
    pub bound: &'static str,
    /// The variant that the dispatcher picks.
    pub chosen: &'static str,
    /// In the order of the op's table.
    pub timings: Vec<Timing>,
}

/// One variant's time.
#[derive(Debug, Clone)]
pub struct Timing {
    /// The variant.
    pub variant: &'static str,
    /// The median seconds of a call, or what was wrong with its result, in which case it is not timed.
    pub seconds: Result<f64, String>,
}

/// Checks and times each op on its benchmark shapes.
pub fn run(
    device: &Device,
    ops: &[&dyn AnyOp],
    settings: &Settings,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Report> {
    let shapes =
        ops.iter().flat_map(|&op| op.benchmarks(device.info()).into_iter().map(move |it| (op, it)));
    let is_wanted = |case: &Case| settings.filter.as_ref().is_none_or(|it| case.name.contains(it));
    let shapes: Vec<_> = shapes.filter(|(_, case)| is_wanted(case)).collect();
    super::load_kernels(device, ops)?;
    let ceilings = Ceilings::measure(device)?;
    let rows = shapes.iter().enumerate().map(|(done, (op, case))| {
        progress(Progress { done, total: shapes.len(), op: op.spec().name, case: &case.name });
        time_case(&Trial::new(device, *op, case)?, settings.sweep, &ceilings)
    });
    Ok(Report { ceilings, rows: rows.collect::<Result<_>>()? })
}

fn time_case(trial: &Trial<'_>, sweep: bool, ceilings: &Ceilings) -> Result<Row> {
    let mut sets = vec![Staged::new(trial)?];
    let (read, written) = (sets[0].bytes(false), sets[0].bytes(true));
    while read >= ROTATED_FROM_BYTES && sets.len() * read < ROTATED_THROUGH_BYTES {
        sets.push(Staged::new(trial)?);
    }

    let chosen = trial.plan(None)?.variant();
    let mut timings = Vec::new();
    for variant in trial.plans()?.iter().map(|plan| plan.variant()) {
        if sweep || [chosen, Variant::<()>::BASELINE].contains(&variant) {
            let seconds = match sets[0].verify(variant)? {
                Ok(()) => {
                    Ok(seconds_per_call(trial.device, sets.len(), |set| sets[set].run(variant))?)
                }
                Err(wrong) => Err(wrong),
            };
            timings.push(Timing { variant, seconds });
        }
    }

    let memory = ceilings.memory_floor(read, written);
    let (floor, bound) =
        if memory >= ceilings.launch { (memory, "memory") } else { (ceilings.launch, "launch") };
    let (op, shape) = (trial.op.spec().name, trial.case.name.clone());
    Ok(Row { op, shape, bytes: read + written, floor, bound, chosen, timings })
}
