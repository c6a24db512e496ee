//! The typed way to call the op.

use std::borrow::Cow;

use super::{GradNormOp as Op, SUM_SQUARES};
use crate::dispatch::{self, Arg, Plan, Request};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The global norm of the gradients and the factor that clips them, both on the device.
///
/// `grads` has any shape, in `f32`, `f16` or `bf16`, and is not changed. With `s` the
/// [`inv_scale`](Self::inv_scale), `norm` is the 2-norm of `s * grads`, and `factor` is
/// `s * min(1, max_norm / (norm + 1e-6))`, as in PyTorch's `clip_grad_norm_`. Give it to
/// [`AdamW`](crate::AdamW) or [`Scale`](crate::Scale).
///
/// The norm is right wherever an `f32` can hold it, though the squares may not fit one. If it is not
/// finite, the factor is NaN.
///
/// ```
/// use lanefuse::{Device, GradNorm, Tensor};
///
/// let device = Device::auto()?;
/// let scaled = Tensor::from_slice(&device, &[3072.0f32, -4096.0], [2])?;
/// let clip = GradNorm::new().max_norm(10.0).inv_scale(1.0 / 1024.0).run(&scaled)?;
/// assert_eq!(clip.norm.to_vec::<f32>()?, [5.0]);
/// assert_eq!(clip.factor.to_vec::<f32>()?, [1.0 / 1024.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("clip_grad_norm", "global_norm"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct GradNorm<'a> {
    max_norm: Option<f32>,
    inv_scale: f32,
    inv_scale_tensor: Option<View<'a>>,
    accumulates: bool,
    variant: Option<Cow<'static, str>>,
}

/// The outputs of [`GradNorm::run`], all of `f32`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Clipping {
    /// The norm of the unscaled gradients, before clipping.
    pub norm: Tensor,
    /// What the gradients as they were given must be multiplied by.
    pub factor: Tensor,
    /// `[3]`: the norm's square times 1, 2^-180 and 2^180, so that one is always in range. Add those
    /// of several shards element by element, and give the total to [`GradNorm::finish`].
    pub sum_squares: Tensor,
}

impl Default for GradNorm<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> GradNorm<'a> {
    /// The plain norm, with no clipping.
    pub fn new() -> Self {
        Self {
            max_norm: None,
            inv_scale: 1.0,
            inv_scale_tensor: None,
            accumulates: false,
            variant: None,
        }
    }

    /// The norm to clip to: 0 or more. Infinity clips nothing.
    pub fn max_norm(self, max_norm: f32) -> Self {
        Self { max_norm: (max_norm != f32::INFINITY).then_some(max_norm), ..self }
    }

    /// What the gradients are multiplied by first, such as one over a loss scale. The default is 1.
    pub fn inv_scale(self, inv_scale: f32) -> Self {
        Self { inv_scale, ..self }
    }

    /// The same as one `f32` on the device, in place of [`inv_scale`](Self::inv_scale).
    pub fn inv_scale_tensor(self, inv_scale: impl Into<View<'a>>) -> Self {
        Self { inv_scale_tensor: Some(inv_scale.into()), ..self }
    }

    /// Makes [`run_into`](Self::run_into) add to `sum_squares`, and take the norm and the factor from
    /// the total. This serves gradients in several tensors.
    pub fn accumulate(self, accumulates: bool) -> Self {
        Self { accumulates, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into new tensors.
    pub fn run<'b>(&self, grads: impl Into<View<'b>>) -> Result<Clipping> {
        let inputs = [Some(Arg::read(grads)), self.inv_scale_tensor.map(Arg::read)];
        let ([norm, factor], sum_squares) =
            self.request(|request| dispatch::run_with_optional::<Op, 2>(request, &inputs, true))?;
        Ok(Clipping { norm, factor, sum_squares: sum_squares.expect("it was asked for") })
    }

    /// Runs the op into the caller's `norm` and `factor`, which have one element each, and into
    /// [`sum_squares`](Clipping::sum_squares) if there is one. There must be to accumulate.
    pub fn run_into<'b>(
        &self,
        grads: impl Into<View<'b>>,
        norm: impl Into<ViewMut<'b>>,
        factor: impl Into<ViewMut<'b>>,
        sum_squares: Option<ViewMut<'b>>,
    ) -> Result<()> {
        dispatch::expect_if_asked::<Op>(SUM_SQUARES, self.accumulates, &sum_squares)?;
        let sum_squares = sum_squares.map(Arg::write);
        let prior = sum_squares.filter(|_| self.accumulates);
        self.send(grads.into(), prior, [norm.into(), factor.into()], sum_squares)
    }

    /// Gives the norm and the factor from a [`sum_squares`](Clipping::sum_squares) alone, as after an
    /// all-reduce.
    pub fn finish<'b>(
        &self,
        sum_squares: impl Into<View<'b>>,
        norm: impl Into<ViewMut<'b>>,
        factor: impl Into<ViewMut<'b>>,
    ) -> Result<()> {
        let prior: View<'_> = sum_squares.into();
        let no_grads = View { layout: Layout::contiguous(DType::F32, [0])?, ..prior };
        self.send(no_grads, Some(Arg::read(prior)), [norm.into(), factor.into()], None)
    }

    /// Tells what a call on such gradients would produce and need.
    pub fn plan(&self, device: &Device, grads: &Layout) -> Result<Plan> {
        let inputs = [Some(grads), self.inv_scale_tensor.as_ref().map(View::layout)];
        self.request(|request| dispatch::plan::<Op>(device, request, &inputs))
    }

    /// Compiles and reserves all that a call can need, on gradients up to this size.
    pub fn prepare(&self, device: &Device, largest: &Layout) -> Result<Plan> {
        let inputs = [Some(largest), self.inv_scale_tensor.as_ref().map(View::layout)];
        self.request(|request| dispatch::prepare::<Op>(device, request, &inputs))
    }

    fn send<'b>(
        &self,
        grads: View<'b>,
        prior: Option<Arg<'b>>,
        results: [ViewMut<'b>; 2],
        sum_squares: Option<Arg<'b>>,
    ) -> Result<()> {
        // Any shape of one element will do. Any other is left for the dispatcher to refuse.
        let [norm, factor] =
            results.map(|ViewMut(it)| Some(Arg::write(ViewMut(it.reshape([]).unwrap_or(it)))));
        let inv_scale = self.inv_scale_tensor.map(Arg::read);
        let args = [Some(Arg::read(grads)), inv_scale, prior, norm, factor, sum_squares];
        self.request(|request| dispatch::run_into::<Op>(request, &args))
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let options = [self.max_norm.into(), self.inv_scale.into()];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    GradNorm::new().request(dispatch::assert_defaults::<Op>);
}
