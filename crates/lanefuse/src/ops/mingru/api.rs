//! The typed way to call the ops.

use std::borrow::Cow;

use super::{BackwardOp, ForwardOp, forward};
use crate::dispatch::{self, Arg, Plan, Request};
use crate::error::Result;
use crate::layout::Layout;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The recurrence of a MinGRU layer, over whole sequences or one step of a rollout.
///
/// `combined` is `[B, T, 3H]`, of `f32`, `f16` or `bf16`, and splits into `a`, `b` and `p`. With
/// `g = a + 0.5` for `a >= 0` and `σ(a)` below, `z = σ(b)` and `s = σ(p)`:
///
/// ```text
/// h[t] = (1 - z) * h[t - 1] + z * g        y[t] = s * h[t] + (1 - s) * x[t]
/// ```
///
/// Without [`x`](Self::x), `combined` is `[B, T, 2H]` and `y` is `h`. `h` is always `f32`.
///
/// ```
/// use lanefuse::{Device, MinGru, Tensor};
///
/// let device = Device::auto()?;
/// let combined = Tensor::from_slice(&device, &[1.5f32, 0.0, 2.5, 0.0], [1, 2, 2])?;
/// let layer = MinGru::new().checkpoints(true);
/// let out = layer.run(&combined)?;
/// assert_eq!(out.y.to_vec::<f32>()?, [1.0, 2.0]);
///
/// let grad_y = Tensor::from_slice(&device, &[0.0f32, 1.0], [1, 2, 1])?;
/// let saved = out.checkpoints.expect("they were asked for");
/// let grads = layer.backward().checkpoints(&saved).run(&combined, &grad_y)?;
/// assert_eq!(grads.combined.to_vec::<f32>()?, [0.25, 0.25, 0.5, 0.5]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias = "mingru")]
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct MinGru<'a> {
    layer: Layer<'a>,
    saves_checkpoints: bool,
    variant: Option<Cow<'static, str>>,
}

/// The gradients of a [`MinGru`], whose [`backward`](MinGru::backward) makes this.
///
/// It recomputes `h` between checkpoints, and makes those first if it is given none.
#[doc(alias = "mingru_backward")]
#[derive(Debug, Clone)]
#[must_use]
pub struct MinGruBackward<'a> {
    layer: Layer<'a>,
    grad_final_state: Option<View<'a>>,
    checkpoints: Option<View<'a>>,
    variant: Option<Cow<'static, str>>,
}

/// What the two directions must agree on.
#[derive(Debug, Clone, Copy, Default)]
struct Layer<'a> {
    x: Option<View<'a>>,
    state: Option<View<'a>>,
    resets: Option<View<'a>>,
    interval: Option<usize>,
}

/// The outputs of [`MinGru::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct MinGruOutput {
    /// `[B, T, H]`, of the type of `combined`.
    pub y: Tensor,
    /// `f32` `[B, H]`: `h` after the last step.
    pub final_state: Tensor,
    /// `f32` `[B, ⌈T / n⌉, H]`, if [asked for](MinGru::checkpoints): `h` before every `n`th step.
    pub checkpoints: Option<Tensor>,
}

/// The outputs of [`MinGruBackward::run`], each with the type and shape of its input.
#[derive(Debug)]
#[non_exhaustive]
pub struct MinGruGradients {
    /// Of `combined`.
    pub combined: Tensor,
    /// Of `x`, if there is one.
    pub x: Option<Tensor>,
    /// Of the state, even of one that was left as zeros.
    pub state: Tensor,
}

impl<'a> MinGru<'a> {
    /// The form without `x`, from a state of zeros.
    pub fn new() -> Self {
        Self::default()
    }

    /// What `y` mixes with `h`: `[B, T, H]`, of the type of `combined`.
    pub fn x(self, x: impl Into<View<'a>>) -> Self {
        Self { layer: Layer { x: Some(x.into()), ..self.layer }, ..self }
    }

    /// `h` before the first step: `f32` `[B, H]`.
    pub fn state(self, state: impl Into<View<'a>>) -> Self {
        Self { layer: Layer { state: Some(state.into()), ..self.layer }, ..self }
    }

    /// `u8` `[B, T]`. One that is not zero clears `h` before its step, even of a NaN.
    pub fn resets(self, resets: impl Into<View<'a>>) -> Self {
        Self { layer: Layer { resets: Some(resets.into()), ..self.layer }, ..self }
    }

    /// Makes [`run`](Self::run) keep checkpoints, which save backward a pass.
    pub fn checkpoints(self, saves_checkpoints: bool) -> Self {
        Self { saves_checkpoints, ..self }
    }

    /// The steps from one checkpoint to the next: 1 or more. The default suits most shapes and
    /// may change between releases, so set it if checkpoints are stored.
    pub fn checkpoint_interval(self, steps: usize) -> Self {
        Self { layer: Layer { interval: Some(steps), ..self.layer }, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// The backward op, with the same `x`, state, resets and interval.
    pub fn backward(&self) -> MinGruBackward<'a> {
        let layer = self.layer;
        MinGruBackward { layer, grad_final_state: None, checkpoints: None, variant: None }
    }

    /// Runs the op into new tensors.
    pub fn run<'b>(&self, combined: impl Into<View<'b>>) -> Result<MinGruOutput> {
        let inputs = self.layer.views(combined.into()).map(read);
        let ([y, final_state], checkpoints) = self.layer.request(&self.variant, |request| {
            dispatch::run_with_optional::<ForwardOp, 2>(request, &inputs, self.saves_checkpoints)
        })?;
        Ok(MinGruOutput { y, final_state, checkpoints })
    }

    /// Runs the op into the caller's `y` and `final_state`, and `checkpoints` if there are any. There
    /// must be if they were [asked for](Self::checkpoints).
    pub fn run_into<'b>(
        &self,
        combined: impl Into<View<'b>>,
        y: impl Into<ViewMut<'b>>,
        final_state: impl Into<ViewMut<'b>>,
        checkpoints: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let inputs = self.layer.views(combined.into()).map(read);
        self.send(inputs, [Arg::write(y), Arg::write(final_state)], checkpoints)
    }

    /// The same, but starts from `state` and leaves the final state in it, as a rollout does. It is
    /// an error if another [`state`](Self::state) was set.
    pub fn run_in_place<'b>(
        &self,
        combined: impl Into<View<'b>>,
        y: impl Into<ViewMut<'b>>,
        state: impl Into<ViewMut<'b>>,
        checkpoints: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let [combined, x, other, resets] = self.layer.views(combined.into()).map(read);
        if other.is_some() {
            return Err(crate::Error::argument("mingru", "state", "one state", "two"));
        }
        let state = Arg::write(state);
        self.send([combined, x, Some(state), resets], [Arg::write(y), state], checkpoints)
    }

    /// Tells what a call on such a `combined` would produce and need.
    pub fn plan(&self, device: &Device, combined: &Layout) -> Result<Plan> {
        let inputs = self.layer.layouts(combined);
        let plan = |request: Request<'_>| dispatch::plan::<ForwardOp>(device, request, &inputs);
        self.layer.request(&self.variant, plan).map(|plan| self.as_asked(plan))
    }

    /// Compiles and reserves all that a call can need, on tensors of this type up to this size.
    pub fn prepare(&self, device: &Device, largest: &Layout) -> Result<Plan> {
        let inputs = self.layer.layouts(largest);
        let plan = |request: Request<'_>| dispatch::prepare::<ForwardOp>(device, request, &inputs);
        self.layer.request(&self.variant, plan).map(|plan| self.as_asked(plan))
    }

    fn as_asked(&self, plan: Plan) -> Plan {
        if self.saves_checkpoints { plan } else { plan.without("checkpoints") }
    }

    fn send<'b>(
        &self,
        [combined, x, state, resets]: [Option<Arg<'b>>; 4],
        [y, final_state]: [Arg<'b>; 2],
        checkpoints: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let is_asked = self.saves_checkpoints;
        dispatch::expect_if_asked::<ForwardOp>(forward::CHECKPOINTS, is_asked, &checkpoints)?;
        let checkpoints = checkpoints.map(Arg::write);
        let args = [combined, x, state, resets, Some(y), Some(final_state), checkpoints];
        self.layer.request(&self.variant, |it| dispatch::run_into::<ForwardOp>(it, &args))
    }
}

impl<'a> MinGruBackward<'a> {
    /// The gradient of the final state: `f32` `[B, H]`. The default is zeros.
    pub fn grad_final_state(self, gradient: impl Into<View<'a>>) -> Self {
        Self { grad_final_state: Some(gradient.into()), ..self }
    }

    /// What the forward op kept. The first of them is the state, which then need not be set.
    /// They must be of this interval: another that gives as many of them cannot be told apart.
    pub fn checkpoints(self, checkpoints: impl Into<View<'a>>) -> Self {
        Self { checkpoints: Some(checkpoints.into()), ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into new tensors. `grad_y` has the type and shape of `y`.
    pub fn run<'b>(
        &self,
        combined: impl Into<View<'b>>,
        grad_y: impl Into<View<'b>>,
    ) -> Result<MinGruGradients> {
        let inputs = self.inputs(combined.into(), grad_y.into());
        let all = |request: Request<'_>| dispatch::run::<BackwardOp>(request, &inputs, &|_| true);
        match <[_; 3]>::try_from(self.layer.request(&self.variant, all)?) {
            Ok([Some(combined), x, Some(state)]) => Ok(MinGruGradients { combined, x, state }),
            _ => unreachable!("the op declares these three"),
        }
    }

    /// Overwrites the gradients that are given, and stores no others.
    pub fn run_into<'b>(
        &self,
        combined: impl Into<View<'b>>,
        grad_y: impl Into<View<'b>>,
        grad_combined: Option<ViewMut<'b>>,
        grad_x: Option<ViewMut<'b>>,
        grad_state: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let mut args = [None; 10];
        let (inputs, outputs) = args.split_at_mut(7);
        inputs.copy_from_slice(&self.inputs(combined.into(), grad_y.into()));
        outputs.copy_from_slice(&[grad_combined, grad_x, grad_state].map(|it| it.map(Arg::write)));
        self.layer.request(&self.variant, |it| dispatch::run_into::<BackwardOp>(it, &args))
    }

    /// Tells what a call on such tensors would produce and need.
    pub fn plan(&self, device: &Device, combined: &Layout, grad_y: &Layout) -> Result<Plan> {
        let inputs = self.layouts(combined, grad_y);
        self.layer.request(&self.variant, |it| dispatch::plan::<BackwardOp>(device, it, &inputs))
    }

    /// Compiles and reserves all that a call can need, on tensors of this type up to this size.
    pub fn prepare(&self, device: &Device, combined: &Layout, grad_y: &Layout) -> Result<Plan> {
        let inputs = self.layouts(combined, grad_y);
        self.layer.request(&self.variant, |it| dispatch::prepare::<BackwardOp>(device, it, &inputs))
    }

    fn inputs<'b>(&'b self, combined: View<'b>, grad_y: View<'b>) -> [Option<Arg<'b>>; 7] {
        let [combined, x, state, resets] = self.layer.views(combined);
        [combined, x, state, resets, Some(grad_y), self.grad_final_state, self.checkpoints]
            .map(read)
    }

    fn layouts<'b>(&'b self, combined: &'b Layout, grad_y: &'b Layout) -> [Option<&'b Layout>; 7] {
        let [combined, x, state, resets] = self.layer.layouts(combined);
        let [carry, checkpoints] = [&self.grad_final_state, &self.checkpoints].map(layout);
        [combined, x, state, resets, Some(grad_y), carry, checkpoints]
    }
}

impl Layer<'_> {
    fn views<'b>(&'b self, combined: View<'b>) -> [Option<View<'b>>; 4] {
        [Some(combined), self.x, self.state, self.resets]
    }

    fn layouts<'b>(&'b self, combined: &'b Layout) -> [Option<&'b Layout>; 4] {
        [Some(combined), layout(&self.x), layout(&self.state), layout(&self.resets)]
    }

    fn request<R>(&self, variant: &Option<Cow<'_, str>>, send: impl FnOnce(Request<'_>) -> R) -> R {
        send(Request { options: &[self.interval.into()], variant: variant.as_deref() })
    }
}

fn read(view: Option<View<'_>>) -> Option<Arg<'_>> {
    view.map(Arg::read)
}

fn layout<'b>(view: &'b Option<View<'_>>) -> Option<&'b Layout> {
    view.as_ref().map(View::layout)
}

#[cfg(test)]
#[test]
fn the_builders_have_the_declared_defaults() {
    MinGru::new().layer.request(&None, dispatch::assert_defaults::<ForwardOp>);
    MinGru::new().backward().layer.request(&None, dispatch::assert_defaults::<BackwardOp>);
}
