//! The typed way to call the op.

use std::borrow::Cow;

use super::COLUMN_SUMS;
use crate::dispatch::{self, Arg, Op, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::activation::GeluKind;
use crate::ops::common::gradient::Settings;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The gradient of [`Gelu`](crate::Gelu), from its input `x` and the gradient of its output. They
/// have one shape `[..., D]`, and one type: `f32`, `f16` or `bf16`.
///
/// ```
/// use lanefuse::{DType, Device, GeluBackward, GeluKind, Tensor};
///
/// let device = Device::auto()?;
/// let x = Tensor::from_slice(&device, &[0.0f32, 30.0], [2, 1])?;
/// let mut gradient = Tensor::from_slice(&device, &[4.0f32, 3.0], [2, 1])?;
/// let mut grad_bias = Tensor::zeros(&device, DType::F32, [1])?;
/// GeluBackward::new(GeluKind::Tanh).run_in_place(&x, &mut gradient, Some(grad_bias.view_mut()))?;
/// assert_eq!(gradient.to_vec::<f32>()?, [2.0, 3.0]);
/// assert_eq!(grad_bias.to_vec::<f32>()?, [5.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias = "gelu_backward")]
#[derive(Debug, Clone)]
#[must_use]
pub struct GeluBackward {
    kind: GeluKind,
    gives_column_sums: bool,
    sums: Settings,
    variant: Option<Cow<'static, str>>,
}

/// The outputs of [`GeluBackward::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct GeluGradients {
    /// With the type and shape of `x`.
    pub x: Tensor,
    /// `[D]`, if it was asked for: the gradient of `x`, summed over its rows.
    pub column_sums: Option<Tensor>,
}

impl GeluBackward {
    /// Of this formula.
    pub fn new(kind: GeluKind) -> Self {
        Self { kind, gives_column_sums: false, sums: Settings::default(), variant: None }
    }

    /// Makes [`run`](Self::run) sum the gradient over its rows too, and plans count on it. That is
    /// the gradient of a bias which was added to `x`.
    pub fn column_sums(self, gives_column_sums: bool) -> Self {
        Self { gives_column_sums, ..self }
    }

    /// Adds to the caller's `column_sums`, rather than overwriting them.
    pub fn accumulate(self, accumulates: bool) -> Self {
        Self { sums: Settings { accumulates, ..self.sums }, ..self }
    }

    /// The type of the sums: that of `x`, or `F32`. By default it is that of the caller's view, or
    /// else of `x`.
    pub fn grad_type(self, dtype: DType) -> Self {
        Self { sums: Settings { dtype: Some(dtype), ..self.sums }, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into new tensors.
    pub fn run<'a>(
        &self,
        x: impl Into<View<'a>>,
        grad_y: impl Into<View<'a>>,
    ) -> Result<GeluGradients> {
        self.sums.refuse_run(Self::SPEC)?;
        let inputs = [Arg::read(x), Arg::read(grad_y)].map(Some);
        let ([x], column_sums) =
            self.request(|it| dispatch::run_with_optional::<Self, 1>(it, &inputs, true))?;
        Ok(GeluGradients { x, column_sums })
    }

    /// Runs the op into the caller's `grad_x`, and `column_sums` if there are any. There must be if
    /// they were [asked for](Self::column_sums).
    pub fn run_into<'a>(
        &self,
        x: impl Into<View<'a>>,
        grad_y: impl Into<View<'a>>,
        grad_x: impl Into<ViewMut<'a>>,
        column_sums: Option<ViewMut<'a>>,
    ) -> Result<()> {
        self.send([Arg::read(x), Arg::read(grad_y), Arg::write(grad_x)], column_sums)
    }

    /// The same, but overwrites the gradient of the output with that of `x`.
    pub fn run_in_place<'a>(
        &self,
        x: impl Into<View<'a>>,
        gradient: impl Into<ViewMut<'a>>,
        column_sums: Option<ViewMut<'a>>,
    ) -> Result<()> {
        let gradient = Arg::write(gradient);
        self.send([Arg::read(x), gradient, gradient], column_sums)
    }

    /// Tells what a call on such tensors would produce and need. `grad_y` is like `x`.
    pub fn plan(&self, device: &Device, x: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::plan::<Self>(device, request, &[Some(x); 2]))
    }

    /// Compiles and reserves all that a call can need, on tensors of this type up to this size.
    pub fn prepare(&self, device: &Device, x: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::prepare::<Self>(device, request, &[Some(x); 2]))
    }

    fn send<'a>(&self, required: [Arg<'a>; 3], column_sums: Option<ViewMut<'a>>) -> Result<()> {
        dispatch::expect_if_asked::<Self>(COLUMN_SUMS, self.gives_column_sums, &column_sums)?;
        let (grad_type, [prior], [sums]) = self.sums.for_views([column_sums]);
        let [x, grad_y, grad_x] = required.map(Some);
        let options = [self.kind.name().into(), grad_type, sums.is_some().into()];
        let request = Request { options: &options, variant: self.variant.as_deref() };
        dispatch::run_into::<Self>(request, &[x, grad_y, prior, grad_x, sums])
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let options: [Value; _] =
            [self.kind.name().into(), self.sums.option(), self.gives_column_sums.into()];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    GeluBackward::new(GeluKind::default()).request(dispatch::assert_defaults::<GeluBackward>);
}
