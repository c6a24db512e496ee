//! config.json, as transformers reads it, with its defaults for all but the main sizes.
//!
//! A key that transformers does not read for the architecture has no effect there or here.

use std::path::Path;

use anyhow::{Result, ensure};

use super::rope_json;
use crate::checkpoint::Extras;
use crate::config::{
    Architecture, Config, FeedForward, Norm, Pairing, Positions, head_size, usual_attention_scale,
};
use crate::error::InFile;
use crate::files::layout::CONFIG;
use crate::files::settings::Settings;

const GPT2_ACTIVATIONS: [(&str, FeedForward); 4] = [
    ("gelu_new", FeedForward::GeluTanh),
    ("gelu_pytorch_tanh", FeedForward::GeluTanh),
    ("gelu_fast", FeedForward::GeluTanh),
    ("gelu", FeedForward::GeluExact),
];

pub struct Described {
    pub architecture: Architecture,
    pub config: Config,
    pub extras: Extras,
}

pub fn read(folder: &Path) -> crate::Result<Described> {
    let path = folder.join(CONFIG);
    Settings::read(&path).and_then(|settings| describe(&settings)).in_file(&path)
}

fn describe(settings: &Settings) -> Result<Described> {
    let architecture = Architecture::named(&settings.need::<String>("model_type", Settings::get)?)?;
    settings.refuse("quantization_config")?;
    // It names code that replaces the architecture's own.
    settings.refuse("auto_map")?;
    settings.only("is_causal", true)?;
    let is_gpt2 = architecture == Architecture::Gpt2;
    let config = if is_gpt2 { gpt2(settings) } else { llama(settings, architecture) }?.checked()?;
    refuse_windows(settings, architecture, config.context)?;

    let has_attention_bias = settings.get("attention_bias")?.unwrap_or(false);
    let has_feed_forward_bias = settings.get("mlp_bias")?.unwrap_or(false);
    if matches!(config.feed_forward, FeedForward::Experts { .. }) {
        settings.only("mlp_bias", false)?;
    }
    let is_qwen2 = architecture == Architecture::Qwen2;
    let extras = Extras {
        has_head: !settings.get("tie_word_embeddings")?.unwrap_or(is_gpt2),
        has_qkv_bias: has_attention_bias || is_qwen2,
        has_output_bias: has_attention_bias && !is_qwen2,
        has_feed_forward_bias,
    };
    Ok(Described { architecture, config, extras })
}

fn gpt2(settings: &Settings) -> Result<Config> {
    settings.only("scale_attn_by_inverse_layer_idx", false)?;
    settings.only("add_cross_attention", false)?;
    let size = |key| settings.need(key, Settings::size);
    // transformers lets the other families' names stand for GPT-2's own.
    let named = |own, common| if settings.value(common).is_some() { common } else { own };
    let (hidden, heads) =
        (size(named("n_embd", "hidden_size"))?, size(named("n_head", "num_attention_heads"))?);
    let head_size = head_size(None, hidden, heads)?;
    let activation = settings.choice("activation_function", &GPT2_ACTIVATIONS)?;
    let is_scaled = settings.get("scale_attn_weights")?.unwrap_or(true);
    Ok(Config {
        vocabulary: size("vocab_size")?,
        hidden,
        layers: size(named("n_layer", "num_hidden_layers"))?,
        heads,
        kv_heads: heads,
        head_size,
        intermediate: settings.size("n_inner")?.unwrap_or(4 * hidden),
        context: settings.size(named("n_positions", "max_position_embeddings"))?.unwrap_or(1024),
        norm: Norm::Layer,
        eps: settings.positive("layer_norm_epsilon")?.unwrap_or(1e-5),
        positions: Positions::Learned,
        feed_forward: activation.unwrap_or(FeedForward::GeluTanh),
        attention_scale: if is_scaled { usual_attention_scale(head_size) } else { 1.0 },
        embedding_multiplier: 1.0,
        residual_multiplier: 1.0,
        logits_divisor: 1.0,
        stop_tokens: stop_tokens(settings)?.unwrap_or_default(),
    })
}

fn llama(settings: &Settings, architecture: Architecture) -> Result<Config> {
    settings.choice("hidden_act", &[("silu", ()), ("swish", ())])?;
    let size = |key| settings.need(key, Settings::size);
    let (hidden, heads) = (size("hidden_size")?, size("num_attention_heads")?);
    let head_size = head_size(settings.size("head_dim")?, hidden, heads)?;
    let usual_context = if architecture == Architecture::Qwen2 { 32768 } else { 2048 };
    let context = settings.size("max_position_embeddings")?.unwrap_or(usual_context);
    let inv_freq = rope_json::frequencies(settings, head_size, context)?;
    let feed_forward = match architecture {
        Architecture::GraniteMoe => FeedForward::Experts {
            count: size("num_local_experts")?,
            chosen: size("num_experts_per_tok")?,
        },
        _ => FeedForward::Swiglu,
    };
    let multiplier = |key, elsewhere: f32| {
        if architecture.is_granite() {
            return Ok(settings.positive(key)?.unwrap_or(1.0));
        }
        settings.refuse(key).map(|()| elsewhere)
    };
    Ok(Config {
        vocabulary: size("vocab_size")?,
        hidden,
        layers: size("num_hidden_layers")?,
        heads,
        kv_heads: settings.size("num_key_value_heads")?.unwrap_or(heads),
        head_size,
        intermediate: size("intermediate_size")?,
        context,
        norm: Norm::Rms,
        eps: settings.positive("rms_norm_eps")?.unwrap_or(1e-6),
        positions: Positions::Rotary { inv_freq, pairing: Pairing::Halves },
        feed_forward,
        attention_scale: multiplier("attention_multiplier", usual_attention_scale(head_size))?,
        embedding_multiplier: multiplier("embedding_multiplier", 1.0)?,
        residual_multiplier: multiplier("residual_multiplier", 1.0)?,
        logits_divisor: multiplier("logits_scaling", 1.0)?,
        stop_tokens: stop_tokens(settings)?.unwrap_or_default(),
    })
}

/// Every token must attend to all that came before it, with plain scores.
fn refuse_windows(settings: &Settings, architecture: Architecture, context: usize) -> Result<()> {
    settings.only("use_sliding_window", false)?;
    // Qwen2 states a window even if it uses none.
    if architecture != Architecture::Qwen2
        && settings.size("sliding_window")?.is_some_and(|window| window < context)
    {
        settings.refuse("sliding_window")?;
    }
    for kind in settings.get::<Vec<String>>("layer_types")?.unwrap_or_default() {
        ensure!(kind == "full_attention", "`layer_types` has {kind:?}, which is not supported");
    }
    let others = ["attention_chunk_size", "attn_logit_softcapping", "final_logit_softcapping"];
    others.into_iter().try_for_each(|key| settings.refuse(key))
}

/// `eos_token_id` is one id or a list.
pub fn stop_tokens(settings: &Settings) -> Result<Option<Vec<u32>>> {
    const KEY: &str = "eos_token_id";
    match settings.value(KEY) {
        Some(value) if value.is_array() => settings.get(KEY),
        _ => Ok(settings.get(KEY)?.map(|token| vec![token])),
    }
}
