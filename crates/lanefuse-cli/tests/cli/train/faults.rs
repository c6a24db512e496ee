//! Input that a run cannot use.

use super::*;

#[test]
fn a_gradient_that_is_not_finite_skips_the_step() {
    let folder = folder();
    let mut weights = fs::read(folder.path("gpt2/model.safetensors")).unwrap();
    let last = weights.len() - 4;
    weights[last..].copy_from_slice(&f32::INFINITY.to_le_bytes());
    folder.write("gpt2/model.safetensors", weights);

    let said = folder.run(&format!("{TINY} --out run --steps 2")).succeeds().stderr;
    assert!(said.contains("step 1 is skipped") && said.contains("2 of 2 steps"), "{said}");
    for line in metrics(&folder, "run") {
        assert!(line["skipped"] == true && line["grad_norm"].is_null(), "{line}");
    }
    assert!(folder.read("run/model.safetensors") == folder.read("gpt2/model.safetensors"));
}

#[test]
fn a_folder_that_holds_a_run_or_a_model_is_left_alone() {
    let folder = folder();
    train(&folder, "run", "--steps 2");
    copy_folder(&folder.path("run"), &folder.path("copy"));
    for (flags, cause) in [
        ("--out run", "run holds another run; add --resume"),
        ("--out gpt2", "gpt2 holds a model.safetensors"),
        ("--out gpt2 --resume", "gpt2 holds a model.safetensors"),
        ("--out text", "is not a folder"),
    ] {
        folder.run(&format!("{TINY} --steps 3 {flags}")).fails(1, &[cause]);
    }
    assert_same_run(&folder, "run", "copy");

    fs::remove_file(folder.path("run/checkpoint.safetensors")).unwrap();
    folder.run("train --out run --resume").fails(1, &["has a model but no checkpoint"]);
}

#[test]
fn what_cannot_be_trained_is_refused_with_its_cure() {
    let folder = folder();
    for name in ["llama", "gpt2-exact"] {
        copy_folder(&fixtures().join(name), &folder.path(name));
    }
    for (flags, causes) in [
        ("--init gpt2 --data text --batch 99", &["too little data", "lower --batch"][..]),
        ("--init gpt2 --data text --validation 0.99", &["lower --validation"]),
        ("--init gpt2 --data text --seq 97", &["context is 96"]),
        ("--init gpt2 --data text --tokenizer gpt2", &["50257 ids", "only 384"]),
        ("--init gpt2 --data missing", &["missing"]),
        ("--init llama --data text", &["only the GPT-2 architecture"]),
        ("--init gpt2-exact --data text", &["untied output layer"]),
        ("--init text --data text", &["text is a file"]),
        ("--data text --steps 0", &["--steps is 0"]),
        ("--data text --batch 0", &["--batch is 0"]),
        ("--data text --batch 99999999999 --seq 99999999999", &["lower --batch"]),
        ("--data text --lr nan", &["--lr is NaN"]),
        ("--data text --clip -1", &["--clip is -1"]),
        ("--resume", &["no run to resume"]),
    ] {
        folder.run(&format!("train --out run {flags}")).fails(1, causes);
        assert!(!folder.path("run").exists(), "{flags}");
    }
    folder.run("train --out run --data text --precision f64").fails(2, &["bf16"]);
    folder.run("train --out run --data text --init gpt2 --preset tiny").fails(2, &["--preset"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_batch_that_is_too_large_names_one_that_fits() {
    let folder = Folder::new();
    let mut tokens = [20240520u32, 1, 17 << 20].map(u32::to_le_bytes).concat();
    tokens.resize(1024 + (34 << 20), 0);
    folder.write("tokens", tokens);
    let flags = "--preset 124m --batch 131072 --seq 128";
    let causes = ["GiB of memory", "--accumulate", "takes the same steps"];
    folder.run(&format!("train --data tokens --out run {flags}")).fails(1, &causes);
}
