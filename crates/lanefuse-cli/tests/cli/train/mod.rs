//! `lanefuse train`, mostly on the tests' tiny GPT-2 with its own tokenizer of 384 tokens.

mod faults;
mod results;
mod resuming;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Folder, finish, repository};

/// A step takes about a millisecond.
const TINY: &str = "train --init gpt2 --data text --batch 2 --seq 16";

fn fixtures() -> PathBuf {
    repository().join("crates/lanefuse-model/tests/fixtures")
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

/// With the model `gpt2`, and `text`: the first 4,000 bytes of the sample.
fn folder() -> Folder {
    let folder = Folder::new();
    copy_folder(&fixtures().join("gpt2"), &folder.path("gpt2"));
    folder.write("text", &fs::read(repository().join("samples/alice.txt")).unwrap()[..4000]);
    folder
}

fn read_lines(path: &Path) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A run's metrics, without those that depend on the clock.
fn metrics(folder: &Folder, out: &str) -> Vec<Value> {
    let mut lines = read_lines(&folder.path(out).join("metrics.jsonl"));
    for line in &mut lines {
        line.as_object_mut().unwrap().retain(|key, _| !key.contains("second"));
    }
    lines
}

fn column(lines: &[Value], key: &str) -> Vec<f64> {
    lines.iter().filter_map(|line| line[key].as_f64()).collect()
}

/// Trains `TINY` with more flags into `out`, and gives its metrics.
#[track_caller]
fn train(folder: &Folder, out: &str, flags: &str) -> Vec<Value> {
    folder.run(&format!("{TINY} --out {out} {flags}")).succeeds();
    metrics(folder, out)
}

#[track_caller]
fn assert_close(got: &[Value], wanted: &[Value], key: &str, relative: f64) {
    let (got, wanted) = (column(got, key), column(wanted, key));
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= relative * b.abs();
    let agrees = got.len() == wanted.len() && got.iter().zip(&wanted).all(is_close);
    assert!(agrees && !got.is_empty(), "{key} is\n{got:?}, not\n{wanted:?}");
}

#[track_caller]
fn assert_same_run(folder: &Folder, a: &str, b: &str) {
    assert_eq!(metrics(folder, a), metrics(folder, b));
    for file in ["checkpoint.safetensors", "model.safetensors", "config.json"] {
        let [a, b] = [a, b].map(|out| fs::read(folder.path(out).join(file)).unwrap());
        assert!(a == b, "{file} differs");
    }
}
