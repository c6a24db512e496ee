//! Runs that stop and go on.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::*;

/// Starts a run, and waits until it has logged `steps`.
fn run_until(folder: &Folder, arguments: &str, steps: usize) -> Child {
    let mut child = folder.command(arguments).stderr(Stdio::null()).spawn().unwrap();
    let logged = || fs::read_to_string(folder.path("run/metrics.jsonl")).unwrap_or_default();
    let begun = Instant::now();
    while logged().lines().count() < steps {
        if begun.elapsed() > Duration::from_secs(60) {
            child.kill().unwrap();
            panic!("{arguments} has not reached step {steps}: {:?}", child.wait());
        }
        sleep(Duration::from_micros(300));
    }
    child
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_with_the_same_bits() {
    for precision in ["f32", "bf16", "f16"] {
        // Most of its time goes to checkpoints.
        let flags = format!("--steps 40 --lr 0.01 --validation 50 --precision {precision}");
        let folder = folder();
        train(&folder, "whole", &flags);
        let resumed = format!("{TINY} --out run --resume --save-every 2 {flags}");
        for (steps, delay) in (0..40).step_by(5).zip((0..).step_by(400)) {
            let mut child = run_until(&folder, &resumed, steps);
            sleep(Duration::from_micros(delay));
            child.kill().unwrap();
            child.wait().unwrap();
        }
        folder.run(&resumed).succeeds();
        assert_same_run(&folder, "run", "whole");
    }
}

#[test]
fn what_a_kill_leaves_is_cleared_away() {
    let folder = folder();
    train(&folder, "whole", "--steps 8 --schedule constant");
    train(&folder, "run", "--steps 4 --schedule constant");
    let log = fs::File::options().append(true).open(folder.path("run/metrics.jsonl"));
    log.unwrap().write_all(b"{\"step\":4,\"loss\":1.0}\n{\"step\":5,\"lo").unwrap();
    folder.write("run/.partial", "half a checkpoint");
    fs::remove_file(folder.path("run/model.safetensors")).unwrap();
    fs::remove_dir_all(folder.path("gpt2")).unwrap();

    folder.run("train --out run --resume").succeeds();
    assert!(folder.path("run/model.safetensors").exists() && !folder.path("run/.partial").exists());
    folder.run("train --out run --resume --steps 8").succeeds();
    assert_same_run(&folder, "run", "whole");
}

#[test]
fn a_run_without_a_checkpoint_begins_again_and_one_without_a_step_binds_nobody() {
    let folder = folder();
    let whole = train(&folder, "whole", "--steps 3");
    for (out, seed, logged) in [("early", 0, "{}"), ("unbegun", 0, ""), ("replaced", 1, "")] {
        train(&folder, out, &format!("--steps 3 --seed {seed}"));
        for file in ["checkpoint.safetensors", "model.safetensors", "tokenizer.json"] {
            fs::remove_file(folder.path(out).join(file)).unwrap();
        }
        folder.write(&format!("{out}/metrics.jsonl"), logged);
    }
    assert_eq!(train(&folder, "replaced", "--steps 3"), whole);
    for out in ["early", "unbegun"] {
        // With no flag, and from another folder.
        let mut resume = folder.command("train --out . --resume");
        finish(resume.current_dir(folder.path(out))).succeeds();
        assert_same_run(&folder, out, "whole");
        assert!(folder.path(out).join("tokenizer.json").exists());
    }
}

#[cfg(unix)]
#[test]
fn a_signal_saves_the_run_and_nobody_else_may_use_its_folder() {
    use std::os::unix::process::ExitStatusExt;

    for (name, number) in [("INT", 2), ("TERM", 15)] {
        let folder = folder();
        let endless = format!("{TINY} --out run --steps 100000 --schedule constant --resume");
        let mut child = run_until(&folder, &endless, 3);
        let second = folder.run(&endless);
        Command::new("sh").arg("-c").arg(format!("kill -{name} {}", child.id())).status().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(number));
        second.fails(1, &["another run is using run"]);

        let steps = metrics(&folder, "run").len();
        train(&folder, "whole", &format!("--steps {steps} --schedule constant"));
        assert_same_run(&folder, "run", "whole");
    }
}

/// A limit on the size of files stands for the disk: it lets all but a checkpoint be written.
#[cfg(unix)]
#[test]
fn a_full_disk_keeps_the_last_checkpoint() {
    let folder = folder();
    train(&folder, "whole", "--steps 6 --schedule constant");
    train(&folder, "run", "--steps 3 --schedule constant");
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 200; exec $0 train --out run --resume --steps 6"]);
    limited.arg(env!("CARGO_BIN_EXE_lanefuse")).current_dir(folder.path(""));
    finish(limited.env("LANEFUSE_BACKEND", "cpu"))
        .fails(1, &["cannot write run/checkpoint.safetensors", "after 3 steps is whole"]);
    assert!(!folder.path("run/.partial").exists());

    folder.run("train --out run --resume").succeeds();
    assert_same_run(&folder, "run", "whole");
}

#[test]
fn a_resumed_run_stays_the_same_run() {
    let folder = folder();
    let before = train(&folder, "run", "--steps 3");
    let mut other = fs::read(folder.path("text")).unwrap();
    other.swap(100, 200);
    folder.write("other", other);
    for (flags, cause) in [
        ("--lr 0.5", "--lr is 0.5, but the run began with 0.0001"),
        ("--seed 1", "--seed is 1"),
        ("--precision bf16", "--precision is \"bf16\""),
        ("--no-shuffle", "began without --no-shuffle"),
        ("--preset tiny", "began without --preset"),
        ("--batch 3", "--batch times --accumulate is 3"),
        ("--steps 2", "the run has done 3"),
        ("--data other", "that the run began with"),
        (&format!("--steps 4 --sample {}", "a,".repeat(2000)), "--sample has"),
    ] {
        folder.run(&format!("train --out run --resume {flags}")).fails(1, &[cause]);
    }
    assert_eq!(metrics(&folder, "run"), before);

    fs::rename(folder.path("text"), folder.path("moved")).unwrap();
    folder
        .run("train --out run --resume --init ./gpt2/ --data moved --steps 4 --batch 1 --accumulate 2")
        .succeeds();
    assert_eq!(metrics(&folder, "run").len(), 4);
}

/// `sample-v1` stopped after 3 of these steps, and must resume in every later release.
#[test]
fn a_run_of_format_1_goes_on() {
    let folder = folder();
    copy_folder(&fixtures().join("training/sample-v1"), &folder.path("run"));
    folder.run("train --out run --resume --data run/tokens.bin --steps 6").succeeds();
    let wanted = read_lines(&fixtures().join("training/sample-v1.jsonl"));
    for key in ["loss", "grad_norm", "lr", "loss_scale", "tokens"] {
        assert_close(&metrics(&folder, "run"), &wanted, key, 2e-3);
    }
}

#[test]
fn a_damaged_or_newer_run_is_refused() {
    let folder = folder();
    train(&folder, "run", "--steps 1");
    let replaced = |bytes: &[u8], old: &str, new: &str| {
        let at = bytes.windows(old.len()).position(|it| it == old.as_bytes()).unwrap();
        [&bytes[..at], new.as_bytes(), &bytes[at + old.len()..]].concat()
    };
    let (checkpoint, record) = ("run/checkpoint.safetensors", "run/run.json");
    let [tensors, settings] = [checkpoint, record].map(|it| fs::read(folder.path(it)).unwrap());
    for (file, content, cause) in [
        (checkpoint, tensors[..tensors.len() - 1].to_vec(), "truncated"),
        (checkpoint, replaced(&tensors, "checkpoint\":\"1", "checkpoint\":\"2"), "has format 2"),
        (checkpoint, replaced(&tensors, "exp_avg.wpe", "exp_avg.xxx"), "lacks exp_avg.wpe"),
        (record, replaced(&settings, "\"format\": 1", "\"format\": 2"), "has format 2"),
        (record, b"{".to_vec(), "not JSON"),
    ] {
        folder.write(file, content);
        folder.run("train --out run --resume --steps 2").fails(1, &[file, cause]);
    }
}
