//! Each mistake gets its exit code and a message that names the cause.

use std::fs;

use crate::support::{Folder, finish, npy};

#[test]
fn usage_errors_exit_with_2() {
    let folder = Folder::with_logits();
    for (arguments, cause) in [
        ("", "Usage"),
        ("run", "softmax-topk"),
        ("run nonsense in.safetensors --k 1", "softmax-topk"),
        ("run softmax-topk in.safetensors --k 1 -o out.npy", "safetensors"),
        ("run softmax-topk --k 1", "INPUT"),
        ("run softmax-topk in.safetensors", "--k"),
        ("run softmax-topk in.safetensors --k two", "--k"),
        ("run softmax-topk in.safetensors --k 1 --alpha 2", "--alpha"),
        ("run softmax-topk in.safetensors --k 1 --output out.safetensors", "logprobs"),
        ("run softmax-topk in.safetensors --k 1 --variant quick", "baseline"),
        ("check subtract", "softmax-topk"),
        ("bench subtract", "softmax-topk"),
    ] {
        folder.run(arguments).fails(2, &[cause]);
    }
}

#[test]
fn an_option_out_of_range_is_named() {
    let folder = Folder::with_logits();
    let run = |options: &str| folder.run(&format!("run softmax-topk in.safetensors {options}"));
    for k in ["0", "-1", "4", "99999999999999999999"] {
        run(&format!("--k {k}")).fails(1, &["`k`", k]);
    }
    for temperature in ["0", "-1", "nan", "inf"] {
        run(&format!("--k 1 --temperature {temperature}")).fails(1, &["`temperature`"]);
    }
}

#[test]
fn a_variant_that_cannot_run_exits_with_3() {
    let folder = Folder::new();
    folder.write_f32("in", &[("a", &[], &[1.0]), ("b", &[], &[2.0])]);
    folder.run("run add in --variant vectors -o out").fails(3, &["vectors", "needs gpu"]);
    assert!(!folder.path("out").exists());
}

#[test]
fn a_bad_backend_is_named_by_every_command() {
    let folder = Folder::with_logits();
    let commands = ["devices", "ops", "check", "bench", "run softmax-topk in.safetensors --k 1"];
    for arguments in commands {
        for (backend, cause) in [("tpu", "cuda[:N]"), ("cpu:avx3", "avx512"), ("cuda:999", "cuda")]
        {
            let run = finish(folder.command(arguments).env("LANEFUSE_BACKEND", backend));
            assert_eq!(run.code, Some(1), "{run:?}");
            assert!(run.stderr.contains(backend) && run.stderr.contains(cause), "{run:?}");
        }
    }
}

#[test]
fn a_bad_log_level_is_named() {
    let run = finish(Folder::new().command("ops").env("LANEFUSE_LOG", "loud"));
    run.fails(1, &["LANEFUSE_LOG", "loud", "debug"]);
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let folder = Folder::with_logits();
    let whole = fs::read(folder.path("in.safetensors")).unwrap();
    folder.write("cut.safetensors", &whole[..whole.len() - 1]);
    folder.write("huge.npy", npy("<f4", false, "(1000000, 1000000)", &[0; 16]));
    folder.write("blank.npy", "");
    folder.write("archive.npy", "PK\x03\x04 and so on");
    fs::create_dir(folder.path("models")).unwrap();
    for (name, fault) in [
        ("cut.safetensors", "truncated"),
        ("huge.npy", "[1000000, 1000000]"),
        ("blank.npy", "empty"),
        ("archive.npy", ".npz"),
        ("models", "directory"),
        ("missing.npy", "os error 2"),
    ] {
        folder.run(&format!("run softmax-topk {name} --k 1")).fails(1, &[name, fault]);
    }
}

#[test]
fn tensors_that_do_not_fit_the_op_are_named() {
    let folder = Folder::new();
    folder.write_f32("two", &[("a", &[1], &[1.0]), ("x", &[1], &[2.0])]);
    folder.write_f32("uneven", &[("a", &[2], &[1.0; 2]), ("b", &[3], &[2.0; 3])]);
    folder.write_f32("nothing", &[]);
    folder.write("ints.npy", npy("<i4", false, "(2,)", &[0; 8]));
    folder.write("scalar.npy", npy("<f4", false, "()", &[0; 4]));
    folder.write("deep.npy", npy("<f4", false, "(1, 1, 1, 1, 1, 1, 1, 1, 1)", &[0; 4]));

    folder.run("run add two").fails(1, &["two", "no tensor `b`", "`a`, `x`"]);
    folder.run("run add uneven").fails(1, &["`b`", "[2]", "[3]"]);
    folder.run("run add ints.npy").fails(1, &["ints.npy", "safetensors", "`a`, `b`"]);
    for (name, cause) in [
        ("two", "no tensor `logits`"),
        ("nothing", "no tensor `logits`"),
        ("ints.npy", "i32"),
        ("scalar.npy", "`logits`"),
        ("deep.npy", "axes"),
    ] {
        folder.run(&format!("run softmax-topk {name} --k 1")).fails(1, &[cause]);
    }
}

#[test]
fn an_output_beyond_all_memory_is_an_error() {
    let (folder, side) = (Folder::new(), 1 << 23);
    let zeros = vec![0.0; side];
    folder.write_f32("in", &[("a", &[side, 1], &zeros), ("b", &[side], &zeros)]);
    folder.run("run add in").fails(1, &["out of memory"]);
}

#[test]
fn an_output_that_cannot_be_written_is_named() {
    let folder = Folder::with_logits();
    fs::create_dir(folder.path("results")).unwrap();
    for (out, cause) in [("results", "directory"), ("no/out", "does not exist")] {
        folder
            .run(&format!("run softmax-topk in.safetensors --k 1 -o {out}"))
            .fails(1, &[out, cause]);
    }
}

#[test]
fn a_failed_run_keeps_the_old_output() {
    let folder = Folder::with_logits();
    folder.write("out", "old");
    folder.run("run softmax-topk in.safetensors --k 9 -o out").fails(1, &["`k`"]);
    assert_eq!(fs::read(folder.path("out")).unwrap(), b"old");
}

#[cfg(unix)]
#[test]
fn a_pipe_is_refused_without_waiting_for_its_other_end() {
    let folder = Folder::with_logits();
    finish(std::process::Command::new("mkfifo").arg(folder.path("fifo"))).succeeds();
    folder.run("run softmax-topk fifo --k 1").fails(1, &["cannot read fifo", "pipe"]);
    folder.run("run softmax-topk in.safetensors --k 1 -o fifo").fails(1, &["write fifo", "pipe"]);
}

#[test]
fn checking_or_timing_nothing_is_a_failure() {
    let folder = Folder::new();
    folder.run("check --filter nonsense").fails(1, &["--filter"]);
    folder.run("check --variant nonsense").fails(1, &["nonsense", "baseline"]);
    folder.run("bench --filter nonsense").fails(1, &["nonsense"]);
}
