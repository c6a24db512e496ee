//! The typed way to call the op.

use std::borrow::Cow;

use super::{CrossEntropyOp as Op, DEFAULT_IGNORE_INDEX, GRAD_LOGITS};
use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::Layout;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// Each row's loss, `logsumexp(logits) - logits[target]`, and optionally the gradient of its logits,
/// `(softmax - onehot) * grad_scale`.
///
/// `logits` is `[..., V]`, of `f32`, `f16` or `bf16`. `targets` is `[...]`, of `i32`, `u32` or `i64`.
/// A target that is neither a class nor [ignored](Self::ignore_index) makes its row's results NaN.
///
/// ```
/// use lanefuse::{CrossEntropy, DType, Device, Tensor};
///
/// let device = Device::auto()?;
/// let mut logits = Tensor::from_slice(&device, &[3.0f32, 3.0, 99.0], [1, 3])?;
/// let targets = Tensor::from_slice(&device, &[1], [1])?;
/// let mut loss = Tensor::zeros(&device, DType::F32, [1])?;
/// CrossEntropy::new().classes(2).run_in_place(&mut logits, &targets, &mut loss)?;
/// assert!((loss.to_vec::<f32>()?[0] - 2f32.ln()).abs() < 1e-5);
/// assert_eq!(logits.to_vec::<f32>()?, [0.5, -0.5, 0.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("cross_entropy", "fused_classifier"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct CrossEntropy<'a> {
    classes: Option<usize>,
    ignore_index: i64,
    grad_scale: f32,
    grad_scales: Option<View<'a>>,
    gives_gradient: bool,
    variant: Option<Cow<'static, str>>,
}

/// The outputs of [`CrossEntropy::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Losses {
    /// `f32` `[...]`.
    pub loss: Tensor,
    /// With the type and shape of the logits, if it was asked for.
    pub grad_logits: Option<Tensor>,
}

impl Default for CrossEntropy<'_> {
    fn default() -> Self {
        Self {
            classes: None,
            ignore_index: DEFAULT_IGNORE_INDEX,
            grad_scale: 1.0,
            grad_scales: None,
            gives_gradient: false,
            variant: None,
        }
    }
}

impl<'a> CrossEntropy<'a> {
    /// With every column a class, and no gradient.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the columns from here on padding: they may hold anything, and get a zero gradient.
    pub fn classes(self, classes: usize) -> Self {
        Self { classes: Some(classes), ..self }
    }

    /// A row with this target has a loss and a gradient of zero. The default is -100.
    pub fn ignore_index(self, ignore_index: i64) -> Self {
        Self { ignore_index, ..self }
    }

    /// What the gradient is multiplied by: one over the rows, for the gradient of the mean loss.
    pub fn grad_scale(self, grad_scale: f32) -> Self {
        Self { grad_scale, ..self }
    }

    /// A further factor on the device: `f32`, with one element or one for each row.
    pub fn grad_scales(self, grad_scales: impl Into<View<'a>>) -> Self {
        Self { grad_scales: Some(grad_scales.into()), ..self }
    }

    /// Makes [`run`](Self::run) give the gradient of the logits.
    pub fn grad_logits(self, gives_gradient: bool) -> Self {
        Self { gives_gradient, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into new tensors.
    pub fn run<'b>(
        &self,
        logits: impl Into<View<'b>>,
        targets: impl Into<View<'b>>,
    ) -> Result<Losses> {
        let inputs = [Some(logits.into()), Some(targets.into()), self.grad_scales];
        let inputs = inputs.map(|view| view.map(Arg::read));
        let ([loss], grad_logits) = self
            .request(|it| dispatch::run_with_optional::<Op, 1>(it, &inputs, self.gives_gradient))?;
        Ok(Losses { loss, grad_logits })
    }

    /// Runs the op into the caller's `loss`, and `grad_logits` if there is one. There must be if it
    /// was [asked for](Self::grad_logits).
    pub fn run_into<'b>(
        &self,
        logits: impl Into<View<'b>>,
        targets: impl Into<View<'b>>,
        loss: impl Into<ViewMut<'b>>,
        grad_logits: Option<ViewMut<'b>>,
    ) -> Result<()> {
        dispatch::expect_if_asked::<Op>(GRAD_LOGITS, self.gives_gradient, &grad_logits)?;
        let grad_logits = grad_logits.map(Arg::write);
        self.send([Arg::read(logits), Arg::read(targets), Arg::write(loss)], grad_logits)
    }

    /// Overwrites `logits` with their gradient.
    pub fn run_in_place<'b>(
        &self,
        logits: impl Into<ViewMut<'b>>,
        targets: impl Into<View<'b>>,
        loss: impl Into<ViewMut<'b>>,
    ) -> Result<()> {
        let logits = Arg::write(logits);
        self.send([logits, Arg::read(targets), Arg::write(loss)], Some(logits))
    }

    /// Tells what a call on such tensors would produce and need.
    pub fn plan(&self, device: &Device, logits: &Layout, targets: &Layout) -> Result<Plan> {
        let inputs = self.layouts(logits, targets);
        self.request(|it| dispatch::plan::<Op>(device, it, &inputs)).map(|it| self.as_asked(it))
    }

    /// Compiles all that a call on tensors of these types can need.
    pub fn prepare(&self, device: &Device, logits: &Layout, targets: &Layout) -> Result<Plan> {
        let inputs = self.layouts(logits, targets);
        self.request(|it| dispatch::prepare::<Op>(device, it, &inputs)).map(|it| self.as_asked(it))
    }

    fn as_asked(&self, plan: Plan) -> Plan {
        if self.gives_gradient { plan } else { plan.without("grad_logits") }
    }

    fn send(&self, required: [Arg<'_>; 3], grad_logits: Option<Arg<'_>>) -> Result<()> {
        let [logits, targets, loss] = required.map(Some);
        let args = [logits, targets, self.grad_scales.map(Arg::read), loss, grad_logits];
        self.request(|request| dispatch::run_into::<Op>(request, &args))
    }

    fn layouts<'b>(&'b self, logits: &'b Layout, targets: &'b Layout) -> [Option<&'b Layout>; 3] {
        [Some(logits), Some(targets), self.grad_scales.as_ref().map(View::layout)]
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let ignore_index = Value::Int(self.ignore_index.into());
        let options = [self.classes.into(), ignore_index, self.grad_scale.into()];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    CrossEntropy::new().request(dispatch::assert_defaults::<Op>);
}
