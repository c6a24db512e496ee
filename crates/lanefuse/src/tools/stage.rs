//! A case made ready to run: its data, its reference, and its tensors on a device.

use crate::dispatch::{Arg, Plan, Request, Role, Value, Variant};
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::ops::common::testing::{Case, HostTensor, Judge, Repetition};
use crate::ops::common::weights::pack;
use crate::ops::erased::{AnyOp, VariantInfo};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// A case with its data made and its reference computed.
pub(super) struct Trial<'a> {
    pub(super) device: &'a Device,
    pub(super) op: &'a dyn AnyOp,
    pub(super) case: &'a Case,
    pub(super) options: Vec<Value>,
    /// By slot, before any repetition.
    pub(super) inputs: Vec<Option<HostTensor>>,
    /// By slot, with the repetition.
    input_layouts: Vec<Option<Layout>>,
    pub(super) judge: Judge,
}

impl<'a> Trial<'a> {
    pub(super) fn new(device: &'a Device, op: &'a dyn AnyOp, case: &'a Case) -> Result<Self> {
        let (options, mut inputs) = (case.options(op.spec()), case.inputs());
        inputs.resize(op.spec().tensors.len(), None);
        let judge = op.judge(&options, &inputs)?;
        if let Some((format, slots)) = case.packed {
            for raw in
                inputs.iter_mut().enumerate().filter(|it| slots.contains(&it.0)).flat_map(|it| it.1)
            {
                *raw = HostTensor::download(
                    pack::on_device(format, raw.upload(device)?.view())?.view(),
                )?;
            }
        }
        let input_layouts = (inputs.iter().enumerate())
            .map(|(slot, input)| {
                let Some(layout) = input.as_ref().map(HostTensor::layout) else { return Ok(None) };
                let mut shape = layout.shape().to_vec();
                if let Some(repetition) = case.repetition.filter(|it| it.slots.contains(&slot)) {
                    shape[0] = repetition.rows;
                }
                Layout::contiguous(layout.dtype(), shape).map(Some)
            })
            .collect::<Result<_>>()?;
        Ok(Self { device, op, case, options, inputs, input_layouts, judge })
    }

    pub(super) fn request<'s>(&'s self, variant: Option<&'s str>) -> Request<'s> {
        Request { options: &self.options, variant }
    }

    pub(super) fn plan(&self, variant: Option<&str>) -> Result<Plan> {
        let inputs: Vec<_> = self.input_layouts.iter().map(Option::as_ref).collect();
        self.op.plan(self.device, self.request(variant), &inputs)
    }

    pub(super) fn features(&self) -> Result<Vec<(&'static str, f64)>> {
        let inputs: Vec<_> = self.input_layouts.iter().map(Option::as_ref).collect();
        self.op.features(self.device.info(), &self.options, &inputs)
    }

    /// Those that the device can run.
    pub(super) fn variants(&self) -> Vec<VariantInfo> {
        self.op.variants(Some(self.device.info()))
    }

    /// A plan for each variant that the device can run and that accepts this case.
    pub(super) fn plans(&self) -> Result<Vec<Plan>> {
        let plans = self.variants().into_iter().map(|variant| self.plan(Some(variant.name)));
        plans.filter(|plan| !matches!(plan, Err(Error::VariantRejected { .. }))).collect()
    }

    /// The layout in each slot, with every optional output that the case does not omit.
    pub(super) fn layouts(&self, plan: &Plan) -> Vec<Option<Layout>> {
        let slots = self.op.spec().tensors.iter().zip(&self.input_layouts);
        let mut layouts: Vec<_> =
            slots.map(|(tensor, input)| input.or(plan.output(tensor.name).copied())).collect();
        if let Some(slot) = self.case.omitted {
            layouts[slot] = None;
        }
        layouts
    }

    pub(super) fn is_output(&self, slot: usize) -> bool {
        self.op.spec().tensors[slot].role == Role::Out
    }

    /// The slot whose memory this one has when it is staged: its own, unless the case is in place.
    fn home(&self, slot: usize) -> usize {
        let replaced = self.op.spec().tensors[slot].replaces.first();
        replaced.copied().filter(|_| self.case.is_in_place).unwrap_or(slot)
    }

    /// Those of a slot's rows. An axis that repeats can have none.
    fn margins(&self, slot: usize, layout: &Layout) -> [usize; 2] {
        let has_rows = layout.rank() > usize::from(self.case.repetition.is_some());
        if has_rows && !self.case.stays_aligned(slot) { self.case.margins } else { [0; 2] }
    }
}

/// A trial's tensors on its device, repeated and with margins as the case says.
pub(super) struct Staged<'a> {
    trial: &'a Trial<'a>,
    tensors: Vec<Option<Padded>>,
}

/// A tensor whose rows have so many spare elements before and after them.
struct Padded {
    whole: Tensor,
    margins: [usize; 2],
    /// Without those.
    bytes: usize,
}

impl Padded {
    fn new(device: &Device, layout: Layout, margins: [usize; 2]) -> Result<Self> {
        let mut shape = layout.shape().to_vec();
        if let Some(row_len) = shape.last_mut() {
            *row_len += margins[0] + margins[1];
        }
        let whole = Tensor::unwritten(device, Layout::contiguous(layout.dtype(), shape)?)?;
        Ok(Self { whole, margins, bytes: layout.span_bytes() })
    }

    /// Repeats these rows, or without any a byte that no result is made of.
    fn fill(&mut self, rows: Option<&HostTensor>) -> Result<()> {
        self.whole.tile(&rows.map_or([0x7b][..].into(), |it| it.bytes_with(self.margins)))
    }

    fn view_mut(&mut self) -> Result<ViewMut<'_>> {
        let view = self.whole.view_mut();
        if self.margins == [0; 2] {
            return Ok(view);
        }
        let (last, len) = (view.layout().rank() - 1, view.layout().row_len());
        view.narrow(last, self.margins[0]..len - self.margins[1])
    }
}

impl<'a> Staged<'a> {
    pub(super) fn new(trial: &'a Trial<'a>) -> Result<Self> {
        let stage = |slot: usize, layout: Layout| {
            let mut tensor = Padded::new(trial.device, layout, trial.margins(slot, &layout))?;
            tensor.fill(trial.inputs[slot].as_ref()).map(|()| tensor)
        };
        let layouts = trial.layouts(&trial.plan(Some(Variant::<()>::BASELINE))?);
        let tensors = layouts.into_iter().enumerate().map(|(slot, layout)| {
            layout.filter(|_| trial.home(slot) == slot).map(|it| stage(slot, it)).transpose()
        });
        Ok(Self { trial, tensors: tensors.collect::<Result<_>>()? })
    }

    /// Another of the same, with nothing sent from the host.
    pub(super) fn duplicate(&self) -> Result<Self> {
        let copy = |it: &Padded| Ok(Padded { whole: it.whole.view().duplicate()?, ..*it });
        let tensors = self.tensors.iter().map(|it| it.as_ref().map(copy).transpose());
        Ok(Self { trial: self.trial, tensors: tensors.collect::<Result<_>>()? })
    }

    /// The bytes of the outputs, or of the inputs, that the floor counts.
    pub(super) fn bytes(&self, of_outputs: bool) -> usize {
        if let Some(traffic) = self.trial.case.traffic {
            return traffic[usize::from(of_outputs)];
        }
        let slots =
            self.tensors.iter().enumerate().filter(|it| Some(it.0) != self.trial.case.avoidable);
        let chosen = slots.filter(|&(slot, _)| self.trial.is_output(slot) == of_outputs);
        chosen.flat_map(|(_, tensor)| tensor).map(|tensor| tensor.bytes).sum()
    }

    pub(super) fn run(&mut self, variant: &str) -> Result<()> {
        let trial = self.trial;
        let views = self.tensors.iter_mut().map(|it| it.as_mut().map(Padded::view_mut).transpose());
        let own = views.map(|view| Ok(view?.map(Arg::write))).collect::<Result<Vec<_>>>()?;
        let args: Vec<_> = (0..own.len()).map(|slot| own[trial.home(slot)]).collect();
        trial.op.run_into(trial.request(Some(variant)), &args)
    }

    /// Runs a variant on poisoned outputs, and judges the first and the last repetition.
    pub(super) fn verify(&mut self, variant: &str) -> Result<Result<(), String>> {
        let trial = self.trial;
        let outputs = (0..self.tensors.len()).filter(|&slot| trial.is_output(slot));
        for home in outputs.map(|slot| trial.home(slot)) {
            let before = trial.inputs[home].as_ref();
            self.tensors[home].as_mut().map_or(Ok(()), |tensor| tensor.fill(before))?;
        }
        self.run(variant)?;
        let Some(Repetition { distinct, rows, .. }) = trial.case.repetition else {
            return Ok((trial.judge)(&self.outputs(HostTensor::download)?));
        };
        let [first, last] = [0, rows - distinct].map(|start| {
            self.outputs(|view| {
                let stretch = HostTensor::download(view.narrow(0, start..start + distinct)?)?;
                Ok(stretch.rotated(start % distinct))
            })
        });
        let (first, last) = (first?, last?);
        Ok((trial.judge)(&first)
            .and_then(|()| if last == first { Ok(()) } else { (trial.judge)(&last) }))
    }

    fn outputs(
        &self,
        download: impl Fn(View<'_>) -> Result<HostTensor>,
    ) -> Result<Vec<Option<HostTensor>>> {
        (0..self.tensors.len())
            .map(|slot| {
                self.tensors[self.trial.home(slot)]
                    .as_ref()
                    .filter(|_| self.trial.is_output(slot))
                    .map(|it| download(it.whole.view())?.without(it.margins))
                    .transpose()
            })
            .collect()
    }
}
