//! The files of a model in Hugging Face's layout.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::ensure;

use super::is_present;
use super::settings::Settings;
use crate::Result;
use crate::error::InFile;

pub const CONFIG: &str = "config.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";

/// The one file of weights, or else the shards that the index lists, if there is either.
pub fn weight_files(folder: &Path) -> Result<Option<BTreeSet<String>>> {
    if is_present(&folder.join(WEIGHTS)) {
        return Ok(Some([WEIGHTS.into()].into()));
    }
    let index = folder.join(INDEX);
    is_present(&index).then(|| shards(&index).in_file(&index)).transpose()
}

fn shards(index: &Path) -> anyhow::Result<BTreeSet<String>> {
    let map: BTreeMap<String, String> = Settings::read(index)?.need("weight_map", Settings::get)?;
    let shards: BTreeSet<String> = map.into_values().collect();
    for shard in &shards {
        ensure!(is_plain_name(shard), "the shard {shard:?} is no plain name of a file beside it");
    }
    Ok(shards)
}

/// Whether a name from outside is safe as one part of a path and of a URL.
pub fn is_plain_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    (1..=200).contains(&name.len()) && !name.starts_with('.') && name.chars().all(is_allowed)
}
