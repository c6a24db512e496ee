//! `lanefuse serve`, on lanefuse-model's tiny models. The tests with OpenAI's client and with a
//! browser are in lanefuse-serve.

mod client;

use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::client::Server;
use crate::generate::{expected, fixture};
use crate::support::{Folder, finish, repository};

const COMPLETIONS: &str = "/v1/completions";
const CHAT: &str = "/v1/chat/completions";

fn serving(model: &str, flags: &str) -> Server {
    let folder = Folder::new();
    Server::start(
        folder.command(&format!("serve {flags} --model")).arg(fixture(model)).current_dir("/"),
    )
}

#[test]
fn a_completion_is_that_of_transformers() {
    let (server, expected) = (serving("llama", ""), expected());
    let count = expected["greedy"].as_array().unwrap().len();
    for prompt in [&expected["text"], &expected["tokens"], &json!([expected["text"]])] {
        let request =
            json!({ "prompt": prompt, "temperature": 0, "max_tokens": count, "n": 1, "tools": [] });
        let answer = server.post(COMPLETIONS, request).answer().json();
        assert_eq!(answer["choices"][0]["text"], expected["greedy_text"]);
        assert_eq!(answer["usage"]["completion_tokens"], count);
    }
    let empty = server.post(COMPLETIONS, r#"{"prompt": "a", "max_tokens": 0}"#).answer().json();
    assert_eq!(empty["choices"][0]["finish_reason"], "length");
}

#[test]
fn bad_requests_get_errors_in_openais_form() {
    let server = serving("llama", "");
    let chat =
        |message: Value| json!({ "messages": [{ "role": "user", "content": "a" }, message] });
    let with = |name: &str, value: Value| json!({ "prompt": "a", name: value });
    for (path, request, words) in [
        (COMPLETIONS, json!([]), "not a JSON object"),
        (COMPLETIONS, json!({}), "`prompt`"),
        (COMPLETIONS, with("prompt", json!(["a", "b"])), "`prompt`: expected one text"),
        (COMPLETIONS, with("prompt", json!([])), "`prompt`"),
        (COMPLETIONS, with("prompt", json!([384])), "`prompt`: expected token ids below"),
        (COMPLETIONS, with("prompt", json!(vec![5; 96])), "context of 96"),
        (COMPLETIONS, with("temperature", json!(-1)), "`temperature`"),
        (COMPLETIONS, with("temperature", json!(1e300)), "`temperature`"),
        (COMPLETIONS, with("top_p", json!("all")), "`top_p`"),
        (COMPLETIONS, with("max_tokens", json!(-1)), "`max_tokens`"),
        (COMPLETIONS, with("logprobs", json!(21)), "`logprobs`"),
        (COMPLETIONS, with("stop", json!("a".repeat(257))), "`stop`"),
        (COMPLETIONS, with("n", json!(2)), "`n`: this setting is not supported"),
        (COMPLETIONS, with("presence_penalty", json!(0.5)), "`presence_penalty`"),
        (COMPLETIONS, with("temprature", json!(0)), "`temprature`"),
        (CHAT, json!({ "messages": [] }), "`messages`"),
        (CHAT, chat(json!({ "role": "tool", "content": "a" })), "`messages[1].role`"),
        (CHAT, chat(json!({ "role": "user", "content": [{ "type": "image_url" }] })), "content`"),
        (CHAT, chat(json!({ "role": "system", "content": "a" })), "must come first"),
        (CHAT, chat(json!({ "role": "user", "content": "a b ".repeat(99) })), "context of 96"),
    ] {
        server.post(path, request).answer().fails(400, words);
    }
    server.post(CHAT, r#"{"messages": ["#).answer().fails(400, "line 1");
    server.post(CHAT, "[".repeat(100_000)).answer().fails(400, "recursion");
    server.post(CHAT, " ".repeat(8 << 20)).answer().fails(413, "1048576 bytes");
    server.get(CHAT, &[]).fails(405, "method");
    server.get("/../Cargo.toml", &[]).fails(404, "route");
    let request = json!({ "messages": [{ "role": "user", "content": "a" }] });
    serving("gpt2", "").post(CHAT, request).answer().fails(400, "no chat template");
}

#[test]
fn foreign_origins_and_hosts_are_refused() {
    let server =
        Server::start(&mut Folder::new().command("serve --run /none --allow-host lab.test"));
    let own = format!("Origin: http://127.0.0.1:{}", server.port);
    for headers in [
        &[&*own][..],
        &["Host: LocalHost:9"],
        &["Host: [::1]"],
        &["Host: lab.test", "Origin: https://lab.test"],
    ] {
        server.get("/v1/models", headers).json();
    }
    for header in [
        "Origin: http://other.test",
        "Origin: null",
        "Origin: http://127.0.0.1:1",
        "Sec-Fetch-Site: cross-site",
    ] {
        server.get("/v1/models", &[header]).fails(403, "other origins");
    }
    for host in ["other.test", "localhost.other.test", "other.test@localhost", "192.0.2.1", ""] {
        server.get("/", &[&format!("Host: {host}")]).fails(403, "--allow-host");
    }
    server.post(CHAT, "{}").answer().fails(404, "without --model");
}

#[test]
fn a_key_guards_all_but_the_pages_files() {
    let folder = Folder::new();
    let mut exposed = folder.command("serve --run none --host 0.0.0.0");
    finish(exposed.env("LANEFUSE_API_KEY", " ")).fails(1, &["LANEFUSE_API_KEY"]);
    let server = Server::start(&mut folder.command("serve --run none --api-key secret"));
    for path in ["/v1/models", "/page/about", "/page/boards", "/page/curves"] {
        for header in [
            "Accept: */*",
            "Authorization: Bearer secre",
            "Authorization: Bearer secreT",
            "Authorization: Basic secret",
        ] {
            server.get(path, &[header]).fails(401, "API key");
        }
        server.get(path, &["Authorization: Bearer secret"]).json();
    }
    assert_eq!(server.get("/", &[]).status, 200);
    folder.run(&format!("serve --port {}", server.port)).fails(1, &["cannot listen", "--port"]);
}

#[test]
fn the_queue_is_bounded_and_a_client_that_leaves_frees_the_model() {
    // With this context and no stop token, a request goes on for hours.
    let folder = Folder::new();
    for name in ["model.safetensors", "tokenizer.json"] {
        fs::copy(fixture("llama").join(name), folder.path(name)).unwrap();
    }
    let mut config: Value =
        fs::read_to_string(fixture("llama/config.json")).unwrap().parse().unwrap();
    (config["max_position_embeddings"], config["eos_token_id"]) = (json!(1 << 19), Value::Null);
    folder.write("config.json", config.to_string());
    let server = Server::start(&mut folder.command("serve --model . --queue 1"));
    let endless = |stream| {
        server.post(COMPLETIONS, json!({ "prompt": "a", "max_tokens": 1 << 19, "stream": stream }))
    };
    let short = || server.post(COMPLETIONS, json!({ "prompt": "a", "max_tokens": 1 }));
    let (moment, long) = (Duration::from_millis(300), Duration::from_secs(30));
    // The server notices a client's leaving a little later.
    let waiting = || {
        let deadline = Instant::now() + long;
        std::iter::repeat_with(short)
            .take_while(|_| Instant::now() < deadline)
            .find(|it| !it.begins_within(moment))
            .unwrap()
    };

    for is_streamed in [true, false] {
        let running = endless(is_streamed);
        assert_eq!(running.begins_within(if is_streamed { long } else { moment }), is_streamed);
        drop(waiting());
        let next = waiting();
        short().answer().fails(429, "queue is full");
        server.get("/v1/models", &[]).json();
        drop(running);
        next.answer().json();
    }
}

#[test]
fn timings_are_read_as_shells_save_them() {
    let folder = Folder::new();
    let sample =
        fs::read_to_string(repository().join("crates/lanefuse-cli/src/results-sample-v1.json"))
            .unwrap();
    let utf16 = format!("\u{feff}{}", sample.replace('\n', "\r\n"));
    folder.write("plain.json", &sample);
    folder.write("wide.json", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let boards = |name| {
        Server::start(&mut folder.command(&format!("serve --bench {name}")))
            .get("/page/boards", &[])
            .json()
    };
    let plain = boards("plain.json");
    assert!(plain[0]["is_own"] == true && !plain[0]["ops"].as_object().unwrap().is_empty());
    assert_eq!(boards("wide.json"), plain);

    folder.write("other.json", "{}");
    folder.run("serve --bench other.json").fails(1, &["other.json", "bench --json"]);
    folder.run("serve --bench none.json").fails(1, &["cannot read none.json"]);
    folder.run("serve --run other.json").fails(1, &["--run", "other.json"]);
}
