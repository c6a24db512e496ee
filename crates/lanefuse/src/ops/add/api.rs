//! The typed way to call the op.

use std::borrow::Cow;

use crate::dispatch::{self, Arg, Plan, Request};
use crate::error::Result;
use crate::layout::Layout;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The elementwise sum `a + alpha * b`.
///
/// Both have one type: `f32`, `f16` or `bf16`. Their shapes broadcast as in PyTorch. The sum is made
/// in `f32` and rounded to nearest even.
///
/// ```
/// use lanefuse::{Add, Device, Tensor};
///
/// let device = Device::auto()?;
/// let mut rows = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
/// let bias = Tensor::from_slice(&device, &[10.0f32, 20.0], [2])?;
/// Add::new().alpha(0.5).run_in_place(&mut rows, &bias)?;
/// assert_eq!(rows.to_vec::<f32>()?, [6.0, 12.0, 8.0, 14.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Add {
    alpha: f32,
    variant: Option<Cow<'static, str>>,
}

impl Default for Add {
    fn default() -> Self {
        Self::new()
    }
}

impl Add {
    /// The plain sum.
    pub fn new() -> Self {
        Self { alpha: 1.0, variant: None }
    }

    /// Multiplies `b` by a finite number. The default is 1.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into a new tensor.
    pub fn run<'a>(&self, a: impl Into<View<'a>>, b: impl Into<View<'a>>) -> Result<Tensor> {
        let inputs = [Some(Arg::read(a)), Some(Arg::read(b))];
        let [out] = self.request(|request| dispatch::run_required::<Self, 1>(request, &inputs))?;
        Ok(out)
    }

    /// Runs the op into the caller's `out`.
    pub fn run_into<'a>(
        &self,
        a: impl Into<View<'a>>,
        b: impl Into<View<'a>>,
        out: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        let args = [Some(Arg::read(a)), Some(Arg::read(b)), Some(Arg::write(out))];
        self.request(|request| dispatch::run_into::<Self>(request, &args))
    }

    /// Overwrites `a` with the sum, which must have its shape.
    pub fn run_in_place<'a>(
        &self,
        a: impl Into<ViewMut<'a>>,
        b: impl Into<View<'a>>,
    ) -> Result<()> {
        let a = Some(Arg::write(a));
        self.request(|request| dispatch::run_into::<Self>(request, &[a, Some(Arg::read(b)), a]))
    }

    /// Tells what a call on such terms would produce and need.
    pub fn plan(&self, device: &Device, a: &Layout, b: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::plan::<Self>(device, request, &[Some(a), Some(b)]))
    }

    /// Compiles all that a call on terms of this type can need.
    pub fn prepare(&self, device: &Device, a: &Layout, b: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::prepare::<Self>(device, request, &[Some(a), Some(b)]))
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        send(Request { options: &[self.alpha.into()], variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    Add::new().request(dispatch::assert_defaults::<Add>);
}
