//! A model's chat template, rendered as transformers renders it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};

use super::clock::strftime;
use super::embedded::Embedded;
use crate::error::InFile;
use crate::files::layout::{CHAT_TEMPLATE, TOKENIZER_CONFIG};
use crate::files::settings::Settings;
use crate::files::{is_present, read_text};
use crate::{Error, Result};

const MAX_TEMPLATE_BYTES: usize = 1 << 20;
/// The steps that a template may take. Real ones need a few hundred for each message.
const FUEL: u64 = 1_000_000;
const FUEL_PER_MESSAGE: u64 = 10_000;
const NO_TEMPLATE: &str = "it has no chat template; give it a raw prompt";
/// The special tokens that a template can name: as transformers calls them, and as GGUF does.
const SPECIAL_TOKENS: [(&str, &str); 4] = [
    ("bos_token", "bos"),
    ("eos_token", "eos"),
    ("unk_token", "unknown"),
    ("pad_token", "padding"),
];

/// One turn of a conversation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    role: &'static str,
    content: String,
}

impl Message {
    /// Instructions that precede the conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system", content: content.into() }
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user", content: content.into() }
    }

    /// What the model answered earlier.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant", content: content.into() }
    }
}

pub struct ChatTemplate {
    path: PathBuf,
    source: String,
    special_tokens: BTreeMap<&'static str, String>,
}

impl ChatTemplate {
    pub fn from_folder(folder: &Path) -> Result<Self> {
        let (own_file, config) = (folder.join(CHAT_TEMPLATE), folder.join(TOKENIZER_CONFIG));
        let settings = Settings::read_if_present(&config).in_file(&config)?;
        let (source, path) = if is_present(&own_file) {
            (read_text(&own_file).in_file(&own_file)?, own_file)
        } else {
            let source = settings.value("chat_template").and_then(default_template);
            (source.ok_or_else(|| Error::file(folder, NO_TEMPLATE))?.into(), config)
        };
        // A token is its text, or an object that has it.
        let text = |(name, _)| {
            let token = settings.value(name)?;
            Some((name, token.get("content").unwrap_or(token).as_str()?.to_owned()))
        };
        let special_tokens = SPECIAL_TOKENS.into_iter().filter_map(text).collect();
        Ok(Self { path, source, special_tokens })
    }

    pub fn from_gguf(
        settings: &Settings,
        tokenizer: &Embedded,
        path: &Path,
    ) -> anyhow::Result<Self> {
        let source = settings.get("tokenizer.chat_template")?.context(NO_TEMPLATE)?;
        let mut special_tokens = BTreeMap::new();
        for (name, key) in SPECIAL_TOKENS {
            if let Some(token) = settings.get(&format!("tokenizer.ggml.{key}_token_id"))? {
                special_tokens.insert(name, tokenizer.decode(&[token]));
            }
        }
        Ok(Self { path: path.into(), source, special_tokens })
    }

    pub fn render(&self, messages: &[Message]) -> Result<String> {
        self.run(messages).context("its chat template failed").in_file(&self.path)
    }

    fn run(&self, messages: &[Message]) -> anyhow::Result<String> {
        ensure!(
            self.source.len() <= MAX_TEMPLATE_BYTES,
            "it is over the limit of {MAX_TEMPLATE_BYTES} bytes"
        );
        // Jinja reads every line break as \n.
        let source = self.source.replace("\r\n", "\n");
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_fuel(Some(FUEL + FUEL_PER_MESSAGE * messages.len() as u64));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| Err::<(), _>(refusal(message)));
        jinja.add_function("strftime_now", |format: &str| {
            strftime(format, SystemTime::now()).map_err(refusal)
        });
        for (name, text) in &self.special_tokens {
            jinja.add_global(*name, text.as_str());
        }

        let entry = |it: &Message| context! { role => it.role, content => it.content.as_str() };
        let variables = context! {
            messages => messages.iter().map(entry).collect::<Vec<Value>>(),
            add_generation_prompt => true,
            tools => (),
            documents => (),
        };
        Ok(jinja.render_str(&source, variables)?)
    }
}

/// tokenizer_config.json has one template, or a list of named ones.
fn default_template(setting: &serde_json::Value) -> Option<&str> {
    let Some(named) = setting.as_array() else { return setting.as_str() };
    named.iter().find(|entry| entry["name"] == "default")?["template"].as_str()
}

fn refusal(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}
