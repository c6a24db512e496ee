//! How CUDA starts, or says why it cannot, with stand-ins for NVIDIA's libraries. Libraries and the
//! environment belong to a process, so each test runs this program again as a child.

/// The named functions as trials, which are ignored unless `$found`.
macro_rules! trials {
    ($requirement:literal, $found:expr, [$($test:ident),* $(,)?]) => {{
        let found = $found;
        let trial = |name, test: fn()| {
            lanefuse_tests::trial_with(name, $requirement, &found, move |()| {
                test();
                Ok(())
            })
        };
        vec![$(trial(stringify!($test), $test)),*]
    }};
}

mod cache;
mod machine;
mod ranks;
mod startup;

use lanefuse::{Add, DType, Device, Launch, Result, Tensor};
use lanefuse_tests::events;

fn main() {
    if std::env::args().nth(1).as_deref() != Some(machine::CHILD_FLAG) {
        lanefuse_tests::run(
            [startup::trials(), cache::trials(), ranks::trials()].into_iter().flatten().collect(),
        );
    }
    let (outcome, events) = events::during(|| Launch::from_env()?.map_or_else(work, ranks::work));
    events.iter().for_each(|event| println!("{event}"));
    match outcome {
        Ok(device) => println!("WORKED on {device}"),
        Err(error) => println!("FAILED {}", error.to_string().replace('\n', " ")),
    }
}

/// Opens the device twice, asks for more memory than the stand-in has free, and runs one kernel twice.
fn work() -> Result<Device> {
    let device = Device::auto().and_then(|_| Device::auto())?;
    if let Err(error) = Tensor::zeros(&device, DType::U8, [2 << 20]) {
        println!("REFUSED {error}");
    }
    let term = Tensor::from_slice(&device, &[1.0f32, 2.0], [2])?;
    Add::new().run(&Add::new().run(&term, &term)?, &term)?;
    Ok(device)
}
