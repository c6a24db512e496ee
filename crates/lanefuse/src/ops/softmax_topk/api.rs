//! The typed way to call the op.

use std::borrow::Cow;

use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The `k` most likely columns of each row of logits, best first, with their probabilities.
///
/// `logits` is `[..., V]`, of `f32`, `f16` or `bf16`. With temperature τ, a column's probability is
/// `exp((x - max) / τ)` over the sum of that across the row, to a relative 1e-4. The full softmax is
/// never written. Selection is on the logits themselves, and exact.
///
/// `-inf` masks a column. A row with NaN or `+inf`, or with only `-inf`, has no distribution: its
/// probabilities are NaN, and its indices still follow the [order](crate#ops).
///
/// ```
/// use lanefuse::{Device, SoftmaxOutput, SoftmaxTopK, Tensor};
///
/// let logits = Tensor::from_slice(&Device::auto()?, &[0.5f32, 2.0, -1.0, 2.0], [4])?;
/// let top = SoftmaxTopK::new(2).temperature(0.8).output(SoftmaxOutput::Renormalized).run(&logits)?;
/// assert_eq!(top.indices.to_vec::<i32>()?, [1, 3]);
/// assert_eq!(top.probs.to_vec::<f32>()?, [0.5, 0.5]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias = "softmax_topk")]
#[derive(Debug, Clone)]
#[must_use]
pub struct SoftmaxTopK {
    k: usize,
    temperature: f32,
    output: SoftmaxOutput,
    index_type: DType,
    variant: Option<Cow<'static, str>>,
}

/// What [`SoftmaxTopK`] gives for each column that it selects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum SoftmaxOutput {
    /// Its probability among all columns.
    #[default]
    Probs,
    /// The natural logarithm of that, which stays finite where the probability underflows.
    Logprobs,
    /// Its probability among the selected columns.
    Renormalized,
}

impl SoftmaxOutput {
    pub(super) const ALL: [Self; 3] = [Self::Probs, Self::Logprobs, Self::Renormalized];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Probs => "probs",
            Self::Logprobs => "logprobs",
            Self::Renormalized => "renormalized",
        }
    }
}

/// The outputs of [`SoftmaxTopK::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct TopProbs {
    /// `f32` `[..., k]`.
    pub probs: Tensor,
    /// `[..., k]`, of `i32` unless another type was asked for.
    pub indices: Tensor,
}

impl SoftmaxTopK {
    /// Keeps `k` columns, from 1 to all of them.
    pub fn new(k: usize) -> Self {
        let output = SoftmaxOutput::Probs;
        Self { k, temperature: 1.0, output, index_type: DType::I32, variant: None }
    }

    /// Divides the logits by a finite number above 0. The default is 1.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Chooses what `probs` holds.
    pub fn output(self, output: SoftmaxOutput) -> Self {
        Self { output, ..self }
    }

    /// Chooses the type of `indices`: `I32` (the default), `U32` or `I64`.
    pub fn index_type(self, index_type: DType) -> Self {
        Self { index_type, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into new tensors.
    pub fn run<'a>(&self, logits: impl Into<View<'a>>) -> Result<TopProbs> {
        let inputs = [Some(Arg::read(logits))];
        let [probs, indices] = self.request(|it| dispatch::run_required::<Self, 2>(it, &inputs))?;
        Ok(TopProbs { probs, indices })
    }

    /// Runs the op into the caller's `probs` and `indices`.
    pub fn run_into<'a>(
        &self,
        logits: impl Into<View<'a>>,
        probs: impl Into<ViewMut<'a>>,
        indices: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        let args = [Some(Arg::read(logits)), Some(Arg::write(probs)), Some(Arg::write(indices))];
        self.request(|request| dispatch::run_into::<Self>(request, &args))
    }

    /// Tells what a call on such logits would produce and need.
    pub fn plan(&self, device: &Device, logits: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::plan::<Self>(device, request, &[Some(logits)]))
    }

    /// Compiles and reserves all that a call can need, on logits of this type up to this size.
    pub fn prepare(&self, device: &Device, largest: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::prepare::<Self>(device, request, &[Some(largest)]))
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let (output, index_type) = (self.output.name(), self.index_type.name());
        let options: [Value; _] =
            [self.k.into(), self.temperature.into(), output.into(), index_type.into()];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    SoftmaxTopK::new(1).request(dispatch::assert_defaults::<SoftmaxTopK>);
}
