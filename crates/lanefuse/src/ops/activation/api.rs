//! The typed way to call the ops.

use std::borrow::Cow;

use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::Layout;
use crate::ops::common::activation::{Gating, GeluKind, GluKind};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The Gaussian error linear unit of each element of `f32`, `f16` or `bf16`.
///
/// ```
/// use lanefuse::{Device, Gelu, GeluKind, Tensor};
///
/// let mut x = Tensor::from_slice(&Device::auto()?, &[1.0f32], [1])?;
/// Gelu::new(GeluKind::Tanh).run_in_place(&mut x)?;
/// assert!((x.to_vec::<f32>()?[0] - 0.841192).abs() < 1e-5);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Gelu {
    kind: GeluKind,
    variant: Option<Cow<'static, str>>,
}

/// A gated linear unit. `gate` and `up` have one shape, and one type: `f32`, `f16` or `bf16`. They
/// may be the two halves of each row of one tensor.
///
/// ```
/// use lanefuse::{Device, Glu, GluKind, Tensor};
///
/// let mut both = Tensor::from_slice(&Device::auto()?, &[0.0f32, 32.0, 5.0, 2.0], [1, 4])?;
/// let [gate, up] = both.view_mut().split_mut(1, [2, 2])?;
/// Glu::new(GluKind::SwiGlu).run_in_place(gate, &up)?;
/// assert_eq!(both.to_vec::<f32>()?[..2], [0.0, 64.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("swiglu", "geglu", "silu_and_mul"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct Glu {
    kind: GluKind,
    alpha: f32,
    limit: f32,
    variant: Option<Cow<'static, str>>,
}

impl Gelu {
    /// By this formula.
    pub fn new(kind: GeluKind) -> Self {
        Self { kind, variant: None }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into a new tensor.
    pub fn run<'a>(&self, x: impl Into<View<'a>>) -> Result<Tensor> {
        let [y] =
            self.request(|it| dispatch::run_required::<Self, 1>(it, &[Some(Arg::read(x))]))?;
        Ok(y)
    }

    /// Runs the op into the caller's `y`.
    pub fn run_into<'a>(&self, x: impl Into<View<'a>>, y: impl Into<ViewMut<'a>>) -> Result<()> {
        let args = [Arg::read(x), Arg::write(y)].map(Some);
        self.request(|request| dispatch::run_into::<Self>(request, &args))
    }

    /// Overwrites `x`.
    pub fn run_in_place<'a>(&self, x: impl Into<ViewMut<'a>>) -> Result<()> {
        self.request(|request| dispatch::run_into::<Self>(request, &[Some(Arg::write(x)); 2]))
    }

    /// Tells what a call on such a tensor would produce and need.
    pub fn plan(&self, device: &Device, x: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::plan::<Self>(device, request, &[Some(x)]))
    }

    /// Compiles all that a call on a tensor of this type can need.
    pub fn prepare(&self, device: &Device, x: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::prepare::<Self>(device, request, &[Some(x)]))
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        send(Request { options: &[self.kind.name().into()], variant: self.variant.as_deref() })
    }
}

impl Glu {
    /// By this formula.
    pub fn new(kind: GluKind) -> Self {
        Self { kind, alpha: Gating::DEFAULT_ALPHA, limit: Gating::DEFAULT_LIMIT, variant: None }
    }

    /// For [`GluKind::SwiGluOai`]: a finite number. The default is 1.702.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// For [`GluKind::SwiGluOai`]: a finite number, 0 or more. The default is 7.
    pub fn limit(self, limit: f32) -> Self {
        Self { limit, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into a new tensor.
    pub fn run<'a>(&self, gate: impl Into<View<'a>>, up: impl Into<View<'a>>) -> Result<Tensor> {
        let inputs = [Arg::read(gate), Arg::read(up)].map(Some);
        let [y] = self.request(|request| dispatch::run_required::<Self, 1>(request, &inputs))?;
        Ok(y)
    }

    /// Runs the op into the caller's `y`.
    pub fn run_into<'a>(
        &self,
        gate: impl Into<View<'a>>,
        up: impl Into<View<'a>>,
        y: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        let args = [Arg::read(gate), Arg::read(up), Arg::write(y)].map(Some);
        self.request(|request| dispatch::run_into::<Self>(request, &args))
    }

    /// Overwrites `gate`.
    pub fn run_in_place<'a>(
        &self,
        gate: impl Into<ViewMut<'a>>,
        up: impl Into<View<'a>>,
    ) -> Result<()> {
        let gate = Some(Arg::write(gate));
        self.request(|it| dispatch::run_into::<Self>(it, &[gate, Some(Arg::read(up)), gate]))
    }

    /// Tells what a call on such tensors would produce and need. `up` is like `gate`.
    pub fn plan(&self, device: &Device, gate: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::plan::<Self>(device, request, &[Some(gate); 2]))
    }

    /// Compiles all that a call on tensors of this type can need.
    pub fn prepare(&self, device: &Device, gate: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::prepare::<Self>(device, request, &[Some(gate); 2]))
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let options: [Value; _] = [self.kind.name().into(), self.alpha.into(), self.limit.into()];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builders_have_the_declared_defaults() {
    Gelu::new(GeluKind::default()).request(dispatch::assert_defaults::<Gelu>);
    Glu::new(GluKind::default()).request(dispatch::assert_defaults::<Glu>);
}
