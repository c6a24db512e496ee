//! The forward and the backward pass, op by op.
//!
//! A bias's gradient is the sum of its layer's output gradient. Where another op writes that
//! gradient, it makes the sum too, and so saves a trip through memory.

use lanefuse::{
    Attention, AttentionBackward, CrossEntropy, Embedding, EmbeddingBackward, Fill, Gelu,
    GeluBackward, LayerNorm, LayerNormBackward, Matmul, MatmulBackward, Result, Tensor, View,
    ViewMut,
};
use tracing::info_span;

use super::Sizes;
use super::activations::{Activations, Normed, Saved, Shared};
use super::parameters::{Affine, Block, Parameters, Stem};

/// A part of a pass, which writes the gradients of one bucket.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The forward pass and the output layer, which begins the gradient of the stem's tokens.
    Head,
    Block(usize),
    Stem,
}

impl Stage {
    pub fn bucket(self) -> usize {
        match self {
            Self::Head | Self::Stem => 0,
            Self::Block(layer) => layer + 1,
        }
    }
}

impl Sizes {
    /// In the order in which they run.
    pub fn stages(&self) -> impl Iterator<Item = Stage> + use<> {
        let blocks = (0..self.layers).rev().map(Stage::Block);
        [Stage::Head].into_iter().chain(blocks).chain([Stage::Stem])
    }
}

/// The model, with its weights as they are now.
pub struct Gpt2<'a> {
    sizes: &'a Sizes,
    /// `[batch, seq]`
    windows: [usize; 2],
    /// In the activations' type.
    working: Parameters<View<'a>>,
    /// In f32: the first, and then two for each block.
    norms: Vec<Affine<View<'a>>>,
    /// Whether the backward pass adds to the parameters' gradients, rather than overwrite them.
    accumulates: bool,
}

impl<'a> Gpt2<'a> {
    pub fn new(
        sizes: &'a Sizes,
        working: &'a Tensor,
        norms: Vec<View<'a>>,
        Activations { batch, .. }: &Activations,
        accumulates: bool,
    ) -> Result<Self> {
        let halves = |both: View<'a>| {
            Ok(Affine {
                weight: both.narrow(0, ..sizes.hidden)?,
                bias: both.narrow(0, sizes.hidden..)?,
            })
        };
        Ok(Self {
            sizes,
            windows: [batch.shape()[1], batch.shape()[2]],
            working: sizes.views(working)?,
            norms: norms.into_iter().map(halves).collect::<Result<_>>()?,
            accumulates,
        })
    }

    /// Fills in each token's loss.
    pub fn evaluate(&self, all: &mut Activations) -> Result<()> {
        self.forward(all)?;
        self.output_layer(all, None)
    }

    /// All stages together do the same, and give the gradient of the losses' sum times `scale`.
    pub fn differentiate(
        &self,
        stage: Stage,
        all: &mut Activations,
        scale: View,
        bucket: ViewMut,
    ) -> Result<()> {
        match stage {
            Stage::Head => {
                self.forward(all)?;
                self.output_layer(all, Some((scale, &mut self.sizes.stem_in(bucket)?.tokens)))
            }
            Stage::Block(layer) => {
                self.block_backward(layer, all, self.sizes.block_in(bucket, layer)?)
            }
            Stage::Stem => self.stem_backward(all, self.sizes.stem_in(bucket)?),
        }
    }

    fn forward(&self, all: &mut Activations) -> Result<()> {
        let _span = info_span!("forward").entered();
        let Activations { batch, first, blocks, shared: Shared { branch, .. }, .. } = all;
        let ([b, t], hidden) = (self.windows, self.sizes.hidden);

        let Stem { tokens, positions, .. } = self.working.stem;
        let embedding = Embedding::new(tokens).position_weight(positions);
        embedding.run_into(self.ids(batch)?, first.stream.view_mut().reshape([b, t, hidden])?)?;
        let Normed { stream, y, mean, rstd } = first;
        let (rstd, mean) = (Some(rstd.view_mut()), Some(mean.view_mut()));
        let norm = &self.norms[0];
        self.norm(norm).run_into(&*stream, norm.weight, y, None, rstd, mean)?;

        let mut input = &*first;
        for (layer, saved) in blocks.iter_mut().enumerate() {
            let (weights, [middle_norm, end_norm]) = self.block(layer);
            let Saved { qkv, attended, lse, middle, up, activated, end } = saved;

            linear(&input.y, &weights.qkv, qkv)?;
            let [q, k, v] = self.heads(qkv)?;
            let attention = Attention::new().causal(true).scale(self.sizes.attention_scale);
            let out = attended.view_mut().reshape(self.per_head())?;
            attention.run_into(q, k, v, out, Some(lse.view_mut()))?;
            linear(attended, &weights.out, branch)?;
            self.add_and_norm(branch, input, middle_norm, middle)?;

            linear(&middle.y, &weights.up, up)?;
            Gelu::new(self.sizes.gelu).run_into(&*up, &mut *activated)?;
            linear(activated, &weights.down, branch)?;
            self.add_and_norm(branch, middle, end_norm, end)?;
            input = end;
        }
        Ok(())
    }

    /// The logits are too large to keep, so each chunk of rows goes forward and at once backward.
    /// That leaves the gradient of the last norm's output in `branch`.
    fn output_layer(
        &self,
        all: &mut Activations,
        mut backward: Option<(View, &mut ViewMut)>,
    ) -> Result<()> {
        let _span = info_span!("output layer").entered();
        let Activations { batch, first, blocks, logits, losses, shared } = all;
        let last = blocks.last().map_or(&*first, |block| &block.end);
        let (rows, chunk_rows) = (losses.shape()[0], logits.shape()[0]);
        let targets = batch.view().narrow(0, 1..)?.reshape([rows])?;
        let weight = self.working.stem.tokens;
        let cross_entropy = CrossEntropy::new().classes(self.sizes.vocabulary);

        for start in (0..rows).step_by(chunk_rows) {
            let chunk = || start..rows.min(start + chunk_rows);
            let (x, targets) = (last.y.view().narrow(0, chunk())?, targets.narrow(0, chunk())?);
            let losses = losses.view_mut().narrow(0, chunk())?;
            let mut logits = logits.view_mut().narrow(0, ..chunk().len())?;
            Matmul::new().transpose_b(true).run_into(x, weight, &mut logits)?;

            let Some((scale, grad_weight)) = &mut backward else {
                cross_entropy.run_into(&logits, targets, losses, None)?;
                continue;
            };
            cross_entropy.clone().grad_scales(*scale).run_in_place(&mut logits, targets, losses)?;
            let grad_x = shared.branch.view_mut().narrow(0, chunk())?;
            MatmulBackward::new()
                .transpose_b(true)
                .accumulate(self.accumulates || start > 0)
                .run_into(x, weight, &logits, Some(grad_x), Some(grad_weight.view_mut()), None)?;
        }
        Ok(())
    }

    /// `grad_stream` goes down the residual stream, and each branch adds to it through its norm.
    fn block_backward(
        &self,
        layer: usize,
        all: &mut Activations,
        grads: Block<ViewMut>,
    ) -> Result<()> {
        let _span = info_span!("backward").entered();
        let Activations { first, blocks, shared, .. } = all;
        let Shared { branch, grad_stream, grad_qkv, grad_up } = shared;
        let (weights, [middle_norm, end_norm]) = self.block(layer);
        let Saved { qkv, attended, lse, middle, up, activated, end } = &blocks[layer];
        let input = layer.checked_sub(1).map_or(&*first, |before| &blocks[before].end);

        let norm = self.norm_backward(end, end_norm);
        let [weight, bias] = grads.end_norm.wanted();
        if layer + 1 == blocks.len() {
            let start = Some(grad_stream.view_mut());
            norm.run_into(&*branch, start, weight, bias, Some(grads.down.bias))?;
        } else {
            norm.run_in_place(&*branch, &mut *grad_stream, weight, bias, Some(grads.down.bias))?;
        }
        let wanted = [Some(grads.down.weight), None];
        self.linear_backward(activated, &weights.down, grad_stream, grad_up, wanted)?;
        let gelu = GeluBackward::new(self.sizes.gelu).accumulate(self.accumulates);
        gelu.run_in_place(up, &mut *grad_up, Some(grads.up.bias))?;
        let wanted = [Some(grads.up.weight), None];
        self.linear_backward(&middle.y, &weights.up, grad_up, branch, wanted)?;

        let norm = self.norm_backward(middle, middle_norm);
        let [weight, bias] = grads.middle_norm.wanted();
        norm.run_in_place(&*branch, &mut *grad_stream, weight, bias, Some(grads.out.bias))?;
        let wanted = [Some(grads.out.weight), None];
        self.linear_backward(attended, &weights.out, grad_stream, branch, wanted)?;
        AttentionBackward::new().causal(true).scale(self.sizes.attention_scale).run_into(
            self.heads(qkv)?,
            attended.view().reshape(self.per_head())?,
            lse,
            branch.view().reshape(self.per_head())?,
            self.heads_mut(grad_qkv)?.map(Some),
        )?;
        self.linear_backward(&input.y, &weights.qkv, grad_qkv, branch, grads.qkv.wanted())
    }

    fn stem_backward(&self, all: &mut Activations, mut grads: Stem<ViewMut>) -> Result<()> {
        let _span = info_span!("backward").entered();
        let Activations { batch, first, shared: Shared { branch, grad_stream, .. }, .. } = all;
        let norm = self.norm_backward(first, &self.norms[0]);
        let [weight, bias] = grads.first_norm.wanted();
        norm.run_in_place(&*branch, &mut *grad_stream, weight, bias, None)?;
        // The output layer has begun the tokens' gradient, so both tables must be added to.
        if !self.accumulates {
            Fill::new(0.0).run_in_place(&mut grads.positions)?;
        }
        let ([b, t], Sizes { hidden, context, .. }) = (self.windows, *self.sizes);
        let grad_y = grad_stream.view().reshape([b, t, hidden])?;
        EmbeddingBackward::new(self.sizes.padded_vocabulary())
            .position_count(context)
            .accumulate(true)
            .run_into(self.ids(batch)?, grad_y, Some(grads.tokens), Some(grads.positions))
    }

    /// A block's weights, and its middle and end norms.
    fn block(&self, layer: usize) -> (&Block<View<'a>>, [&Affine<View<'a>>; 2]) {
        (&self.working.blocks[layer], [1, 2].map(|it| &self.norms[2 * layer + it]))
    }

    fn linear_backward(
        &self,
        x: &Tensor,
        layer: &Affine<View>,
        grad_y: &Tensor,
        grad_x: &mut Tensor,
        [grad_weight, grad_bias]: [Option<ViewMut>; 2],
    ) -> Result<()> {
        let matmul = MatmulBackward::new().accumulate(self.accumulates);
        matmul.run_into(x, layer.weight, grad_y, Some(grad_x.view_mut()), grad_weight, grad_bias)
    }

    fn norm_backward<'n>(
        &self,
        saved: &'n Normed,
        norm: &Affine<View<'n>>,
    ) -> LayerNormBackward<'n> {
        let Normed { stream, rstd, mean, .. } = saved;
        LayerNormBackward::new(stream, norm.weight, rstd, mean).accumulate(self.accumulates)
    }

    fn norm<'n>(&self, norm: &Affine<View<'n>>) -> LayerNorm<'n> {
        LayerNorm::new().eps(self.sizes.eps).bias(norm.bias)
    }

    fn add_and_norm(
        &self,
        branch: &Tensor,
        before: &Normed,
        norm: &Affine<View>,
        after: &mut Normed,
    ) -> Result<()> {
        let Normed { stream, y, mean, rstd } = after;
        let [sum, rstd, mean] = [stream, rstd, mean].map(|it| Some(it.view_mut()));
        self.norm(norm).residual(&before.stream).run_into(branch, norm.weight, y, sum, rstd, mean)
    }

    fn ids<'b>(&self, batch: &'b Tensor) -> Result<View<'b>> {
        batch.view().narrow(0, ..1)?.reshape(self.windows)
    }

    fn per_head(&self) -> [usize; 4] {
        let ([b, t], Sizes { hidden, heads, .. }) = (self.windows, *self.sizes);
        [b, t, heads, hidden / heads]
    }

    /// The queries, keys and values, which lie side by side in each row.
    fn heads<'q>(&self, qkv: &'q Tensor) -> Result<[View<'q>; 3]> {
        let [b, t, heads, size] = self.per_head();
        let all = qkv.view().reshape([b, t, 3 * heads, size])?;
        let part = |index: usize| all.narrow(2, index * heads..(index + 1) * heads);
        Ok([part(0)?, part(1)?, part(2)?])
    }

    fn heads_mut<'q>(&self, qkv: &'q mut Tensor) -> Result<[ViewMut<'q>; 3]> {
        let [b, t, heads, size] = self.per_head();
        qkv.view_mut().reshape([b, t, 3 * heads, size])?.split_mut(2, [heads; 3])
    }
}

fn linear(x: &Tensor, layer: &Affine<View>, y: &mut Tensor) -> Result<()> {
    Matmul::new().bias(layer.bias).run_into(x, layer.weight, y)
}
