//! A GGUF file, with its settings as llama.cpp reads them.

use std::path::Path;

use anyhow::{Context, Result};

use super::Opened;
use crate::Tokenizer;
use crate::checkpoint::{Checkpoint, Matrix};
use crate::config::{
    Architecture, Config, FeedForward, Norm, Pairing, Positions, head_size, rotary_frequencies,
    usual_attention_scale,
};
use crate::error::InFile;
use crate::files::gguf;
use crate::files::settings::Settings;
use crate::files::stored::Tensors;

const DEFAULT_BASE: f32 = 10_000.0;
/// Llama 3's scaling, as a divisor for each frequency.
const ROPE_DIVISORS: &str = "rope_freqs.weight";
const STOP_TOKENS: [&str; 3] =
    ["tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"];

/// Any other key under the architecture's name describes something that we would not compute.
const COMMON_KEYS: &[&str] = &[
    "vocab_size",
    "context_length",
    "embedding_length",
    "block_count",
    "feed_forward_length",
    "expert_count",
    "expert_used_count",
    "attention.causal",
    "attention.head_count",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.value_length",
];
const GPT2_KEYS: &[&str] = &["attention.layer_norm_epsilon"];
const LLAMA_KEYS: &[&str] = &[
    "attention.layer_norm_rms_epsilon",
    "rope.dimension_count",
    "rope.freq_base",
    "rope.scale_linear",
    "rope.scaling.type",
    "rope.scaling.factor",
    "rope.scaling.original_context_length",
    "rope.scaling.finetuned",
];
const GRANITE_KEYS: &[&str] =
    &["attention.scale", "embedding_scale", "residual_scale", "logit_scale"];

pub fn open(path: &Path) -> Result<Opened> {
    let (metadata, mut tensors) = gguf::open(path)?;
    let name: String = metadata.settings.need("general.architecture", Settings::get)?;
    let architecture = Architecture::named(&name)?;
    let settings = metadata.settings.under(&format!("{name}."));
    let stop_tokens = STOP_TOKENS.iter().filter_map(|key| metadata.settings.get(key).transpose());
    let stop_tokens = stop_tokens.collect::<Result<_>>()?;

    let config = read_config(&settings, architecture, &mut tensors, stop_tokens)?.checked()?;
    let checkpoint = Checkpoint::from_gguf(tensors, architecture, &config)?;
    let tokenizer = Tokenizer::from_gguf(&metadata, path).in_file(path);
    Ok(Opened { config, checkpoint, tokenizer })
}

fn read_config(
    settings: &Settings,
    architecture: Architecture,
    tensors: &mut Tensors,
    stop_tokens: Vec<u32>,
) -> Result<Config> {
    let is_gpt2 = architecture == Architecture::Gpt2;
    let size = |key| settings.need(key, Settings::size);
    let (hidden, heads) = (size("embedding_length")?, size("attention.head_count")?);
    let head_size = head_size(settings.size("attention.key_length")?, hidden, heads)?;
    settings.only("attention.value_length", head_size)?;
    settings.only("attention.causal", true)?;

    let (norm, eps_key, positions) = if is_gpt2 {
        settings.only("attention.head_count_kv", heads)?;
        (Norm::Layer, "attention.layer_norm_epsilon", Positions::Learned)
    } else {
        let positions = rotary(settings, architecture, head_size, tensors)?;
        (Norm::Rms, "attention.layer_norm_rms_epsilon", positions)
    };
    let feed_forward = if architecture == Architecture::GraniteMoe {
        FeedForward::Experts { count: size("expert_count")?, chosen: size("expert_used_count")? }
    } else {
        settings.only("expert_count", 0)?;
        if is_gpt2 { FeedForward::GeluTanh } else { FeedForward::Swiglu }
    };
    let family_keys = if is_gpt2 { GPT2_KEYS } else { LLAMA_KEYS };
    let granite_keys = if architecture.is_granite() { GRANITE_KEYS } else { &[] };
    settings.refuse_all_but(&[COMMON_KEYS, family_keys, granite_keys].concat())?;

    let multiplier = |key, usual| settings.positive(key).map(|it| it.unwrap_or(usual));
    Ok(Config {
        vocabulary: settings.size("vocab_size")?.unwrap_or_else(|| embedding_rows(tensors)),
        hidden,
        layers: size("block_count")?,
        heads,
        kv_heads: settings.size("attention.head_count_kv")?.unwrap_or(heads),
        head_size,
        intermediate: size("feed_forward_length")?,
        context: size("context_length")?,
        norm,
        eps: settings.need(eps_key, Settings::positive)?,
        positions,
        feed_forward,
        attention_scale: multiplier("attention.scale", usual_attention_scale(head_size))?,
        embedding_multiplier: multiplier("embedding_scale", 1.0)?,
        residual_multiplier: multiplier("residual_scale", 1.0)?,
        logits_divisor: multiplier("logit_scale", 1.0)?,
        stop_tokens,
    })
}

/// At least 1. An embedding that is missing or empty is reported when the weights are checked.
fn embedding_rows(tensors: &Tensors) -> usize {
    tensors.get("token_embd.weight").map_or(1, |embedding| embedding.shape[0].max(1))
}

fn rotary(
    settings: &Settings,
    architecture: Architecture,
    head_size: usize,
    tensors: &mut Tensors,
) -> Result<Positions> {
    settings.only("rope.dimension_count", head_size)?;
    if architecture.is_granite() {
        // Granite's files turn rope off by this key.
        settings.only("rope.scaling.finetuned", true)?;
    }
    let base = settings.positive("rope.freq_base")?.unwrap_or(DEFAULT_BASE);
    let plain = rotary_frequencies(base, head_size)?;
    let is_scaled = settings.choice("rope.scaling.type", &[("none", false), ("linear", true)])?;
    let factor = settings.positive("rope.scaling.factor")?;
    let factor = factor.or(settings.positive("rope.scale_linear")?);
    let factor = factor.filter(|_| is_scaled != Some(false)).unwrap_or(1.0);
    let divisors = match tensors.remove(ROPE_DIVISORS) {
        Some(stored) => Matrix::new(stored, &[head_size / 2])
            .with_context(|| format!("tensor {ROPE_DIVISORS:?}"))?
            .to_f32()?,
        None => vec![1.0; head_size / 2],
    };

    let inv_freq = plain.iter().zip(divisors).map(|(it, divisor)| it / divisor / factor).collect();
    // llama.cpp's converter reorders the rows of q and k, for all but Qwen2.
    let is_reordered = architecture != Architecture::Qwen2;
    let pairing = if is_reordered { Pairing::Adjacent } else { Pairing::Halves };
    Ok(Positions::Rotary { inv_freq, pairing })
}
