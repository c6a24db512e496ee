//! Prints the host's time for a repeated `run_into`, beside that of a bare launch of an empty kernel.
//!
//! ```text
//! cargo run --release -p lanefuse-tests --example call_overhead
//! ```
//!
//! On the CPU there is no launch, and the times include the ops' own small work.

use std::time::Instant;

use lanefuse::internals::ceilings::launch_nothing;
use lanefuse::{Add, DType, Device, Result, SoftmaxTopK, Tensor};

/// Far fewer than a GPU's queue holds, so that no call waits for room in it.
const CALLS_PER_BURST: u32 = 100;
const BURSTS: usize = 500;

type Call<'a> = &'a mut dyn FnMut() -> Result<()>;

fn main() -> Result<()> {
    let device = Device::auto()?;
    let floats = |columns| Tensor::zeros(&device, DType::F32, [1, columns]);
    let (row, mut sum, mut probs) = (floats(64)?, floats(64)?, floats(4)?);
    let mut indices = Tensor::zeros(&device, DType::I32, [1, 4])?;
    let (top, add) = (SoftmaxTopK::new(4), Add::new());

    let names = ["empty kernel", "softmax_topk", "add"];
    let times = median_microseconds(
        &device,
        [
            &mut || launch_nothing(&device),
            &mut || top.run_into(&row, &mut probs, &mut indices),
            &mut || add.run_into(&row, &row, &mut sum),
        ],
    )?;

    println!("{device} ({}): host microseconds a call", device.name());
    println!("{:<14}{:>8}{:>18}", "call", "median", "over the launch");
    for (name, time) in names.into_iter().zip(times) {
        println!("{name:<14}{time:>8.3}{:>18.3}", time - times[0]);
    }
    Ok(())
}

/// The calls take turns, so that a change in the machine's speed affects them all alike.
fn median_microseconds<const N: usize>(
    device: &Device,
    mut calls: [Call<'_>; N],
) -> Result<[f64; N]> {
    let mut bursts = [const { Vec::new() }; N];
    for _ in 0..BURSTS {
        for (call, times) in calls.iter_mut().zip(&mut bursts) {
            device.synchronize()?;
            let start = Instant::now();
            (0..CALLS_PER_BURST).try_for_each(|_| call())?;
            times.push(start.elapsed());
        }
    }
    Ok(bursts.map(|mut times| {
        times.sort();
        times[BURSTS / 2].as_secs_f64() * 1e6 / f64::from(CALLS_PER_BURST)
    }))
}
