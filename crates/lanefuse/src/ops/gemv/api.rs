//! The typed way to call the op.

use std::borrow::Cow;

use super::*;
use crate::dispatch::{self, Arg, Plan, Request};
use crate::ops::common::weights::Weight;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// Tokens `x` `[..., K]` times a weight matrix `[N, K]`, with what a decoder does around that.
///
/// In order, and each only if it is set: `x` is normalised; the product gets its bias; a GLU joins it
/// with the gate's product, or a GELU is applied; experts are weighed and summed; the result is
/// scaled; and the residual is added. Biases, norm weights and the residual have the type of `x`, or
/// `f32`. The weights' format is independent of it.
///
/// With formats of blocks, `x` may be rounded to 8 bits. Any number of tokens works.
///
/// ```
/// use lanefuse::{Device, Gemv, Tensor};
///
/// let device = Device::auto()?;
/// let weight = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 1.0], [1, 2])?;
/// let mut stream = Tensor::from_slice(&device, &[10.0f32, 20.0], [1, 2])?;
/// Gemv::new(&weight).scale(2.0).accumulate_into(&x, &mut stream)?;
/// assert_eq!(stream.to_vec::<f32>()?, [16.0, 34.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("mul_mat_vec_q", "mul_mat_id", "mmvq", "linear"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct Gemv<'a> {
    weight: Weight<'a>,
    gate: Option<Weight<'a>>,
    /// The others, by slot.
    tensors: [Option<View<'a>>; Y],
    glu: GluKind,
    alpha: f32,
    limit: f32,
    gelu: Option<GeluKind>,
    scale: f32,
    out_type: Option<DType>,
    norm: Norm,
    eps: f32,
    variant: Option<Cow<'static, str>>,
}

impl<'a> Gemv<'a> {
    /// The plain product with a tensor of floats, [raw blocks](Weight::blocks) or a
    /// [`PackedWeight`](crate::PackedWeight).
    pub fn new(weight: impl Into<Weight<'a>>) -> Self {
        Self {
            weight: weight.into(),
            gate: None,
            tensors: [None; Y],
            glu: GluKind::SwiGlu,
            alpha: Gating::DEFAULT_ALPHA,
            limit: Gating::DEFAULT_LIMIT,
            gelu: None,
            scale: 1.0,
            out_type: None,
            norm: Norm::Rms,
            eps: DEFAULT_EPS,
            variant: None,
        }
    }

    /// `[N]`, or with experts `[E, N]`.
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        self.with_tensor(BIAS, bias.into())
    }

    /// A second matrix, of the first's shape and format, and packed if that is.
    pub fn gate(self, gate: impl Into<Weight<'a>>) -> Self {
        Self { gate: Some(gate.into()), ..self }
    }

    /// The gate's bias.
    pub fn gate_bias(self, bias: impl Into<View<'a>>) -> Self {
        self.with_tensor(GATE_BIAS, bias.into())
    }

    /// How the gate's product joins the other. The default is SwiGLU.
    pub fn glu(self, glu: GluKind) -> Self {
        Self { glu, ..self }
    }

    /// For [`GluKind::SwiGluOai`]. The default is 1.702.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// For [`GluKind::SwiGluOai`]. The default is 7.
    pub fn limit(self, limit: f32) -> Self {
        Self { limit, ..self }
    }

    /// Applies a GELU, where there is no gate.
    pub fn gelu(self, gelu: GeluKind) -> Self {
        Self { gelu: Some(gelu), ..self }
    }

    /// What the result is multiplied by, before the residual.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Of the result's shape. To add to the result's own memory, see [`Self::accumulate_into`].
    pub fn residual(self, residual: impl Into<View<'a>>) -> Self {
        self.with_tensor(RESIDUAL, residual.into())
    }

    /// Each token's experts: `[M, k]`, of `i32`, `u32` or `i64`. Weights are then `[E, N, K]`, `x` is
    /// `[M, K]` or `[M, k, K]`, and the result `[M, k, N]`. An id outside `0..E` gives exactly 0.
    pub fn ids(self, ids: impl Into<View<'a>>) -> Self {
        self.with_tensor(IDS, ids.into())
    }

    /// Weighs each token's experts by `f32` `[M, k]`, and sums them into `[M, N]`.
    pub fn expert_weights(self, weights: impl Into<View<'a>>) -> Self {
        self.with_tensor(EXPERT_WEIGHTS, weights.into())
    }

    /// Applies RMSNorm with this weight `[K]` to `x` first.
    pub fn rms_norm(self, weight: impl Into<View<'a>>, eps: f32) -> Self {
        Self { norm: Norm::Rms, eps, ..self }.with_tensor(NORM_WEIGHT, weight.into())
    }

    /// Applies LayerNorm with this weight `[K]` to `x` first.
    pub fn layer_norm(self, weight: impl Into<View<'a>>, eps: f32) -> Self {
        Self { norm: Norm::Layer, eps, ..self }.with_tensor(NORM_WEIGHT, weight.into())
    }

    /// The norm's bias `[K]`.
    pub fn norm_bias(self, bias: impl Into<View<'a>>) -> Self {
        self.with_tensor(NORM_BIAS, bias.into())
    }

    /// The result's type: that of `x`, which is the default, or `F32`.
    pub fn out_type(self, out_type: DType) -> Self {
        Self { out_type: Some(out_type), ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into a new tensor.
    pub fn run<'b>(&self, x: impl Into<View<'b>>) -> Result<Tensor> {
        let args = self.args(x.into());
        let [y] =
            self.request(|request| dispatch::run_required::<GemvOp, 1>(request, &args[..Y]))?;
        Ok(y)
    }

    /// Runs the op into the caller's `y`.
    pub fn run_into<'b>(&self, x: impl Into<View<'b>>, y: impl Into<ViewMut<'b>>) -> Result<()> {
        let mut args = self.args(x.into());
        args[Y] = Some(Arg::write(y));
        self.request(|request| dispatch::run_into::<GemvOp>(request, &args))
    }

    /// Adds the result to `y`, which so is the residual. There must be no other.
    pub fn accumulate_into<'b>(
        &self,
        x: impl Into<View<'b>>,
        y: impl Into<ViewMut<'b>>,
    ) -> Result<()> {
        if let Some(residual) = self.tensors[RESIDUAL] {
            return Err(wrong(
                RESIDUAL,
                "none, since `accumulate_into` takes `y` for it",
                residual.layout(),
            ));
        }
        let mut args = self.args(x.into());
        args[Y] = Some(Arg::write(y));
        args[RESIDUAL] = args[Y];
        self.request(|request| dispatch::run_into::<GemvOp>(request, &args))
    }

    /// Tells what a call on such tokens would produce and need.
    pub fn plan(&self, device: &Device, x: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::plan::<GemvOp>(device, request, &self.layouts(x)))
    }

    /// Compiles and reserves all that a call can need, on up to so many tokens of this type.
    pub fn prepare(&self, device: &Device, largest: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::prepare::<GemvOp>(device, request, &self.layouts(largest)))
    }

    fn with_tensor(mut self, slot: usize, view: View<'a>) -> Self {
        self.tensors[slot] = Some(view);
        self
    }

    fn view(&self, slot: usize) -> Option<&View<'a>> {
        match slot {
            WEIGHT => Some(&self.weight.view),
            GATE => self.gate.as_ref().map(|gate| &gate.view),
            _ => self.tensors.get(slot)?.as_ref(),
        }
    }

    fn args<'b>(&'b self, x: View<'b>) -> [Option<Arg<'b>>; Y + 1] {
        std::array::from_fn(|slot| {
            if slot == X { Some(&x) } else { self.view(slot) }.map(Arg::read)
        })
    }

    fn layouts<'b>(&'b self, x: &'b Layout) -> [Option<&'b Layout>; Y] {
        std::array::from_fn(
            |slot| if slot == X { Some(x) } else { self.view(slot).map(View::layout) },
        )
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> Result<R>) -> Result<R> {
        if let Some(gate) = self.gate.filter(|gate| !gate.is_stored_as(&self.weight)) {
            return Err(wrong(
                GATE,
                format!("the format of `weight`: {}", self.weight.describe()),
                gate.describe(),
            ));
        }
        let [format, packed] = self.weight.options();
        let options = [
            format,
            packed,
            self.glu.name().into(),
            self.alpha.into(),
            self.limit.into(),
            self.gelu.map(GeluKind::name).into(),
            self.scale.into(),
            self.out_type.map(DType::name).into(),
            self.norm.name().into(),
            self.eps.into(),
        ];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() -> Result<()> {
    let weight = Tensor::zeros(&Device::cpu()?, DType::F32, [1, 1])?;
    Gemv::new(&weight).request(|request| {
        dispatch::assert_defaults::<GemvOp>(request);
        Ok(())
    })
}
