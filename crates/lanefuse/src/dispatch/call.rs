//! Runs an op.

use super::choose::choose;
use super::variant::Body;
use super::{Arg, Inputs, MAX_TENSORS, Op, Operands, Request, Role, validate};
use crate::error::Result;
use crate::tensor::Tensor;

/// Runs `O` on `args`, which are in the order of its tensors. Absent ones at the end may be left off.
///
/// Once the device's scratch is large enough and the kernels are loaded, this allocates nothing.
pub(crate) fn run_into<O: Op>(request: Request<'_>, args: &[Option<Arg<'_>>]) -> Result<()> {
    let spec = const {
        assert!(O::SPEC.tensors.len() <= MAX_TENSORS);
        O::SPEC
    };
    let inputs = Inputs::of(args);
    let problem = validate::problem::<O>(request.options, &inputs)?;
    let has_work = validate::check_outputs(spec, args, &|slot| O::output(&problem, &inputs, slot))?;
    let device = validate::common_device(spec, args)?;
    let info = device.info();
    let variant = choose::<O>(&problem, info, request.variant)?.variant;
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

/// Runs `O` on `args`, with new tensors for the outputs that are not among them and are required or
/// `wanted`. The result has an entry for each output, in their declared order.
pub(crate) fn run<O: Op>(
    request: Request<'_>,
    args: &[Option<Arg<'_>>],
    wanted: &dyn Fn(usize) -> bool,
) -> Result<Vec<Option<Tensor>>> {
    let tensors = O::SPEC.tensors;
    let inputs = Inputs::of(args);
    let problem = validate::problem::<O>(request.options, &inputs)?;
    let device = validate::common_device(O::SPEC, args)?;
    let mut args = args.to_vec();
    args.resize(tensors.len(), None);

    let first_output = tensors.partition_point(|tensor| tensor.role == Role::In);
    let is_new = |slot: usize| {
        let is_needed = !tensors[slot].optional || wanted(slot) && O::has_output(&problem, slot);
        is_needed && args[slot].is_none()
    };
    let allocate = |slot| Tensor::unwritten(device, O::output(&problem, &inputs, slot)?);
    let mut outputs = (first_output..tensors.len())
        .map(|slot| is_new(slot).then(|| allocate(slot)).transpose())
        .collect::<Result<Vec<_>>>()?;
    for (arg, output) in args[first_output..].iter_mut().zip(&mut outputs) {
        *arg = output.as_mut().map(Arg::write).or(*arg);
    }
    run_into::<O>(request, &args)?;
    Ok(outputs)
}

/// [`run`] for an op with `N` required outputs and then an optional one.
pub(crate) fn run_with_optional<O: Op, const N: usize>(
    request: Request<'_>,
    inputs: &[Option<Arg<'_>>],
    is_wanted: bool,
) -> Result<([Tensor; N], Option<Tensor>)> {
    let mut outputs = run::<O>(request, inputs, &|_| is_wanted)?.into_iter().flatten();
    let required = std::array::from_fn(|_| outputs.next().expect("the op declares that many"));
    Ok((required, outputs.next()))
}

/// [`run`] for an op whose `N` outputs are all required.
pub(crate) fn run_required<O: Op, const N: usize>(
    request: Request<'_>,
    inputs: &[Option<Arg<'_>>],
) -> Result<[Tensor; N]> {
    run_with_optional::<O, N>(request, inputs, false).map(|(required, _)| required)
}

/// [`run`] for all `N` outputs of an op, optional or not.
pub(crate) fn run_all<O: Op, const N: usize>(
    request: Request<'_>,
    inputs: &[Option<Arg<'_>>],
) -> Result<[Tensor; N]> {
    run_with_optional::<O, N>(request, inputs, true).map(|(all, _)| all)
}
