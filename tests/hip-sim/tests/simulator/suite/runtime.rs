//! Memory, streams, events and graphs, which need no compiler.

use std::time::Duration;

use lanefuse_hip_sim::api::*;

use super::gpu::{Buffer, Gpu, answer, assert_fails, check};
use super::tests;

tests![
    new_memory_is_nan,
    copies_stay_within_allocations,
    memory_runs_out,
    events_measure_time,
    a_graph_runs_only_when_launched,
    synchronising_spoils_a_capture,
    stale_handles_are_refused,
];

fn new_stream() -> usize {
    answer(|stream| hipStreamCreateWithFlags(stream, 1)).unwrap()
}

fn new_memory_is_nan(_: &Gpu) {
    assert!(Buffer::unwritten(5000).read().into_iter().all(|word| f32::from_bits(word).is_nan()));
}

fn copies_stay_within_allocations(_: &Gpu) {
    let (from, to) = (Buffer::from(&[1, 2, 3]), Buffer::from(&[0; 3]));
    check(hipMemcpyDtoDAsync(to.address + 4, from.address, 8, 0)).unwrap();
    assert_eq!(to.read(), [0, 1, 2]);
    assert_fails(check(hipMemcpyDtoDAsync(to.address + 4, from.address, 9, 0)), "not within");
    assert_fails(check(hipMemcpyDtoDAsync(to.address + 4, to.address, 8, 0)), "overlaps");
    assert_fails(check(hipMemsetD8Async(to.address - 1, 0, 1, 0)), "not within");

    let freed = from.address;
    drop(from);
    assert_fails(check(hipMemsetD8Async(freed, 0, 1, 0)), "not within");
    assert_fails(check(hipFree(freed)), "not a live allocation");
}

fn memory_runs_out(_: &Gpu) {
    assert_fails(answer(|address| hipMalloc(address, usize::MAX)), "out of memory");
    assert_eq!([hipGetLastError(), hipGetLastError()], [2, 0]);
}

fn events_measure_time(_: &Gpu) {
    let [start, end] = [(); 2].map(|()| answer(|event| hipEventCreate(event)).unwrap());
    let elapsed = || answer(|milliseconds| hipEventElapsedTime(milliseconds, start, end));
    check(hipEventRecord(start, 0)).unwrap();
    assert_fails(elapsed(), "never recorded");
    std::thread::sleep(Duration::from_millis(3));
    check(hipEventRecord(end, 0)).unwrap();
    assert!(elapsed().unwrap() >= 3.0);
}

fn a_graph_runs_only_when_launched(_: &Gpu) {
    let (stream, buffer) = (new_stream(), Buffer::from(&[0, 0]));
    check(hipStreamBeginCapture(stream, 0)).unwrap();
    assert_eq!(answer(|status| hipStreamIsCapturing(stream, status)), Ok(1));
    check(hipMemsetD8Async(buffer.address, 9, 1, stream)).unwrap();
    check(hipMemcpyDtoDAsync(buffer.address + 4, buffer.address, 4, stream)).unwrap();
    let graph = answer(|graph| hipStreamEndCapture(stream, graph)).unwrap();
    let ready = answer(|ready| hipGraphInstantiateWithFlags(ready, graph, 0)).unwrap();
    check(hipGraphDestroy(graph)).unwrap();
    assert_eq!(buffer.read(), [0, 0]);
    check(hipGraphLaunch(ready, stream)).unwrap();
    assert_eq!(buffer.read(), [9, 9]);
}

fn synchronising_spoils_a_capture(_: &Gpu) {
    let stream = new_stream();
    check(hipStreamBeginCapture(stream, 0)).unwrap();
    assert_fails(check(hipStreamSynchronize(stream)), "during capture");
    assert_fails(answer(|graph| hipStreamEndCapture(stream, graph)), "synchronising spoiled");
    assert_eq!(check(hipStreamSynchronize(stream)), Ok(()));
}

fn stale_handles_are_refused(_: &Gpu) {
    let stream = new_stream();
    check(hipStreamDestroy(stream)).unwrap();
    assert_fails(check(hipStreamSynchronize(stream)), "the stream was destroyed");
    assert_fails(check(hipEventSynchronize(new_stream())), "the event was destroyed");
    assert_fails(check(hipSetDevice(99)), "no device 99");
}
