//! Runs an op.

use super::choose::choose;
use super::variant::Body;
use super::{Arg, Inputs, MAX_TENSORS, Op, Operands, Request, Role, validate};
use crate::error::Result;
use crate::tensor::{Tensor, View};

/// Runs `O` on `args`, which are in the order of its tensors. Absent ones at the end may be left off.
///
/// Once the device's scratch is large enough and the kernels are loaded, this allocates nothing.
pub(crate) fn run_into<O: Op>(request: Request<'_>, args: &[Option<Arg<'_>>]) -> Result<()> {
    let spec = const {
        assert!(O::SPEC.tensors.len() <= MAX_TENSORS);
        O::SPEC
    };
    let inputs = Inputs::new(args.iter().map(|arg| arg.as_ref().map(|arg| &arg.view.layout)));
    let problem = validate::problem::<O>(request.options, &inputs)?;
    let has_work = validate::check_outputs(spec, args, &|slot| O::output(&problem, &inputs, slot))?;
    let device = validate::common_device(spec, args)?;
    let info = device.info();
    let variant = choose::<O>(&problem, info, request.variant)?;
    if !has_work {
        return Ok(());
    }

    let turn = device.turn();
    validate::check_overlap(spec, args, turn.lent_scratch())?;
    let scratch = turn.scratch(spec.name, (variant.scratch)(&problem, info))?;
    let mut operands = Operands { tensors: [const { None }; MAX_TENSORS], scratch, device: info };
    for (operand, arg) in operands.tensors.iter_mut().zip(args) {
        let Some(Arg { view, .. }) = arg else { continue };
        turn.keep_for_replay(view.owner)?;
        *operand = Some((view.address, view.layout));
    }

    // SAFETY: the operands were validated for this problem, the scratch has the variant's size, and
    // the variant runs on this device. Views outlive a CPU call, tensors are freed in stream order,
    // and a graph holds all that its steps use and replays them in a turn of the same device.
    unsafe {
        match variant.body {
            Body::Cpu(_, kernel) if turn.is_recording() => {
                turn.record_cpu_step(Box::new(move || kernel(&problem, &operands)));
            }
            Body::Cpu(_, kernel) => kernel(&problem, &operands),
            Body::Gpu(_, launch) => {
                launch(&problem, &operands, &turn.launcher().expect("the device is a GPU"))?;
            }
        }
    }
    Ok(())
}

/// Runs `O` on `inputs`, into new tensors for the outputs that are `wanted`.
/// The result has an entry for each output, in their declared order.
pub(crate) fn run<O: Op>(
    request: Request<'_>,
    inputs: &[Option<View<'_>>],
    wanted: &dyn Fn(usize) -> bool,
) -> Result<Vec<Option<Tensor>>> {
    let tensors = O::SPEC.tensors;
    let first_output = tensors.partition_point(|tensor| tensor.role == Role::In);
    let layouts = Inputs::new(inputs.iter().map(|view| view.as_ref().map(View::layout)));
    let problem = validate::problem::<O>(request.options, &layouts)?;
    let mut args: Vec<_> = inputs.iter().map(|view| view.map(Arg::read)).collect();
    args.resize(first_output, None);
    let device = validate::common_device(O::SPEC, &args)?;

    let allocate = |slot| Tensor::unwritten(device, O::output(&problem, &layouts, slot)?);
    let mut outputs = (first_output..tensors.len())
        .map(|slot| (!tensors[slot].optional || wanted(slot)).then(|| allocate(slot)).transpose())
        .collect::<Result<Vec<_>>>()?;
    args.extend(outputs.iter_mut().map(|output| output.as_mut().map(Arg::write)));
    run_into::<O>(request, &args)?;
    Ok(outputs)
}

/// [`run`] for just the `N` outputs that are not optional.
pub(crate) fn run_required<O: Op, const N: usize>(
    request: Request<'_>,
    inputs: &[Option<View<'_>>],
) -> Result<[Tensor; N]> {
    let mut outputs = run::<O>(request, inputs, &|_| false)?.into_iter().flatten();
    Ok(std::array::from_fn(|_| outputs.next().expect("the op declares that many outputs")))
}
