//! An answer in OpenAI's form, whole or in chunks.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use serde_json::{Map, Value, json};

use super::Api;
use crate::engine::{End, Odds};

/// JSON has no infinity, and this is what OpenAI gives for it.
const LEAST_LOGPROB: f32 = -9999.0;

pub struct Reply {
    api: Api,
    /// The fields that every chunk repeats.
    heading: Value,
    /// What has not gone out yet. Each token has the characters of text that came before it.
    text: String,
    odds: Vec<(usize, Odds)>,
    characters: usize,
    has_begun: bool,
}

impl Reply {
    pub fn new(api: Api, model: &str) -> Self {
        let kind = if api == Api::Chat { "chatcmpl" } else { "cmpl" };
        let id = format!("{kind}-{:016x}", RandomState::new().hash_one(()));
        let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let heading = json!({ "id": id, "created": created, "model": model });
        Self {
            api,
            heading,
            text: String::new(),
            odds: Vec::new(),
            characters: 0,
            has_begun: false,
        }
    }

    pub fn add(&mut self, text: &str, odds: Option<Odds>) {
        self.odds.extend(odds.map(|it| (self.characters, it)));
        self.characters += text.chars().count();
        self.text += text;
    }

    pub fn whole(&mut self, end: &End) -> Value {
        let mut whole = self.take("chat.completion", "message", Some(end));
        whole["usage"] = usage(end);
        whole
    }

    /// With all that was added since the last.
    pub fn chunk(&mut self, end: Option<&End>) -> Value {
        self.take("chat.completion.chunk", "delta", end)
    }

    pub fn usage_chunk(&self, end: &End) -> Value {
        let mut chunk = self.with("chat.completion.chunk", json!([]));
        chunk["usage"] = usage(end);
        chunk
    }

    /// `object` and `field` are a chat's names for the whole and for its text.
    fn take(&mut self, object: &str, field: &str, end: Option<&End>) -> Value {
        let (text, odds) = (std::mem::take(&mut self.text), std::mem::take(&mut self.odds));
        let reason = end.map(|it| if it.is_cut_short { "length" } else { "stop" });
        let logprobs = (!odds.is_empty()).then(|| self.logprobs(&odds));
        let mut choice = json!({ "index": 0, "finish_reason": reason, "logprobs": logprobs });
        match (self.api, std::mem::replace(&mut self.has_begun, true)) {
            (Api::Completions, _) => choice["text"] = text.into(),
            (Api::Chat, false) => choice[field] = json!({ "role": "assistant", "content": text }),
            (Api::Chat, true) => choice[field] = json!({ "content": text }),
        }
        let mut all = self.with(object, json!([choice]));
        if let Some(End { generation, .. }) = end {
            all["timings"] = json!({
                "prompt_tokens_per_second": generation.prompt_tokens_per_second,
                "tokens_per_second": generation.tokens_per_second,
            });
        }
        all
    }

    fn with(&self, object: &str, choices: Value) -> Value {
        let mut all = self.heading.clone();
        all["object"] = if self.api == Api::Chat { object } else { "text_completion" }.into();
        all["choices"] = choices;
        all
    }

    fn logprobs(&self, odds: &[(usize, Odds)]) -> Value {
        let each =
            |value: &dyn Fn(&Odds) -> Value| odds.iter().map(|it| value(&it.1)).collect::<Value>();
        if self.api == Api::Chat {
            let with_candidates = |it: &Odds| {
                let mut entry = token_entry(&it.drawn);
                entry["top_logprobs"] = it.candidates.iter().map(token_entry).collect();
                entry
            };
            return json!({ "content": each(&with_candidates) });
        }
        json!({
            "tokens": each(&|it| json!(it.drawn.0)),
            "token_logprobs": each(&|it| json!(it.drawn.1.max(LEAST_LOGPROB))),
            "top_logprobs": each(&|it| by_text(&it.candidates)),
            "text_offset": odds.iter().map(|it| it.0).collect::<Value>(),
        })
    }
}

fn token_entry((text, logprob): &(String, f32)) -> Value {
    // A part of a character has lost its bytes.
    let bytes = Some(text.as_bytes()).filter(|_| !text.contains(char::REPLACEMENT_CHARACTER));
    json!({ "token": text, "logprob": logprob.max(LEAST_LOGPROB), "bytes": bytes })
}

/// Of tokens with the same text, the likeliest counts.
fn by_text(candidates: &[(String, f32)]) -> Value {
    let mut all = Map::new();
    for (text, logprob) in candidates {
        all.entry(text).or_insert(logprob.max(LEAST_LOGPROB).into());
    }
    all.into()
}

fn usage(End { prompt_tokens, generation, .. }: &End) -> Value {
    let new = generation.tokens.len();
    json!({ "prompt_tokens": prompt_tokens, "completion_tokens": new, "total_tokens": prompt_tokens + new })
}
