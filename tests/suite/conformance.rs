//! Every variant against its op's reference, on every backend: the cases of `lanefuse check`.

use lanefuse::Device;
use lanefuse::internals::{AnyOp, OPS, check};
use lanefuse_tests::{devices, is_quick, trial_with};
use libtest_mimic::Failed;

fn main() {
    let mut trials = Vec::new();
    let devices = devices();
    let is_cpu = |backend: &str| backend.starts_with("cpu");
    let highest = devices.iter().rposition(|(backend, device)| is_cpu(backend) && device.is_ok());
    for (at, (backend, device)) in devices.into_iter().enumerate() {
        // The highest CPU level runs the lower ones' variants too, so they repeat only small cases.
        let quick = is_quick() || (is_cpu(&backend) && Some(at) != highest);
        for &op in OPS {
            let name = format!("{backend}::{}", op.spec().name);
            trials.push(trial_with(name, &backend, &device, move |device| {
                conforms(&device, op, quick)
            }));
        }
        let name = format!("{backend}::planted_bugs_are_caught");
        trials.push(trial_with(name, &backend, &device, |device| bugs_are_caught(&device)));
    }
    lanefuse_tests::run(trials)
}

fn conforms(device: &Device, op: &dyn AnyOp, quick: bool) -> Result<(), Failed> {
    let settings = check::Settings { quick, ..Default::default() };
    // A stream of its own keeps other tests' calls out of this one's scratch.
    let outcomes = check::run(&device.new_stream()?, &[op], &settings, &mut |_| {})?;
    for variant in op.variants(Some(lanefuse::internals::device_info(device))) {
        assert!(
            outcomes.iter().any(|it| it.variant == variant.name),
            "no case for {}",
            variant.name
        );
    }
    let failures: Vec<_> = (outcomes.iter())
        .filter_map(|it| Some(format!("{} on {}: {}", it.variant, it.case, it.failure.as_ref()?)))
        .collect();
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}

fn bugs_are_caught(device: &Device) -> Result<(), Failed> {
    for check::Planted { bug, caught } in check::plant_bugs(device)? {
        let symptom = match bug {
            check::Bug::Imprecise => "`probs` has",
            check::Bug::SkipsARow => "in row 2",
            check::Bug::ReadsOutside => "`indices` has",
            check::Bug::WritesOutside => "wrote where it must not",
            check::Bug::Unrepeatable => "other bits",
        };
        assert!(caught.as_ref().is_some_and(|it| it.contains(symptom)), "{bug:?}: {caught:?}");
    }
    Ok(())
}
