//! Every variant of every op against outside oracles. `make_fixtures.py` describes the files.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use safetensors::SafeTensors;
use serde_json::Value;

use crate::support::{Folder, Tensor, finish, repository, tensors};

const VARIANT_REJECTED: i32 = 3;

#[test]
fn every_variant_agrees_with_the_oracles() {
    let selected = env::var("LANEFUSE_BACKEND").unwrap_or("auto".into());
    for backend in BTreeSet::from([&*selected, "cpu"]) {
        let ops = finish(Folder::new().command("ops --json").env("LANEFUSE_BACKEND", backend));
        for op in ops.json().as_array().unwrap() {
            let name = op["name"].as_str().unwrap();
            let folder = fs::read_dir(repository().join("tests/fixtures").join(name));
            let folder = folder.unwrap_or_else(|_| panic!("make_fixtures.py lacks {name}"));
            let fixtures: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
            for variant in op["variants"].as_array().unwrap() {
                let variant = variant.as_str().unwrap();
                let accepted =
                    fixtures.iter().filter(|path| agrees(path, backend, variant)).count();
                let needed = if variant == "baseline" { fixtures.len().max(1) } else { 1 };
                assert!(accepted >= needed, "{name} {variant} ran {accepted} of its fixtures");
            }
        }
    }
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
