//! The checks that follow from an op's spec. Below them, variants trust their operands.

use super::{Arg, Inputs, Op, Options, Role, Spec, TensorSpec, Value};
use crate::error::Result;
use crate::layout::{DType, Layout, share_bytes};
use crate::tensor::{Device, Owner, ViewMut};

/// Kernels count rows in 32 bits. Elements and offsets have no such limit.
const MAX_ROWS: usize = i32::MAX as usize;

pub(crate) fn problem<O: Op>(options: &[Value], inputs: &Inputs<'_>) -> Result<O::Problem> {
    check_options(O::SPEC, options)?;
    check_inputs(O::SPEC, inputs)?;
    O::problem(Options(options), inputs)
}

fn check_options(spec: &Spec, values: &[Value]) -> Result<()> {
    if values.len() != spec.options.len() {
        return Err(spec.wrong("options", spec.options.len(), values.len()));
    }
    for (option, &value) in spec.options.iter().zip(values) {
        if !option.kind.admits(value) && option.default != Some(value) {
            return Err(spec.wrong(option.name, option.kind, value));
        }
    }
    Ok(())
}

fn check_inputs(spec: &Spec, inputs: &Inputs<'_>) -> Result<()> {
    for (slot, tensor) in spec.tensors.iter().enumerate().filter(|(_, it)| it.role == Role::In) {
        let Some(layout) = present(spec, tensor, inputs.get(slot))? else { continue };
        if !tensor.types.contains(&layout.dtype()) {
            let names: Vec<_> = tensor.types.iter().map(|dtype| dtype.name()).collect();
            return Err(spec.wrong(tensor.name, names.join(" or "), layout));
        }
        check_rows(spec, tensor, layout)?;
    }
    Ok(())
}

/// Refuses a call that leaves out an optional output which its builder asks for.
pub(crate) fn expect_if_asked<O: Op>(
    slot: usize,
    is_asked: bool,
    given: &Option<ViewMut<'_>>,
) -> Result<()> {
    let tensor = TensorSpec { optional: !is_asked, ..O::SPEC.tensors[slot] };
    present(O::SPEC, &tensor, given.as_ref()).map(drop)
}

fn present<T>(spec: &Spec, tensor: &TensorSpec, given: Option<T>) -> Result<Option<T>> {
    if given.is_none() && !tensor.optional {
        return Err(spec.wrong(tensor.name, format!("a tensor {}", tensor.axes), "none"));
    }
    Ok(given)
}

fn check_rows(spec: &Spec, tensor: &TensorSpec, layout: &Layout) -> Result<()> {
    if !layout.has_contiguous_rows() {
        return Err(spec.wrong(tensor.name, "a contiguous last axis", format!("{layout:?}")));
    }
    if layout.row_count() > MAX_ROWS {
        return Err(spec.wrong(tensor.name, format!("at most {MAX_ROWS} rows"), layout));
    }
    Ok(())
}

/// Checks the outputs' layouts, and says whether any of them has an element to write.
pub(super) fn check_outputs(
    spec: &Spec,
    args: &[Option<Arg<'_>>],
    expected: &dyn Fn(usize) -> Result<Layout>,
) -> Result<bool> {
    let mut has_work = false;
    for (slot, tensor) in spec.tensors.iter().enumerate().filter(|(_, it)| it.role == Role::Out) {
        let given = args.get(slot).and_then(Option::as_ref);
        let Some(Arg { view, writable }) = present(spec, tensor, given)? else { continue };
        let expected = expected(slot)?;
        if !view.dtype().stands_for(expected.dtype()) || view.shape() != expected.shape() {
            return Err(spec.wrong(tensor.name, expected, view.layout));
        }
        if !writable {
            return Err(spec.wrong(tensor.name, "a view for writing", "one for reading"));
        }
        check_rows(spec, tensor, &view.layout)?;
        has_work |= !expected.is_empty();
    }
    Ok(has_work)
}

/// The one device that all tensors are on. The first tensor is known to be there.
pub(super) fn common_device<'a>(spec: &Spec, args: &[Option<Arg<'a>>]) -> Result<&'a Device> {
    let mut given = named(spec, args);
    let (_, first, arg) = given.next().expect("the first tensor is required");
    let device = arg.view.device;
    match given.find(|(_, _, other)| other.view.device != device) {
        None => Ok(device),
        Some((_, tensor, other)) => {
            let expected = format!("a tensor on {device:?}, like `{}`", first.name);
            Err(spec.wrong(tensor.name, expected, format!("one on {:?}", other.view.device)))
        }
    }
}

/// Refuses an output that shares memory with another tensor outside the in-place forms, and a
/// caller's scratch that shares memory with any. Only foreign memory can: the rest is borrowed.
pub(super) fn check_overlap(
    spec: &Spec,
    args: &[Option<Arg<'_>>],
    scratch: Option<(usize, usize)>,
) -> Result<()> {
    let is_foreign = |arg: &Arg<'_>| matches!(arg.view.owner, Owner::Foreign);
    for (slot, tensor, arg) in named(spec, args) {
        let place = (arg.view.address, &arg.view.layout);
        let refuse = |other: &str| {
            let given = format!("one that shares elements with `{other}`");
            Err(spec.wrong(tensor.name, "a tensor with memory of its own", given))
        };
        if let Some((address, bytes)) = scratch
            && share_bytes(place, (address, &Layout::contiguous(DType::U8, [bytes])?))
        {
            return refuse("scratch");
        }
        if tensor.role == Role::In {
            continue;
        }
        for (other_slot, other_tensor, other) in named(spec, args).take_while(|it| it.0 < slot) {
            let other_place = (other.view.address, &other.view.layout);
            if (is_foreign(arg) || is_foreign(other))
                && share_bytes(place, other_place)
                && !(tensor.replaces.contains(&other_slot) && coincide(place, other_place))
            {
                return refuse(other_tensor.name);
            }
        }
    }
    Ok(())
}

/// Whether the two are the same elements in the same order.
fn coincide(a: (usize, &Layout), b: (usize, &Layout)) -> bool {
    let moving = |&(size, _): &(usize, usize)| size > 1;
    (a.0, a.1.dtype(), a.1.shape()) == (b.0, b.1.dtype(), b.1.shape())
        && a.1.axes().filter(moving).eq(b.1.axes().filter(moving))
}

/// The slot, declaration and argument of each tensor that was given.
fn named<'s, 'a>(
    spec: &Spec,
    args: &'s [Option<Arg<'a>>],
) -> impl Iterator<Item = (usize, &'static TensorSpec, &'s Arg<'a>)> + use<'s, 'a> {
    let slots = spec.tensors.iter().zip(args).enumerate();
    slots.filter_map(|(slot, (tensor, arg))| Some((slot, tensor, arg.as_ref()?)))
}
