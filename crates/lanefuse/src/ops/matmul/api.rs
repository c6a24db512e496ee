//! The typed way to call the ops.

use std::borrow::Cow;

use super::{BackwardOp, ForwardOp};
use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The matrix product `a · b`, summed in `f32`.
///
/// `a` is `[..., K]` and `b` is `[K, N]`, both `f32`, `f16` or `bf16`, and the product is `[..., N]`.
/// For a few rows of `a`, or for quantised weights, [`Gemv`](crate::Gemv) is the op.
///
/// ```
/// use lanefuse::{Device, Matmul, Tensor};
///
/// let device = Device::auto()?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 2.0], [1, 2])?;
/// let weight = Tensor::from_slice(&device, &[1.0f32, 1.0, 0.0, 3.0], [2, 2])?;
/// let bias = Tensor::from_slice(&device, &[0.5f32, 0.0], [2])?;
/// let y = Matmul::new().transpose_b(true).bias(&bias).run(&x, &weight)?;
/// assert_eq!(y.to_vec::<f32>()?, [3.5, 6.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("linear", "gemm", "addmm"))]
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Matmul<'a> {
    settings: Settings,
    bias: Option<View<'a>>,
}

/// The gradients of a [`Matmul`], given its factors and the gradient of its product.
///
/// ```
/// use lanefuse::{DType, Device, MatmulBackward, Tensor};
///
/// let device = Device::auto()?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 2.0], [1, 2])?;
/// let weight = Tensor::from_slice(&device, &[3.0f32, 4.0], [2, 1])?;
/// let grad_y = Tensor::from_slice(&device, &[10.0f32], [1, 1])?;
/// let mut grad_x = Tensor::zeros(&device, DType::F32, [1, 2])?;
/// let mut grad_weight = Tensor::from_slice(&device, &[0.5f32, 0.5], [2, 1])?;
/// let wanted = (Some(grad_x.view_mut()), Some(grad_weight.view_mut()));
/// MatmulBackward::new().accumulate(true).run_into(&x, &weight, &grad_y, wanted.0, wanted.1, None)?;
/// assert_eq!(grad_x.to_vec::<f32>()?, [30.0, 40.0]);
/// assert_eq!(grad_weight.to_vec::<f32>()?, [10.5, 20.5]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias = "matmul_backward")]
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct MatmulBackward {
    settings: Settings,
}

/// The outputs of [`MatmulBackward::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct MatmulGradients {
    /// With the type and shape of `a`.
    pub a: Tensor,
    /// With the shape of `b`.
    pub b: Tensor,
    /// `[N]`.
    pub bias: Tensor,
}

#[derive(Debug, Clone, Default)]
struct Settings {
    transposes: [bool; 2],
    wide_type: Option<DType>,
    accumulates: bool,
    variant: Option<Cow<'static, str>>,
}

impl Settings {
    /// Unless a type was chosen, a caller's `f32` output chooses that.
    fn request<R>(&self, output: Option<DType>, send: impl FnOnce(Request<'_>) -> R) -> R {
        let wide_type = self.wide_type.or(output.filter(|&it| it == DType::F32));
        let [a, b] = self.transposes;
        let options: [Value; _] = [a.into(), b.into(), wide_type.map(DType::name).into()];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

/// The setters that both builders have.
macro_rules! setters {
    () => {
        /// Takes `a` as `[K, M]`.
        pub fn transpose_a(mut self, is_transposed: bool) -> Self {
            self.settings.transposes[0] = is_transposed;
            self
        }

        /// Takes `b` as `[N, K]`, as PyTorch's linear layer has its weight.
        pub fn transpose_b(mut self, is_transposed: bool) -> Self {
            self.settings.transposes[1] = is_transposed;
            self
        }

        /// Forces a variant. It is an error if that one cannot run the problem.
        pub fn variant(mut self, name: impl Into<Cow<'static, str>>) -> Self {
            self.settings.variant = Some(name.into());
            self
        }
    };
}

impl<'a> Matmul<'a> {
    /// The plain product, in the type of its factors.
    pub fn new() -> Self {
        Self::default()
    }

    setters!();

    /// Adds `[N]` to each row. It has the factors' type or `f32`.
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// The product's type: that of the factors, or `f32`. `run_into` can tell it from its `out`.
    pub fn out_type(mut self, out_type: DType) -> Self {
        self.settings.wide_type = Some(out_type);
        self
    }

    /// Makes [`run_into`](Self::run_into) add the product to what `out` holds.
    pub fn accumulate(mut self, accumulates: bool) -> Self {
        self.settings.accumulates = accumulates;
        self
    }

    /// Runs the op into a new tensor.
    pub fn run<'b>(&self, a: impl Into<View<'b>>, b: impl Into<View<'b>>) -> Result<Tensor> {
        let inputs = [Some(Arg::read(a)), Some(Arg::read(b)), self.bias.map(Arg::read)];
        let [out] = self
            .settings
            .request(None, |it| dispatch::run_required::<ForwardOp, 1>(it, &inputs))?;
        Ok(out)
    }

    /// Runs the op into the caller's `out`.
    pub fn run_into<'b>(
        &self,
        a: impl Into<View<'b>>,
        b: impl Into<View<'b>>,
        out: impl Into<ViewMut<'b>>,
    ) -> Result<()> {
        let out: ViewMut<'_> = out.into();
        let (out_type, out) = (out.layout().dtype(), Some(Arg::write(out)));
        let prior = out.filter(|_| self.settings.accumulates);
        let args = [Some(Arg::read(a)), Some(Arg::read(b)), self.bias.map(Arg::read), prior, out];
        self.settings.request(Some(out_type), |it| dispatch::run_into::<ForwardOp>(it, &args))
    }

    /// Tells what a call on such tensors would produce and need.
    pub fn plan(&self, device: &Device, a: &Layout, b: &Layout) -> Result<Plan> {
        let inputs = [Some(a), Some(b), self.bias.as_ref().map(View::layout)];
        self.settings.request(None, |it| dispatch::plan::<ForwardOp>(device, it, &inputs))
    }

    /// Compiles and reserves all that a call can need, on tensors of this type up to this size.
    pub fn prepare(&self, device: &Device, a: &Layout, b: &Layout) -> Result<Plan> {
        let inputs = [Some(a), Some(b), self.bias.as_ref().map(View::layout)];
        self.settings.request(None, |it| dispatch::prepare::<ForwardOp>(device, it, &inputs))
    }
}

impl MatmulBackward {
    /// For the plain product, with all gradients in the type of its factors.
    pub fn new() -> Self {
        Self::default()
    }

    setters!();

    /// The type of the gradients of `b` and of the bias: that of the factors, or `f32`. `run_into`
    /// can tell it from its outputs.
    pub fn grad_type(mut self, grad_type: DType) -> Self {
        self.settings.wide_type = Some(grad_type);
        self
    }

    /// Makes [`run_into`](Self::run_into) add to what `grad_b` and `grad_bias` hold. `grad_a` is
    /// always overwritten.
    pub fn accumulate(mut self, accumulates: bool) -> Self {
        self.settings.accumulates = accumulates;
        self
    }

    /// Gives all three gradients in new tensors.
    pub fn run<'a>(
        &self,
        a: impl Into<View<'a>>,
        b: impl Into<View<'a>>,
        grad_out: impl Into<View<'a>>,
    ) -> Result<MatmulGradients> {
        let inputs = [Arg::read(a), Arg::read(b), Arg::read(grad_out)].map(Some);
        let [a, b, bias] =
            self.settings.request(None, |it| dispatch::run_all::<BackwardOp, 3>(it, &inputs))?;
        Ok(MatmulGradients { a, b, bias })
    }

    /// Computes those gradients that the caller has a place for.
    pub fn run_into<'a>(
        &self,
        a: impl Into<View<'a>>,
        b: impl Into<View<'a>>,
        grad_out: impl Into<View<'a>>,
        grad_a: Option<ViewMut<'a>>,
        grad_b: Option<ViewMut<'a>>,
        grad_bias: Option<ViewMut<'a>>,
    ) -> Result<()> {
        let grad_type = grad_b.as_ref().or(grad_bias.as_ref()).map(|it| it.layout().dtype());
        let [a, b, grad_out] = [Arg::read(a), Arg::read(b), Arg::read(grad_out)].map(Some);
        let [of_a, of_b, of_bias] = [grad_a, grad_b, grad_bias].map(|it| it.map(Arg::write));
        let priors = [of_b, of_bias].map(|it| it.filter(|_| self.settings.accumulates));
        let args = [a, b, grad_out, priors[0], priors[1], of_a, of_b, of_bias];
        self.settings.request(grad_type, |it| dispatch::run_into::<BackwardOp>(it, &args))
    }

    /// Tells what a call on such tensors would produce and need.
    pub fn plan(&self, device: &Device, a: &Layout, b: &Layout) -> Result<Plan> {
        let grad_out = self.grad_out(device, a, b)?;
        let inputs = [a, b, &grad_out].map(Some);
        self.settings.request(None, |it| dispatch::plan::<BackwardOp>(device, it, &inputs))
    }

    /// Compiles and reserves all that a call can need, on tensors of this type up to this size.
    pub fn prepare(&self, device: &Device, a: &Layout, b: &Layout) -> Result<Plan> {
        let grad_out = self.grad_out(device, a, b)?;
        let inputs = [a, b, &grad_out].map(Some);
        self.settings.request(None, |it| dispatch::prepare::<BackwardOp>(device, it, &inputs))
    }

    fn grad_out(&self, device: &Device, a: &Layout, b: &Layout) -> Result<Layout> {
        let settings = Settings { transposes: self.settings.transposes, ..Settings::default() };
        let forward = Matmul { settings, bias: None }.plan(device, a, b)?;
        Ok(*forward.output("out").expect("the op declares it"))
    }
}

#[cfg(test)]
#[test]
fn the_builders_have_the_declared_defaults() {
    Matmul::new().settings.request(None, dispatch::assert_defaults::<ForwardOp>);
    MatmulBackward::new().settings.request(None, dispatch::assert_defaults::<BackwardOp>);
}
