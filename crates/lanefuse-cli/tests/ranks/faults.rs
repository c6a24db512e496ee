//! Ranks that die, stay away, differ, or lack their library.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use lanefuse_tests::cluster::{Cluster, Running};

use crate::run::{LANEFUSE, Site, TINY, folder, tiny};

const ENDLESS: &str = "--out run --batch 1 --zero 1 --save-every 2 --steps 100000";

fn run_until_step_3(site: &Site, flags: &str) -> Running {
    let mut running = site.start(&vec![tiny(&format!("{ENDLESS} {flags}")); 2]);
    running.wait_until(|| site.steps_logged("run") >= 3);
    running
}

/// The run goes on to the bits of one that never stopped.
#[track_caller]
fn assert_resumes(site: &Site) {
    let steps = site.steps_logged("run") + 1;
    let notes = site.train(2, &format!("--out run --resume --steps {steps}")).succeeds();
    assert!(notes.contains("resuming after"), "{notes}");
    site.train(2, &format!("--out whole --batch 1 --zero 1 --steps {steps}")).succeeds();
    site.assert_same_bits("run", "whole");
    for out in ["run", "whole"] {
        fs::remove_dir_all(site.path(out)).unwrap();
    }
}

pub fn a_rank_that_is_lost_ends_the_others_and_the_checkpoint_stays_whole(site: &Site) {
    for (rank, signal) in [(1, "STOP"), (1, "KILL"), (0, "KILL")] {
        let running = run_until_step_3(site, "--timeout 8");
        let begun = Instant::now();
        running.signal(rank, signal);
        // mpirun sees a death itself, and kills the others before they can speak.
        let is_silent = signal == "KILL" && matches!(site.cluster, Cluster::Mpi(_));
        let causes = ["of 2 cannot go on", "steps is whole, and --resume continues"];
        running.finish(Some(rank)).fails(if is_silent { &[] } else { &causes });
        assert!(begun.elapsed() < Duration::from_secs(30));
        assert_resumes(site);
    }
}

pub fn a_rank_that_never_arrives_is_given_up(site: &Site) {
    for absent in [0, 1] {
        let mut lines = vec![tiny("--out run --timeout 1"); 2];
        lines[absent] = "sleep 60".into();
        let begun = Instant::now();
        site.start(&lines).finish(Some(absent)).fails(&["it has waited 1 s for", "to arrive"]);
        assert!(begun.elapsed() < Duration::from_secs(20) && !site.path("run/run.json").exists());
    }
}

pub fn ranks_that_differ_are_refused(site: &Site) {
    let mut other = fs::read(site.path("text")).unwrap();
    other.swap(100, 200);
    fs::write(site.path("other"), other).unwrap();
    for (flags, cause) in [
        ("--seed 1", "the ranks differ in --seed: rank 0 has 0, and rank 1 has 1"),
        ("--zero 1", "differ in --zero"),
        ("--resume", "differ in --resume"),
        ("--data other", "differ in --data"),
    ] {
        let lines = [tiny("--out run"), tiny(&format!("--out run {flags}"))];
        site.start(&lines).finish(None).fails(&[cause]);
        assert!(!site.path("run/run.json").exists());
    }
}

pub fn a_fault_of_one_rank_is_told_once(site: &Site) {
    let told_once = |lines: &[String], causes: &[&str]| {
        let output = site.start(lines).finish(None).fails(causes);
        assert_eq!(output.matches("error: ").count(), 1, "{output}");
    };
    told_once(&[tiny("--out run"), tiny("--out run --data missing")], &["on rank 1: ", "missing"]);

    // A folder under the name of its draft keeps rank 0 from writing a checkpoint.
    let mut running = site.start(&vec![tiny(ENDLESS); 2]);
    running.wait_until(|| site.steps_logged("run") >= 3);
    while fs::create_dir(site.path("run/.partial")).is_err() {}
    let output = running.finish(None).fails(&["cannot write run/", "steps is whole"]);
    assert_eq!(output.matches("error: ").count(), 1, "{output}");
    fs::remove_dir(site.path("run/.partial")).unwrap();

    told_once(&vec![tiny("--out run"); 2], &["holds another run"]);
    assert_resumes(site);
}

pub fn a_signal_to_one_rank_saves_the_run(site: &Site) {
    let running = run_until_step_3(site, "");
    running.signal(1, "TERM");
    let output = running.finish(None).fails(&["stopped by a signal"]);
    assert!(output.contains(&format!("after {} steps", site.steps_logged("run"))), "{output}");
    assert_resumes(site);
}

/// Each process would be rank 0 of a run of its own.
pub fn mpi_that_does_not_hear_its_launcher_is_refused(site: &Site) {
    let line = format!(
        "env -i LANEFUSE_BACKEND=cpu RANK=0 WORLD_SIZE=2 TMPDIR=\"$TMPDIR\" {}",
        tiny("--out run")
    );
    site.start(&[line]).finish(None).fails(&["takes it for rank 0 of 1"]);
    assert!(!site.path("run").exists());
}

/// Whether MPI is missing or finds no others, the process must not train by itself.
pub fn variables_without_a_launcher_are_refused() {
    let folder = folder();
    for (variables, cause) in [
        ("RANK=0 WORLD_SIZE=2 LOCAL_RANK=0", "LANEFUSE_LIBRARY_PATH"),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2", "LANEFUSE_LIBRARY_PATH"),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=1", "LANEFUSE_LIBRARY_PATH"),
        ("WORLD_SIZE=2", "`RANK`"),
    ] {
        let mut train = Command::new(LANEFUSE);
        train.args(TINY.split(' ')).args(["--out", "run", "--timeout", "20"]).current_dir(&folder);
        train
            .env("LANEFUSE_BACKEND", "cpu")
            .envs(variables.split(' ').filter_map(|it| it.split_once('=')));
        let output = train.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && message.contains(cause),
            "{variables}: {message}"
        );
        assert!(!folder.path().join("run").exists());
    }
}
