//! Indices, shared memory, barriers, atomics and loads.

use lanefuse_hip_sim::Order;
use lanefuse_hip_sim::api::*;

use super::gpu::{Buffer, Gpu, Params, answer, assert_fails, check};
use super::{random_words, tests};

const SOURCE: &str = include_str!("kernels/lane_block.cu");
const THREADS: usize = 128;

tests![
    threads_know_where_they_are,
    shared_memory_and_barriers,
    returned_threads_leave_barriers,
    atomics,
    wide_loads,
    a_graph_replays_a_launch_on_new_data,
];

fn threads_know_where_they_are(gpu: &Gpu) {
    for (blocks, threads) in [(1, 1), (3, 100), (2, 1024)] {
        let place = |at| {
            let thread = at % threads;
            [thread, thread % gpu.wave, thread / gpu.wave, at / threads, blocks].map(|n| n as u32)
        };
        let expected: Vec<_> = (0..blocks * threads).flat_map(place).collect();
        let kernel = gpu.kernel(SOURCE, "locate").shaped(blocks, threads);
        assert_eq!(kernel.run(&[threads as u32], expected.len()), expected);
    }
}

fn shared_memory_and_barriers(gpu: &Gpu) {
    let words = random_words(3 * THREADS, 1);
    let expected: Vec<_> =
        (0..words.len()).map(|at| words[at ^ (gpu.wave - 1) ^ (THREADS - 1)]).collect();
    let kernel = gpu.kernel(SOURCE, "mirror").shaped(3, THREADS).with_dynamic_lds(4 * THREADS);
    assert_eq!(kernel.run(&words, words.len()), expected);
}

fn returned_threads_leave_barriers(gpu: &Gpu) {
    let mut words = random_words(40, 2);
    let got = gpu.kernel(SOURCE, "leave_early").run(&words, words.len());
    words.reverse();
    assert_eq!(got, words);
}

fn atomics(gpu: &Gpu) {
    let words = random_words(5 * THREADS, 3);
    let sum: u64 = words.iter().copied().map(u64::from).sum();
    let (most, least) = (*words.iter().max().unwrap(), *words.iter().min().unwrap());
    let expected = [sum as u32, (sum >> 32) as u32, most, !least, 5, sum as u32];
    assert_eq!(gpu.kernel(SOURCE, "tally").shaped(5, THREADS).run(&words, 6), expected);
}

fn wide_loads(gpu: &Gpu) {
    let words = random_words(4 * THREADS, 4);
    assert_eq!(gpu.kernel(SOURCE, "copy").run(&words, words.len()), words);
}

fn a_graph_replays_a_launch_on_new_data(gpu: &Gpu) {
    let kernel = gpu.kernel(SOURCE, "copy");
    let function = kernel.load(Order::Forward).unwrap();
    let stream = answer(|stream| hipStreamCreateWithFlags(stream, 1)).unwrap();
    let (input, output) = (Buffer::from(&[1; 4 * THREADS]), Buffer::from(&[0; 4 * THREADS]));

    check(hipStreamBeginCapture(stream, 0)).unwrap();
    let params = Params { input: input.address, output: output.address, count: 0 };
    kernel.launch(function, stream, &params).unwrap();
    let graph = answer(|graph| hipStreamEndCapture(stream, graph)).unwrap();
    let graph = answer(|ready| hipGraphInstantiateWithFlags(ready, graph, 0)).unwrap();
    assert_eq!(output.read(), [0; 4 * THREADS]);

    check(hipMemsetD8Async(input.address, 7, 16 * THREADS, stream)).unwrap();
    check(hipGraphLaunch(graph, stream)).unwrap();
    assert_eq!(output.read(), [0x0707_0707; 4 * THREADS]);

    drop(input);
    assert_fails(check(hipGraphLaunch(graph, stream)), "which was freed");
}
