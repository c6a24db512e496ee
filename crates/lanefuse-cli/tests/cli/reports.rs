//! `devices`, `ops`, `check` and `bench`.

use serde_json::{Value, json};

use crate::support::{Folder, finish};

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    rows(list).find(|row| row["name"] == name).expect(name)
}

/// On the CPU level that every machine has.
fn portable_json(arguments: &str) -> Value {
    finish(Folder::new().command(arguments).arg("--json").env("LANEFUSE_BACKEND", "CPU:Portable"))
        .json()
}

#[test]
fn devices_marks_the_selected_backend_and_explains_the_missing() {
    let devices = portable_json("devices");
    let selected = rows(&devices).filter(|device| device["selected"] == true);
    assert_eq!(selected.map(|device| &device["backend"]).collect::<Vec<_>>(), ["cpu:portable"]);
    for device in rows(&devices) {
        assert_eq!(device["available"] == true, device["error"].is_null(), "{device}");
    }
    let table = Folder::new().run("devices").succeeds().stdout;
    for word in ["cuda", "hip", "cpu:portable", "selected"] {
        assert!(table.contains(word), "{table}");
    }
}

#[test]
fn ops_lists_hyphenated_names_and_only_runnable_variants() {
    let ops = portable_json("ops");
    let op = named(&ops, "softmax-topk");
    let lists = |name: &str| rows(&op["variants"]).any(|variant| variant == name);
    assert!(lists("baseline") && !lists("avx2"), "{op}");
    assert!(rows(&named(&ops, "add")["variants"]).all(|variant| variant != "vectors"));
    assert_eq!(named(&op["tensors"], "logits")["types"], json!(["f32", "f16", "bf16"]));
    assert_eq!(named(&op["options"], "k")["required"], true);
    assert_eq!(named(&op["options"], "temperature")["default"], 1.0);
    assert_eq!(named(&op["options"], "index-type")["default"], "i32");

    let table = Folder::new().run("ops add").succeeds().stdout;
    assert!(table.contains("--alpha") && !table.contains("softmax"), "{table}");
}

#[test]
fn check_covers_every_variant() {
    let report = portable_json("check --quick");
    assert_eq!(report["device"]["backend"], "cpu:portable");
    assert_eq!(report["failed"], 0);
    assert_eq!(report["passed"], rows(&report["results"]).count());
    for op in rows(&portable_json("ops")) {
        for variant in rows(&op["variants"]) {
            let is_its = |row: &Value| row["op"] == op["name"] && row["variant"] == *variant;
            assert!(rows(&report["results"]).any(is_its), "{} {variant}", op["name"]);
        }
    }
}

#[test]
fn check_keeps_progress_out_of_its_table() {
    let run = Folder::new().run("check add --filter specials --variant baseline").succeeds();
    assert_eq!(run.stdout, "op   variant   cases  result\nadd  baseline      3  ok\n");
    assert!(run.stderr.contains("[0/3] add"), "{run:?}");
}

#[test]
fn check_catches_planted_bugs() {
    let report = portable_json("check --plant-bugs");
    let caught: Vec<_> = rows(&report["results"]).map(|bug| bug["caught"].is_string()).collect();
    assert_eq!(caught, [true; 5], "{report:#}");
}

#[test]
fn bench_times_the_chosen_variant_and_the_baseline() {
    let report = Folder::new().run("bench softmax-topk --json --filter 1x151936").json();
    let [result] = &report["results"].as_array().unwrap()[..] else { panic!("{report}") };
    let timed: Vec<_> = rows(&result["variants"]).map(|it| &it["variant"]).collect();
    assert_eq!(timed, [&result["chosen"], &json!("baseline")]);
    assert!(rows(&result["variants"]).all(|it| it["time_us"].as_f64() > Some(0.0)), "{result}");
    assert_eq!(result["bytes"], 151_936 * 4 + 50 * 8);
}
