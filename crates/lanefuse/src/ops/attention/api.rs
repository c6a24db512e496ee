//! The typed way to call the ops.

use std::borrow::Cow;

use super::{AttentionOp, BackwardOp, DecodeOp, prefill};
use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// Scaled dot-product attention, `softmax(scale * q kᵀ) v`, which never stores its scores.
///
/// `q` is `[B, Tq, H, D]`, and `k` and `v` are `[B, Tk, Hkv, D]`, all `f32`, `f16` or `bf16`. `Hkv`
/// divides `H`, and query head `h` takes head `h / (H / Hkv)` of the keys and values. A query that
/// sees no key gives zeros.
///
/// ```
/// use lanefuse::{Attention, DType, Device, Tensor};
///
/// let device = Device::auto()?;
/// let zeros = Tensor::zeros(&device, DType::F32, [1, 2, 1, 1])?;
/// let v = Tensor::from_slice(&device, &[2.0f32, 4.0], [1, 2, 1, 1])?;
/// let attended = Attention::new().causal(true).run(&zeros, &zeros, &v)?;
/// assert_eq!(attended.out.to_vec::<f32>()?, [2.0, 3.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("scaled_dot_product_attention", "flash_attention"))]
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Attention {
    scale: Option<f32>,
    is_causal: bool,
    gives_lse: bool,
    variant: Option<Cow<'static, str>>,
}

/// The outputs of [`Attention::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Attended {
    /// With the type and shape of `q`.
    pub out: Tensor,
    /// `f32` `[B, H, Tq]`, if [asked for](Attention::lse): the natural log-sum-exp of the scores.
    pub lse: Option<Tensor>,
}

/// The gradients of [`Attention`], from its inputs, its `out` and [`lse`](Attention::lse), and the
/// gradient of `out`. The options must be those of the forward call.
///
/// The scores are recomputed a tile at a time, and every sum has a fixed order. A value that is not
/// finite may reach any gradient of its sequence and its head of keys, but no other.
///
/// ```
/// use lanefuse::{Attention, AttentionBackward, DType, Device, Tensor};
///
/// let device = Device::auto()?;
/// let zeros = Tensor::zeros(&device, DType::F32, [1, 2, 1, 1])?;
/// let v = Tensor::from_slice(&device, &[2.0f32, 4.0], [1, 2, 1, 1])?;
/// let attended = Attention::new().causal(true).lse(true).run(&zeros, &zeros, &v)?;
/// let lse = attended.lse.expect("it was asked for");
/// let grad_out = Tensor::from_slice(&device, &[1.0f32, 0.0], [1, 2, 1, 1])?;
/// let backward = AttentionBackward::new().causal(true);
/// let grads = backward.run([zeros.view(), zeros.view(), v.view()], &attended.out, &lse, &grad_out)?;
/// assert_eq!(grads.v.to_vec::<f32>()?, [1.0, 0.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias = "attention_backward")]
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct AttentionBackward {
    forward: Attention,
}

/// The outputs of [`AttentionBackward::run`], each with the type and shape of its tensor.
#[derive(Debug)]
#[non_exhaustive]
pub struct AttentionGradients {
    /// Of the queries.
    pub q: Tensor,
    /// Of the keys.
    pub k: Tensor,
    /// Of the values.
    pub v: Tensor,
}

/// [`Attention`] of one query a sequence over a cache, whose lengths are on the device. So one
/// captured [`Graph`](crate::Graph) serves every step.
///
/// `q` is `[B, H, D]` and the caches are `[B, S, Hkv, D]`. `lengths` is `[B]`, of `i32`, `u32` or
/// `i64`, and is clamped to `0..=S`. What lies beyond a length is never read, and length 0 gives zeros.
///
/// ```
/// use lanefuse::{AttentionDecode, DType, Device, Tensor};
///
/// let device = Device::auto()?;
/// let q = Tensor::zeros(&device, DType::F32, [1, 1, 1])?;
/// let cache = Tensor::from_slice(&device, &[2.0f32, 4.0, f32::NAN], [1, 3, 1, 1])?;
/// let lengths = Tensor::from_slice(&device, &[2], [1])?;
/// let out = AttentionDecode::new().run(&q, &cache, &cache, &lengths)?;
/// assert_eq!(out.to_vec::<f32>()?, [3.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("attention_decode", "flash_decoding"))]
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct AttentionDecode {
    scale: Option<f32>,
    variant: Option<Cow<'static, str>>,
}

impl Attention {
    /// Every query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies the scores by a finite number. The default is `1 / sqrt(D)`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Lets query `t` see only the keys up to `t + Tk - Tq`, so that the last query is at the last
    /// key. What the others hold, NaN included, does not reach it.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Makes [`run`](Self::run) give each query's log-sum-exp, which a backward pass needs.
    pub fn lse(self, gives_lse: bool) -> Self {
        Self { gives_lse, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into new tensors.
    pub fn run<'a>(
        &self,
        q: impl Into<View<'a>>,
        k: impl Into<View<'a>>,
        v: impl Into<View<'a>>,
    ) -> Result<Attended> {
        let inputs = [Arg::read(q), Arg::read(k), Arg::read(v)].map(Some);
        let ([out], lse) = self.request(|request| {
            dispatch::run_with_optional::<AttentionOp, 1>(request, &inputs, self.gives_lse)
        })?;
        Ok(Attended { out, lse })
    }

    /// Runs the op into the caller's `out`, and `lse` if there is one. There must be if it was
    /// [asked for](Self::lse).
    pub fn run_into<'a>(
        &self,
        q: impl Into<View<'a>>,
        k: impl Into<View<'a>>,
        v: impl Into<View<'a>>,
        out: impl Into<ViewMut<'a>>,
        lse: Option<ViewMut<'a>>,
    ) -> Result<()> {
        dispatch::expect_if_asked::<AttentionOp>(prefill::LSE, self.gives_lse, &lse)?;
        let [q, k, v, out] = [Arg::read(q), Arg::read(k), Arg::read(v), Arg::write(out)].map(Some);
        let args = [q, k, v, out, lse.map(Arg::write)];
        self.request(|request| dispatch::run_into::<AttentionOp>(request, &args))
    }

    /// Tells what a call on such tensors would produce and need. `v` is like `k`.
    pub fn plan(&self, device: &Device, q: &Layout, k: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::plan::<AttentionOp>(device, request, &[q, k, k].map(Some)))
            .map(|plan| self.as_asked(plan))
    }

    /// Compiles and reserves all that a call can need, on tensors of this type up to this size.
    pub fn prepare(&self, device: &Device, q: &Layout, k: &Layout) -> Result<Plan> {
        self.request(|it| dispatch::prepare::<AttentionOp>(device, it, &[q, k, k].map(Some)))
            .map(|plan| self.as_asked(plan))
    }

    fn as_asked(&self, plan: Plan) -> Plan {
        if self.gives_lse { plan } else { plan.without("lse") }
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let options: [Value; _] = [self.scale.into(), self.is_causal.into()];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

impl AttentionBackward {
    /// For attention in which every query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`Attention::scale`].
    pub fn scale(self, scale: f32) -> Self {
        Self { forward: self.forward.scale(scale) }
    }

    /// As [`Attention::causal`].
    pub fn causal(self, is_causal: bool) -> Self {
        Self { forward: self.forward.causal(is_causal) }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { forward: self.forward.variant(name) }
    }

    /// Gives all three gradients in new tensors.
    pub fn run<'a>(
        &self,
        [q, k, v]: [View<'a>; 3],
        out: impl Into<View<'a>>,
        lse: impl Into<View<'a>>,
        grad_out: impl Into<View<'a>>,
    ) -> Result<AttentionGradients> {
        let inputs = [q, k, v, out.into(), lse.into(), grad_out.into()].map(Arg::read).map(Some);
        let [q, k, v] =
            self.forward.request(|it| dispatch::run_all::<BackwardOp, 3>(it, &inputs))?;
        Ok(AttentionGradients { q, k, v })
    }

    /// Computes those gradients of `q`, `k` and `v` that the caller has a place for. They may be
    /// [parts](ViewMut::split_mut) of one buffer.
    pub fn run_into<'a>(
        &self,
        [q, k, v]: [View<'a>; 3],
        out: impl Into<View<'a>>,
        lse: impl Into<View<'a>>,
        grad_out: impl Into<View<'a>>,
        grads: [Option<ViewMut<'a>>; 3],
    ) -> Result<()> {
        let [q, k, v, out, lse, grad_out] =
            [q, k, v, out.into(), lse.into(), grad_out.into()].map(Arg::read).map(Some);
        let [of_q, of_k, of_v] = grads.map(|it| it.map(Arg::write));
        let args = [q, k, v, out, lse, grad_out, of_q, of_k, of_v];
        self.forward.request(|request| dispatch::run_into::<BackwardOp>(request, &args))
    }

    /// Tells what a call on such tensors would produce and need. `v` is like `k`.
    pub fn plan(&self, device: &Device, q: &Layout, k: &Layout) -> Result<Plan> {
        let lse = lse_for(q)?;
        let inputs = [q, k, k, q, &lse, q].map(Some);
        self.forward.request(|request| dispatch::plan::<BackwardOp>(device, request, &inputs))
    }

    /// Compiles and reserves all that a call can need, on tensors of this type up to this size.
    pub fn prepare(&self, device: &Device, q: &Layout, k: &Layout) -> Result<Plan> {
        let lse = lse_for(q)?;
        let inputs = [q, k, k, q, &lse, q].map(Some);
        self.forward.request(|request| dispatch::prepare::<BackwardOp>(device, request, &inputs))
    }
}

/// If `q` lacks an axis, validation says so.
fn lse_for(q: &Layout) -> Result<Layout> {
    Layout::contiguous(DType::F32, [0, 2, 1].map(|axis| q.shape().get(axis).copied().unwrap_or(1)))
}

impl AttentionDecode {
    /// With scores scaled by `1 / sqrt(D)`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies the scores by another finite number.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into a new tensor, with the type and shape of `q`.
    pub fn run<'a>(
        &self,
        q: impl Into<View<'a>>,
        k_cache: impl Into<View<'a>>,
        v_cache: impl Into<View<'a>>,
        lengths: impl Into<View<'a>>,
    ) -> Result<Tensor> {
        let inputs = [Arg::read(q), Arg::read(k_cache), Arg::read(v_cache), Arg::read(lengths)];
        let [out] =
            self.request(|it| dispatch::run_required::<DecodeOp, 1>(it, &inputs.map(Some)))?;
        Ok(out)
    }

    /// Runs the op into the caller's `out`.
    pub fn run_into<'a>(
        &self,
        q: impl Into<View<'a>>,
        k_cache: impl Into<View<'a>>,
        v_cache: impl Into<View<'a>>,
        lengths: impl Into<View<'a>>,
        out: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        let [k, v] = [Arg::read(k_cache), Arg::read(v_cache)];
        let args = [Arg::read(q), k, v, Arg::read(lengths), Arg::write(out)].map(Some);
        self.request(|request| dispatch::run_into::<DecodeOp>(request, &args))
    }

    /// Tells what a call on such tensors would produce and need. Both caches are like `cache`.
    pub fn plan(&self, device: &Device, q: &Layout, cache: &Layout) -> Result<Plan> {
        let lengths = Layout::contiguous(DType::I32, [])?;
        let inputs = [q, cache, cache, &lengths].map(Some);
        self.request(|request| dispatch::plan::<DecodeOp>(device, request, &inputs))
    }

    /// Compiles and reserves all that a call can need, on tensors of this type up to this size.
    pub fn prepare(&self, device: &Device, q: &Layout, cache: &Layout) -> Result<Plan> {
        let lengths = Layout::contiguous(DType::I32, [])?;
        let inputs = [q, cache, cache, &lengths].map(Some);
        self.request(|request| dispatch::prepare::<DecodeOp>(device, request, &inputs))
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        send(Request { options: &[self.scale.into()], variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builders_have_the_declared_defaults() {
    Attention::new().request(dispatch::assert_defaults::<AttentionOp>);
    AttentionBackward::new().forward.request(dispatch::assert_defaults::<BackwardOp>);
    AttentionDecode::new().request(dispatch::assert_defaults::<DecodeOp>);
}
