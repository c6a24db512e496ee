//! The simulator must show each of these bugs, and go on working afterwards.

use lanefuse_hip_sim::Architecture;
use lanefuse_hip_sim::Order::{Forward, Reverse};

use super::gpu::{Gpu, Kernel, assert_fails};
use super::{compilers, tests};

const SOURCE: &str = include_str!("kernels/planted_bugs.cu");
const THREADS: usize = 128;
const ONES: [u32; THREADS] = [1; THREADS];
const NAN: u32 = u32::MAX;

tests![
    races_show_in_one_order,
    stray_accesses_fail,
    overruns_of_shared_memory_fail,
    each_block_finds_nan_in_shared_memory,
    divergent_exchanges_fail,
    an_assumed_wave_size_shows,
    division_by_zero_fails,
    launch_limits_hold,
    only_what_is_launched_must_be_modelled,
    a_module_must_suit_the_device,
];

#[track_caller]
fn assert_caught(kernel: &Kernel, input: &[u32], words: &str) {
    for order in [Forward, Reverse] {
        assert_fails(kernel.try_run(order, input, input), words);
    }
}

fn races_show_in_one_order(gpu: &Gpu) {
    for (name, blocks, outputs) in [
        ("no_block_barrier", 1, THREADS),
        ("no_wave_barrier", 1, THREADS),
        ("blocks_in_order", 2, 2),
    ] {
        let kernel = gpu.kernel(SOURCE, name).shaped(blocks, THREADS);
        let run = |order| kernel.try_run(order, &ONES, &vec![NAN; outputs]).unwrap();
        assert_eq!(run(Forward), vec![7; outputs], "{name}");
        assert!(run(Reverse).contains(&NAN), "{name}");
    }
}

fn stray_accesses_fail(gpu: &Gpu) {
    let read = gpu.kernel(SOURCE, "read_past_the_end");
    assert_caught(&read, &ONES, "thread 127 of block 0 touched byte 512 of an allocation of 512");
    let write = gpu.kernel(SOURCE, "write_past_the_end");
    assert_caught(&write, &ONES[..8], "touched byte 32 of an allocation of 32");
    assert_caught(&write, &ONES[..5], "wrote just past an allocation of 20 bytes");
    assert_caught(&gpu.kernel(SOURCE, "misaligned_vector"), &ONES, "misaligned");
}

fn overruns_of_shared_memory_fail(gpu: &Gpu) {
    let fixed = gpu.kernel(SOURCE, "static_lds_overrun");
    assert_fails(fixed.try_run(Forward, &[0], &ONES), "past the end of shared memory");
    assert_eq!(fixed.run(&[], THREADS), [0; THREADS]);

    let dynamic = gpu.kernel(SOURCE, "dynamic_lds_overrun").with_dynamic_lds(THREADS - 1);
    assert_caught(&dynamic, &ONES, "past the end of shared memory");
    assert_eq!(dynamic.with_dynamic_lds(THREADS).try_run(Forward, &[], &[]), Ok(vec![]));
}

fn each_block_finds_nan_in_shared_memory(gpu: &Gpu) {
    let kernel = gpu.kernel(SOURCE, "stale_lds").shaped(2, THREADS);
    assert_eq!(kernel.try_run(Forward, &ONES, &ONES).unwrap(), [NAN; THREADS]);
}

fn divergent_exchanges_fail(gpu: &Gpu) {
    let partial = format!("only 20 of {} lanes", gpu.wave);
    assert_caught(&gpu.kernel(SOURCE, "some_lanes_skip"), &ONES, &partial);
    assert_caught(&gpu.kernel(SOURCE, "assumes_32_lanes").shaped(1, 20), &ONES, &partial);
    assert_caught(&gpu.kernel(SOURCE, "lanes_take_two_paths"), &ONES, "diverged");
    assert_caught(&gpu.kernel(SOURCE, "broadcast_from_many"), &ONES, "with operand");
}

fn an_assumed_wave_size_shows(gpu: &Gpu) {
    let for_32 = gpu.kernel(SOURCE, "assumes_32_lanes").run(&ONES, 1);
    assert_eq!(for_32 == [THREADS as u32], gpu.wave == 32);
    let indices: Vec<_> = (0..THREADS as u32).collect();
    let for_64 = gpu.kernel(SOURCE, "assumes_64_lanes").run(&indices, THREADS);
    assert_eq!(for_64[0] == 63, gpu.wave == 64);
}

fn division_by_zero_fails(gpu: &Gpu) {
    assert_caught(&gpu.kernel(SOURCE, "divides_by_zero"), &[0; THREADS], "divided by zero");
}

fn launch_limits_hold(gpu: &Gpu) {
    let kernel = || gpu.kernel(SOURCE, "stale_lds");
    assert_caught(&kernel().shaped(1, THREADS + 1), &ONES, "exceed its launch bound of 128");
    assert_caught(&kernel().shaped(0, THREADS), &ONES, "the launch is empty");
    assert_caught(&kernel().shaped(1 << 25, THREADS), &ONES, "reach 2^32");
    let room = gpu.architecture.lds_bytes - 4 * THREADS;
    assert_eq!(kernel().with_dynamic_lds(room).run(&ONES, THREADS), ONES);
    assert_caught(&kernel().with_dynamic_lds(room + 1), &ONES, "bytes of shared memory exceed");
}

fn only_what_is_launched_must_be_modelled(gpu: &Gpu) {
    let kernel = gpu.kernel(SOURCE, "unmodelled");
    assert!(kernel.load(Forward).is_ok());
    assert_caught(&kernel, &ONES, "llvm.amdgcn.s.getpc is not modelled");
}

fn a_module_must_suit_the_device(gpu: &Gpu) {
    let other = Architecture::named(if gpu.wave == 32 { "gfx942" } else { "gfx1100" }).unwrap();
    let foreign = compilers::over_lane_header(SOURCE, other);
    assert_fails(
        gpu.kernel_of(foreign, "stale_lds").load(Forward),
        &format!("code for {}", other.name()),
    );
    assert_fails(
        gpu.kernel_of(b"not a code object".into(), "stale_lds").load(Forward),
        "not an ELF",
    );
    assert_fails(gpu.kernel(SOURCE, "absent").load(Forward), "no kernel `absent`");

    let mut bare = compilers::over_lane_header(SOURCE, gpu.architecture);
    let section_name = bare.windows(8).rposition(|name| name == b".llvmbc\0").unwrap();
    bare[section_name] = b'_';
    assert_fails(gpu.kernel_of(bare, "stale_lds").load(Forward), "-fembed-bitcode=all");
}
