//! Every variant of every op against outside oracles. `make_fixtures.py` describes the files.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Mutex;
use std::{env, fs, thread};

use safetensors::SafeTensors;
use serde_json::Value;

use crate::support::{Folder, Tensor, finish, repository, tensors};

const VARIANT_REJECTED: i32 = 3;
const MOST_AT_ONCE: usize = 4;

#[test]
fn every_variant_agrees_with_the_oracles() {
    let selected = env::var("LANEFUSE_BACKEND").unwrap_or("auto".into());
    let mut trials = Vec::new();
    for backend in BTreeSet::from([&*selected, "cpu"]) {
        let ops = finish(Folder::new().command("ops --json").env("LANEFUSE_BACKEND", backend));
        for op in ops.json().as_array().unwrap() {
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            let variants = op["variants"].as_array().unwrap().iter().map(text);
            trials.extend(variants.map(|variant| (backend, text(&op["name"]), variant)));
        }
    }
    // On a GPU, compiling takes most of the time.
    let trials = Mutex::new(trials.into_iter());
    let next = || trials.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(MOST_AT_ONCE) {
            scope.spawn(|| {
                while let Some((backend, op, variant)) = next() {
                    try_all_fixtures(backend, &op, &variant);
                }
            });
        }
    });
}

fn try_all_fixtures(backend: &str, op: &str, variant: &str) {
    let folder = fs::read_dir(repository().join("tests/fixtures").join(op));
    let folder = folder.unwrap_or_else(|_| panic!("make_fixtures.py lacks {op}"));
    let fixtures: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    let accepted = fixtures.iter().filter(|path| agrees(path, backend, variant)).count();
    let needed = match (op, variant) {
        (_, "baseline") => fixtures.len().max(1),
        // No file can hold packed weights. It shares its decoding with those that read raw ones.
        ("gemv", "resident") => 0,
        _ => 1,
    };
    assert!(accepted >= needed, "{op} {variant} ran {accepted} of its fixtures");
}

/// Panics at a wrong answer, and gives `false` if the variant does not accept the problem.
fn agrees(fixture: &Path, backend: &str, variant: &str) -> bool {
    let bytes = fs::read(fixture).unwrap();
    let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
    let case: Value = header.metadata().as_ref().unwrap()["case"].parse().unwrap();

    let folder = Folder::new();
    let op = case["op"].as_str().unwrap();
    let mut command = folder.command(&format!("run {op} -o out --variant {variant}"));
    command.arg(case["input"].as_str().map_or(fixture.into(), |path| repository().join(path)));
    for (option, value) in case["options"].as_object().unwrap() {
        command.arg(format!("--{option}={}", value.as_str().unwrap_or(&value.to_string())));
    }
    let finished = finish(command.env("LANEFUSE_BACKEND", backend));
    if finished.code == Some(VARIANT_REJECTED) {
        return false;
    }
    finished.succeeds();

    let mut outputs = folder.read("out");
    for (name, expected) in tensors(&bytes) {
        let Some(name) = name.strip_prefix("expected.") else { continue };
        let context = format!("`{name}` of {} by {variant} on {backend}", fixture.display());
        let output = outputs.remove(name).expect(&context);
        assert_close(&output, &expected, &case["tolerances"][name], &context);
    }
    assert!(outputs.is_empty(), "{} lacks {:?}", fixture.display(), outputs.keys());
    true
}

fn assert_close(output: &Tensor, expected: &Tensor, tolerance: &Value, context: &str) {
    assert_eq!((output.dtype, &output.shape), (expected.dtype, &expected.shape), "{context}");
    let [relative, absolute] =
        ["relative", "absolute"].map(|it| tolerance[it].as_f64().unwrap_or(0.0));
    for (at, (&got, &wanted)) in output.values.iter().zip(&expected.values).enumerate() {
        let is_close = if wanted.is_finite() {
            (got - wanted).abs() <= absolute + relative * wanted.abs()
        } else {
            got == wanted || (got.is_nan() && wanted.is_nan())
        };
        assert!(is_close, "{context}: element {at} is {got}, not {wanted}");
    }
}
