//! What an op would do, told from shapes alone.

use super::choose::choose;
use super::{Inputs, MAX_TENSORS, Op, Request, Role, validate};
use crate::backend::gpu::{self, Kernel};
use crate::error::Result;
use crate::layout::Layout;
use crate::tensor::{Device, ScratchSize};

/// What a call of an op would produce and need. Each op's `plan` and `prepare` give one.
///
/// ```
/// use lanefuse::{DType, Device, Layout, SoftmaxTopK};
///
/// let logits = Layout::contiguous(DType::BF16, [8, 128_256])?;
/// let plan = SoftmaxTopK::new(50).plan(&Device::auto()?, &logits)?;
/// assert_eq!(plan.output("probs"), Some(&Layout::contiguous(DType::F32, [8, 50])?));
/// println!("{}, {}; {} bytes of scratch", plan.variant(), plan.reason(), plan.scratch_bytes());
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Plan {
    variant: &'static str,
    reason: String,
    outputs: Vec<(&'static str, Layout)>,
    scratch: ScratchSize,
}

impl Plan {
    /// The name of the variant that would run.
    pub fn variant(&self) -> &'static str {
        self.variant
    }

    /// Why that variant, for people: who forced it, or which selector chose it and on what grounds.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The type and shape of the output with this name, if the op has one.
    pub fn output(&self, name: &str) -> Option<&Layout> {
        self.outputs.iter().find(|(output, _)| *output == name).map(|(_, layout)| layout)
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.outputs.retain(|&(output, _)| output != name);
        self
    }

    /// The size of a buffer for [`Device::with_scratch`]. From `prepare`, it also serves all smaller
    /// problems, some of which take a variant that needs more.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch.total()
    }
}

/// What a caller must allocate: a plan without its words, cheap enough for each call.
#[derive(Debug)]
pub struct Outline {
    /// By slot, for the outputs that the problem has.
    pub outputs: [Option<Layout>; MAX_TENSORS],
    /// As [`Plan::scratch_bytes`].
    pub scratch_bytes: usize,
}

pub(crate) fn outline<O: Op>(
    device: &Device,
    request: Request<'_>,
    inputs: &[Option<&Layout>],
) -> Result<Outline> {
    let inputs = Inputs::new(inputs.iter().copied());
    let problem = validate::problem::<O>(request.options, &inputs)?;
    let variant = choose::<O>(&problem, device.info(), request.variant)?.variant;
    let mut outputs = [None; MAX_TENSORS];
    for slot in output_slots::<O>(&problem) {
        outputs[slot] = Some(O::output(&problem, &inputs, slot)?);
    }
    Ok(Outline { outputs, scratch_bytes: (variant.scratch)(&problem, device.info()).total() })
}

fn output_slots<O: Op>(problem: &O::Problem) -> impl Iterator<Item = usize> {
    let slots = 0..O::SPEC.tensors.len();
    slots.filter(|&slot| O::SPEC.tensors[slot].role == Role::Out && O::has_output(problem, slot))
}

pub(crate) fn plan<O: Op>(
    device: &Device,
    request: Request<'_>,
    inputs: &[Option<&Layout>],
) -> Result<Plan> {
    problem_and_plan::<O>(device, request, inputs).map(|(_, plan)| plan)
}

/// Loads every kernel, and reserves the scratch, that this problem or a smaller one could need.
pub(crate) fn prepare<O: Op>(
    device: &Device,
    request: Request<'_>,
    largest: &[Option<&Layout>],
) -> Result<Plan> {
    let (problem, plan) = problem_and_plan::<O>(device, request, largest)?;
    let info = device.info();
    let possible = || {
        let runnable = O::VARIANTS.iter().filter(|variant| variant.runs_on(info));
        runnable.filter(|variant| request.variant.is_none_or(|forced| forced == variant.name))
    };
    if let Some(gpu) = device.backend().gpu() {
        let in_use = |dtype| largest.iter().flatten().any(|layout| layout.dtype() == dtype);
        let kernels = possible().flat_map(|variant| variant.kernels());
        let kernels = kernels.filter(|it| it.suits(&info.arch) && O::may_launch(&problem, it));
        gpu::load_all(gpu, &Kernel::distinct(kernels.filter(|it| it.dtype.is_none_or(in_use))))?;
        if possible().any(|variant| variant.needs_blas) {
            gpu.blas()?;
        }
    }
    let sizes = possible().map(|variant| (variant.scratch)(&problem, info));
    let scratch = sizes.fold(ScratchSize::NONE, ScratchSize::max);
    device.turn().reserve_scratch(scratch)?;
    Ok(Plan { scratch, ..plan })
}

fn problem_and_plan<O: Op>(
    device: &Device,
    request: Request<'_>,
    inputs: &[Option<&Layout>],
) -> Result<(O::Problem, Plan)> {
    let inputs = Inputs::new(inputs.iter().copied());
    let problem = validate::problem::<O>(request.options, &inputs)?;
    let choice = choose::<O>(&problem, device.info(), request.variant)?;
    let (variant, reason) = (choice.variant, choice.to_string());
    let outputs = output_slots::<O>(&problem)
        .map(|slot| Ok((O::SPEC.tensors[slot].name, O::output(&problem, &inputs, slot)?)))
        .collect::<Result<_>>()?;
    let scratch = (variant.scratch)(&problem, device.info());
    Ok((problem, Plan { variant: variant.name, reason, outputs, scratch }))
}
