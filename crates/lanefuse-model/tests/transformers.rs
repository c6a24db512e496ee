//! Compares with transformers, on every backend that starts.
//!
//! `tests/fixtures/make_models.py`, in the repository's root, recorded its answers.

use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use lanefuse::{DType, Device};
use lanefuse_model::{Generate, Message, Model, Pretrained, Stop, Streamed};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tempfile::tempdir;

const BACKENDS: [&str; 5] = ["cpu:portable", "cpu:avx2", "cpu:avx512", "cuda", "hip"];
/// The logits have a spread of about 1.5.
const TOLERANCE: f32 = 5e-3;
/// Products with blocks round their input to 8 bits.
const BLOCK_TOLERANCE: f32 = 0.2;

#[derive(Deserialize)]
struct Tiny {
    text: String,
    tokens: Vec<u32>,
    logits: Vec<f32>,
    greedy: Vec<u32>,
    greedy_text: String,
    chat: Option<Vec<u32>>,
}

#[derive(Deserialize)]
struct Real {
    text: Option<String>,
    tokens: Vec<u32>,
    greedy: Vec<u32>,
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn recorded<T: DeserializeOwned>(file: &str) -> BTreeMap<String, T> {
    serde_json::from_slice(&fs::read(fixture(file)).unwrap()).unwrap()
}

fn devices() -> Vec<Device> {
    match std::env::var("LANEFUSE_BACKEND").unwrap_or_default().as_str() {
        "" | "auto" => BACKENDS.iter().filter_map(|name| Device::open(name).ok()).collect(),
        only => vec![Device::open(only).unwrap()],
    }
}

/// Each tiny model's folder and GGUF file, of which it has one or both.
fn for_each_source(mut test: impl FnMut(&Path, &Tiny)) {
    for (name, expected) in recorded("expected.json") {
        let mut sources = vec![fixture(&name), fixture(&format!("{name}.gguf"))];
        sources.retain(|source| source.exists());
        assert!(!sources.is_empty(), "{name} is missing");
        sources.iter().for_each(|source| test(source, &expected));
    }
}

fn for_each_model(test: impl Fn(&Model, &Tiny, &str)) {
    for device in devices() {
        for_each_source(|source, expected| {
            for is_fused in [true, false] {
                let pretrained = Pretrained::open(source).unwrap().fusion(is_fused);
                let model = pretrained.activations(DType::F32).load(&device).unwrap();
                let name = source.file_name().unwrap().display();
                test(&model, expected, &format!("{name} on {device}, fused: {is_fused}"));
            }
        });
    }
}

fn load(source: &Path) -> Model {
    let pretrained = Pretrained::open(source).unwrap().activations(DType::F32);
    pretrained.load(&Device::auto().unwrap()).unwrap()
}

/// The tiny Llama, without its tokenizer, and with these stop tokens.
fn bare_llama(stop_tokens: &[u32]) -> (Model, Tiny) {
    let folder = tempdir().unwrap();
    for file in ["config.json", "model.safetensors"] {
        fs::copy(fixture("llama").join(file), folder.path().join(file)).unwrap();
    }
    let settings = format!(r#"{{"eos_token_id": {stop_tokens:?}}}"#);
    fs::write(folder.path().join("generation_config.json"), settings).unwrap();
    (load(folder.path()), recorded("expected.json").remove("llama").unwrap())
}

#[test]
fn prompts_get_the_same_tokens() {
    for_each_source(|source, Tiny { text, tokens, chat, .. }| {
        let pretrained = Pretrained::open(source).unwrap();
        let tokenizer = pretrained.tokenizer().unwrap();
        assert_eq!(&tokenizer.encode(text).unwrap(), tokens, "{source:?}");
        assert_eq!(&tokenizer.encode_chat(&[Message::user(text)]).ok(), chat, "{source:?}");
    });
}

#[test]
fn logits_are_close() {
    for_each_model(|model, expected, case| {
        let tolerance = if case.starts_with("blocks") { BLOCK_TOLERANCE } else { TOLERANCE };
        let logits = model.logits(&expected.tokens).unwrap();
        assert_eq!(logits.len(), expected.logits.len(), "{case}");
        for (token, (ours, theirs)) in logits.iter().zip(&expected.logits).enumerate() {
            assert!((ours - theirs).abs() < tolerance, "{case}: {ours} for {theirs} at {token}");
        }
    });
}

#[test]
fn greedy_tokens_and_their_text_are_equal() {
    for_each_model(|model, expected, case| {
        let (mut streamed, mut tokens) = (String::new(), Vec::new());
        let options = Generate::new().max_tokens(expected.greedy.len());
        let generation = options.stream(model, &expected.tokens, |piece| {
            streamed += piece.text;
            tokens.extend(piece.token);
            ControlFlow::Continue(())
        });
        let generation = generation.unwrap();
        assert_eq!([&generation.tokens, &tokens], [&expected.greedy; 2], "{case}");
        assert_eq!([&generation.text, &streamed], [&expected.greedy_text; 2], "{case}");
        assert!(generation.stop == Stop::MaxTokens && generation.tokens_per_second > 0.0, "{case}");
    });
}

#[test]
fn a_stop_token_is_the_last_token() {
    let greedy = recorded::<Tiny>("expected.json").remove("llama").unwrap().greedy;
    let (model, expected) = bare_llama(&[1, greedy[2]]);
    let generation = Generate::new().run(&model, &expected.tokens).unwrap();
    assert_eq!((&generation.tokens[..], generation.stop), (&greedy[..3], Stop::Token));
}

#[test]
fn generation_ends_with_the_context() {
    let (model, _) = bare_llama(&[]);
    for room in [0, 1, 5] {
        let prompt = vec![7; model.context() - room];
        let generation = Generate::new().max_tokens(usize::MAX).run(&model, &prompt).unwrap();
        assert_eq!((generation.tokens.len(), generation.stop), (room, Stop::Context));
    }
    model.logits(&vec![7; model.context()]).unwrap();
}

#[test]
fn the_caller_can_stop() {
    let model = load(&fixture("llama.gguf"));
    let generation = Generate::new().stream(&model, &[7], |_| ControlFlow::Break(())).unwrap();
    assert!(generation.stop == Stop::Caller && generation.tokens.len() < 20, "{generation:?}");
}

#[test]
fn the_seed_and_the_filters_decide_what_is_drawn() {
    let (model, expected) = bare_llama(&[]);
    let hot = || Generate::new().max_tokens(expected.greedy.len()).temperature(1.5);
    let draw = |options: Generate| options.run(&model, &expected.tokens).unwrap().tokens;
    assert_eq!(draw(hot().seed(1)), draw(hot().seed(1).top_k(usize::MAX)));
    assert_ne!(draw(hot().seed(1)), draw(hot().seed(2)));
    assert_eq!(draw(hot().top_k(1)), expected.greedy);
    assert_eq!(draw(hot().top_p(0.0)), expected.greedy);
}

#[test]
#[ignore = "downloads 3.5 GB of models"]
fn published_models_give_the_same_greedy_tokens() {
    for (name, cases) in recorded::<Vec<Real>>("real.json") {
        let model = load(name.as_ref());
        for Real { text, tokens, greedy } in cases {
            if let Some(text) = text {
                assert_eq!(model.tokenizer().unwrap().encode(&text).unwrap(), tokens, "{name}");
            }
            let generation = Generate::new().max_tokens(greedy.len()).run(&model, &tokens).unwrap();
            assert_eq!(generation.tokens, greedy, "{name}: {:?}", generation.text);
        }
    }
}

#[test]
fn the_caller_may_choose_the_stop_tokens() {
    let Tiny { tokens, greedy, .. } = recorded("expected.json").remove("llama").unwrap();
    let (model, _) = bare_llama(&greedy[..1]);
    let options = Generate::new().max_tokens(greedy.len());
    assert_eq!(options.clone().stop_tokens([]).run(&model, &tokens).unwrap().tokens, greedy);
    let first_other = greedy.iter().position(|&token| token != greedy[0]).unwrap();
    let stopped = options.stop_tokens([greedy[first_other]]).run(&model, &tokens).unwrap();
    assert_eq!((stopped.stop, &stopped.tokens[..]), (Stop::Token, &greedy[..=first_other]));
}

/// A prompt is read in stretches, and steps are queued in rounds. Neither may show.
#[test]
fn decode_steps_agree_with_reading_the_same_tokens_as_a_prompt() {
    let folder = tempdir().unwrap();
    fs::copy(fixture("llama/model.safetensors"), folder.path().join("model.safetensors")).unwrap();
    let mut config: serde_json::Value =
        serde_json::from_slice(&fs::read(fixture("llama/config.json")).unwrap()).unwrap();
    config["max_position_embeddings"] = 1000.into();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let model = load(folder.path());
    let mut tokens: Vec<u32> = (0..509).map(|at| at * 7 % 100).collect();
    for token in Generate::new().max_tokens(7).stop_tokens([]).run(&model, &tokens).unwrap().tokens
    {
        let logits = model.logits(&tokens).unwrap();
        assert!(
            logits.iter().all(|&other| other <= logits[token as usize] + 1e-4),
            "at {}",
            tokens.len()
        );
        tokens.push(token);
    }
}

#[test]
fn logits_that_are_not_finite_are_an_error() {
    let folder = tempdir().unwrap();
    fs::copy(fixture("llama/config.json"), folder.path().join("config.json")).unwrap();
    let mut bytes = fs::read(fixture("llama/model.safetensors")).unwrap();
    let data = 8 + u64::from_le_bytes(*bytes.first_chunk().unwrap()) as usize;
    bytes[data..].fill(0xff);
    fs::write(folder.path().join("model.safetensors"), bytes).unwrap();
    let model = load(folder.path());
    let error = Generate::new().run(&model, &[1, 2]).unwrap_err();
    assert_eq!(model.logits(&[1, 2]), Err(error.clone()));
    assert!(error.to_string().contains("after position 1 are not finite"), "{error}");
}

#[test]
fn each_token_comes_with_the_odds_that_its_logits_give() {
    let (model, Tiny { mut tokens, .. }) = bare_llama(&[]);
    let (options, mut seen) = (Generate::new().max_tokens(7).temperature(2.0), Vec::new());
    let on_new = |new: Streamed<'_>| {
        seen.push((new.token.unwrap(), new.logprob.unwrap(), new.candidates.to_vec()));
        ControlFlow::Continue(())
    };
    let generation = options.clone().candidates(3).stream(&model, &tokens, on_new).unwrap();
    assert_eq!(generation.tokens, options.run(&model, &tokens).unwrap().tokens);
    assert_eq!(seen.len(), 7);
    for (token, logprob, candidates) in seen {
        let logits = model.logits(&tokens).unwrap();
        let total = logits.iter().map(|it| it.exp()).sum::<f32>().ln();
        let is_near =
            |token: u32, logprob: f32| (logits[token as usize] - total - logprob).abs() < TOLERANCE;
        let mut best = logits.clone();
        best.sort_by(|a, b| b.total_cmp(a));
        assert!(is_near(token, logprob) && candidates.len() == 3);
        for (it, logit) in candidates.iter().zip(best) {
            assert!(is_near(it.token, it.logprob) && is_near(it.token, logit - total), "{it:?}");
        }
        tokens.push(token);
    }
}
