//! `lanefuse run` on good input.

use std::{fs, io};

use safetensors::Dtype;

use crate::support::{Folder, finish, npy, repository};

#[test]
fn the_table_goes_to_stdout_and_the_variant_to_stderr() {
    let run = Folder::with_logits().run("run softmax-topk in.safetensors --k 2 --variant baseline");
    let expected = "\
probs: f32 [2, 2]
  0.66524  0.24473
  0.50000  0.50000

indices: i32 [2, 2]
  2  1
  0  2
";
    let run = run.succeeds();
    assert_eq!(run.stdout, expected);
    assert!(run.stderr.contains(" on cpu") && run.stderr.contains("variant baseline"), "{run:?}");
}

#[test]
fn gpt2_completes_the_sample_prompts() {
    let folder = Folder::new();
    let sample = repository().join("samples/gpt2-logits.safetensors");
    let run = finish(folder.command("run softmax-topk --k 1 --index-type i64 -o out").arg(sample));
    assert_eq!(run.succeeds().stdout, "");
    let indices = &folder.read("out")["indices"];
    // " Paris", " five", " be", " Python"
    assert_eq!(indices.values, [6342.0, 1936.0, 307.0, 11361.0]);
    assert_eq!(indices.dtype, Dtype::I64);
}

#[test]
fn every_encoding_gives_the_clean_files_result() {
    let (rows, columns) = ([1.0f32, 5.0, 2.0, 7.0, 3.0, 4.0], [1.0f32, 7.0, 5.0, 3.0, 2.0, 4.0]);
    let data = rows.map(f32::to_le_bytes).concat();
    let header = br#"{"any":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}"#;
    assert_eq!(header.len() % 2, 1);
    let files = [
        ("plain", npy("<f4", false, "(2, 3)", &data)),
        ("fortran", npy("<f4", true, "(2, 3)", &columns.map(f32::to_le_bytes).concat())),
        ("big-endian", npy(">f4", false, "(2, 3)", &rows.map(f32::to_be_bytes).concat())),
        (
            "double",
            npy("<f8", false, "(2, 3)", &rows.map(|it| f64::from(it).to_le_bytes()).concat()),
        ),
        ("misaligned.npy", [&(header.len() as u64).to_le_bytes()[..], header, &data].concat()),
    ];

    let folder = Folder::new();
    folder.write_f32("clean", &[("logits", &[2, 3], &rows)]);
    folder.run("run softmax-topk clean --k 2 -o expected").succeeds();
    for (name, content) in files {
        folder.write(name, content);
        let run = folder.run(&format!("run softmax-topk {name} --k 2 -o out")).succeeds();
        assert_eq!(folder.read("out"), folder.read("expected"), "{name}");
        assert_eq!(run.stderr.contains("f64"), name == "double", "{name}: {}", run.stderr);
    }
}

#[test]
fn zero_rows_give_empty_outputs() {
    let folder = Folder::new();
    folder.write("in.npy", npy("<f4", false, "(0, 7)", &[]));
    folder.run("run softmax-topk in.npy --k 3 -o out").succeeds();
    assert_eq!(folder.read("out")["probs"].shape, [0, 3]);
}

#[test]
fn inputs_are_found_by_name_and_the_rest_are_mentioned() {
    let folder = Folder::new();
    folder.write_f32("in", &[("b", &[], &[10.0]), ("a", &[2], &[1.0, 2.0]), ("c", &[], &[0.0])]);
    let run = folder.run("run add in --alpha -0.5 -o out").succeeds();
    assert_eq!(folder.read("out")["out"].values, [-4.0, -3.0]);
    assert!(run.stderr.contains("ignoring") && run.stderr.contains("`c`"), "{run:?}");
}

#[test]
fn an_op_may_be_spelt_as_in_the_library() {
    let folder = Folder::with_logits();
    let stdout = |op| folder.run(&format!("run {op} in.safetensors --k 1")).succeeds().stdout;
    assert_eq!(stdout("softmax_topk"), stdout("softmax-topk"));
}

#[test]
fn the_output_may_replace_the_input() {
    let folder = Folder::with_logits();
    folder.run("run softmax-topk in.safetensors --k 1 -o in.safetensors").succeeds();
    assert_eq!(folder.read("in.safetensors")["indices"].values, [2.0, 0.0]);
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn an_output_that_is_a_link_stays_one() {
    let folder = Folder::with_logits();
    folder.write("target", "old");
    std::os::unix::fs::symlink("target", folder.path("link")).unwrap();
    folder.run("run softmax-topk in.safetensors --k 1 -o link").succeeds();
    assert!(folder.path("link").is_symlink());
    assert_eq!(folder.read("target")["indices"].values, [2.0, 0.0]);
}

#[test]
fn closed_pipes_change_no_exit_code() {
    let folder = Folder::with_logits();
    for (arguments, code) in [
        ("devices", 0),
        ("ops --json", 0),
        ("--help", 0),
        ("check add --quick -v", 0),
        ("run softmax-topk in.safetensors --k 1", 0),
        ("run softmax-topk missing --k 1", 1),
    ] {
        let closed = || io::pipe().unwrap().1;
        let status = folder.command(arguments).stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(status.code(), Some(code), "{arguments}");
    }
}

#[test]
fn the_librarys_events_are_shown_on_request() {
    let folder = Folder::with_logits();
    let shows_events = |flag: &str, level: &str| {
        let mut command = folder.command(&format!("run softmax-topk in.safetensors --k 1 {flag}"));
        finish(command.env("LANEFUSE_LOG", level)).succeeds().stderr.contains("chose a variant")
    };
    assert!(!shows_events("", ""));
    assert!(shows_events("-v", ""));
    assert!(shows_events("", "DEBUG"));
}
