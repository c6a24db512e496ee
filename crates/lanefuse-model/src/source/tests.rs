use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::hub_name;
use crate::checkpoint::{Part, Role};
use crate::config::{Config, Positions};
use crate::files::layout::*;
use crate::testing::{Folder, assert_refused, fixture, open, seeded};
use crate::{Generate, Message, Pretrained};

fn config_with(model: &str, changes: Value) -> crate::Result<Config> {
    Ok(Folder::of(model).setting(CONFIG, changes).open()?.opened.config)
}

fn replaced(content: Vec<u8>, old: &str, new: &str) -> Vec<u8> {
    let at = content.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    [&content[..at], new.as_bytes(), &content[at + old.len()..]].concat()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_truncation_of_the_weights_is_named(cut: Index, span in select(&[1000, 80_000])) {
        let folder = Folder::of("llama").edited(WEIGHTS, |it| it[..1 + cut.index(span)].into());
        assert_refused(folder.open(), "truncated");
    }

    #[test]
    fn a_damaged_folder_is_refused_or_consistent(
        model in select(&["gpt2", "llama", "granitemoe"]),
        file in select(&[CONFIG, WEIGHTS, TOKENIZER]),
        damage in vec((any::<Index>(), prop_oneof![any::<u8>(), b'0'..=b'9']), 1..3),
    ) {
        let folder = Folder::of(model).edited(file, |mut content| {
            let header = content.len().min(2500);
            damage.iter().for_each(|(index, byte)| content[index.index(header)] = *byte);
            content
        });
        let Ok(pretrained) = folder.open() else { return Ok(()) };
        let weight = pretrained.opened.checkpoint.matrix(Role::Layer(1, Part::Up)).unwrap();
        weight.append_to(&mut Vec::new()).unwrap();
        let _ = pretrained.tokenizer().and_then(|tokenizer| tokenizer.encode("Hello"));
    }
}

#[test]
fn unsupported_settings_are_refused_by_name() {
    let rope = |kind| json!({"rope_type": kind, "factor": 2.0});
    for (model, changes, cause) in [
        ("llama", json!({"model_type": "bert"}), "architecture \"bert\""),
        ("llama", json!({"rope_scaling": {}, "rope_parameters": rope("yarn")}), "yarn"),
        ("gpt2", json!({"num_hidden_layers": 3}), "h.2"),
        ("llama", json!({"hidden_size": null}), "lacks `hidden_size`"),
        ("llama", json!({"hidden_size": "32"}), "`hidden_size` is \"32\""),
        ("llama", json!({"num_attention_heads": 0}), "`num_attention_heads` is 0"),
        ("llama", json!({"num_key_value_heads": 3}), "no multiple"),
        ("llama", json!({"head_dim": 1 << 29}), "over the limit"),
        ("llama", json!({"head_dim": 7}), "even head size"),
        ("llama", json!({"rms_norm_eps": -1}), "`rms_norm_eps` is -1"),
        ("llama", json!({"hidden_act": "relu"}), "`hidden_act` is \"relu\""),
        ("llama", json!({"quantization_config": {"bits": 4}}), "`quantization_config`"),
        ("llama", json!({"auto_map": {}}), "`auto_map`"),
        ("llama", json!({"sliding_window": 8}), "`sliding_window` is 8"),
        ("llama", json!({"rope_scaling": rope("yarn")}), "`rope_scaling.rope_type` is \"yarn\""),
        ("llama", json!({"rope_scaling": {"type": "dynamic"}}), "`rope_scaling.type`"),
        ("llama", json!({"rope_parameters": rope("longrope")}), "\"longrope\""),
        ("llama", json!({"rope_parameters": rope("default")}), "`rope_parameters.factor`"),
        ("llama", json!({"rope_parameters": rope("llama3")}), "low_freq_factor"),
        ("llama", json!({"partial_rotary_factor": 0.5}), "`partial_rotary_factor`"),
        ("llama", json!({"rope_interleaved": true}), "`rope_interleaved`"),
        ("llama", json!({"logits_scaling": 2}), "`logits_scaling`"),
        ("llama", json!({"eos_token_id": "end"}), "`eos_token_id`"),
        ("qwen2", json!({"use_sliding_window": true}), "`use_sliding_window`"),
        ("qwen2", json!({"layer_types": ["sliding_attention"]}), "sliding_attention"),
        ("gpt2", json!({"activation_function": "relu"}), "\"relu\""),
        ("gpt2", json!({"scale_attn_by_inverse_layer_idx": true}), "inverse_layer_idx"),
        ("gpt2", json!({"add_cross_attention": true}), "`add_cross_attention`"),
        ("granitemoe", json!({"num_experts_per_tok": 5}), "5 experts of only 4"),
    ] {
        assert_refused(config_with(model, changes), cause);
    }
}

#[test]
fn weights_that_differ_from_the_settings_are_refused_by_name() {
    for (model, changes, cause) in [
        ("llama", json!({"num_hidden_layers": 1 << 29}), "lacks the tensor \"model.layers.2."),
        ("llama", json!({"num_hidden_layers": 1}), "(and 8 more) has no place"),
        ("llama", json!({"vocab_size": 400}), "[384, 32], but the settings call for [400, 32]"),
        ("llama", json!({"attention_bias": true}), "q_proj.bias"),
        ("llama", json!({"mlp_bias": true}), "gate_proj.bias"),
        ("granite", json!({"mlp_bias": false}), "down_proj.bias\" (and 5 more) has no place"),
        ("qwen2", json!({"tie_word_embeddings": false}), "lacks the tensor \"lm_head.weight\""),
    ] {
        assert_refused(config_with(model, changes), cause);
    }
}

#[test]
fn bad_folders_are_refused_with_the_cause() {
    const SHARD: &str = "model-00002-of-00003.safetensors";
    let (llama, qwen2) = (|| Folder::of("llama"), || Folder::of("qwen2"));
    let pointer = "version https://git-lfs.github.com/spec/v1\n";
    let first_shard = std::fs::read(fixture("qwen2/model-00001-of-00003.safetensors")).unwrap();
    for (folder, cause) in [
        (llama().without(CONFIG), "no config.json"),
        (llama().with(CONFIG, "{"), "config.json: it is not a JSON object"),
        (llama().with(CONFIG, b"\xff\xfe{\0"), "not UTF-8"),
        (llama().with(GENERATION_CONFIG, "[]"), "generation_config.json"),
        (llama().without(WEIGHTS), "neither model.safetensors nor"),
        (llama().with(WEIGHTS, pointer), "Git LFS"),
        (llama().edited(WEIGHTS, |it| replaced(it, "\"BF16\"", " \"I16\"")), "format I16"),
        (qwen2().without(SHARD), SHARD),
        (qwen2().with(SHARD, first_shard), "in another shard too"),
        (qwen2().setting(INDEX, json!({"weight_map": {"x": "../x"}})), "no plain name"),
    ] {
        assert_refused(folder.open(), cause);
    }
}

#[test]
fn every_spelling_of_rope_gives_the_same_frequencies() {
    let frequencies = |config: Config| match config.positions {
        Positions::Rotary { inv_freq, .. } => inv_freq,
        Positions::Learned => panic!("it should have rope"),
    };
    let llama3 = json!({
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 48,
    });
    let linear = json!({"type": "linear", "factor": 2});
    for (model, base, scaling) in [("llama", 500, llama3), ("qwen2", 1000, linear)] {
        let new = frequencies(open(model).opened.config);
        let old = json!({"rope_parameters": null, "rope_theta": base, "rope_scaling": scaling});
        assert_eq!(frequencies(config_with(model, old).unwrap()), new);
        // The file's divisors are transformers' own.
        let gguf = frequencies(open(&format!("{model}.gguf")).opened.config);
        assert!(gguf.iter().zip(&new).all(|(a, b)| (a / b - 1.0).abs() < 1e-5), "{gguf:?} {new:?}");
    }
}

#[test]
fn stop_tokens_come_from_the_generation_config_first() {
    let folder = Folder::of("llama").setting(GENERATION_CONFIG, json!({"eos_token_id": [5, 6]}));
    assert_eq!(folder.open().unwrap().opened.config.stop_tokens, [5, 6]);
    assert_eq!(folder.without(GENERATION_CONFIG).open().unwrap().opened.config.stop_tokens, [1]);
}

#[test]
fn files_that_were_saved_on_windows_are_read() {
    let resave = |content| {
        format!("\u{feff}{}", String::from_utf8(content).unwrap().replace('\n', "\r\n")).into()
    };
    let files = [CONFIG, GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG, CHAT_TEMPLATE];
    let folder = files.iter().fold(Folder::of("llama"), |folder, file| folder.edited(file, resave));
    let chat =
        |it: Pretrained| it.tokenizer().unwrap().encode_chat(&[Message::user("Hi")]).unwrap();
    assert_eq!(chat(folder.open().unwrap()), chat(open("llama")));
}

#[test]
fn a_mistyped_path_is_not_taken_for_a_name_on_the_hub() {
    for path in ["model.GGUF", "./model", "/no/model", "src/model", "a/b/c", "~/model", "my model"]
    {
        assert_eq!(hub_name(path.as_ref()), None);
        assert_refused(Pretrained::open(path), "no such file or folder");
    }
    for name in ["gpt2", "ibm-granite/granite-3.1-1b-a400m-instruct"] {
        assert_eq!(hub_name(name.as_ref()), Some(name));
    }
    assert_refused(Pretrained::open(""), "an empty name");
}

#[test]
fn bad_prompts_and_options_are_refused_before_the_weights_are_read() {
    let (model, options) = (open("llama"), Generate::new);
    options().check(&model, &[383; 96]).unwrap();
    assert_refused(options().check(&model, &[0; 97]), "context of 96 tokens, got 97");
    assert_refused(options().check(&model, &[]), "empty prompt");
    assert_refused(options().check(&model, &[384]), "vocabulary's 384, got 384");
    assert_refused(options().temperature(-1.0).check(&model, &[0]), "`temperature`");
    assert_refused(options().temperature(f32::NAN).check(&model, &[0]), "`temperature`");
    assert_refused(options().top_p(1.5).check(&model, &[0]), "`top_p`");
}
