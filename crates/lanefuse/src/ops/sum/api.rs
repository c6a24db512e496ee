//! The typed way to call the op.

use std::borrow::Cow;
use std::ops::Range;

use super::SumOp as Op;
use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The sum over a run of adjacent axes, which the output then lacks.
///
/// `x` and the sums may each have `f32`, `f16` or `bf16`. Terms are added in a fixed order, in `f32`
/// or better. A sum of no terms is 0. For axes that are not adjacent, permute the view first.
///
/// ```
/// use lanefuse::{Device, Sum, Tensor};
///
/// let device = Device::auto()?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
/// assert_eq!(Sum::all().scale(1.0 / 4.0).run(&x)?.to_vec::<f32>()?, [2.5]);
///
/// let mut grad_bias = Tensor::from_slice(&device, &[100.0f32, 200.0], [2])?;
/// Sum::leading_axes().accumulate(true).run_into(&x, &mut grad_bias)?;
/// assert_eq!(grad_bias.to_vec::<f32>()?, [104.0, 206.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("mean", "reduce", "bias_gradient"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct Sum<'a> {
    start_axis: Value,
    end_axis: Value,
    scale: f32,
    scale_tensor: Option<View<'a>>,
    out_type: Option<DType>,
    accumulates: bool,
    variant: Option<Cow<'static, str>>,
}

impl<'a> Sum<'a> {
    /// Of all elements, into the shape `[]`.
    pub fn all() -> Self {
        Self {
            start_axis: Value::Int(0),
            end_axis: Value::Unset,
            scale: 1.0,
            scale_tensor: None,
            out_type: None,
            accumulates: false,
            variant: None,
        }
    }

    /// Of each row: `[..., C]` gives `[...]`.
    pub fn last_axis() -> Self {
        Self { start_axis: Value::Int(-1), ..Self::all() }
    }

    /// Of each column: `[..., C]` gives `[C]`, which is the gradient of a bias.
    pub fn leading_axes() -> Self {
        Self { end_axis: Value::Int(-1), ..Self::all() }
    }

    /// Over these axes.
    pub fn axes(axes: Range<usize>) -> Self {
        Self { start_axis: axes.start.into(), end_axis: axes.end.into(), ..Self::all() }
    }

    /// Multiplies the sums by a finite number: one over the count of terms gives the mean.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// The same as one `f32` on the device, in place of [`scale`](Self::scale).
    pub fn scale_tensor(self, scale: impl Into<View<'a>>) -> Self {
        Self { scale_tensor: Some(scale.into()), ..self }
    }

    /// The type of the sums. By default [`run`](Self::run) gives that of `x`, and
    /// [`run_into`](Self::run_into) takes that of its `out`.
    pub fn out_type(self, out_type: DType) -> Self {
        Self { out_type: Some(out_type), ..self }
    }

    /// Makes [`run_into`](Self::run_into) add the scaled sums to what `out` holds.
    pub fn accumulate(self, accumulates: bool) -> Self {
        Self { accumulates, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into a new tensor.
    pub fn run<'b>(&self, x: impl Into<View<'b>>) -> Result<Tensor> {
        let inputs = [Some(Arg::read(x)), self.scale_tensor.map(Arg::read)];
        let [out] = self.request(None, |it| dispatch::run_required::<Op, 1>(it, &inputs))?;
        Ok(out)
    }

    /// Runs the op into the caller's `out`.
    pub fn run_into<'b>(&self, x: impl Into<View<'b>>, out: impl Into<ViewMut<'b>>) -> Result<()> {
        let out: ViewMut<'_> = out.into();
        let given_type = Some(out.layout().dtype()).filter(|it| DType::FLOATS.contains(it));
        let (scale, out) = (self.scale_tensor.map(Arg::read), Some(Arg::write(out)));
        let args = [Some(Arg::read(x)), scale, out.filter(|_| self.accumulates), out];
        self.request(given_type, |request| dispatch::run_into::<Op>(request, &args))
    }

    /// Tells what a call on such terms would produce and need.
    pub fn plan(&self, device: &Device, x: &Layout) -> Result<Plan> {
        let inputs = [Some(x), self.scale_tensor.as_ref().map(View::layout)];
        self.request(None, |request| dispatch::plan::<Op>(device, request, &inputs))
    }

    /// Compiles and reserves all that a call can need, on terms up to this size.
    pub fn prepare(&self, device: &Device, largest: &Layout) -> Result<Plan> {
        let inputs = [Some(largest), self.scale_tensor.as_ref().map(View::layout)];
        self.request(None, |request| dispatch::prepare::<Op>(device, request, &inputs))
    }

    fn request<R>(&self, given_type: Option<DType>, send: impl FnOnce(Request<'_>) -> R) -> R {
        let out_type = self.out_type.or(given_type).map(DType::name);
        let options = [self.start_axis, self.end_axis, self.scale.into(), out_type.into()];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    Sum::all().request(None, dispatch::assert_defaults::<Op>);
}
