//! A model's sizes and choices, the same whatever file they came from.

use anyhow::{Result, bail, ensure};
pub use lanefuse::Pairing;

/// Far beyond any model's, and small enough to allocate by before the tensors are checked.
const MAX_HEAD_SIZE: usize = 4096;

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub vocabulary: usize,
    pub hidden: usize,
    pub layers: usize,
    pub heads: usize,
    /// Divides `heads`.
    pub kv_heads: usize,
    /// `heads * head_size` need not be `hidden`.
    pub head_size: usize,
    /// The width of the feed-forward layer, or of one expert.
    pub intermediate: usize,
    pub context: usize,
    pub norm: Norm,
    pub eps: f32,
    pub positions: Positions,
    pub feed_forward: FeedForward,
    /// Multiplies q·k.
    pub attention_scale: f32,
    pub embedding_multiplier: f32,
    /// Multiplies each branch before it is added to the residual stream.
    pub residual_multiplier: f32,
    pub logits_divisor: f32,
    pub stop_tokens: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Norm {
    Rms,
    Layer,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Positions {
    Learned,
    /// Pair `i` of a head turns by `position * inv_freq[i]`. All `head_size / 2` pairs turn.
    Rotary {
        inv_freq: Vec<f32>,
        pairing: Pairing,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FeedForward {
    GeluTanh,
    GeluExact,
    Swiglu,
    /// SwiGLU experts, weighted by the softmax over the `chosen` largest of the router's logits.
    Experts {
        count: usize,
        chosen: usize,
    },
}

/// The families of models. One decides the defaults of settings, and the names of tensors.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Architecture {
    Gpt2,
    Llama,
    Qwen2,
    Granite,
    GraniteMoe,
}

impl Architecture {
    /// config.json and GGUF use the same names.
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "gpt2" => Self::Gpt2,
            "llama" => Self::Llama,
            "qwen2" => Self::Qwen2,
            "granite" => Self::Granite,
            "granitemoe" => Self::GraniteMoe,
            _ => bail!(
                "the architecture {name:?} is not supported; \
                 gpt2, llama, qwen2, granite and granitemoe are"
            ),
        })
    }

    pub fn is_granite(self) -> bool {
        matches!(self, Self::Granite | Self::GraniteMoe)
    }
}

impl Config {
    /// Checks the settings against each other. Each was checked alone when it was read.
    pub fn checked(self) -> Result<Self> {
        let Self { heads, kv_heads, .. } = self;
        ensure!(
            heads.is_multiple_of(kv_heads),
            "its {heads} attention heads are no multiple of its {kv_heads} key-value heads"
        );
        if let FeedForward::Experts { count, chosen } = self.feed_forward {
            ensure!(chosen <= count, "it chooses {chosen} experts of only {count}");
        }
        if let Positions::Rotary { inv_freq, .. } = &self.positions {
            let are_usable = inv_freq.iter().all(|it| it.is_finite() && *it >= 0.0);
            ensure!(are_usable, "its rope settings give a negative or infinite frequency");
        }
        Ok(self)
    }
}

/// The size that a file states, or else an equal share of `hidden`.
pub fn head_size(stated: Option<usize>, hidden: usize, heads: usize) -> Result<usize> {
    ensure!(
        stated.is_some() || hidden.is_multiple_of(heads),
        "its hidden size of {hidden} is no multiple of its {heads} attention heads"
    );
    let size = stated.unwrap_or(hidden / heads);
    ensure!(size <= MAX_HEAD_SIZE, "its head size of {size} is over the limit of {MAX_HEAD_SIZE}");
    Ok(size)
}

pub fn usual_attention_scale(head_size: usize) -> f32 {
    (head_size as f64).powf(-0.5) as f32
}

/// Unscaled frequencies. They are computed in f32, as transformers computes them.
pub fn rotary_frequencies(base: f32, head_size: usize) -> Result<Vec<f32>> {
    ensure!(head_size.is_multiple_of(2), "rope needs an even head size, not {head_size}");
    let frequency = |index: usize| base.powf(index as f32 / head_size as f32).recip();
    Ok((0..head_size).step_by(2).map(frequency).collect())
}
