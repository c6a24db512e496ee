//! What a run computes and writes.

use std::collections::BTreeSet;
use std::env;

use super::*;

/// `tests/fixtures/make_training.py` made PyTorch's metrics with the same flags.
const AS_PYTORCH: &str = "--no-shuffle --steps 12 --warmup 3 --lr 0.003 --accumulate 2 --clip 2 \
                          --weight-decay 0.5 --validation 100 --validate-every 5";

fn pytorch() -> Vec<Value> {
    read_lines(&fixtures().join("training/pytorch.jsonl"))
}

/// A GPU replays graphs, which the CPU does not.
fn on_the_selected_device_and_the_cpu(precision: &str) -> impl Iterator<Item = Vec<Value>> {
    let selected = env::var("LANEFUSE_BACKEND").unwrap_or("auto".into());
    BTreeSet::from([selected, "cpu".into()]).into_iter().map(move |backend| {
        let (folder, flags) = (folder(), format!("{AS_PYTORCH} --precision {precision}"));
        let mut command = folder.command(&format!("{TINY} --out run {flags}"));
        finish(command.env("LANEFUSE_BACKEND", backend)).succeeds();
        metrics(&folder, "run")
    })
}

#[test]
fn f32_follows_pytorchs_fixtures() {
    for ours in on_the_selected_device_and_the_cpu("f32") {
        assert_eq!(column(&ours, "step"), (0..12).map(f64::from).collect::<Vec<_>>());
        for key in ["loss", "grad_norm", "val_loss"] {
            assert_close(&ours, &pytorch(), key, 2e-5);
        }
    }
}

#[test]
fn bf16_follows_pytorchs_fixtures_in_f32() {
    for ours in on_the_selected_device_and_the_cpu("bf16") {
        assert_close(&ours, &pytorch(), "loss", 5e-3);
        assert_close(&ours, &pytorch(), "grad_norm", 5e-2);
    }
}

#[test]
fn f16_skips_steps_until_its_loss_scale_fits() {
    let folder = folder();
    let flags = "train --init gpt2 --data text --batch 1 --seq 2 --steps 12 --lr 0";
    let said = folder.run(&format!("{flags} --precision f16 --out f16")).succeeds().stderr;
    assert!(said.contains("is skipped") && said.contains("scale of 65536"), "{said}");
    folder.run(&format!("{flags} --out f32")).succeeds();

    let (narrow, wide) = (metrics(&folder, "f16"), metrics(&folder, "f32"));
    for (line, next) in narrow.iter().zip(&narrow[1..]) {
        assert_eq!(line["skipped"], line["grad_norm"].is_null());
        let factor = if line["skipped"] == true { 0.5 } else { 1.0 };
        assert_eq!(next["loss_scale"], factor * line["loss_scale"].as_f64().unwrap());
    }
    let taken = narrow.into_iter().zip(wide).filter(|(line, _)| line["skipped"] == false);
    let (narrow, wide): (Vec<_>, Vec<_>) = taken.unzip();
    assert_close(&narrow, &wide, "grad_norm", 2e-2);
}

#[test]
fn accumulating_gives_the_steps_of_one_large_batch() {
    let folder = folder();
    let flags = "train --init gpt2 --data text --seq 16 --steps 5 --lr 0.003";
    folder.run(&format!("{flags} --batch 6 --out whole")).succeeds();
    folder.run(&format!("{flags} --batch 2 --accumulate 3 --out parts")).succeeds();
    for key in ["loss", "grad_norm", "tokens"] {
        assert_close(&metrics(&folder, "parts"), &metrics(&folder, "whole"), key, 1e-5);
    }
}

#[test]
fn an_untrained_model_is_exported_as_it_came() {
    let folder = folder();
    train(&folder, "run", "--steps 2 --lr 0 --precision bf16");
    assert!(folder.read("run/model.safetensors") == folder.read("gpt2/model.safetensors"));
    let generate = |model| folder.run(&format!("generate Alice --max-tokens 8 --model {model}"));
    assert_eq!(generate("run").succeeds().stdout, generate("gpt2").succeeds().stdout);
}

#[test]
fn a_new_model_learns_a_text_by_heart() {
    let folder = Folder::new();
    folder.write("text", "one two three four five six ".repeat(20));
    let flags = "--data text --out run --steps 30 --batch 2 --seq 7 --schedule constant --lr 0.005";
    let sample = folder.run(&format!("train {flags} --sample one")).succeeds().stdout;
    assert!(sample.starts_with("one"), "{sample}");
    let first = column(&metrics(&folder, "run"), "loss")[0];
    assert!((first - 50257f64.ln()).abs() < 0.3, "{first}");

    let mut generate = folder.command("generate --model run --max-tokens 4");
    let said = finish(generate.arg(" two three")).succeeds().stdout;
    assert_eq!(said, " four five six one\n");
}
