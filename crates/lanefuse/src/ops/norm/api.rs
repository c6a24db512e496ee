//! The typed way to call the ops.

use std::borrow::Cow;

use super::{DEFAULT_EPS, LayerNormOp, MEAN, NormOp, RSTD, output_slot};
use crate::dispatch::{self, Arg, Op, Plan, Request};
use crate::error::Result;
use crate::layout::Layout;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// Each row over its root mean square: `y = x / sqrt(mean(x²) + eps) * weight`.
///
/// `x` is `[..., D]`, of `f32`, `f16` or `bf16`. `weight` is `[D]`, of that type or `f32`.
///
/// ```
/// use lanefuse::{Device, RmsNorm, Tensor};
///
/// let device = Device::auto()?;
/// let x = Tensor::from_slice(&device, &[1.0f32, -3.0], [1, 2])?;
/// let ones = Tensor::from_slice(&device, &[1.0f32, 1.0], [1, 2])?;
/// let weight = Tensor::from_slice(&device, &[3.0f32, 5.0], [2])?;
/// let out = RmsNorm::new().eps(0.0).residual(&ones).run(&x, &weight)?;
/// assert_eq!(out.sum.expect("there is a residual").to_vec::<f32>()?, [2.0, -2.0]);
/// assert!((out.y.to_vec::<f32>()?[1] + 5.0).abs() < 1e-5);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("rms_norm", "fused_add_rms_norm"))]
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct RmsNorm<'a>(Norm<'a, false>);

/// Each row brought to mean 0 and variance 1: `y = (x - mean) / sqrt(var + eps) * weight + bias`.
///
/// `x` is `[..., D]`, of `f32`, `f16` or `bf16`. `weight` is `[D]`, of that type or `f32`. The
/// result keeps its precision when the mean dwarfs the spread.
///
/// ```
/// use lanefuse::{Device, LayerNorm, Tensor};
///
/// let device = Device::auto()?;
/// let x = Tensor::from_slice(&device, &[1e6f32, 1e6 + 4.0], [1, 2])?;
/// let ones = Tensor::from_slice(&device, &[1.0f32, 1.0], [2])?;
/// let out = LayerNorm::new().bias(&ones).statistics(true).run(&x, &ones)?;
/// assert_eq!(out.mean.expect("it was asked for").to_vec::<f32>()?, [1e6 + 2.0]);
/// assert!((out.y.to_vec::<f32>()?[1] - 2.0).abs() < 1e-4);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias = "layer_norm")]
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct LayerNorm<'a>(Norm<'a, true>);

/// The outputs of [`RmsNorm::run`] and [`LayerNorm::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Normalized {
    /// With the type and shape of `x`.
    pub y: Tensor,
    /// `x + residual`, if there is a residual.
    pub sum: Option<Tensor>,
    /// `f32` `[...]`, if statistics were asked for: what each row was scaled by.
    pub rstd: Option<Tensor>,
    /// `f32` `[...]`, if statistics were asked of a [`LayerNorm`].
    pub mean: Option<Tensor>,
}

/// The methods that both builders have alike.
macro_rules! shared_methods {
    () => {
        /// With no residual, and an `eps` of `1e-5`.
        pub fn new() -> Self {
            Self::default()
        }

        /// What is added under the square root: 0 or more.
        pub fn eps(self, eps: f32) -> Self {
            Self(Norm { eps, ..self.0 })
        }

        /// Normalises `x + residual`, rounded to their common type, and gives that sum too.
        pub fn residual(self, residual: impl Into<View<'a>>) -> Self {
            Self(Norm { residual: Some(residual.into()), ..self.0 })
        }

        /// Makes [`run`](Self::run) give each row's statistics, which a backward pass needs.
        pub fn statistics(self, gives_statistics: bool) -> Self {
            Self(Norm { gives_statistics, ..self.0 })
        }

        /// Forces a variant. It is an error if that one cannot run the problem.
        pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
            Self(Norm { variant: Some(name.into()), ..self.0 })
        }

        /// Runs the op into new tensors.
        pub fn run<'b>(
            &self,
            x: impl Into<View<'b>>,
            weight: impl Into<View<'b>>,
        ) -> Result<Normalized> {
            self.0.run(Arg::read(x), Arg::read(weight))
        }

        /// Overwrites `x` with `y`, and `residual`, if there is one, with the sum. It is an error if
        /// another [`residual`](Self::residual) was set too, or statistics were asked for.
        pub fn run_in_place<'b>(
            &self,
            x: impl Into<ViewMut<'b>>,
            weight: impl Into<View<'b>>,
            residual: Option<ViewMut<'b>>,
        ) -> Result<()> {
            self.0.run_in_place(Arg::write(x), Arg::read(weight), residual.map(Arg::write))
        }

        /// Tells what a call on such tensors would produce and need.
        pub fn plan(&self, device: &Device, x: &Layout, weight: &Layout) -> Result<Plan> {
            self.0.plan(device, x, weight)
        }

        /// Compiles all that a call on tensors of these types can need.
        pub fn prepare(&self, device: &Device, x: &Layout, weight: &Layout) -> Result<Plan> {
            self.0.prepare(device, x, weight)
        }
    };
}

impl<'a> RmsNorm<'a> {
    shared_methods!();

    /// Runs the op into the caller's `y`, and the other outputs that are given. `rstd` must be, if
    /// statistics were [asked for](Self::statistics).
    pub fn run_into<'b>(
        &self,
        x: impl Into<View<'b>>,
        weight: impl Into<View<'b>>,
        y: impl Into<ViewMut<'b>>,
        sum: Option<ViewMut<'b>>,
        rstd: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let inputs = self.0.inputs(Arg::read(x), Arg::read(weight));
        self.0.send(inputs, Arg::write(y), sum.map(Arg::write), [rstd, None])
    }
}

impl<'a> LayerNorm<'a> {
    shared_methods!();

    /// What is added last: `[D]`, of the type of `x` or `f32`.
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        Self(Norm { bias: Some(bias.into()), ..self.0 })
    }

    /// Runs the op into the caller's `y`, and the other outputs that are given. `rstd` and `mean`
    /// must be, if statistics were [asked for](Self::statistics).
    pub fn run_into<'b>(
        &self,
        x: impl Into<View<'b>>,
        weight: impl Into<View<'b>>,
        y: impl Into<ViewMut<'b>>,
        sum: Option<ViewMut<'b>>,
        rstd: Option<ViewMut<'b>>,
        mean: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let is_asked = self.0.gives_statistics;
        dispatch::expect_if_asked::<LayerNormOp>(output_slot(true, MEAN), is_asked, &mean)?;
        let inputs = self.0.inputs(Arg::read(x), Arg::read(weight));
        self.0.send(inputs, Arg::write(y), sum.map(Arg::write), [rstd, mean])
    }
}

#[derive(Debug, Clone)]
struct Norm<'a, const IS_CENTRED: bool> {
    eps: f32,
    residual: Option<View<'a>>,
    bias: Option<View<'a>>,
    gives_statistics: bool,
    variant: Option<Cow<'static, str>>,
}

impl<const IS_CENTRED: bool> Default for Norm<'_, IS_CENTRED> {
    fn default() -> Self {
        Self {
            eps: DEFAULT_EPS,
            residual: None,
            bias: None,
            gives_statistics: false,
            variant: None,
        }
    }
}

impl<const IS_CENTRED: bool> Norm<'_, IS_CENTRED> {
    const RSTD_SLOT: usize = output_slot(IS_CENTRED, RSTD);

    fn run(&self, x: Arg<'_>, weight: Arg<'_>) -> Result<Normalized> {
        let inputs = self.inputs(x, weight);
        let wanted = |slot| slot < Self::RSTD_SLOT || self.gives_statistics;
        let outputs =
            self.request(|it| dispatch::run::<NormOp<IS_CENTRED>>(it, &inputs, &wanted))?;
        let mut outputs = outputs.into_iter();
        let [y, sum, rstd, mean] = std::array::from_fn(|_| outputs.next().flatten());
        Ok(Normalized { y: y.expect("it is required"), sum, rstd, mean })
    }

    fn run_in_place(&self, x: Arg<'_>, weight: Arg<'_>, sum: Option<Arg<'_>>) -> Result<()> {
        let [_, weight, residual, bias] = self.inputs(x, weight);
        if sum.is_some() && residual.is_some() {
            return Err(NormOp::<IS_CENTRED>::SPEC.wrong("residual", "one residual", "two"));
        }
        self.send([Some(x), weight, sum.or(residual), bias], x, sum, [None, None])
    }

    fn plan(&self, device: &Device, x: &Layout, weight: &Layout) -> Result<Plan> {
        let inputs = self.layouts(x, weight);
        let plan = self.request(|it| dispatch::plan::<NormOp<IS_CENTRED>>(device, it, &inputs));
        plan.map(|plan| self.as_asked(plan))
    }

    fn prepare(&self, device: &Device, x: &Layout, weight: &Layout) -> Result<Plan> {
        let inputs = self.layouts(x, weight);
        let plan = self.request(|it| dispatch::prepare::<NormOp<IS_CENTRED>>(device, it, &inputs));
        plan.map(|plan| self.as_asked(plan))
    }

    fn as_asked(&self, plan: Plan) -> Plan {
        if self.gives_statistics { plan } else { plan.without("rstd").without("mean") }
    }

    fn send<'b>(
        &self,
        [x, weight, residual, bias]: [Option<Arg<'b>>; 4],
        y: Arg<'b>,
        sum: Option<Arg<'b>>,
        statistics: [Option<ViewMut<'b>>; 2],
    ) -> Result<()> {
        let is_asked = self.gives_statistics;
        dispatch::expect_if_asked::<NormOp<IS_CENTRED>>(Self::RSTD_SLOT, is_asked, &statistics[0])?;
        let [rstd, mean] = statistics.map(|it| it.map(Arg::write));
        let args: &[_] = match IS_CENTRED {
            true => &[x, weight, residual, bias, Some(y), sum, rstd, mean],
            false => &[x, weight, residual, Some(y), sum, rstd],
        };
        self.request(|request| dispatch::run_into::<NormOp<IS_CENTRED>>(request, args))
    }

    fn inputs<'b>(&'b self, x: Arg<'b>, weight: Arg<'b>) -> [Option<Arg<'b>>; 4] {
        [Some(x), Some(weight), self.residual.map(Arg::read), self.bias.map(Arg::read)]
    }

    fn layouts<'b>(&'b self, x: &'b Layout, weight: &'b Layout) -> [Option<&'b Layout>; 4] {
        let [residual, bias] = [&self.residual, &self.bias].map(|it| it.as_ref().map(View::layout));
        [Some(x), Some(weight), residual, bias]
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        send(Request { options: &[self.eps.into()], variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builders_have_the_declared_defaults() {
    RmsNorm::new().0.request(dispatch::assert_defaults::<super::RmsNormOp>);
    LayerNorm::new().0.request(dispatch::assert_defaults::<LayerNormOp>);
}
