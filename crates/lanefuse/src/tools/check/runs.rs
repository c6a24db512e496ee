//! The runs that one variant makes on one case, and what is demanded of each.

use super::Bug;
use super::guarded::{Guarded, Placement};
use crate::dispatch::{Arg, Plan, Request, Value};
use crate::error::{Error, Result};
use crate::layout::{DType, Layout};
use crate::ops::common::testing::HostTensor;
use crate::tools::stage::Trial;

/// NaN in every float type and -1 as an index; then a byte that is neither. An element that is never
/// written cannot be right under both.
const POISONS: [u8; 2] = [0xff, 0x5a];

type Outputs = Vec<Option<HostTensor>>;

enum Failure {
    Device(Error),
    Wrong(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Device(error)
    }
}

/// The outer error is the device's, and the inner one says what the variant got wrong.
pub(super) fn check(
    trial: &Trial<'_>,
    plan: &Plan,
    bug: Option<Bug>,
) -> Result<Result<(), String>> {
    match all_runs(trial, plan, bug) {
        Ok(()) => Ok(Ok(())),
        Err(Failure::Wrong(wrong)) => Ok(Err(wrong)),
        Err(Failure::Device(error)) => Err(error),
    }
}

fn all_runs(trial: &Trial<'_>, plan: &Plan, bug: Option<Bug>) -> Result<(), Failure> {
    let judge = |how: &str, outputs: &Outputs| {
        (trial.judge)(outputs).map_err(|wrong| Failure::Wrong(format!("{how}: {wrong}")))
    };
    let mut packed = Rig::new(trial, plan, Placement::Packed, bug)?;
    judge("contiguous", &packed.run_directly()?)?;

    let mut gapped = Rig::new(trial, plan, Placement::Gapped, bug)?;
    let first = gapped.run_directly()?;
    judge("strided and misaligned", &first)?;
    let replayed = gapped.replay()?;
    if !trial.case.is_repeatable {
        judge("replayed", &replayed)?;
    } else if replayed != first {
        return Err(Failure::Wrong("a replay on the same data gave other bits".into()));
    }

    let layouts = trial.layouts(plan);
    for (output, tensor) in trial.op.spec().tensors.iter().enumerate() {
        for &input in tensor.replaces.iter().filter(|&&input| layouts[input] == layouts[output]) {
            packed.in_place = Some((output, input));
            judge("in place", &packed.run_directly()?)?;
        }
    }
    Ok(())
}

/// A case's tensors between guards.
struct Rig<'a> {
    trial: &'a Trial<'a>,
    plan: &'a Plan,
    bug: Option<Bug>,
    tensors: Vec<Option<Guarded>>,
    /// An output, and the input whose memory it takes.
    in_place: Option<(usize, usize)>,
}

impl<'a> Rig<'a> {
    fn new(
        trial: &'a Trial<'a>,
        plan: &'a Plan,
        placement: Placement,
        bug: Option<Bug>,
    ) -> Result<Self> {
        let guard = |slot, layout: Layout| {
            let placement =
                if trial.case.stays_aligned(slot) { Placement::Packed } else { placement };
            Guarded::new(trial.device, &layout, placement, slot)
        };
        let layouts = trial.layouts(plan).into_iter().enumerate();
        let tensors = layouts.map(|(slot, layout)| layout.map(|it| guard(slot, it)).transpose());
        Ok(Self { trial, plan, bug, tensors: tensors.collect::<Result<_>>()?, in_place: None })
    }

    /// A plain call, on the device's own scratch.
    fn run_directly(&mut self) -> Result<Outputs, Failure> {
        let device = self.trial.device;
        self.reset(POISONS[0])?;
        device.turn().soil_scratch(POISONS[0])?;
        self.call()?;
        if self.bug == Some(Bug::WritesOutside) {
            self.first_output().zero_byte(-1)?;
        }
        if !device.turn().soil_scratch(POISONS[1])? {
            return Err(Failure::Wrong("it left a counter that is not zero".into()));
        }
        self.collect()
    }

    /// A replay of a graph, on a caller's dirty and misaligned scratch of the planned size.
    fn replay(&mut self) -> Result<Outputs, Failure> {
        let device = self.trial.device;
        let bytes = Layout::contiguous(DType::U8, [self.plan.scratch_bytes()])?;
        let mut scratch = Guarded::new(device, &bytes, Placement::Gapped, 0)?;
        let graph = device.with_scratch(scratch.view_mut(), || device.capture(|| self.call()))?;
        scratch.poison(POISONS[1])?;
        self.reset(POISONS[1])?;
        graph.replay()?;
        if self.bug == Some(Bug::Unrepeatable) {
            self.first_output().zero_byte(0)?;
        }
        if scratch.read(true)?.is_none() {
            return Err(Failure::Wrong("it wrote outside its scratch".into()));
        }
        self.collect()
    }

    fn reset(&mut self, poison: u8) -> Result<()> {
        let mut slots = self.tensors.iter_mut().zip(&self.trial.inputs);
        slots.try_for_each(|(tensor, input)| match (tensor, input) {
            (Some(tensor), Some(input)) => tensor.write(input.bytes()),
            (Some(tensor), None) => tensor.poison(poison),
            (None, _) => Ok(()),
        })
    }

    fn call(&mut self) -> Result<()> {
        let (trial, bug) = (self.trial, self.bug);
        let mut options = trial.options.clone();
        for option in &mut options {
            if let (Value::Float(value), Some(Bug::Imprecise)) = (option, bug) {
                *value *= 1.001;
            }
        }
        let arg = |slot, tensor| -> Result<Arg<'_>> {
            let is_late = bug == Some(Bug::ReadsOutside) && !trial.is_output(slot);
            let view = Guarded::shifted(tensor, usize::from(is_late));
            Ok(Arg::write(match view.layout().shape() {
                &[rows @ (2..), _] if bug == Some(Bug::SkipsARow) => view.narrow(0, ..rows - 1)?,
                _ => view,
            }))
        };
        let mut args = (self.tensors.iter_mut().enumerate())
            .map(|(slot, tensor)| tensor.as_mut().map(|it| arg(slot, it)).transpose())
            .collect::<Result<Vec<_>>>()?;
        if let Some((output, input)) = self.in_place {
            args[output] = args[input];
        }
        trial.op.run_into(Request { options: &options, variant: Some(self.plan.variant()) }, &args)
    }

    /// The outputs by slot, if nothing else has changed.
    fn collect(&self) -> Result<Outputs, Failure> {
        let mut outputs = vec![None; self.tensors.len()];
        for (slot, tensor) in self.tensors.iter().enumerate() {
            let holds = match self.in_place {
                Some((output, input)) if slot == input => Some(output),
                Some((output, _)) if slot == output => None,
                _ => self.trial.is_output(slot).then_some(slot),
            };
            let Some(tensor) = tensor else { continue };
            let name = self.trial.op.spec().tensors[slot].name;
            let stray =
                || Failure::Wrong(format!("it wrote where it must not, in or around `{name}`"));
            let elements = tensor.read(holds.is_some())?.ok_or_else(stray)?;
            if let Some(output) = holds {
                outputs[output] = Some(elements);
            }
        }
        Ok(outputs)
    }

    fn first_output(&mut self) -> &mut Guarded {
        let trial = self.trial;
        let outputs =
            self.tensors.iter_mut().enumerate().filter(|&(slot, _)| trial.is_output(slot));
        outputs.flat_map(|(_, tensor)| tensor).next().expect("an op has an output")
    }
}
