//! The names and layouts that llama.cpp gives to weights.

use anyhow::Result;

use super::claims::{Bias, Claims};
use super::{Checkpoint, Part, Role};
use crate::config::{Architecture, Config, FeedForward};
use crate::files::stored::Tensors;

impl Checkpoint {
    pub fn from_gguf(
        tensors: Tensors,
        architecture: Architecture,
        config: &Config,
    ) -> Result<Self> {
        let Config { vocabulary, context, hidden, .. } = *config;
        let is_gpt2 = architecture == Architecture::Gpt2;
        let mut claims = Claims::new(tensors);
        claims.module(
            &[Role::TokenEmbedding],
            "token_embd",
            &[vocabulary, hidden],
            Bias::Absent,
        )?;
        claims.module(&[Role::FinalNorm], "output_norm", &[hidden], Bias::required_if(is_gpt2))?;
        if is_gpt2 {
            let shape = [context, hidden];
            claims.module(&[Role::PositionEmbedding], "position_embd", &shape, Bias::Absent)?;
        }
        if claims.has("output.weight") {
            claims.module(&[Role::OutputHead], "output", &[vocabulary, hidden], Bias::Absent)?;
        }
        for layer in 0..config.layers {
            claim_layer(&mut claims, layer, architecture, config)?;
        }
        claims.finish()
    }
}

fn claim_layer(
    claims: &mut Claims,
    layer: usize,
    architecture: Architecture,
    config: &Config,
) -> Result<()> {
    let Config { hidden, intermediate, head_size, .. } = *config;
    let (queries, keys) = (config.heads * head_size, config.kv_heads * head_size);
    // No setting tells whether a Llama has biases.
    let (norm_bias, qkv_bias, bias) = match architecture {
        Architecture::Gpt2 => (Bias::Required, Bias::Required, Bias::Required),
        Architecture::Qwen2 => (Bias::Absent, Bias::Required, Bias::Absent),
        _ => (Bias::Absent, Bias::Optional, Bias::Optional),
    };
    let mut claim = |parts: &[Part], module, shape: &[usize], bias| {
        let roles: Vec<Role> = parts.iter().map(|&part| Role::Layer(layer, part)).collect();
        claims.module(&roles, &format!("blk.{layer}.{module}"), shape, bias)
    };

    claim(&[Part::AttentionNorm], "attn_norm", &[hidden], norm_bias)?;
    if architecture == Architecture::Gpt2 {
        let shape = [queries + 2 * keys, hidden];
        claim(&[Part::Query, Part::Key, Part::Value], "attn_qkv", &shape, qkv_bias)?;
    } else {
        claim(&[Part::Query], "attn_q", &[queries, hidden], qkv_bias)?;
        claim(&[Part::Key], "attn_k", &[keys, hidden], qkv_bias)?;
        claim(&[Part::Value], "attn_v", &[keys, hidden], qkv_bias)?;
    }
    claim(&[Part::AttentionOutput], "attn_output", &[hidden, queries], bias)?;

    claim(&[Part::FeedForwardNorm], "ffn_norm", &[hidden], norm_bias)?;
    if let FeedForward::Experts { count, .. } = config.feed_forward {
        claim(&[Part::Router], "ffn_gate_inp", &[count, hidden], Bias::Absent)?;
        claim(&[Part::Gate], "ffn_gate_exps", &[count, intermediate, hidden], Bias::Absent)?;
        claim(&[Part::Up], "ffn_up_exps", &[count, intermediate, hidden], Bias::Absent)?;
        return claim(&[Part::Down], "ffn_down_exps", &[count, hidden, intermediate], Bias::Absent);
    }
    if config.feed_forward == FeedForward::Swiglu {
        claim(&[Part::Gate], "ffn_gate", &[intermediate, hidden], bias)?;
    }
    claim(&[Part::Up], "ffn_up", &[intermediate, hidden], bias)?;
    claim(&[Part::Down], "ffn_down", &[hidden, intermediate], bias)
}
