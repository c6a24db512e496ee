//! The forward pass over one sequence, for a stretch of the prompt or for one new token.
//!
//! Fused, a dense layer is six ops: norm and QKV; rope and cache write; attention; output and
//! residual; norm, gate, up and GLU; down and residual. Unfused, each of those is an op of its own.

use lanefuse::{
    Add, Attention, AttentionDecode, CacheWrite, DType, Embedding, Gelu, GeluKind, Gemv, Glu,
    GluKind, LayerNorm, MoeGate, Result, RmsNorm, Rope, Tensor, View, ViewMut,
};

use super::Decoder;
use super::weights::{Affine, Layer};
use crate::config::{FeedForward, Norm, Positions};

/// The tokens of one pass.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// These two are `[T]`.
    pub tokens: View<'a>,
    pub positions: View<'a>,
    pub length: Length<'a>,
}

/// The sequence's length with those tokens.
#[derive(Clone, Copy)]
pub enum Length<'a> {
    Known(usize),
    /// For one token in a graph, whose replays each have another.
    OnDevice(View<'a>),
}

/// A sequence's KV cache, and the activations of a pass.
pub struct Sequence<'a> {
    decoder: &'a Decoder,
    /// Keys and values for each layer, `[1, S, Hkv, D]`.
    caches: Vec<[Tensor; 2]>,
    stream: Tensor,
    qkv: Tensor,
    attended: Tensor,
    hidden: Tensor,
    routing: Routing,
    apart: Apart,
    pub logits: Tensor,
}

/// Empty without experts.
struct Routing {
    logits: Tensor,
    weights: Tensor,
    ids: Tensor,
}

/// What fusion keeps out of memory.
struct Apart {
    normalised: Tensor,
    gate: Tensor,
    branch: Tensor,
}

fn first_rows(tensor: &mut Tensor, rows: usize) -> Result<ViewMut<'_>> {
    tensor.view_mut().narrow(0, ..rows)
}

impl<'a> Sequence<'a> {
    /// With room for `capacity` tokens, and for passes over up to `at_once`.
    pub fn new(decoder: &'a Decoder, capacity: usize, at_once: usize) -> Result<Self> {
        let Decoder { device, config, dtype, .. } = decoder;
        let zeros = |dtype, shape: &[usize]| Tensor::zeros(device, dtype, shape);
        let rows = |len| zeros(*dtype, &[at_once, len]);
        let cache = || zeros(*dtype, &[1, capacity, config.kv_heads, config.head_size]);
        let (experts, chosen, hidden) = match config.feed_forward {
            FeedForward::Experts { count, chosen } => {
                (count, chosen, vec![at_once, chosen, config.intermediate])
            }
            _ => (0, 0, vec![at_once, config.intermediate]),
        };
        Ok(Self {
            decoder,
            caches: (0..config.layers).map(|_| Ok([cache()?, cache()?])).collect::<Result<_>>()?,
            stream: rows(config.hidden)?,
            qkv: rows((config.heads + 2 * config.kv_heads) * config.head_size)?,
            attended: rows(config.heads * config.head_size)?,
            hidden: zeros(*dtype, &hidden)?,
            routing: Routing {
                logits: zeros(DType::F32, &[at_once, experts])?,
                weights: zeros(DType::F32, &[at_once, chosen])?,
                ids: zeros(DType::I32, &[at_once, chosen])?,
            },
            apart: Apart {
                normalised: rows(config.hidden)?,
                gate: zeros(*dtype, &hidden)?,
                branch: rows(config.hidden)?,
            },
            logits: zeros(DType::F32, &[1, config.vocabulary])?,
        })
    }

    /// Runs the tokens through all layers, and keeps their keys and values.
    pub fn advance(&mut self, step: Step<'_>) -> Result<()> {
        let Decoder { config, weights, dtype, .. } = self.decoder;
        let mut embedding =
            Embedding::new(&weights.embedding).scale(config.embedding_multiplier).out_type(*dtype);
        if let Some(table) = &weights.positions {
            embedding = embedding.position_weight(table).positions(step.positions);
        }
        let rows = step.tokens.shape()[0];
        embedding.run_into(step.tokens, first_rows(&mut self.stream, rows)?)?;
        for (at, layer) in weights.layers.iter().enumerate() {
            self.project_qkv(layer, rows)?;
            self.attend(at, step)?;
            let attended = self.attended.view().narrow(0, ..rows)?;
            self.decoder.add_branch(
                layer.output.product(),
                attended,
                &mut self.stream,
                &mut self.apart.branch,
            )?;
            self.feed_forward(layer, rows)?;
        }
        Ok(())
    }

    /// Fills the logits from this row of the last pass.
    pub fn predict(&mut self, row: usize) -> Result<()> {
        let Decoder { config, weights, .. } = self.decoder;
        let last = self.stream.view().narrow(0, row..=row)?;
        let input =
            self.decoder.normalise(&weights.final_norm, last, &mut self.apart.normalised)?;
        let head = Gemv::new(weights.head.as_ref().unwrap_or(&weights.embedding));
        input.times(
            head.scale(config.logits_divisor.recip()).out_type(DType::F32),
            self.logits.view_mut(),
        )
    }

    fn project_qkv(&mut self, layer: &Layer, rows: usize) -> Result<()> {
        let stream = self.stream.view().narrow(0, ..rows)?;
        let input =
            self.decoder.normalise(&layer.attention_norm, stream, &mut self.apart.normalised)?;
        let mut start = 0;
        for linear in &layer.qkv {
            let end = start + linear.weight.shape()[0];
            input
                .times(linear.product(), first_rows(&mut self.qkv, rows)?.narrow(1, start..end)?)?;
            start = end;
        }
        Ok(())
    }

    fn attend(&mut self, layer: usize, step: Step<'_>) -> Result<()> {
        let Decoder { config, inv_freq, is_fused, .. } = self.decoder;
        let (rows, heads, kv_heads, size) =
            (step.tokens.shape()[0], config.heads, config.kv_heads, config.head_size);
        let qkv =
            first_rows(&mut self.qkv, rows)?.reshape([1, rows, heads + 2 * kv_heads, size])?;
        let [mut q, mut k, v] = qkv.split_mut(2, [heads, kv_heads, kv_heads])?;
        let ([keys, values], start) = (&mut self.caches[layer], step.positions.narrow(0, ..1)?);
        let rope = match (&config.positions, inv_freq) {
            (&Positions::Rotary { pairing, .. }, Some(inv_freq)) => {
                Some(Rope::new(inv_freq).pairing(pairing))
            }
            _ => None,
        };
        if let Some(rope) = rope.as_ref().filter(|_| *is_fused) {
            CacheWrite::new().rope(rope).run_in_place(
                &k,
                &v,
                start,
                &mut *keys,
                &mut *values,
                Some(q.view_mut()),
            )?;
        } else {
            if let Some(rope) = rope {
                rope.run_in_place(&mut q, step.positions)?;
                rope.run_in_place(&mut k, step.positions)?;
            }
            CacheWrite::new().run_in_place(&k, &v, start, &mut *keys, &mut *values, None)?;
        }

        let out = first_rows(&mut self.attended, rows)?;
        match step.length {
            Length::Known(length) => {
                let (keys, values) =
                    (keys.view().narrow(1, ..length)?, values.view().narrow(1, ..length)?);
                let attention = Attention::new().scale(config.attention_scale).causal(true);
                attention.run_into(&q, keys, values, out.reshape([1, rows, heads, size])?, None)
            }
            Length::OnDevice(length) => {
                let (q, out) =
                    (q.view().reshape([1, heads, size])?, out.reshape([1, heads, size])?);
                AttentionDecode::new()
                    .scale(config.attention_scale)
                    .run_into(q, &*keys, &*values, length, out)
            }
        }
    }

    fn feed_forward(&mut self, layer: &Layer, rows: usize) -> Result<()> {
        let Self { decoder, routing, apart, .. } = self;
        let stream = self.stream.view().narrow(0, ..rows)?;
        let input = decoder.normalise(&layer.feed_forward_norm, stream, &mut apart.normalised)?;
        let (mut ids, mut down) = (None, layer.down.product());
        if let Some(router) = &layer.router {
            let mut logits = first_rows(&mut routing.logits, rows)?;
            input.times(router.product().out_type(DType::F32), logits.view_mut())?;
            let gate = MoeGate::new(routing.ids.shape()[1]).renormalize(true);
            gate.run_into(
                &logits,
                first_rows(&mut routing.weights, rows)?,
                first_rows(&mut routing.ids, rows)?,
            )?;
            let chosen = *ids.insert(routing.ids.view().narrow(0, ..rows)?);
            down = down.ids(chosen).expert_weights(routing.weights.view().narrow(0, ..rows)?);
        }

        let (up, mut hidden) = (
            ids.into_iter().fold(layer.up.product(), Gemv::ids),
            first_rows(&mut self.hidden, rows)?,
        );
        let gelu = if decoder.config.feed_forward == FeedForward::GeluTanh {
            GeluKind::Tanh
        } else {
            GeluKind::Exact
        };
        match &layer.gate {
            None if decoder.is_fused => input.times(up.gelu(gelu), hidden.view_mut())?,
            None => {
                input.times(up, hidden.view_mut())?;
                Gelu::new(gelu).run_in_place(&mut hidden)?;
            }
            // A file may give the two matrices different formats, which one call cannot take.
            Some(gate) if decoder.is_fused && gate.weight.format() == layer.up.weight.format() => {
                input.times(
                    gate.bias.iter().fold(up.gate(&gate.weight), Gemv::gate_bias),
                    hidden.view_mut(),
                )?;
            }
            Some(gate) => {
                let mut values = first_rows(&mut apart.gate, rows)?;
                input.times(up, values.view_mut())?;
                input.times(ids.into_iter().fold(gate.product(), Gemv::ids), hidden.view_mut())?;
                Glu::new(GluKind::SwiGlu).run_in_place(&mut hidden, &values)?;
            }
        }
        decoder.add_branch(down, hidden.view(), &mut self.stream, &mut apart.branch)
    }
}

/// What a branch's first products take: `x`, and the norm that is still due on it.
struct Input<'a> {
    x: View<'a>,
    norm: Option<(Norm, &'a Affine, f32)>,
}

impl<'a> Input<'a> {
    fn times(&self, product: Gemv<'a>, y: ViewMut<'_>) -> Result<()> {
        let Some((kind, Affine { weight, bias }, eps)) = self.norm else {
            return product.run_into(self.x, y);
        };
        let product = match kind {
            Norm::Rms => product.rms_norm(weight, eps),
            Norm::Layer => product.layer_norm(weight, eps),
        };
        bias.iter().fold(product, Gemv::norm_bias).run_into(self.x, y)
    }
}

impl Decoder {
    /// Leaves the norm to the products, or without fusion applies it into `room`.
    fn normalise<'a>(
        &self,
        norm: &'a Affine,
        x: View<'a>,
        room: &'a mut Tensor,
    ) -> Result<Input<'a>> {
        let (kind, eps, rows) = (self.config.norm, self.config.eps, x.shape()[0]);
        if self.is_fused {
            return Ok(Input { x, norm: Some((kind, norm, eps)) });
        }
        let y = first_rows(room, rows)?;
        match kind {
            Norm::Rms => RmsNorm::new().eps(eps).run_into(x, &norm.weight, y, None, None)?,
            Norm::Layer => {
                let op = norm.bias.iter().fold(LayerNorm::new().eps(eps), LayerNorm::bias);
                op.run_into(x, &norm.weight, y, None, None, None)?;
            }
        }
        Ok(Input { x: room.view().narrow(0, ..rows)?, norm: None })
    }

    /// Adds a branch's last product to the stream; without fusion, by way of `room`.
    fn add_branch(
        &self,
        product: Gemv<'_>,
        x: View<'_>,
        stream: &mut Tensor,
        room: &mut Tensor,
    ) -> Result<()> {
        let (rows, scale) = (x.shape()[0], self.config.residual_multiplier);
        if self.is_fused {
            return product.scale(scale).accumulate_into(x, first_rows(stream, rows)?);
        }
        let mut branch = first_rows(room, rows)?;
        product.run_into(x, &mut branch)?;
        Add::new().alpha(scale).run_in_place(first_rows(stream, rows)?, &branch)
    }
}
