//! The typed way to call the op.

use std::borrow::Cow;

use super::MoeGateOp as Op;
use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The `k` best experts for each token, and their weights: a mixture of experts' router.
///
/// `logits` is `[..., E]`, of `f32`, `f16` or `bf16`. An expert's score is the softmax or the sigmoid
/// of its logit. Experts are ranked in the [order](crate#ops) by their logits or, with a bias, by
/// score plus bias. The weights are the scores themselves. The ids are distinct and in range whatever
/// a row holds.
///
/// ```
/// use lanefuse::{Device, MoeGate, Scoring, Tensor};
///
/// let device = Device::auto()?;
/// let logits = Tensor::from_slice(&device, &[0.0f32; 4], [1, 4])?;
/// let bias = Tensor::from_slice(&device, &[0.9f32, 0.0, 0.5, 0.6], [4])?;
/// let gate = MoeGate::new(2).scoring(Scoring::Sigmoid).bias(&bias).groups(2, 1);
/// let routing = gate.renormalize(true).scale(2.5).run(&logits)?;
/// assert_eq!(routing.ids.to_vec::<i32>()?, [3, 2]);
/// assert_eq!(routing.weights.to_vec::<f32>()?, [1.25, 1.25]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("moe_gate", "topk_softmax", "topk_sigmoid", "grouped_topk", "fused_topk"))]
#[doc(alias("moe_fused_gate", "biased_grouped_topk", "fused_topk_deepseek"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct MoeGate<'a> {
    k: usize,
    scoring: Scoring,
    is_renormalized: bool,
    scale: f32,
    groups: usize,
    topk_groups: Option<usize>,
    shared_experts: usize,
    index_type: DType,
    bias: Option<View<'a>>,
    live_rows: Option<View<'a>>,
    variant: Option<Cow<'static, str>>,
}

/// How [`MoeGate`] makes scores of logits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Scoring {
    /// Over the token's experts. A NaN or `+inf` among them, or only `-inf`, makes every score NaN.
    #[default]
    Softmax,
    /// Of each logit alone.
    Sigmoid,
}

impl Scoring {
    pub(super) const ALL: [Self; 2] = [Self::Softmax, Self::Sigmoid];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Softmax => "softmax",
            Self::Sigmoid => "sigmoid",
        }
    }
}

/// The outputs of [`MoeGate::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Routing {
    /// `f32` `[..., k + shared_experts]`, best first.
    pub weights: Tensor,
    /// The same shape, of `i32` unless another type was asked for. In `u32`, -1 is `u32::MAX`.
    pub ids: Tensor,
}

impl<'a> MoeGate<'a> {
    /// Chooses `k` experts for each token.
    pub fn new(k: usize) -> Self {
        Self {
            k,
            scoring: Scoring::Softmax,
            is_renormalized: false,
            scale: 1.0,
            groups: 1,
            topk_groups: None,
            shared_experts: 0,
            index_type: DType::I32,
            bias: None,
            live_rows: None,
            variant: None,
        }
    }

    /// Chooses how logits become scores.
    pub fn scoring(self, scoring: Scoring) -> Self {
        Self { scoring, ..self }
    }

    /// What is added to the scores, only to rank them: `f32` `[E]`. A narrower type could not tell
    /// real biases apart.
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Divides the chosen scores by their sum. If that is under `1e-30`, each becomes `1 / k`.
    pub fn renormalize(self, is_renormalized: bool) -> Self {
        Self { is_renormalized, ..self }
    }

    /// What the weights are multiplied by, after any renormalising.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Splits the experts into `groups` equal runs, and chooses only from the `topk_groups` best.
    /// With a bias a group counts as the sum of its two best experts, and without as its best.
    pub fn groups(self, groups: usize, topk_groups: usize) -> Self {
        Self { groups, topk_groups: Some(topk_groups), ..self }
    }

    /// Appends this many columns, with ids from `E` and a weight of 1.
    pub fn shared_experts(self, shared_experts: usize) -> Self {
        Self { shared_experts, ..self }
    }

    /// One `i32`, `u32` or `i64` on the device. The rows from there on are padding, and get ids of -1
    /// and weights of 0.
    pub fn live_rows(self, live_rows: impl Into<View<'a>>) -> Self {
        Self { live_rows: Some(live_rows.into()), ..self }
    }

    /// Chooses the type of `ids`: `I32` (the default), `U32` or `I64`.
    pub fn index_type(self, index_type: DType) -> Self {
        Self { index_type, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into new tensors.
    pub fn run<'b>(&self, logits: impl Into<View<'b>>) -> Result<Routing> {
        let inputs = self.inputs(logits.into());
        let [weights, ids] = self.request(|it| dispatch::run_required::<Op, 2>(it, &inputs))?;
        Ok(Routing { weights, ids })
    }

    /// Runs the op into the caller's `weights` and `ids`.
    pub fn run_into<'b>(
        &self,
        logits: impl Into<View<'b>>,
        weights: impl Into<ViewMut<'b>>,
        ids: impl Into<ViewMut<'b>>,
    ) -> Result<()> {
        let [logits, bias, live_rows] = self.inputs(logits.into());
        let args = [logits, bias, live_rows, Some(Arg::write(weights)), Some(Arg::write(ids))];
        self.request(|request| dispatch::run_into::<Op>(request, &args))
    }

    /// Tells what a call on such logits would produce and need.
    pub fn plan(&self, device: &Device, logits: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::plan::<Op>(device, request, &self.layouts(logits)))
    }

    /// Compiles and reserves all that a call can need, on logits up to this size.
    pub fn prepare(&self, device: &Device, largest: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::prepare::<Op>(device, request, &self.layouts(largest)))
    }

    fn inputs<'b>(&'b self, logits: View<'b>) -> [Option<Arg<'b>>; 3] {
        [Some(logits), self.bias, self.live_rows].map(|view| view.map(Arg::read))
    }

    fn layouts<'b>(&'b self, logits: &'b Layout) -> [Option<&'b Layout>; 3] {
        let [bias, live_rows] =
            [&self.bias, &self.live_rows].map(|it| it.as_ref().map(View::layout));
        [Some(logits), bias, live_rows]
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let options: [Value; _] = [
            self.k.into(),
            self.scoring.name().into(),
            self.is_renormalized.into(),
            self.scale.into(),
            self.groups.into(),
            self.topk_groups.into(),
            self.shared_experts.into(),
            self.index_type.name().into(),
        ];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    MoeGate::new(1).request(dispatch::assert_defaults::<Op>);
}
