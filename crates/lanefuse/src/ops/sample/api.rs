//! The typed way to call the op.

use std::borrow::Cow;

use super::{
    LOGITS, LOGPROB, MIN_P, OFFSET, SEED, SampleOp as Op, TEMPERATURE, TOKENS, TOP_K, TOP_P,
};
use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// Draws a token from each row of logits, without sorting the vocabulary.
///
/// `logits` is `[..., V]`, of `f32`, `f16` or `bf16`. The op divides by the temperature, keeps the
/// first `top_k` in the [order](crate#ops), renormalises, keeps the fewest whose mass reaches `top_p`,
/// keeps those with at least `min_p` of the largest probability, and draws. The first always survives.
///
/// A token depends only on its row's logits and settings, the seed, the offset and the row's number.
/// It is the same on every backend and in every variant. So **change the offset from step to step**.
///
/// Each setting has a twin in the plural that takes a tensor, with a value for each row or one for
/// all. It takes the place of the scalar, and a captured graph follows it as it changes.
///
/// ```
/// use lanefuse::{Device, Sample, Tensor};
///
/// let device = Device::auto()?;
/// let logits = Tensor::from_slice(&device, &[0.0f32, 9.0, 1.0, f32::NAN, 0.0, 1.0], [2, 3])?;
/// let drawn = Sample::new().temperature(0.7).top_k(2).top_p(0.9).seed(42).run(&logits)?;
/// assert_eq!(drawn.tokens.to_vec::<i32>()?, [1, 2]);
/// assert_eq!(drawn.valid.to_vec::<u8>()?, [1, 0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("top_k_top_p_sampling_from_logits", "top_k_top_p_sampling_from_probs"))]
#[doc(alias(
    "top_k_sampling_from_probs",
    "top_p_sampling_from_probs",
    "min_p_sampling_from_probs"
))]
#[doc(alias("TopKTopPSampler"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct Sample<'a> {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    seed: u64,
    offset: u64,
    index_type: DType,
    has_logprob: bool,
    /// By slot.
    tensors: [Option<View<'a>>; TOKENS],
    variant: Option<Cow<'static, str>>,
}

/// The outputs of [`Sample::run`]. Each has the leading axes of the logits.
#[derive(Debug)]
#[non_exhaustive]
pub struct Sampled {
    /// Of `i32` unless another type was asked for.
    pub tokens: Tensor,
    /// `u8`: 0 for a row with a NaN or `+inf`, with only `-inf`, or whose temperature is NaN or
    /// negative. Its token is then the first in the order.
    pub valid: Tensor,
    /// `f32`, if [asked for](Sample::logprob): the token's, at temperature 1 and before the filters.
    pub logprob: Option<Tensor>,
}

impl Default for Sample<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Sample<'a> {
    /// Draws at temperature 1 with no filter, and a seed and an offset of 0.
    pub fn new() -> Self {
        Self {
            temperature: 1.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            seed: 0,
            offset: 0,
            index_type: DType::I32,
            has_logprob: false,
            tensors: [None; TOKENS],
            variant: None,
        }
    }

    /// What the logits are divided by. With 0, the first token is taken.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// How many tokens to keep. 0 keeps all.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// The mass to keep of those. 1 or more keeps all.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p, ..self }
    }

    /// The least share of the largest probability that a token may have. 0 or less keeps all.
    pub fn min_p(self, min_p: f32) -> Self {
        Self { min_p, ..self }
    }

    /// The key of the random numbers.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Their counter, such as the number of the step. Nothing advances it.
    pub fn offset(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// Of `f32`.
    pub fn temperatures(self, temperatures: impl Into<View<'a>>) -> Self {
        self.with_tensor(TEMPERATURE, temperatures.into())
    }

    /// Of `i32`, `u32` or `i64`. 0 or less keeps all.
    pub fn top_ks(self, top_ks: impl Into<View<'a>>) -> Self {
        self.with_tensor(TOP_K, top_ks.into())
    }

    /// Of `f32`. NaN keeps all.
    pub fn top_ps(self, top_ps: impl Into<View<'a>>) -> Self {
        self.with_tensor(TOP_P, top_ps.into())
    }

    /// Of `f32`. NaN keeps all.
    pub fn min_ps(self, min_ps: impl Into<View<'a>>) -> Self {
        self.with_tensor(MIN_P, min_ps.into())
    }

    /// Of `u64`, `i64`, `u32` or `i32`. With a seed for each row, its number plays no part: a request
    /// gets the same token wherever it is in a batch.
    pub fn seeds(self, seeds: impl Into<View<'a>>) -> Self {
        self.with_tensor(SEED, seeds.into())
    }

    /// Of `u64`, `i64`, `u32` or `i32`.
    pub fn offsets(self, offsets: impl Into<View<'a>>) -> Self {
        self.with_tensor(OFFSET, offsets.into())
    }

    /// Makes [`run`](Self::run) give the tokens' log-probabilities too.
    pub fn logprob(self, has_logprob: bool) -> Self {
        Self { has_logprob, ..self }
    }

    /// Chooses the type of `tokens`: `I32` (the default), `U32` or `I64`.
    pub fn index_type(self, index_type: DType) -> Self {
        Self { index_type, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into new tensors.
    pub fn run<'b>(&self, logits: impl Into<View<'b>>) -> Result<Sampled> {
        let inputs = self.inputs(logits.into());
        let ([tokens, valid], logprob) =
            self.request(|it| dispatch::run_with_optional::<Op, 2>(it, &inputs, self.has_logprob))?;
        Ok(Sampled { tokens, valid, logprob })
    }

    /// Runs the op into the caller's `tokens` and `valid`, and `logprob` if there is one. There
    /// must be if it was [asked for](Self::logprob).
    pub fn run_into<'b>(
        &self,
        logits: impl Into<View<'b>>,
        tokens: impl Into<ViewMut<'b>>,
        valid: impl Into<ViewMut<'b>>,
        logprob: Option<ViewMut<'b>>,
    ) -> Result<()> {
        dispatch::expect_if_asked::<Op>(LOGPROB, self.has_logprob, &logprob)?;
        let outputs = [Some(Arg::write(tokens)), Some(Arg::write(valid)), logprob.map(Arg::write)];
        let mut args = [None; TOKENS + 3];
        args[..TOKENS].copy_from_slice(&self.inputs(logits.into()));
        args[TOKENS..].copy_from_slice(&outputs);
        self.request(|request| dispatch::run_into::<Op>(request, &args))
    }

    /// Tells what a call on such logits would produce and need.
    pub fn plan(&self, device: &Device, logits: &Layout) -> Result<Plan> {
        self.request(|it| dispatch::plan::<Op>(device, it, &self.layouts(logits)))
            .map(|it| self.as_asked(it))
    }

    /// Compiles and reserves all that a call can need, on logits of this type up to this size.
    pub fn prepare(&self, device: &Device, largest: &Layout) -> Result<Plan> {
        self.request(|it| dispatch::prepare::<Op>(device, it, &self.layouts(largest)))
            .map(|it| self.as_asked(it))
    }

    fn as_asked(&self, plan: Plan) -> Plan {
        if self.has_logprob { plan } else { plan.without("logprob") }
    }

    fn with_tensor(mut self, slot: usize, view: View<'a>) -> Self {
        self.tensors[slot] = Some(view);
        self
    }

    fn inputs<'b>(&'b self, logits: View<'b>) -> [Option<Arg<'b>>; TOKENS] {
        let mut inputs = self.tensors.map(|view| view.map(Arg::read));
        inputs[LOGITS] = Some(Arg::read(logits));
        inputs
    }

    fn layouts<'b>(&'b self, logits: &'b Layout) -> [Option<&'b Layout>; TOKENS] {
        let mut layouts = self.tensors.each_ref().map(|view| view.as_ref().map(View::layout));
        layouts[LOGITS] = Some(logits);
        layouts
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let options: [Value; _] = [
            self.temperature.into(),
            self.top_k.min(i64::MAX as usize).into(),
            self.top_p.into(),
            self.min_p.into(),
            Value::Int(self.seed.into()),
            Value::Int(self.offset.into()),
            self.index_type.name().into(),
        ];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    Sample::new().request(dispatch::assert_defaults::<Op>);
}
