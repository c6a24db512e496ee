//! Which variant a problem gets. Nothing is timed, so equal calls make equal choices.

use super::{Op, Variant};
use crate::backend::DeviceInfo;
use crate::error::{Error, Result};

/// The forced variant; else the one that the op prefers; else the first in its table that fits.
pub(super) fn choose<O: Op>(
    problem: &O::Problem,
    device: &DeviceInfo,
    forced: Option<&str>,
) -> Result<&'static Variant<O::Problem>> {
    let fitting = || {
        let runnable = O::VARIANTS.iter().filter(|variant| variant.runs_on(device));
        runnable.filter(|variant| (variant.accepts)(problem).is_ok())
    };
    let named = |name: &str| fitting().find(|variant| variant.name == name);
    let (variant, reason) = match forced {
        Some(name) => (named(name).ok_or_else(|| refusal::<O>(problem, device, name))?, "forced"),
        None => {
            let preferred = O::prefer(problem, device).and_then(named);
            (preferred.or_else(|| fitting().next()).expect("a baseline accepts all"), "selector")
        }
    };
    let (op, device) = (O::SPEC.name, &device.id);
    tracing::debug!(op, variant = variant.name, reason, device, ?problem, "chose a variant");
    Ok(variant)
}

#[cold]
fn refusal<O: Op>(problem: &O::Problem, device: &DeviceInfo, name: &str) -> Error {
    let op = O::SPEC.name;
    let namesakes = || O::VARIANTS.iter().filter(|variant| variant.name == name);
    let here = namesakes().find(|variant| variant.runs_on(device));
    let Some(variant) = here.or(namesakes().next()) else {
        let mut known: Vec<_> = O::VARIANTS.iter().map(|variant| variant.name).collect();
        known.sort_unstable();
        known.dedup();
        return Error::UnknownVariant { op, variant: name.into(), known };
    };
    let reason = match (variant.accepts)(problem) {
        Err(needed) if here.is_some() => format!("it needs {needed}"),
        _ => format!("it needs {}, and the device is {}", variant.needs(), device.id),
    };
    Error::VariantRejected { op, variant: variant.name, reason }
}
