//! NCCL is missing, or one of its collectives never ends on the GPU.

use std::time::Duration;

use lanefuse::{DType, Device, Launch, Reduction, Result, Tensor};
use lanefuse_tests::stand_ins::{DRIVER, NCCL, NVRTC};
use libtest_mimic::Trial;

use crate::machine::{Machine, without_real_nvrtc};

pub fn trials() -> Vec<Trial> {
    trials!(
        "no-cuda",
        without_real_nvrtc(),
        [ranks_need_nccl, a_stuck_collective_is_aborted, a_remote_error_is_passed_on]
    )
}

/// What the child does under a launcher.
pub fn work(launch: Launch) -> Result<Device> {
    let device = launch.device()?;
    let mut ranks = launch.timeout(Duration::from_millis(300)).connect(&device)?;
    ranks.all_reduce(&mut Tensor::zeros(&device, DType::F32, [4])?, Reduction::Sum)?;
    ranks.synchronize()?;
    ranks.close().map(|()| device)
}

fn ranks_need_nccl() {
    let machine = |ranks| Machine::complete().and("RANK", 0).and("WORLD_SIZE", ranks);
    machine(2).run("auto").has(
        1,
        "FAILED",
        &["WORLD_SIZE counts 2", "libnccl.so.2", "pip install"],
    );
    machine(1).run("auto").worked_on("cuda:0");
}

/// The stand-in driver's streams wait until the stand-in NCCL is aborted.
fn stuck() -> Machine {
    let machine = Machine::with(&[&DRIVER, &NVRTC, &NCCL]).and("RANK", 0).and("WORLD_SIZE", 1);
    let aborted = machine.path("aborted");
    machine.and("STAND_IN_STUCK_UNTIL", aborted.display())
}

fn a_stuck_collective_is_aborted() {
    let report = stuck().run("cuda");
    report.has(1, "FAILED", &["it has waited 0.3 s for the others"]);
    let queued = ["2: a wait for stream 1", "2: an all-reduce", "1: a wait for stream 2"];
    assert_eq!(report.lines("QUEUED"), queued.map(|it| format!("QUEUED on stream {it}")));
}

fn a_remote_error_is_passed_on() {
    let report = stuck().and("STAND_IN_LATER_STATUS", 6).run("cuda");
    report.has(1, "FAILED", &["NCCL reports: as the stand-in says"]);
}
