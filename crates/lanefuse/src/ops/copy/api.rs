//! The typed ways to call the ops.

use std::borrow::Cow;

use super::specs::NON_FINITE_VALUES;
use super::{CopyOp, ScaleOp};
use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::flat::with_unit_axis;
use crate::ops::common::rounding::Rounding;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The op `copy`: from any view to another of its shape, converting between `f32`, `f16` and `bf16`.
///
/// Within one type, which may be any, the bits stay as they are. With up to 5 axes not even the last
/// need be contiguous, so a copy can transpose, though more slowly.
///
/// ```
/// use lanefuse::{CopyTensor, DType, Device, Tensor, bf16};
///
/// let device = Device::auto()?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0, 4.001], [2, 2])?;
/// let y = CopyTensor::new().out_type(DType::BF16).run(x.view().permute([1, 0])?)?;
/// assert_eq!(y.to_vec::<bf16>()?, [1.0, 3.0, 2.0, 4.0].map(bf16::from_f32));
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("copy", "cast", "convert", "contiguous", "stochastic_rounding"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct CopyTensor<'a> {
    out_type: Option<DType>,
    rounding: Rounding,
    seed: u64,
    step: u64,
    offset: u64,
    step_tensor: Option<View<'a>>,
    variant: Option<Cow<'static, str>>,
}

impl Default for CopyTensor<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> CopyTensor<'a> {
    /// A copy that rounds to nearest even.
    pub fn new() -> Self {
        Self {
            out_type: None,
            rounding: Rounding::Nearest,
            seed: 0,
            step: 0,
            offset: 0,
            step_tensor: None,
            variant: None,
        }
    }

    /// The type of the copy. By default [`run`](Self::run) keeps the source's, and
    /// [`run_into`](Self::run_into) takes that of its `y`.
    pub fn out_type(self, out_type: DType) -> Self {
        Self { out_type: Some(out_type), ..self }
    }

    /// How a value that the new type cannot hold is rounded.
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// The key of stochastic rounding.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Its counter. Nothing advances it, so change it from call to call.
    pub fn step(self, step: u64) -> Self {
        Self { step, ..self }
    }

    /// The counter as one `i32`, `u32` or `i64` on the device, in place of [`step`](Self::step).
    pub fn step_tensor(self, step: impl Into<View<'a>>) -> Self {
        Self { step_tensor: Some(step.into()), ..self }
    }

    /// The index of the first element, up to 2^62. The others follow in row-major order. A shard that
    /// is given its place rounds just as it would within the whole.
    pub fn offset(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Copies into a new, contiguous tensor.
    pub fn run<'b>(&self, x: impl Into<View<'b>>) -> Result<Tensor> {
        let x: View<'_> = x.into();
        // A wrong call is refused before anything is allocated.
        self.plan(x.device, &x.layout)?;
        let layout = Layout::contiguous(self.out_type.unwrap_or(x.dtype()), x.shape())?;
        let mut y = Tensor::unwritten(x.device, layout)?;
        self.run_into(x, &mut y).map(|()| y)
    }

    /// Copies into the caller's `y`.
    pub fn run_into<'b>(&self, x: impl Into<View<'b>>, y: impl Into<ViewMut<'b>>) -> Result<()> {
        let (mut x, ViewMut(mut y)): (View<'_>, _) = (x.into(), y.into());
        let converts = [x, y].iter().all(|it| DType::FLOATS.contains(&it.dtype()));
        let out_type = self.out_type.or(converts.then_some(y.dtype()));
        if x.shape() == y.shape() {
            [x.layout, y.layout] = in_contiguous_rows([x.layout, y.layout]);
        }
        let args =
            [Some(Arg::read(x)), self.step_tensor.map(Arg::read), Some(Arg::write(ViewMut(y)))];
        self.request(x.dtype(), out_type, |it| dispatch::run_into::<CopyOp>(it, &args))
    }

    /// Tells what a call on such a source would produce and need.
    pub fn plan(&self, device: &Device, x: &Layout) -> Result<Plan> {
        self.ask(dispatch::plan::<CopyOp>, device, x)
    }

    /// Compiles all that a call on a source of this type can need.
    pub fn prepare(&self, device: &Device, x: &Layout) -> Result<Plan> {
        self.ask(dispatch::prepare::<CopyOp>, device, x)
    }

    fn ask(
        &self,
        planner: fn(&Device, Request<'_>, &[Option<&Layout>]) -> Result<Plan>,
        device: &Device,
        x: &Layout,
    ) -> Result<Plan> {
        let x = Layout::contiguous(x.dtype(), x.shape())?;
        let inputs = [Some(&x), self.step_tensor.as_ref().map(View::layout)];
        self.request(x.dtype(), self.out_type, |request| planner(device, request, &inputs))
    }

    fn request<R>(
        &self,
        x_type: DType,
        out_type: Option<DType>,
        send: impl FnOnce(Request<'_>) -> R,
    ) -> R {
        let out_type = out_type.filter(|&it| it != x_type).map(DType::name);
        let [seed, step, offset] =
            [self.seed, self.step, self.offset].map(|it| Value::Int(it.into()));
        let options = [out_type.into(), self.rounding.name().into(), seed, step, offset];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

/// Layouts of one shape, with a row for each element if the last axis of one is not contiguous.
fn in_contiguous_rows(layouts: [Layout; 2]) -> [Layout; 2] {
    if layouts.iter().all(Layout::has_contiguous_rows) {
        return layouts;
    }
    layouts.map(|it| with_unit_axis(&it).unwrap_or(it))
}

/// Gives every element of a view one value.
///
/// The view has floats, integers or bytes. A float is rounded to nearest even. It is an error if the
/// value is beyond the type's range, or has a fraction and the type has none.
///
/// ```
/// use lanefuse::{DType, Device, Fill, Tensor};
///
/// let mut x = Tensor::zeros(&Device::auto()?, DType::I32, [2, 2])?;
/// Fill::integer(-100).run_in_place(x.view_mut().narrow(1, 1..)?)?;
/// assert_eq!(x.to_vec::<i32>()?, [0, -100, 0, -100]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("zero", "memset", "full"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct Fill {
    options: [Value; 3],
    variant: Option<Cow<'static, str>>,
}

impl Fill {
    /// Fills with a number, which may be infinite or NaN.
    pub fn new(value: f32) -> Self {
        let is_it = |&&(_, it): &&(_, f32)| it == value || it.is_nan() && value.is_nan();
        let word = NON_FINITE_VALUES.iter().find(is_it).map(|it| it.0);
        let finite = value.is_finite().then_some(value);
        Self { options: [finite.into(), Value::Unset, word.into()], variant: None }
    }

    /// Fills with an integer, which an `f32` may not hold.
    pub fn integer(value: i64) -> Self {
        Self { options: [Value::Unset, Value::Int(value.into()), Value::Unset], variant: None }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Fills a new tensor with the type, shape and device of `like`.
    pub fn run<'a>(&self, like: impl Into<View<'a>>) -> Result<Tensor> {
        let [y] = dispatch::run_required::<Self, 1>(self.request(), &[Some(Arg::read(like))])?;
        Ok(y)
    }

    /// Fills the caller's `x`.
    pub fn run_in_place<'a>(&self, x: impl Into<ViewMut<'a>>) -> Result<()> {
        dispatch::run_into::<Self>(self.request(), &[Some(Arg::write(x)); 2])
    }

    /// Tells what a call on such a tensor would produce and need.
    pub fn plan(&self, device: &Device, x: &Layout) -> Result<Plan> {
        dispatch::plan::<Self>(device, self.request(), &[Some(x)])
    }

    /// Compiles all that a call can need.
    pub fn prepare(&self, device: &Device, x: &Layout) -> Result<Plan> {
        dispatch::prepare::<Self>(device, self.request(), &[Some(x)])
    }

    fn request(&self) -> Request<'_> {
        Request { options: &self.options, variant: self.variant.as_deref() }
    }
}

/// Multiplies every element of `f32`, `f16` or `bf16` by one factor, in `f32`.
///
/// ```
/// use lanefuse::{Device, Scale, Tensor};
///
/// let device = Device::auto()?;
/// let mut x = Tensor::from_slice(&device, &[1.0f32, -2.0], [2])?;
/// let factor = Tensor::from_slice(&device, &[3.0f32], [])?;
/// Scale::new(0.5).run_in_place(&mut x)?;
/// Scale::by_tensor(&factor).run_in_place(&mut x)?;
/// assert_eq!(x.to_vec::<f32>()?, [1.5, -3.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Scale<'a> {
    options: [Value; 1],
    factor: Option<View<'a>>,
    variant: Option<Cow<'static, str>>,
}

impl<'a> Scale<'a> {
    /// Multiplies by a finite number.
    pub fn new(factor: f32) -> Self {
        Self { options: [factor.into()], factor: None, variant: None }
    }

    /// Multiplies by one `f32` on the device.
    pub fn by_tensor(factor: impl Into<View<'a>>) -> Self {
        Self { factor: Some(factor.into()), ..Self::new(1.0) }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into a new tensor.
    pub fn run<'b>(&self, x: impl Into<View<'b>>) -> Result<Tensor> {
        let inputs = [Some(Arg::read(x)), self.factor.map(Arg::read)];
        let [y] = dispatch::run_required::<ScaleOp, 1>(self.request(), &inputs)?;
        Ok(y)
    }

    /// Runs the op into the caller's `y`.
    pub fn run_into<'b>(&self, x: impl Into<View<'b>>, y: impl Into<ViewMut<'b>>) -> Result<()> {
        self.send(Arg::read(x), Arg::write(y))
    }

    /// Overwrites `x` with the products.
    pub fn run_in_place<'b>(&self, x: impl Into<ViewMut<'b>>) -> Result<()> {
        let x = Arg::write(x);
        self.send(x, x)
    }

    /// Tells what a call on such a tensor would produce and need.
    pub fn plan(&self, device: &Device, x: &Layout) -> Result<Plan> {
        let inputs = [Some(x), self.factor.as_ref().map(View::layout)];
        dispatch::plan::<ScaleOp>(device, self.request(), &inputs)
    }

    /// Compiles all that a call on a tensor of this type can need.
    pub fn prepare(&self, device: &Device, x: &Layout) -> Result<Plan> {
        let inputs = [Some(x), self.factor.as_ref().map(View::layout)];
        dispatch::prepare::<ScaleOp>(device, self.request(), &inputs)
    }

    fn send(&self, x: Arg<'_>, y: Arg<'_>) -> Result<()> {
        dispatch::run_into::<ScaleOp>(
            self.request(),
            &[Some(x), self.factor.map(Arg::read), Some(y)],
        )
    }

    fn request(&self) -> Request<'_> {
        Request { options: &self.options, variant: self.variant.as_deref() }
    }
}

#[cfg(test)]
#[test]
fn the_builders_have_the_declared_defaults() {
    CopyTensor::new().request(DType::F32, None, dispatch::assert_defaults::<CopyOp>);
    dispatch::assert_defaults::<ScaleOp>(Scale::new(1.0).request());
}
