//! What a run starts from: a preset with random weights, or a model that was trained before.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use super::gpt2::{Initial, Parameter, Sizes};
use super::random::Key;
use super::settings::{Preset, Settings};
use super::tiktoken::Encoding;
use crate::checkpoint::Matrix;
use crate::config::Architecture;
use crate::error::InFile;
use crate::files::layout::{CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG};
use crate::files::stored::Tensors;
use crate::files::{is_present, read_text};
use crate::source::{self, config_json};
use crate::{Download, Tokenizer};

/// What a model's folder may have beside its config and its weights. All are passed on.
pub const COMPANIONS: [&str; 8] = [
    TOKENIZER,
    TOKENIZER_CONFIG,
    CHAT_TEMPLATE,
    GENERATION_CONFIG,
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
];

const HEAD: &str = "lm_head.weight";

pub struct Start {
    pub sizes: Sizes,
    config: Value,
    /// `None` for a preset.
    folder: Option<PathBuf>,
    tokenizer: Chosen,
}

enum Chosen {
    BuiltIn(Encoding),
    /// Only a text needs it, so only a text reports what is wrong with it.
    Own(Box<crate::Result<Tokenizer>>),
}

impl Start {
    /// `saved` is the run's own folder, if it has a checkpoint. Then `--init` is not needed again.
    pub fn open(
        settings: &Settings,
        saved: Option<&Path>,
        progress: &mut dyn FnMut(Download),
    ) -> Result<Self> {
        let start = match (&settings.init, saved) {
            (None, _) => Self::of_preset(settings)?,
            (Some(_), Some(saved)) => Self::of_folder(saved, settings.tokenizer)?,
            (Some(init), None) => {
                let folder = source::find_folder(init, progress)?.with_context(|| {
                    format!("{} is a file; --init takes a model's folder or name", init.display())
                })?;
                // It checks all names and shapes.
                source::folder::open(&folder)?;
                Self::of_folder(&folder, settings.tokenizer)?
            }
        };
        let (seq, context) = (settings.seq, start.sizes.context);
        ensure!(seq <= context, "--seq is {seq}, but the model's context is {context}; lower it");
        Ok(start)
    }

    fn of_preset(settings: &Settings) -> Result<Self> {
        let (preset, encoding) = (settings.preset.zip(settings.tokenizer))
            .context("a run needs --init, or --preset and --tokenizer")?;
        let (layers, heads, context) = match preset {
            Preset::Tiny => (2, 1, 256),
            Preset::M16 => (4, 4, 1024),
            Preset::M51 => (8, 8, 1024),
            Preset::M124 => (12, 12, 1024),
        };
        let sizes = Sizes::new(encoding.vocabulary(), settings.seq.max(context), layers, heads);
        let config = json!({
            "model_type": "gpt2",
            "architectures": ["GPT2LMHeadModel"],
            "vocab_size": sizes.vocabulary,
            "n_positions": sizes.context,
            "n_embd": sizes.hidden,
            "n_layer": layers,
            "n_head": heads,
            "activation_function": "gelu_new",
            "layer_norm_epsilon": 1e-5,
            "tie_word_embeddings": true,
            "embd_pdrop": 0.0,
            "attn_pdrop": 0.0,
            "resid_pdrop": 0.0,
            "bos_token_id": encoding.end_of_text(),
            "eos_token_id": encoding.end_of_text(),
            "dtype": "float32",
            // Without a version, transformers takes any large tokenizer for a faulty one.
            "transformers_version": "5.0.0",
        });
        Ok(Self { sizes, config, folder: None, tokenizer: Chosen::BuiltIn(encoding) })
    }

    fn of_folder(folder: &Path, encoding: Option<Encoding>) -> Result<Self> {
        let config_json::Described { architecture, config, extras } = config_json::read(folder)?;
        let place = folder.display();
        ensure!(
            architecture == Architecture::Gpt2,
            "{place} is a {architecture:?} model; only the GPT-2 architecture can be trained"
        );
        ensure!(!extras.has_head, "{place} has an untied output layer, which cannot be trained");
        let sizes = Sizes::of(&config);
        let tokenizer = match encoding {
            Some(encoding) if encoding.vocabulary() > sizes.vocabulary => bail!(
                "--tokenizer has {} ids, and the model only {}; leave it out for the model's own",
                encoding.vocabulary(),
                sizes.vocabulary
            ),
            Some(encoding) => Chosen::BuiltIn(encoding),
            None => Chosen::Own(Box::new(Tokenizer::from_folder(folder))),
        };

        let path = folder.join(CONFIG);
        let mut config: Map<_, _> = serde_json::from_str(&read_text(&path).in_file(&path)?)?;
        config.retain(|key, _| key != "torch_dtype");
        config.insert("dtype".into(), "float32".into());
        config.insert("architectures".into(), json!(["GPT2LMHeadModel"]));
        Ok(Self { sizes, config: config.into(), folder: Some(folder.into()), tokenizer })
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        match &self.tokenizer {
            Chosen::BuiltIn(encoding) => encoding.encode(text),
            Chosen::Own(own) => match &**own {
                Ok(tokenizer) => Ok(tokenizer.tokenize(text, false)?),
                Err(cause) => Err(anyhow!("{cause}; choose a --tokenizer, or give token files")),
            },
        }
    }

    /// The names and contents of all files of the trained model but its weights.
    pub fn files(&self) -> Result<Vec<(&'static str, String)>> {
        let mut files = vec![(CONFIG, format!("{:#}\n", self.config))];
        if let Chosen::BuiltIn(encoding) = self.tokenizer {
            files.push((TOKENIZER, encoding.tokenizer_json().to_string()));
            files.push((TOKENIZER_CONFIG, format!("{:#}\n", encoding.config_json())));
        } else if let Some(folder) = &self.folder {
            for name in COMPANIONS.into_iter().filter(|name| is_present(&folder.join(name))) {
                let path = folder.join(name);
                files.push((name, read_text(&path).in_file(&path)?));
            }
        }
        Ok(files)
    }

    /// A function that gives each parameter's first values.
    pub fn weights(&self, seed: u64) -> Result<impl FnMut(&Parameter) -> Result<Vec<f32>>> {
        let mut stored = self.folder.as_deref().map(source::folder::read_tensors).transpose()?;
        let key = Key::of_weights(seed);
        Ok(move |parameter: &Parameter| {
            let (start, len) = (parameter.range.start as u64, parameter.range.len());
            Ok(match (&mut stored, parameter.initial) {
                (Some(tensors), _) => pretrained(tensors, parameter)?,
                (None, Initial::Constant(value)) => vec![value; len],
                (None, Initial::Normal { deviation }) => key.at(start).normal(len, deviation),
            })
        })
    }
}

fn pretrained(tensors: &mut Tensors, parameter: &Parameter) -> Result<Vec<f32>> {
    let Parameter { name, shape, .. } = parameter;
    let stored = tensors.remove(name).or_else(|| tensors.remove(&format!("transformer.{name}")));
    let values =
        Matrix::new(stored.with_context(|| format!("it lacks {name}"))?, shape)?.to_f32()?;
    // Some files repeat the token embedding as the output layer.
    if let Some(head) = (name == "wte.weight").then(|| tensors.remove(HEAD)).flatten() {
        let is_tied = Matrix::new(head, shape)?.to_f32()? == values;
        ensure!(is_tied, "{HEAD} differs from {name}; an untied output layer cannot be trained");
    }
    Ok(values)
}
