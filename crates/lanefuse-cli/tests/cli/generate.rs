//! `lanefuse generate`, on lanefuse-model's tiny models.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::{Folder, finish, repository};

pub fn fixture(name: &str) -> PathBuf {
    repository().join("crates/lanefuse-model/tests/fixtures").join(name)
}

/// What transformers answers with the tiny Llama.
pub fn expected() -> Value {
    let mut all: Value =
        serde_json::from_slice(&fs::read(fixture("expected.json")).unwrap()).unwrap();
    all["llama"].take()
}

/// It sees no cache but the folder's own, and no network.
fn command(folder: &Folder, arguments: &str) -> Command {
    let mut command = folder.command(&format!("generate {arguments}"));
    command.env("HF_HOME", folder.path("hf")).env("HF_HUB_OFFLINE", "1");
    command.env_remove("HF_HUB_CACHE").env_remove("HF_TOKEN");
    command
}

fn tiny(folder: &Folder, model: &str, arguments: &str) -> Command {
    let mut command = command(folder, arguments);
    command.arg("--model").arg(fixture(model)).arg(expected()["text"].as_str().unwrap());
    command
}

fn copy_llama(to: PathBuf) {
    fs::create_dir_all(&to).unwrap();
    for entry in fs::read_dir(fixture("llama")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

#[test]
fn text_and_json_hold_only_what_is_new() {
    let (folder, expected) = (Folder::new(), expected());
    for (model, flags) in [("llama", ""), ("llama.gguf", "--no-fusion")] {
        let run =
            |more| finish(&mut tiny(&folder, model, &format!("--max-tokens 16 {flags} {more}")));
        let text = run("").succeeds();
        assert_eq!(text.stdout.strip_suffix('\n'), expected["greedy_text"].as_str());
        assert!(text.stderr.contains("tokens/s"), "{text:?}");

        let json = run("--json").json();
        assert_eq!(
            [&json["tokens"], &json["text"]],
            [&expected["greedy"], &expected["greedy_text"]]
        );
        assert_eq!(json["prompt_tokens"], expected["tokens"]);
        assert!(json["tokens_per_second"].as_f64().unwrap() > 0.0);
        assert_eq!(run("--json --chat").json()["prompt_tokens"], expected["chat"]);
    }
}

#[test]
fn equal_seeds_give_equal_text() {
    let folder = Folder::new();
    let text = |seed| {
        let options = format!("--temperature 1.2 --top-k 50 --top-p 0.95 --seed {seed}");
        finish(&mut tiny(&folder, "gpt2", &options)).succeeds().stdout
    };
    assert_eq!(text(1), text(1));
    assert_ne!(text(1), text(2));
}

#[test]
fn a_stop_token_has_no_text() {
    let (folder, first) = (Folder::new(), expected()["greedy"][0].clone());
    copy_llama(folder.path("model"));
    folder.write("model/generation_config.json", format!(r#"{{"eos_token_id": {first}}}"#));
    let json =
        finish(command(&folder, "--model model --json").arg(expected()["text"].as_str().unwrap()))
            .json();
    assert_eq!(json["tokens"], Value::Array(vec![first]));
    assert_eq!([&json["text"], &json["stop"]], ["", "stop-token"]);
}

#[test]
fn the_end_of_the_context_gets_a_note() {
    let folder = Folder::new();
    let mut command = command(&folder, "--json --model");
    let finished = finish(command.arg(fixture("gpt2")).arg("€".repeat(32)));
    assert!(finished.stderr.contains("context of 96 tokens"), "{finished:?}");
    assert_eq!(finished.json()["stop"], "context");
}

#[test]
fn a_closed_pipe_stops_it_quietly() {
    let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
    drop(reader);
    let finished = finish(tiny(&folder, "llama", "").stdout(writer)).succeeds();
    assert!(!finished.stderr.contains("pipe"), "{finished:?}");
}

#[test]
fn bad_requests_are_refused_with_the_cause() {
    let folder = Folder::new();
    copy_llama(folder.path("model"));
    let run = |arguments: &str| finish(&mut command(&folder, arguments));
    run(&format!("--model model {}", "€".repeat(40))).fails(1, &["context of 96", "got 121"]);
    run("--model model --temperature -1 Hi").fails(1, &["temperature", "-1"]);
    run("--model model --top-p 2 Hi").fails(1, &["top_p"]);
    run("--model model --max-tokens many Hi").fails(2, &["--max-tokens"]);
    run("--model model").fails(2, &["PROMPT"]);
    run("--model model/modle Hi").fails(1, &["model/modle", "no such file or folder"]);
    run("--model model/model.safetensors Hi").fails(1, &["nor a model's folder"]);
    run("Hi").fails(1, &["SmolLM2-135M-Instruct", "HF_HUB_OFFLINE"]);
    finish(&mut tiny(&folder, "gpt2", "--chat")).fails(1, &["no chat template"]);
    finish(command(&folder, "--model").arg(fixture("gpt2")).arg("")).fails(1, &["empty prompt"]);
}

#[test]
fn the_hub_is_asked_only_for_what_is_not_cached() {
    let folder = Folder::new();
    copy_llama(folder.path("hf/hub/models--tiny--llama/snapshots/abc"));
    fs::create_dir(folder.path("hf/hub/models--tiny--llama/refs")).unwrap();
    folder.write("hf/hub/models--tiny--llama/refs/main", "abc");

    // It never answers.
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    let online = || {
        let mut command = command(&folder, "--model tiny/llama --max-tokens 1 Hi");
        command.env("HF_HUB_OFFLINE", "0").env("HF_ENDPOINT", &endpoint).env("NO_PROXY", "*");
        command.env("HF_HUB_DOWNLOAD_TIMEOUT", "1");
        command
    };
    finish(online().env("HF_HUB_CACHE", folder.path("empty"))).fails(1, &[&endpoint, "timeout"]);
    finish(&mut online()).succeeds();
}
