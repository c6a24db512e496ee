//! Times variants against the floor.

mod shapes;

use parking_lot::Mutex;

use self::shapes::Shape;
pub use self::shapes::{GRID_POINTS, Set, Settings, Shapes};
use super::Progress;
use super::ceilings::Ceilings;
use super::fit::Sample;
use super::stage::{Staged, Trial};
use super::timing::{Effort, race};
use crate::backend::cpu::pool;
use crate::dispatch::Variant;
use crate::error::{Error, Result};
use crate::ops::erased::AnyOp;
use crate::tensor::Device;

/// Inputs of this size or more rotate through copies that no cache holds.
const ROTATED_FROM_BYTES: usize = 4_000_000;
const ROTATED_THROUGH_BYTES: usize = 300_000_000;
/// Each may hold some hundred megabytes.
const MAX_TRIALS_AT_ONCE: usize = 16;

/// From this share of the memory floor on, memory is what bounds a variant.
const MEMORY_BOUND_SHARE: f64 = 0.6;
/// A kernel that only loads, computes a little and stores takes about this many empty launches.
const LAUNCH_BOUND_LAUNCHES: f64 = 6.0;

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
    /// Its kind.
    pub set: Set,
    /// What a selector may ask of it.
    pub features: Vec<(&'static str, f64)>,
    /// The bytes that the op cannot avoid moving.
    pub bytes: usize,
    /// The least seconds that the device could take: to move the bytes, multiply, or launch a kernel.
    pub floor: f64,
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
    /// What keeps it from being faster: `memory`, `launch`, `synchronisation` or `arithmetic`.
    pub bound: &'static str,
}

impl Row {
    pub(super) fn sample(&self) -> Sample {
        let time = |it: &Timing| Some((it.variant.into(), *it.seconds.as_ref().ok()?));
        Sample {
            features: self.features.iter().map(|&(name, value)| (name.into(), value)).collect(),
            times: self.timings.iter().filter_map(time).collect(),
            is_real: self.set == Set::Real,
        }
    }
}

/// Checks and times each op.
pub fn run(
    device: &Device,
    ops: &[&dyn AnyOp],
    settings: &Settings,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Report> {
    let all: Vec<_> = ops.iter().map(|&op| Shapes::new(device.info(), op, settings)).collect();
    let (total, mut earlier) = (all.iter().map(Shapes::most).sum(), 0);
    super::load_kernels(device, ops, None)?;
    let mut report = Report { ceilings: Ceilings::measure(device)?, rows: Vec::new() };
    for mut shapes in all {
        let (op, most, mut rows) = (shapes.op, shapes.most(), Vec::new());
        while let round @ [_, ..] = shapes.next_round(&rows) {
            let batch = &round[..round.len().min(pool::thread_count()).min(MAX_TRIALS_AT_ONCE)];
            for (Shape { set, case, .. }, trial) in batch.iter().zip(trials(device, op, batch)) {
                let (done, op) = (earlier + rows.len(), op.spec().name);
                progress(Progress { done, total, op, case: &case.name });
                match time_case(&trial?, *set, settings.sweep, &mut report.ceilings) {
                    Err(Error::OutOfMemory { .. }) => {
                        tracing::warn!(
                            "passing over {op} {}: it does not fit in memory",
                            case.name
                        );
                        shapes.discard(rows.len());
                        break;
                    }
                    row => rows.push(row?),
                }
            }
        }
        earlier += most;
        report.rows.append(&mut rows);
    }
    Ok(report)
}

/// References take longer than timing does, so they get all cores, but never during it.
fn trials<'a>(
    device: &'a Device,
    op: &'a dyn AnyOp,
    shapes: &'a [Shape],
) -> Vec<Result<Trial<'a>>> {
    let trials: Vec<_> = shapes.iter().map(|_| Mutex::new(None)).collect();
    pool::for_each(shapes.len(), &|at, _| {
        *trials[at].lock() = Some(Trial::new(device, op, &shapes[at].case));
    });
    trials.into_iter().filter_map(Mutex::into_inner).collect()
}

/// Which of the variants that accept a trial the selector takes, whatever the environment forces.
fn selected(trial: &Trial<'_>, accepting: &[&'static str]) -> Result<&'static str> {
    let ((tree, _), features) = (trial.op.selector(trial.device.info()), trial.features()?);
    let value = |name: &String| features.iter().find(|it| it.0 == name).map_or(0.0, |it| it.1);
    let accepted = |name: &String| accepting.iter().find(|it| *it == name);
    Ok(tree.walk(value, drop).iter().find_map(accepted).unwrap_or(&accepting[0]))
}

fn time_case(trial: &Trial<'_>, set: Set, sweep: bool, ceilings: &mut Ceilings) -> Result<Row> {
    let mut sets = vec![Staged::new(trial)?];
    let (read, written) = (sets[0].bytes(false), sets[0].bytes(true));
    while read >= ROTATED_FROM_BYTES && sets.len() * read < ROTATED_THROUGH_BYTES {
        sets.push(sets[0].duplicate()?);
    }

    let mut variants: Vec<_> = trial.plans()?.iter().map(|plan| plan.variant()).collect();
    let chosen = if sweep { selected(trial, &variants)? } else { trial.plan(None)?.variant() };
    variants.retain(|variant| sweep || [chosen, Variant::<()>::BASELINE].contains(variant));
    let verdicts = variants.iter().map(|it| sets[0].verify(it)).collect::<Result<Vec<_>>>()?;
    let right: Vec<_> = (0..variants.len()).filter(|&at| verdicts[at].is_ok()).collect();
    let effort = if set == Set::Real { Effort::FULL } else { Effort::RANKING };
    let counts = (right.len(), sets.len());
    let times = race(trial.device, effort, counts, |at, set| sets[set].run(variants[right[at]]))?;

    let (memory, table) = (ceilings.memory_floor(read, written), trial.variants());
    let products = ceilings.matrix_floor(trial.device, trial.case.operations)?;
    let mut times = times.into_iter();
    let timing = |(variant, verdict): (&'static str, Result<(), String>)| {
        let seconds = verdict.map(|()| times.next().expect("each right one was timed"));
        let bound = match seconds {
            Ok(seconds) if memory >= products.max(MEMORY_BOUND_SHARE * seconds) => "memory",
            Ok(seconds) if seconds <= LAUNCH_BOUND_LAUNCHES * ceilings.launch => "launch",
            _ if table.iter().any(|it| it.name == variant && it.synchronises) => "synchronisation",
            _ => "arithmetic",
        };
        Timing { variant, seconds, bound }
    };
    Ok(Row {
        op: trial.op.spec().name,
        shape: trial.case.name.clone(),
        set,
        features: trial.features()?,
        bytes: read + written,
        floor: memory.max(products).max(ceilings.launch),
        chosen,
        timings: variants.into_iter().zip(verdicts).map(timing).collect(),
    })
}
