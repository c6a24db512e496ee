//! The typed way to call the ops.

use std::borrow::Cow;

use super::{BackwardOp, COLUMN_SUMS, GRAD_SUM, MEAN, output_slot};
use crate::dispatch::{self, Arg, Op, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::gradient::Settings;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The gradients of [`RmsNorm`](crate::RmsNorm).
///
/// ```
/// use lanefuse::{Device, RmsNorm, RmsNormBackward, Tensor};
///
/// let device = Device::auto()?;
/// let x = Tensor::from_slice(&device, &[2.0f32, -2.0], [1, 2])?;
/// let weight = Tensor::from_slice(&device, &[1.0f32, 1.0], [2])?;
/// let grad_y = Tensor::from_slice(&device, &[4.0f32, 0.0], [1, 2])?;
/// let rstd = RmsNorm::new().statistics(true).run(&x, &weight)?.rstd.expect("it was asked for");
/// let gradients = RmsNormBackward::new(&x, &weight, &rstd).run(&grad_y)?;
/// assert!((gradients.x.to_vec::<f32>()?[1] - 1.0).abs() < 1e-4);
/// assert!((gradients.weight.to_vec::<f32>()?[0] - 4.0).abs() < 1e-4);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias = "rms_norm_backward")]
#[derive(Debug, Clone)]
#[must_use]
pub struct RmsNormBackward<'a>(Backward<'a, false>);

/// The gradients of [`LayerNorm`](crate::LayerNorm).
///
/// ```
/// use lanefuse::{Device, LayerNorm, LayerNormBackward, Tensor};
///
/// let device = Device::auto()?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 5.0], [1, 2])?;
/// let weight = Tensor::from_slice(&device, &[1.0f32, 1.0], [2])?;
/// let grad_y = Tensor::from_slice(&device, &[3.0f32, 4.0], [1, 2])?;
/// let forward = LayerNorm::new().statistics(true).run(&x, &weight)?;
/// let (rstd, mean) = forward.rstd.zip(forward.mean).expect("they were asked for");
///
/// let mut grad_bias = Tensor::from_slice(&device, &[10.0f32, 20.0], [2])?;
/// let backward = LayerNormBackward::new(&x, &weight, &rstd, &mean).accumulate(true);
/// backward.run_into(&grad_y, None, None, Some(grad_bias.view_mut()), None)?;
/// assert_eq!(grad_bias.to_vec::<f32>()?, [13.0, 24.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias = "layer_norm_backward")]
#[derive(Debug, Clone)]
#[must_use]
pub struct LayerNormBackward<'a>(Backward<'a, true>);

/// The outputs of [`RmsNormBackward::run`] and [`LayerNormBackward::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct NormGradients {
    /// With the type and shape of `x`. It is the residual's gradient too.
    pub x: Tensor,
    /// `[D]`.
    pub weight: Tensor,
    /// `[D]`, of a [`LayerNormBackward`].
    pub bias: Option<Tensor>,
    /// `[D]`, if it was asked for: the gradient of `x`, summed over its rows.
    pub column_sums: Option<Tensor>,
}

/// The methods that both builders have alike.
macro_rules! shared_methods {
    () => {
        /// The gradient of the forward op's `sum`, which is added to that of `x`.
        pub fn grad_sum(self, grad_sum: impl Into<View<'a>>) -> Self {
            Self(Backward { grad_sum: Some(grad_sum.into()), ..self.0 })
        }

        /// Makes [`run`](Self::run) sum the gradient of `x` over its rows too. That is the gradient
        /// of a bias which was added to `x`.
        pub fn column_sums(self, gives_column_sums: bool) -> Self {
            Self(Backward { gives_column_sums, ..self.0 })
        }

        /// Adds to the caller's outputs of the shape `[D]`, rather than overwriting them.
        pub fn accumulate(self, accumulates: bool) -> Self {
            Self(Backward { sums: Settings { accumulates, ..self.0.sums }, ..self.0 })
        }

        /// The one type of the outputs `[D]`: that of `x`, or `F32`. By default it is that of the
        /// caller's views, or else of the weight.
        pub fn grad_type(self, dtype: DType) -> Self {
            Self(Backward { sums: Settings { dtype: Some(dtype), ..self.0.sums }, ..self.0 })
        }

        /// Forces a variant. It is an error if that one cannot run the problem.
        pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
            Self(Backward { variant: Some(name.into()), ..self.0 })
        }

        /// Runs the op into new tensors. `grad_y` has the type and shape of `x`.
        pub fn run<'b>(&self, grad_y: impl Into<View<'b>>) -> Result<NormGradients> {
            self.0.run(grad_y.into())
        }

        /// Tells what a call would produce and need.
        pub fn plan(&self, device: &Device, grad_y: &Layout) -> Result<Plan> {
            self.0.plan(device, grad_y)
        }

        /// Compiles and reserves all that a call can need, on tensors of these types up to this size.
        pub fn prepare(&self, device: &Device, grad_y: &Layout) -> Result<Plan> {
            self.0.prepare(device, grad_y)
        }
    };
}

impl<'a> RmsNormBackward<'a> {
    /// From what the forward op took and gave. If it had a residual, `x` is its `sum`.
    pub fn new(
        x: impl Into<View<'a>>,
        weight: impl Into<View<'a>>,
        rstd: impl Into<View<'a>>,
    ) -> Self {
        Self(Backward::new([x.into(), weight.into(), rstd.into()], None))
    }

    shared_methods!();

    /// Writes the gradients that are given, and stores no others.
    pub fn run_into<'b>(
        &self,
        grad_y: impl Into<View<'b>>,
        grad_x: Option<ViewMut<'b>>,
        grad_weight: Option<ViewMut<'b>>,
        column_sums: Option<ViewMut<'b>>,
    ) -> Result<()> {
        self.0.send(grad_y.into(), None, grad_x.map(Arg::write), [grad_weight, column_sums, None])
    }

    /// The same, but adds the gradient of `x` to `grad_sum`. It is an error if another
    /// [`grad_sum`](Self::grad_sum) was set.
    pub fn run_in_place<'b>(
        &self,
        grad_y: impl Into<View<'b>>,
        grad_sum: impl Into<ViewMut<'b>>,
        grad_weight: Option<ViewMut<'b>>,
        column_sums: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let both = Some(Arg::write(grad_sum));
        self.0.send(grad_y.into(), both, both, [grad_weight, column_sums, None])
    }
}

impl<'a> LayerNormBackward<'a> {
    /// From what the forward op took and gave. If it had a residual, `x` is its `sum`.
    pub fn new(
        x: impl Into<View<'a>>,
        weight: impl Into<View<'a>>,
        rstd: impl Into<View<'a>>,
        mean: impl Into<View<'a>>,
    ) -> Self {
        Self(Backward::new([x.into(), weight.into(), rstd.into()], Some(mean.into())))
    }

    shared_methods!();

    /// Writes the gradients that are given, and stores no others.
    pub fn run_into<'b>(
        &self,
        grad_y: impl Into<View<'b>>,
        grad_x: Option<ViewMut<'b>>,
        grad_weight: Option<ViewMut<'b>>,
        grad_bias: Option<ViewMut<'b>>,
        column_sums: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let sums = [grad_weight, column_sums, grad_bias];
        self.0.send(grad_y.into(), None, grad_x.map(Arg::write), sums)
    }

    /// The same, but adds the gradient of `x` to `grad_sum`. It is an error if another
    /// [`grad_sum`](Self::grad_sum) was set.
    pub fn run_in_place<'b>(
        &self,
        grad_y: impl Into<View<'b>>,
        grad_sum: impl Into<ViewMut<'b>>,
        grad_weight: Option<ViewMut<'b>>,
        grad_bias: Option<ViewMut<'b>>,
        column_sums: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let both = Some(Arg::write(grad_sum));
        self.0.send(grad_y.into(), both, both, [grad_weight, column_sums, grad_bias])
    }
}

#[derive(Debug, Clone)]
struct Backward<'a, const IS_CENTRED: bool> {
    /// `x`, `weight` and `rstd`.
    saved: [View<'a>; 3],
    mean: Option<View<'a>>,
    grad_sum: Option<View<'a>>,
    gives_column_sums: bool,
    sums: Settings,
    variant: Option<Cow<'static, str>>,
}

impl<'a, const IS_CENTRED: bool> Backward<'a, IS_CENTRED> {
    const INPUT_COUNT: usize = output_slot(IS_CENTRED, 0);

    fn new(saved: [View<'a>; 3], mean: Option<View<'a>>) -> Self {
        let sums = Settings::default();
        Self { saved, mean, grad_sum: None, gives_column_sums: false, sums, variant: None }
    }

    fn run(&self, grad_y: View<'_>) -> Result<NormGradients> {
        self.sums.refuse_run(BackwardOp::<IS_CENTRED>::SPEC)?;
        let options = self.options(self.sums.option());
        let inputs = self.inputs(&grad_y, |view| view).map(|view| view.map(Arg::read));
        let inputs = &inputs[..Self::INPUT_COUNT];
        let outputs =
            dispatch::run::<BackwardOp<IS_CENTRED>>(self.request(&options), inputs, &|_| true)?;
        let mut outputs = outputs.into_iter();
        match std::array::from_fn(|_| outputs.next().flatten()) {
            [Some(x), Some(weight), column_sums, bias] => {
                Ok(NormGradients { x, weight, bias, column_sums })
            }
            _ => unreachable!("both were wanted"),
        }
    }

    fn plan(&self, device: &Device, grad_y: &Layout) -> Result<Plan> {
        let (options, inputs) =
            (self.options(self.sums.option()), self.inputs(grad_y, View::layout));
        dispatch::plan::<BackwardOp<IS_CENTRED>>(device, self.request(&options), &inputs)
    }

    fn prepare(&self, device: &Device, grad_y: &Layout) -> Result<Plan> {
        let (options, inputs) =
            (self.options(self.sums.option()), self.inputs(grad_y, View::layout));
        dispatch::prepare::<BackwardOp<IS_CENTRED>>(device, self.request(&options), &inputs)
    }

    fn send<'b>(
        &self,
        grad_y: View<'b>,
        grad_sum: Option<Arg<'b>>,
        grad_x: Option<Arg<'b>>,
        sums: [Option<ViewMut<'b>>; 3],
    ) -> Result<()> {
        if grad_sum.is_some() && self.grad_sum.is_some() {
            return Err(BackwardOp::<IS_CENTRED>::SPEC.wrong("grad_sum", "one gradient", "two"));
        }
        let (slot, is_asked) = (output_slot(IS_CENTRED, COLUMN_SUMS), self.gives_column_sums);
        dispatch::expect_if_asked::<BackwardOp<IS_CENTRED>>(slot, is_asked, &sums[1])?;
        let (grad_type, [of_weight, of_columns, of_bias], sums) = self.sums.for_views(sums);
        let inputs = self.inputs(&grad_y, |view| view).map(|view| view.map(Arg::read));
        let [x, weight, rstd, grad_y, ..] = inputs;
        let (grad_sum, mean) = (grad_sum.or(inputs[GRAD_SUM]), inputs[MEAN]);

        let mut args = [None; 13];
        let inputs = [x, weight, rstd, grad_y, grad_sum, of_weight, of_columns, mean, of_bias];
        args[..inputs.len()].copy_from_slice(&inputs);
        args[Self::INPUT_COUNT..][..4].copy_from_slice(&[grad_x, sums[0], sums[1], sums[2]]);
        dispatch::run_into::<BackwardOp<IS_CENTRED>>(self.request(&self.options(grad_type)), &args)
    }

    /// By slot, without the priors.
    fn inputs<'b, T>(
        &'b self,
        grad_y: &'b T,
        part: impl Fn(&'b View<'b>) -> &'b T,
    ) -> [Option<&'b T>; 9] {
        let [x, weight, rstd] = self.saved.each_ref().map(|view| Some(part(view)));
        let [grad_sum, mean] = [&self.grad_sum, &self.mean].map(|it| it.as_ref().map(&part));
        [x, weight, rstd, Some(grad_y), grad_sum, None, None, mean, None]
    }

    fn options(&self, grad_type: Value) -> [Value; 2] {
        [grad_type, self.gives_column_sums.into()]
    }

    fn request<'b>(&'b self, options: &'b [Value]) -> Request<'b> {
        Request { options, variant: self.variant.as_deref() }
    }
}

#[cfg(test)]
#[test]
fn the_builders_have_the_declared_defaults() {
    let any = Tensor::zeros(&Device::cpu().unwrap(), DType::F32, [1]).unwrap();
    let RmsNormBackward(builder) = RmsNormBackward::new(&any, &any, &any);
    let options = builder.options(builder.sums.option());
    dispatch::assert_defaults::<super::RmsNormBackwardOp>(builder.request(&options));
}
