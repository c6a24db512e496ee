//! Text to tokens and back.

mod bpe;
mod chat;
mod clock;
mod embedded;
mod split;
mod stream;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::de::IgnoredAny;

use self::chat::ChatTemplate;
pub use self::chat::Message;
use self::embedded::Embedded;
pub(crate) use self::stream::TextStream;
use crate::error::InFile;
use crate::files::gguf::Metadata;
use crate::files::layout::TOKENIZER;
use crate::files::{is_present, read_text};
use crate::{Error, Result};

/// A model's own tokenizer and chat template.
pub struct Tokenizer {
    path: PathBuf,
    engine: Engine,
    /// Only a chat needs it, so only a chat reports what is wrong with it.
    template: Result<ChatTemplate>,
}

enum Engine {
    Json(Box<tokenizers::Tokenizer>),
    Gguf(Box<Embedded>),
}

impl Tokenizer {
    /// The tokens of a raw prompt, with the special ones that the model's tokenizer adds to any.
    /// The name of a special token within `text` stands for that token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenize(text, true)
    }

    /// The tokens of a conversation in the model's chat template, up to the start of its answer.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let template = self.template.as_ref().map_err(Error::clone)?;
        // The template writes the special tokens itself.
        self.tokenize(&template.render(messages)?, false)
    }

    /// The text of tokens, special ones included. Bytes that are not UTF-8 become U+FFFD, and an id
    /// that the tokenizer does not know has no text.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        match &self.engine {
            Engine::Json(json) => guarded(|| json.decode(tokens, false)).in_file(&self.path),
            Engine::Gguf(embedded) => Ok(embedded.decode(tokens)),
        }
    }

    pub(crate) fn tokenize(&self, text: &str, adds_special: bool) -> Result<Vec<u32>> {
        match &self.engine {
            Engine::Json(json) => {
                let encoding = guarded(|| json.encode_fast(text, adds_special));
                Ok(encoding.in_file(&self.path)?.get_ids().into())
            }
            Engine::Gguf(embedded) => Ok(embedded.encode(text, adds_special)),
        }
    }

    pub(crate) fn from_folder(folder: &Path) -> Result<Self> {
        let path = folder.join(TOKENIZER);
        if !is_present(&path) {
            return Err(Error::file(folder, format_args!("it has no {TOKENIZER}")));
        }
        let engine = Engine::Json(Box::new(read_json(&path).in_file(&path)?));
        Ok(Self { path, engine, template: ChatTemplate::from_folder(folder) })
    }

    pub(crate) fn from_gguf(metadata: &Metadata, path: &Path) -> anyhow::Result<Self> {
        let embedded = Embedded::read(metadata)?;
        let template = ChatTemplate::from_gguf(&metadata.settings, &embedded, path).in_file(path);
        Ok(Self { path: path.into(), engine: Engine::Gguf(Box::new(embedded)), template })
    }
}

fn read_json(path: &Path) -> anyhow::Result<tokenizers::Tokenizer> {
    let text = read_text(path)?;
    // `tokenizers` would panic at some faults of syntax, such as a file that ends early.
    serde_json::from_str::<IgnoredAny>(&text).context("it is not valid JSON")?;
    let parse = || {
        let mut tokenizer: tokenizers::Tokenizer = text.parse()?;
        // These are left over from training, and transformers turns them off too.
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(tokenizer)
    };
    guarded(parse).context("it is not a tokenizer")
}

/// `tokenizers` trusts the parts of its file to agree, and panics where they do not.
fn guarded<T>(call: impl FnOnce() -> tokenizers::Result<T>) -> anyhow::Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(call));
    outcome.ok().context("its parts contradict each other")?.map_err(|cause| anyhow!(cause))
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Tokenizer").field("path", &self.path).finish_non_exhaustive()
    }
}
