//! OpenAI's tokenizers, and the files from which transformers and `generate` build the same ones.

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tiktoken_rs::{CoreBPE, ENDOFTEXT, O200K_BASE_PAT_STR, byte_pair_split};

/// A tokenizer that is built in.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// GPT-2's.
    Gpt2,
    /// GPT-4o's.
    O200kBase,
}

impl Encoding {
    pub(super) fn vocabulary(self) -> usize {
        match self {
            Self::Gpt2 => 50_257,
            Self::O200kBase => 200_019,
        }
    }

    pub(super) fn end_of_text(self) -> u32 {
        match self {
            Self::Gpt2 => 50_256,
            Self::O200kBase => 199_999,
        }
    }

    /// The name of a special token within `text` stands for that token.
    pub(super) fn encode(self, text: &str) -> Result<Vec<u32>> {
        let engine = self.engine();
        let encoded = engine.encode(text, &engine.special_tokens());
        const CURE: &str = "break up any run of a million or so like characters";
        Ok(encoded.map_err(|cause| anyhow!("{}; {CURE}", cause.message))?.0)
    }

    /// tokenizer_config.json
    pub(super) fn config_json(self) -> Value {
        json!({
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": ENDOFTEXT,
            "eos_token": ENDOFTEXT,
            "clean_up_tokenization_spaces": false,
            "model_input_names": ["input_ids", "attention_mask"],
        })
    }

    /// tokenizer.json
    pub(super) fn tokenizer_json(self) -> Value {
        let engine = self.engine();
        // Some ids between the special tokens have no text.
        let tokens: Vec<(Vec<u8>, u32)> = (0..self.vocabulary() as u32)
            .filter_map(|id| Some((engine.decode_bytes(&[id]).ok()?, id)))
            .collect();
        let vocab: Map<_, _> = tokens.iter().map(|(it, id)| (spell(it), json!(id))).collect();

        let special = engine.special_tokens();
        let is_special = |bytes: &[u8]| special.iter().any(|name| name.as_bytes() == bytes);
        let (added, merged): (Vec<_>, Vec<_>) =
            tokens.into_iter().partition(|it| is_special(&it.0));
        let added = added.iter().map(|(bytes, id)| {
            json!({
                "id": id, "content": spell(bytes), "special": true,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            })
        });

        let byte_level = |splits_as_gpt2: bool| {
            json!({
                "type": "ByteLevel", "use_regex": splits_as_gpt2,
                "add_prefix_space": false, "trim_offsets": true,
            })
        };
        let pre_tokenizer = match self {
            Self::Gpt2 => byte_level(true),
            Self::O200kBase => {
                let words = json!({
                    "type": "Split", "pattern": { "Regex": O200K_BASE_PAT_STR },
                    "behavior": "Isolated", "invert": false,
                });
                json!({ "type": "Sequence", "pretokenizers": [words, byte_level(false)] })
            }
        };
        json!({
            "version": "1.0",
            "added_tokens": Value::from_iter(added),
            "pre_tokenizer": pre_tokenizer,
            "decoder": byte_level(true),
            "model": { "type": "BPE", "ignore_merges": true, "vocab": vocab, "merges": merges(&merged) },
        })
    }

    fn engine(self) -> &'static CoreBPE {
        match self {
            Self::Gpt2 => tiktoken_rs::r50k_base_singleton(),
            Self::O200kBase => tiktoken_rs::o200k_base_singleton(),
        }
    }
}

/// tiktoken keeps only ranks. A token's merge is the pair that its bytes become without it.
fn merges(tokens: &[(Vec<u8>, u32)]) -> Vec<String> {
    let mut ranks: HashMap<_, _, _> = tokens.iter().cloned().collect();
    let mut merges = Vec::new();
    for (bytes, rank) in tokens.iter().filter(|(bytes, _)| bytes.len() > 1) {
        ranks.remove(bytes);
        if let [left, right] = byte_pair_split(bytes, &ranks)[..] {
            merges.push(format!("{} {}", spell(left), spell(right)));
        }
        ranks.insert(bytes.clone(), *rank);
    }
    merges
}

/// GPT-2's alphabet spells a printable byte as itself, and the other 68 in order from U+0100 on.
fn spell(bytes: &[u8]) -> String {
    let letter = |&byte: &u8| match u32::from(byte) {
        code @ 0..=0x20 => 0x100 + code,
        code @ 0x7f..=0xa0 => 0x121 + code - 0x7f,
        0xad => 0x143,
        code => code,
    };
    bytes.iter().map(letter).filter_map(char::from_u32).collect()
}

#[test]
fn the_exported_tokenizers_give_tiktokens_ids() {
    let text = "It's 12345 o'clock.\n\n  fn main() {\t/* naïve */ }\n/ 你好，世界 🙂\u{ad}aaaaaaa\
                <|endoftext|> WE'LL CamelCase   <|endofprompt|>\n\n";
    for encoding in [Encoding::Gpt2, Encoding::O200kBase] {
        let exported: tokenizers::Tokenizer =
            encoding.tokenizer_json().to_string().parse().unwrap();
        let ids = encoding.encode(text).unwrap();
        assert_eq!(exported.encode_fast(text, true).unwrap().get_ids(), ids);
        assert_eq!(exported.decode(&ids, false).unwrap(), text);
        assert_eq!(exported.token_to_id(ENDOFTEXT), Some(encoding.end_of_text()));
    }
}
