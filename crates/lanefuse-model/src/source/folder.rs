//! A folder in Hugging Face's layout.

use std::path::Path;

use serde_json::json;

use super::Opened;
use super::config_json::{self, Described};
use crate::checkpoint::Checkpoint;
use crate::error::InFile;
use crate::files::is_present;
use crate::files::layout::{self, CONFIG, GENERATION_CONFIG, INDEX, WEIGHTS};
use crate::files::settings::Settings;
use crate::files::stored::{Tensors, add_safetensors};
use crate::{Error, Result, Tokenizer};

pub fn open(folder: &Path) -> Result<Opened> {
    if !is_present(&folder.join(CONFIG)) {
        let cause = format!("it has no {CONFIG}; name a model's folder, or a GGUF file itself");
        return Err(Error::file(folder, cause));
    }
    let Described { architecture, mut config, extras } = config_json::read(folder)?;
    let path = folder.join(GENERATION_CONFIG);
    if let Some(stop_tokens) = read_generation_config(&path).in_file(&path)? {
        config.stop_tokens = stop_tokens;
    }
    let checkpoint = Checkpoint::from_folder(read_tensors(folder)?, architecture, &config, &extras);
    let checkpoint = checkpoint.in_file(folder)?;
    Ok(Opened { config, checkpoint, tokenizer: Tokenizer::from_folder(folder) })
}

pub fn read_tensors(folder: &Path) -> Result<Tensors> {
    let Some(files) = layout::weight_files(folder)? else {
        let cause = format!("it has neither {WEIGHTS} nor {INDEX}; only safetensors are supported");
        return Err(Error::file(folder, cause));
    };
    let mut tensors = Tensors::new();
    for path in files.iter().map(|file| folder.join(file)) {
        add_safetensors(&path, &mut tensors).in_file(&path)?;
    }
    Ok(tensors)
}

/// Its stop tokens. The rest is advice on sampling, which is the caller's choice; but what would
/// make even transformers' greedy tokens differ from ours gets a warning.
fn read_generation_config(path: &Path) -> anyhow::Result<Option<Vec<u32>>> {
    let settings = Settings::read_if_present(path)?;
    for (key, neutral) in [
        ("repetition_penalty", json!(1)),
        ("no_repeat_ngram_size", json!(0)),
        ("num_beams", json!(1)),
        ("min_length", json!(0)),
        ("min_new_tokens", json!(0)),
        ("bad_words_ids", json!([])),
        ("suppress_tokens", json!([])),
        ("begin_suppress_tokens", json!([])),
        ("stop_strings", json!([])),
    ] {
        if !settings.is_absent_or(key, neutral) {
            tracing::warn!(
                "in {GENERATION_CONFIG}, {}, which is not applied",
                settings.describe(key)
            );
        }
    }
    config_json::stop_tokens(&settings)
}
