//! The public API as its users meet it, on every backend.

/// The named functions, as a module's list of tests.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*]
    };
}

mod activation;
mod answers;
mod attention;
mod chunks;
mod copy;
mod custom;
mod errors;
mod foreign;
mod gated_rmsnorm_quant;
mod gemv;
mod graphs;
mod matmul;
mod mingru;
mod moe_gate;
mod norm;
mod optimiser;
mod plans;
mod properties;
mod rope;
mod rows_backward;
mod sample;
mod scratch;
mod streams;
mod sum;
mod support;
mod topk_per_row;
mod views;

use lanefuse::{Device, Result};
use lanefuse_tests::{devices, trial_with};

type Tests = &'static [(&'static str, fn(&Device) -> Result<()>)];

/// Each list, after the starts of the names of the backends that it applies to.
const LISTS: &[(&[&str], Tests)] = &[
    (ALL, answers::TESTS),
    (ALL, errors::TESTS),
    (ALL, sample::TESTS),
    (ALL, topk_per_row::TESTS),
    (ALL, moe_gate::TESTS),
    (ALL, gated_rmsnorm_quant::TESTS),
    (ALL, mingru::TESTS),
    (ALL, gemv::TESTS),
    (ALL, norm::TESTS),
    (ALL, activation::TESTS),
    (ALL, rows_backward::TESTS),
    (ALL, rope::TESTS),
    (ALL, attention::TESTS),
    (ALL, matmul::TESTS),
    (ALL, chunks::TESTS),
    (ALL, copy::TESTS),
    (ALL, sum::TESTS),
    (ALL, optimiser::TESTS),
    (ALL, views::TESTS),
    (CPU, views::CPU_TESTS),
    (GPUS, views::GPU_TESTS),
    (ALL, foreign::TESTS),
    (CPU, foreign::CPU_TESTS),
    (GPUS, foreign::GPU_TESTS),
    (CUDA, foreign::CUDA_TESTS),
    (CPU, custom::CPU_TESTS),
    (GPUS, custom::GPU_TESTS),
    (ALL, plans::TESTS),
    (ALL, scratch::TESTS),
    (ALL, graphs::TESTS),
    (CPU, graphs::CPU_TESTS),
    (ALL, streams::TESTS),
    (ALL, properties::TESTS),
    (ALL, properties::rows_backward::TESTS),
    (ALL, properties::optimiser::TESTS),
    (ALL, properties::transformer::TESTS),
];
const ALL: &[&str] = &[""];
const CPU: &[&str] = &["cpu"];
const GPUS: &[&str] = &["cuda", "hip"];
const CUDA: &[&str] = &["cuda"];

fn main() {
    let mut trials = Vec::new();
    for (backend, device) in devices() {
        let lists = LISTS.iter().filter(|(on, _)| on.iter().any(|it| backend.starts_with(it)));
        for &(path, test) in lists.flat_map(|&(_, tests)| tests) {
            let name = path.replacen(module_path!(), &backend, 1);
            // On a stream of its own, each test starts without scratch.
            let test = move |device: Device| Ok(test(&device.new_stream()?)?);
            trials.push(trial_with(name, &backend, &device, test));
        }
    }
    lanefuse_tests::run_one_by_one(trials)
}
