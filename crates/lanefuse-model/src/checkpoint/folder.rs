//! The names and layouts that transformers gives to weights.

use anyhow::Result;

use super::claims::{Bias, Claims};
use super::{Checkpoint, Part, Role};
use crate::config::{Architecture, Config, FeedForward};
use crate::files::stored::Tensors;

/// Constants that older versions of transformers saved, and that it now recomputes.
const BUFFERS: [&str; 3] = [".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq"];

/// The optional weights that config.json promises.
pub struct Extras {
    pub has_head: bool,
    pub has_qkv_bias: bool,
    pub has_output_bias: bool,
    pub has_feed_forward_bias: bool,
}

impl Checkpoint {
    pub fn from_folder(
        mut tensors: Tensors,
        architecture: Architecture,
        config: &Config,
        extras: &Extras,
    ) -> Result<Self> {
        tensors.retain(|name, _| !BUFFERS.iter().any(|buffer| name.ends_with(buffer)));
        let is_gpt2 = architecture == Architecture::Gpt2;
        // A model that was saved without its head has no prefix.
        let prefix = if is_gpt2 { "transformer." } else { "model." };
        let root = if tensors.keys().any(|name| name.starts_with(prefix)) { prefix } else { "" };

        let mut claims = Claims::new(tensors);
        if is_gpt2 {
            gpt2(&mut claims, root, config)?;
        } else {
            llama(&mut claims, root, config, extras)?;
        }
        // As in transformers, a head that is stored is used even if the settings tie it.
        if extras.has_head || claims.has("lm_head.weight") {
            let shape = [config.vocabulary, config.hidden];
            claims.module(&[Role::OutputHead], "lm_head", &shape, Bias::Absent)?;
        }
        claims.finish()
    }
}

fn gpt2(claims: &mut Claims, root: &str, config: &Config) -> Result<()> {
    let Config { vocabulary, context, hidden, intermediate, .. } = *config;
    let name = |module| format!("{root}{module}");
    claims.module(&[Role::TokenEmbedding], &name("wte"), &[vocabulary, hidden], Bias::Absent)?;
    claims.module(&[Role::PositionEmbedding], &name("wpe"), &[context, hidden], Bias::Absent)?;
    claims.module(&[Role::FinalNorm], &name("ln_f"), &[hidden], Bias::Required)?;
    for layer in 0..config.layers {
        let role = |part| Role::Layer(layer, part);
        let name = |module| format!("{root}h.{layer}.{module}");
        for (part, module) in [(Part::AttentionNorm, "ln_1"), (Part::FeedForwardNorm, "ln_2")] {
            claims.module(&[role(part)], &name(module), &[hidden], Bias::Required)?;
        }
        let qkv = [Part::Query, Part::Key, Part::Value].map(role);
        claims.conv1d(&qkv, &name("attn.c_attn"), [3 * hidden, hidden])?;
        claims.conv1d(&[role(Part::AttentionOutput)], &name("attn.c_proj"), [hidden, hidden])?;
        claims.conv1d(&[role(Part::Up)], &name("mlp.c_fc"), [intermediate, hidden])?;
        claims.conv1d(&[role(Part::Down)], &name("mlp.c_proj"), [hidden, intermediate])?;
    }
    Ok(())
}

fn llama(claims: &mut Claims, root: &str, config: &Config, extras: &Extras) -> Result<()> {
    let Config { vocabulary, hidden, intermediate, head_size, .. } = *config;
    let (queries, keys) = (config.heads * head_size, config.kv_heads * head_size);
    let [qkv_bias, output_bias, mlp_bias] =
        [extras.has_qkv_bias, extras.has_output_bias, extras.has_feed_forward_bias]
            .map(Bias::required_if);

    let embedding = format!("{root}embed_tokens");
    claims.module(&[Role::TokenEmbedding], &embedding, &[vocabulary, hidden], Bias::Absent)?;
    claims.module(&[Role::FinalNorm], &format!("{root}norm"), &[hidden], Bias::Absent)?;
    for layer in 0..config.layers {
        let root = format!("{root}layers.{layer}");
        let mut claim = |part, module, shape: &[usize], bias| {
            claims.module(&[Role::Layer(layer, part)], &format!("{root}.{module}"), shape, bias)
        };
        claim(Part::AttentionNorm, "input_layernorm", &[hidden], Bias::Absent)?;
        claim(Part::Query, "self_attn.q_proj", &[queries, hidden], qkv_bias)?;
        claim(Part::Key, "self_attn.k_proj", &[keys, hidden], qkv_bias)?;
        claim(Part::Value, "self_attn.v_proj", &[keys, hidden], qkv_bias)?;
        claim(Part::AttentionOutput, "self_attn.o_proj", &[hidden, queries], output_bias)?;
        claim(Part::FeedForwardNorm, "post_attention_layernorm", &[hidden], Bias::Absent)?;
        if let FeedForward::Experts { count, .. } = config.feed_forward {
            experts(
                claims,
                &format!("{root}.block_sparse_moe"),
                layer,
                [count, intermediate, hidden],
            )?;
        } else {
            claim(Part::Gate, "mlp.gate_proj", &[intermediate, hidden], mlp_bias)?;
            claim(Part::Up, "mlp.up_proj", &[intermediate, hidden], mlp_bias)?;
            claim(Part::Down, "mlp.down_proj", &[hidden, intermediate], mlp_bias)?;
        }
    }
    Ok(())
}

fn experts(claims: &mut Claims, root: &str, layer: usize, shape: [usize; 3]) -> Result<()> {
    let [count, intermediate, hidden] = shape;
    // transformers 5 has names of its own, which it saves if it is asked to.
    let names = if claims.has(&format!("{root}.experts.gate_up_proj")) {
        ["router.weight", "experts.gate_up_proj", "experts.down_proj"]
    } else {
        ["router.layer.weight", "input_linear.weight", "output_linear.weight"]
    };
    let [router, gate_up, down] = names.map(|name| format!("{root}.{name}"));
    let router = claims.take(&router, &[count, hidden])?;
    let gate_up = claims.take(&gate_up, &[count, 2 * intermediate, hidden])?;
    let down = claims.take(&down, &[count, hidden, intermediate])?;

    let role = |part| Role::Layer(layer, part);
    claims.assign(&[role(Part::Router)], router);
    claims.assign(&[role(Part::Gate), role(Part::Up)], gate_up);
    claims.assign(&[role(Part::Down)], down);
    Ok(())
}
