//! The byte-level BPE tokenizer in a GGUF file's metadata.
//!
//! `tokenizers` could run it, but needs 20 MB for 50,000 tokens: a fifth of a small model's weights.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tokenizers::NormalizedString;

use super::bpe::{Merge, Merges};
use super::split::{FAMILIES, Family, Splitter};
use super::vocabulary::{Kind, Vocabulary, unspell};
use crate::files::gguf::Metadata;
use crate::files::settings::Settings;

const TOKENS: &str = "tokenizer.ggml.tokens";
const KINDS: &str = "tokenizer.ggml.token_type";
const MERGES: &str = "tokenizer.ggml.merges";

pub struct Embedded {
    family: Family,
    splitter: Splitter,
    vocabulary: Vocabulary,
    merges: Merges,
    /// The tokens that go before and after every raw prompt.
    first: Option<u32>,
    last: Option<u32>,
}

impl Embedded {
    pub fn read(metadata: &Metadata) -> Result<Self> {
        let settings = metadata.settings.under("tokenizer.ggml.");
        settings.need::<String>("model", Settings::get)?;
        settings.only("model", "gpt2").context("its tokenizer is not byte-level BPE")?;
        settings.only("add_space_prefix", false)?;
        let family = settings.need("pre", |settings, key| settings.choice(key, &FAMILIES))?;
        let vocabulary = read_vocabulary(metadata)?;
        let merges = read_merges(metadata, &vocabulary)?;

        let added = |name: &str, by_default| -> Result<Option<u32>> {
            if !settings.get(&format!("add_{name}_token"))?.unwrap_or(by_default) {
                return Ok(None);
            }
            let key = format!("{name}_token_id");
            let token: u32 = settings.need(&key, Settings::get)?;
            let is_known = (token as usize) < vocabulary.len();
            ensure!(is_known, "{}, which is beyond the vocabulary", settings.describe(&key));
            Ok(Some(token))
        };
        let (first, last) = (added("bos", family == Family::Llama3)?, added("eos", false)?);
        Ok(Self { family, splitter: Splitter::new(family), vocabulary, merges, first, last })
    }

    pub fn encode(&self, text: &str, adds_special: bool) -> Vec<u32> {
        let mut tokens = Vec::from_iter(self.first.filter(|_| adds_special));
        let mut start = 0;
        for (index, _) in text.char_indices() {
            if index >= start
                && let Some(added) = self.vocabulary.added_at(&text[index..])
            {
                self.encode_plain(&text[start..index], &mut tokens);
                tokens.push(added);
                start = index + self.vocabulary.bytes_of(added).len();
            }
        }
        self.encode_plain(&text[start..], &mut tokens);
        tokens.extend(self.last.filter(|_| adds_special));
        tokens
    }

    pub fn decode(&self, tokens: &[u32]) -> String {
        let bytes = tokens.iter().flat_map(|&token| self.vocabulary.bytes_of(token));
        String::from_utf8_lossy(&bytes.copied().collect::<Vec<u8>>()).into_owned()
    }

    fn encode_plain(&self, text: &str, tokens: &mut Vec<u32>) {
        // GGUF does not record that Qwen2's tokenizer composes accents first.
        let text = match self.family {
            Family::Qwen2 => Cow::Owned(NormalizedString::from(text).nfc().get().to_owned()),
            _ => Cow::Borrowed(text),
        };
        self.splitter.for_each_word(&text, |word| {
            // Llama 3 takes a word that is a token as that, even if no merges lead to it.
            if self.family == Family::Llama3
                && let Some(token) = self.vocabulary.find_merged(word.as_bytes())
            {
                return tokens.push(token);
            }
            // A byte that has no token is dropped, as the model's own tokenizer drops it.
            let bytes = word.bytes().filter_map(|byte| self.vocabulary.find_merged(&[byte]));
            tokens.extend(self.merges.apply(bytes));
        });
    }
}

fn read_vocabulary(metadata: &Metadata) -> Result<Vocabulary> {
    let mut kinds = Vec::new();
    if let Some(count) = metadata.array_length(KINDS) {
        let tokens = metadata.array_length(TOKENS).unwrap_or(0);
        ensure!(count == tokens, "`{KINDS}` has {count} elements, for {tokens} tokens");
        metadata.for_each(KINDS, |code| {
            kinds.push(match code.as_u64() {
                Some(1 | 6) => Kind::Merged,
                Some(2..=4) => Kind::Added,
                Some(0 | 5) => Kind::Unused,
                _ => bail!("the type {code} is unknown"),
            });
            Ok(())
        })?;
    }
    let mut vocabulary = Vocabulary::default();
    metadata.for_each(TOKENS, |token| {
        let kind = kinds.get(vocabulary.len()).copied().unwrap_or(Kind::Merged);
        vocabulary.push(text_of(&token)?, kind);
        Ok(())
    })?;
    Ok(vocabulary.sorted())
}

fn read_merges(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Merges> {
    let mut merges = Vec::new();
    metadata.for_each(MERGES, |merge| {
        let text = text_of(&merge)?;
        let resolve = || {
            let (left, right) = text.split_once(' ')?;
            let (left, right) = (unspell(left)?, unspell(right)?);
            let pair = [vocabulary.find_merged(&left)?, vocabulary.find_merged(&right)?];
            Some((pair, vocabulary.find_merged(&[left, right].concat())?))
        };
        let (pair, merged) = resolve()
            .with_context(|| format!("{text:?} does not merge two tokens into a third"))?;
        merges.push(Merge { pair, rank: merges.len() as u32, merged });
        Ok(())
    })?;
    Ok(Merges::new(merges))
}

fn text_of(value: &Value) -> Result<&str> {
    value.as_str().context("it is not text")
}
