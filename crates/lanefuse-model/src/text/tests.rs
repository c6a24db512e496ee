use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::clock::strftime;
use super::{Message, TextStream, Tokenizer};
use crate::Result;
use crate::files::layout::{CHAT_TEMPLATE, TOKENIZER, TOKENIZER_CONFIG};
use crate::testing::{Folder, assert_refused, fixture, open, seeded};

/// For each family of pre-tokenizers: `tokenizers` itself, and ours from a folder and from GGUF.
static FAMILIES: LazyLock<[(tokenizers::Tokenizer, [Tokenizer; 2]); 4]> = LazyLock::new(|| {
    ["gpt2", "llama", "qwen2", "granitemoe"].map(|name| {
        let oracle = tokenizers::Tokenizer::from_file(fixture(name).join(TOKENIZER)).unwrap();
        let ours = [name, &format!("{name}.gguf")].map(|it| open(it).opened.tokenizer.unwrap());
        (oracle, ours)
    })
});

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    " ", "  ", "    ", "\t", "\n", "\r\n", "\u{a0}", "\u{3000}", "\u{85}", "\0", "the", "other",
    "WE", "'LL", "'s", "n't", "'", "1", "00", "12345", "²", "٣", "Ⅷ", "...", "(x", ";", "{", "🙂",
    "👩‍👩‍👧", "é", "e\u{301}", "über", "日本語", "कि", "<|end|>", "<|en", "<é>", ">", "\u{fffd}",
];

fn texts() -> impl Strategy<Value = String> {
    let fragment = prop_oneof![9 => select(FRAGMENTS).prop_map(String::from), 1 => "\\PC"];
    vec(fragment, 0..24).prop_map(|fragments| fragments.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn text_gets_the_tokens_that_tokenizers_gives_it(text in texts()) {
        for (oracle, ours) in &*FAMILIES {
            let expected = oracle.encode(&*text, true).unwrap();
            for tokenizer in ours {
                prop_assert_eq!(tokenizer.encode(&text).unwrap(), expected.get_ids());
            }
        }
    }

    #[test]
    fn streamed_pieces_add_up_to_the_text(text in texts(), noise in vec(0..400u32, 0..12)) {
        for tokenizer in &FAMILIES[0].1 {
            let tokens = [tokenizer.encode(&text).unwrap(), noise.clone()].concat();
            let mut stream = TextStream::new(Some(tokenizer));
            let mut pieces: String =
                tokens.iter().map(|&token| stream.push(token).unwrap().to_owned()).collect();
            pieces += stream.flush().unwrap();
            prop_assert_eq!(&pieces, &tokenizer.decode(&tokens).unwrap());
            prop_assert_eq!(pieces, stream.into_text());
        }
    }
}

#[test]
fn a_character_comes_as_soon_as_it_is_whole() {
    for tokenizer in &FAMILIES[0].1 {
        let mut stream = TextStream::new(Some(tokenizer));
        let tokens = tokenizer.encode("a€b").unwrap();
        let pieces = tokens.iter().map(|&token| stream.push(token).unwrap().to_owned());
        assert_eq!(pieces.collect::<Vec<_>>(), ["a", "", "", "€", "b"]);
    }
}

#[test]
fn a_very_long_word_is_quick() {
    for text in [" ", "a", "\n", "7"].map(|it| it.repeat(100_000)) {
        let [_, tokenizer] = &FAMILIES[2].1;
        assert!(tokenizer.decode(&tokenizer.encode(&text).unwrap()).unwrap() == text);
    }
}

#[test]
fn a_bad_tokenizer_fails_only_when_it_is_asked_for() {
    let llama = || Folder::of("llama");
    for (folder, cause) in [
        (llama().without(TOKENIZER), "no tokenizer.json"),
        (llama().edited(TOKENIZER, |it| it[..it.len() / 2].into()), "not valid JSON"),
        (llama().with(TOKENIZER, "{}"), "not a tokenizer"),
    ] {
        assert_refused(folder.open().unwrap().tokenizer(), cause);
    }
}

#[test]
fn a_prompt_is_never_cut_by_the_tokenizer() {
    let truncation = json!({"max_length": 2, "strategy": "LongestFirst", "stride": 0});
    let folder = Folder::of("gpt2").setting(TOKENIZER, json!({"truncation": truncation}));
    assert_eq!(folder.open().unwrap().tokenizer().unwrap().encode("€€").unwrap().len(), 6);
}

fn chat(folder: Folder, messages: &[Message]) -> Result<String> {
    let tokenizer = folder.open()?.opened.tokenizer?;
    tokenizer.decode(&tokenizer.encode_chat(messages)?)
}

#[test]
fn a_template_is_found_wherever_transformers_puts_it() {
    let template = "{{ bos_token + messages[-1].content }}";
    let named = json!([{"name": "rag", "template": ""}, {"name": "default", "template": template}]);
    for setting in [json!(template), named] {
        let settings = json!({"chat_template": setting, "bos_token": {"content": "<|end|>"}});
        let folder = Folder::of("llama").without(CHAT_TEMPLATE).setting(TOKENIZER_CONFIG, settings);
        assert_eq!(chat(folder, &[Message::user("Hi")]).unwrap(), "<|end|>Hi");
    }
}

#[test]
fn bad_templates_are_refused_with_the_cause() {
    let messages = [Message::assistant("Hi"), Message::system("Be brief")];
    let with = |template: &str| Folder::of("llama").with(CHAT_TEMPLATE, template);
    for (folder, cause) in [
        (Folder::of("gpt2"), "no chat template"),
        (Folder::of("llama"), "a system message must come first"),
        (with("{% if %}"), "syntax error"),
        (
            with("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"),
            "fuel",
        ),
        (with("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), "recursion"),
        (with("{{ strftime_now('%Q') }}"), "\"%Q\" is not supported"),
        (with(&" ".repeat(2 << 20)), "over the limit"),
    ] {
        assert_refused(chat(folder, &messages), cause);
    }
    assert_refused(FAMILIES[0].1[1].encode_chat(&messages), "no chat template");
}

#[test]
fn dates_are_those_of_strftime() {
    let at = |seconds, format| strftime(format, UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    assert_eq!(at(1_709_251_199, "%A, %B %d, %Y %H:%M:%S"), "Thursday, February 29, 2024 23:59:59");
    assert_eq!(at(4_107_542_400, "%a %d %b %y, %m%%"), "Mon 01 Mar 00, 03%");
}
