//! Which variant a problem gets, and why. Nothing is timed, so equal calls make equal choices.

use std::fmt;

use super::selector::Selector;
use super::{Op, Variant, forced};
use crate::backend::DeviceInfo;
use crate::error::{Error, Result};

/// A variant for a problem. `Display` tells the reason.
pub(super) struct Choice<'a, O: Op> {
    pub(super) variant: &'static Variant<O::Problem>,
    problem: &'a O::Problem,
    device: &'a DeviceInfo,
    chooser: Chooser,
}

enum Chooser {
    Caller,
    Environment,
    Selector(&'static Selector),
}

/// The variant that the caller forces, or else the environment. Otherwise the first that fits, of
/// those that the selector lists and then of the op's table.
pub(super) fn choose<'a, O: Op>(
    problem: &'a O::Problem,
    device: &'static DeviceInfo,
    forced: Option<&str>,
) -> Result<Choice<'a, O>> {
    let fits = |it: &&Variant<O::Problem>| it.runs_on(device) && (it.accepts)(problem).is_ok();
    let named = |name: &str| {
        let found = O::VARIANTS.iter().filter(|it| it.name == name).find(fits);
        found.ok_or_else(|| refusal::<O>(problem, device, name))
    };
    let (variant, chooser) = match (forced, forced::variant_of(O::SPEC.name)) {
        (Some(name), _) => (named(name)?, Chooser::Caller),
        (_, Some(name)) => (named(name).map_err(blame_environment)?, Chooser::Environment),
        _ => {
            let selector = Selector::of::<O>(device);
            let listed = selector.tree.walk(|&at| O::FEATURES[at].value(problem, device), drop);
            let mut ranked = listed.iter().map(|&at| &O::VARIANTS[at]).chain(O::VARIANTS);
            (ranked.find(fits).expect("a baseline accepts all"), Chooser::Selector(selector))
        }
    };
    let choice = Choice { variant, problem, device, chooser };
    let (op, device, variant) = (O::SPEC.name, &device.id, variant.name);
    tracing::debug!(op, variant, reason = %choice, device, ?problem, "chose a variant");
    Ok(choice)
}

impl<O: Op> fmt::Display for Choice<'_, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let selector = match self.chooser {
            Chooser::Caller => return f.write_str("forced by the caller"),
            Chooser::Environment => return write!(f, "forced by {}", forced::VARIABLE),
            Chooser::Selector(selector) => selector,
        };
        let mut facts = Vec::new();
        let listed = selector.tree.walk(
            |&at| O::FEATURES[at].value(self.problem, self.device),
            |step| {
                let (name, threshold) = (O::FEATURES[*step.feature].name, step.threshold);
                let sign = if step.value < threshold { "<" } else { ">=" };
                facts.push(format!(
                    "{name} is {} {sign} {threshold}",
                    (step.value * 1e3).round() / 1e3
                ));
            },
        );
        let listed = listed.iter().map(|&at| &O::VARIANTS[at]);
        for better in listed.take_while(|it| it.name != self.variant.name) {
            facts.push(format!(
                "`{}` needs {}",
                better.name,
                lack(better, self.problem, self.device)
            ));
        }
        let colon = if facts.is_empty() { "" } else { ": " };
        write!(f, "chosen by {}{colon}{}", selector.origin, facts.join("; "))
    }
}

/// What keeps a variant from running a problem.
fn lack<P>(variant: &Variant<P>, problem: &P, device: &DeviceInfo) -> String {
    match (variant.accepts)(problem) {
        Err(needed) if variant.runs_on(device) => needed.into(),
        _ => format!("{}, and the device is {}", variant.needs(), device.id),
    }
}

#[cold]
fn refusal<O: Op>(problem: &O::Problem, device: &DeviceInfo, name: &str) -> Error {
    let op = O::SPEC.name;
    let namesakes = O::VARIANTS.iter().filter(|variant| variant.name == name);
    let Some(variant) = namesakes.max_by_key(|variant| variant.runs_on(device)) else {
        let mut known: Vec<_> = O::VARIANTS.iter().map(|variant| variant.name).collect();
        known.sort_unstable();
        known.dedup();
        return Error::UnknownVariant { op, variant: name.into(), known, forced_by: None };
    };
    let reason = format!("it needs {}", lack(variant, problem, device));
    Error::VariantRejected { op, variant: variant.name, reason, forced_by: None }
}

#[cold]
fn blame_environment(mut error: Error) -> Error {
    if let Error::UnknownVariant { forced_by, .. } | Error::VariantRejected { forced_by, .. } =
        &mut error
    {
        *forced_by = Some(forced::VARIABLE);
    }
    error
}
