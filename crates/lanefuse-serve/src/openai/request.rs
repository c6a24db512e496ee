//! What a request asks for.

use std::hash::{BuildHasher, RandomState};

use lanefuse_model::{Generate, Message};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Api;
use super::fields::Fields;
use crate::engine::{Job, Prompt};
use crate::failure::Failure;

/// As OpenAI's.
const DEFAULT_COMPLETION_TOKENS: usize = 16;
const MAX_CANDIDATES: usize = 20;
/// The KV cache is allocated for all that may come, so a whole context would be too much.
const DEFAULT_CHAT_TOKENS: usize = 2048;
const MAX_STOP_STRINGS: usize = 16;
const MAX_STOP_BYTES: usize = 256;

const COUNT: &str = "a whole number from 0 up";
const FLAG: &str = "true or false";

type Object = Map<String, Value>;

#[derive(Deserialize)]
#[serde(untagged)]
enum Either<A, B> {
    Left(A),
    Right(B),
}

pub struct Request {
    pub job: Job,
    pub is_streamed: bool,
    pub wants_usage: bool,
}

impl Request {
    pub fn parse(api: Api, mut fields: Fields) -> Result<Self, Failure> {
        let prompt = match api {
            Api::Completions => prompt(&mut fields)?,
            Api::Chat => Prompt::Chat(messages(&mut fields)?),
        };
        let job = Job {
            prompt,
            options: options(api, &mut fields)?,
            stop_strings: stop_strings(&mut fields)?,
        };
        let is_streamed = fields.take("stream", FLAG)?.unwrap_or(false);
        let mut of_stream = Fields::new(
            "stream_options.",
            fields.take("stream_options", "an object")?.unwrap_or_default(),
        );
        let wants_usage = of_stream.take("include_usage", FLAG)?.unwrap_or(false);
        of_stream.finish(|name, _| name == "include_obfuscation")?;
        fields.finish(changes_nothing)?;
        Ok(Self { job, is_streamed, wants_usage })
    }
}

/// Clients send these unasked.
fn changes_nothing(name: &str, value: &Value) -> bool {
    match name {
        "model" | "user" | "metadata" | "parallel_tool_calls" => true,
        "safety_identifier" | "prompt_cache_key" => true,
        "service_tier" => value == "auto" || value == "default",
        "modalities" => *value == json!(["text"]),
        "n" | "best_of" | "repetition_penalty" => value.as_f64() == Some(1.0),
        "frequency_penalty" | "presence_penalty" => value.as_f64() == Some(0.0),
        "echo" | "store" => value == false,
        "suffix" => value == "",
        "tool_choice" => value == "none" || value == "auto",
        "response_format" => *value == json!({ "type": "text" }),
        _ => false,
    }
}

fn prompt(fields: &mut Fields) -> Result<Prompt, Failure> {
    type One = Either<String, Vec<u32>>;
    match fields.require::<Either<One, [One; 1]>>("prompt", "one text, or one list of token ids")? {
        Either::Left(Either::Left(text)) | Either::Right([Either::Left(text)]) => {
            Ok(Prompt::Text(text))
        }
        Either::Left(Either::Right(ids)) | Either::Right([Either::Right(ids)]) => {
            Ok(Prompt::Tokens(ids))
        }
    }
}

fn messages(fields: &mut Fields) -> Result<Vec<Message>, Failure> {
    let listed: Vec<Object> = fields.require("messages", "a list of objects")?;
    if listed.is_empty() {
        return Err(fields.wrong("messages", "expected at least one"));
    }
    listed
        .into_iter()
        .enumerate()
        .map(|(at, it)| message(Fields::new(format!("messages[{at}]."), it)))
        .collect()
}

fn message(mut fields: Fields) -> Result<Message, Failure> {
    #[derive(Deserialize)]
    #[serde(tag = "type", rename_all = "lowercase")]
    enum Part {
        Text { text: String },
    }
    const ROLES: &str = "system, developer, user or assistant";
    let role: String = fields.require("role", ROLES)?;
    let content =
        match fields.require::<Either<String, Vec<Part>>>("content", "a text, or parts of text")? {
            Either::Left(text) => text,
            Either::Right(parts) => {
                parts.into_iter().map(|Part::Text { text }| text).collect::<Vec<_>>().join("\n")
            }
        };
    let message = match &*role {
        "system" | "developer" => Message::system(content),
        "user" => Message::user(content),
        "assistant" => Message::assistant(content),
        _ => return Err(fields.wrong("role", format_args!("expected {ROLES}"))),
    };
    fields.finish(|_, _| false).map(|()| message)
}

fn options(api: Api, fields: &mut Fields) -> Result<Generate, Failure> {
    let usual = if api == Api::Chat { DEFAULT_CHAT_TOKENS } else { DEFAULT_COMPLETION_TOKENS };
    let max_tokens =
        fields.take("max_completion_tokens", COUNT)?.or(fields.take("max_tokens", COUNT)?);
    let temperature = fields
        .take_if("temperature", "a number from 0 up", |it| (0.0..f32::INFINITY).contains(it))?;
    let top_p = fields.take_if("top_p", "a number from 0 to 1", |it| (0.0..=1.0).contains(it))?;
    // Other servers spell "all" as -1.
    let top_k = fields.take_if("top_k", COUNT, |it: &i64| *it >= -1)?;
    let seed = match fields.take::<Either<u64, i64>>("seed", "a whole number of 64 bits")? {
        Some(Either::Left(seed)) => seed,
        Some(Either::Right(seed)) => seed as u64,
        None => RandomState::new().hash_one(()),
    };
    let options = Generate::new()
        .max_tokens(max_tokens.unwrap_or(usual))
        .temperature(temperature.unwrap_or(1.0))
        .top_p(top_p.unwrap_or(1.0))
        .top_k(top_k.unwrap_or(0).max(0) as usize)
        .seed(seed);
    Ok(candidates(api, fields)?.into_iter().fold(options, Generate::candidates))
}

fn candidates(api: Api, fields: &mut Fields) -> Result<Option<usize>, Failure> {
    let name = if api == Api::Chat { "top_logprobs" } else { "logprobs" };
    let expected = format!("a whole number from 0 to {MAX_CANDIDATES}");
    let count = fields.take_if(name, &expected, |it| *it <= MAX_CANDIDATES)?;
    match (api, count) {
        (Api::Completions, _) => Ok(count),
        _ if fields.take("logprobs", FLAG)? == Some(true) => Ok(count.or(Some(0))),
        (_, None | Some(0)) => Ok(None),
        _ => Err(fields.wrong(name, "it needs `logprobs` to be true")),
    }
}

fn stop_strings(fields: &mut Fields) -> Result<Vec<String>, Failure> {
    let expected = format!("up to {MAX_STOP_STRINGS} texts of up to {MAX_STOP_BYTES} bytes");
    let mut strings = match fields.take::<Either<String, Vec<String>>>("stop", &expected)? {
        Some(Either::Left(one)) => vec![one],
        Some(Either::Right(several)) => several,
        None => vec![],
    };
    strings.retain(|it| !it.is_empty());
    if strings.len() > MAX_STOP_STRINGS || strings.iter().any(|it| it.len() > MAX_STOP_BYTES) {
        return Err(fields.wrong("stop", format_args!("expected {expected}")));
    }
    Ok(strings)
}
