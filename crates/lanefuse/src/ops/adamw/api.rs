//! The typed way to call the op.

use std::borrow::Cow;

use super::{AdamWOp as Op, NEW_PARAMS, SEGMENT_ENDS};
use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::rounding::Rounding;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// One step of PyTorch's AdamW, over all parameters in one flat buffer.
///
/// `params`, `m` and `v` are `f32` `[N]`, and `grads` has that shape in `f32`, `f16` or `bf16`. `step`
/// is one `i32`, `u32` or `i64` on the device: the steps taken so far, which the op advances. `m`, `v`
/// and `step` start as zeros.
///
/// `working` is an optional copy of the new weights in `bf16` or `f16`. It has the bits that
/// [`CopyTensor`](crate::CopyTensor) gives with the same rounding, seed and offset and the new `step`.
///
/// No result depends on the backend, the variant, or how the buffer is cut into [shards](Self::offset).
///
/// ```
/// use lanefuse::{AdamW, DType, Device, GradNorm, Tensor};
///
/// let device = Device::auto()?;
/// let mut params = Tensor::from_slice(&device, &[1.0f32, 1.0], [2])?;
/// let grads = Tensor::from_slice(&device, &[30.0f32, -40.0], [2])?;
/// let mut m = Tensor::zeros(&device, DType::F32, [2])?;
/// let mut v = Tensor::zeros(&device, DType::F32, [2])?;
/// let mut step = Tensor::zeros(&device, DType::I64, [])?;
///
/// let clip = GradNorm::new().max_norm(1.0).run(&grads)?;
/// let adamw = AdamW::new().lr(0.25).weight_decay(0.0).grad_scale_tensor(&clip.factor);
/// adamw.grad_norm(&clip.norm).run_in_place(&mut params, &grads, &mut m, &mut v, &mut step, None)?;
/// assert!((params.to_vec::<f32>()?[0] - 0.75).abs() < 1e-6);
/// assert_eq!(step.to_vec::<i64>()?, [1]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("adam", "FusedAdam", "adamw_update"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct AdamW<'a> {
    lr: f32,
    betas: [f32; 2],
    eps: f32,
    weight_decay: f32,
    rounding: Option<Rounding>,
    seed: u64,
    offset: u64,
    segments: [Option<View<'a>>; 2],
    lr_tensor: Option<View<'a>>,
    grad_scale: Option<View<'a>>,
    grad_norm: Option<View<'a>>,
    variant: Option<Cow<'static, str>>,
}

/// The outputs of [`AdamW::run`]: each input after the step.
#[derive(Debug)]
#[non_exhaustive]
pub struct AdamWState {
    /// The master weights.
    pub params: Tensor,
    /// The running mean of the gradients.
    pub m: Tensor,
    /// That of their squares.
    pub v: Tensor,
    /// How many steps have been taken.
    pub step: Tensor,
    /// The weights in 16 bits, if such a copy was given.
    pub working: Option<Tensor>,
}

impl Default for AdamW<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> AdamW<'a> {
    /// With PyTorch's defaults.
    pub fn new() -> Self {
        Self {
            lr: 1e-3,
            betas: [0.9, 0.999],
            eps: 1e-8,
            weight_decay: 0.01,
            rounding: None,
            seed: 0,
            offset: 0,
            segments: [None; 2],
            lr_tensor: None,
            grad_scale: None,
            grad_norm: None,
            variant: None,
        }
    }

    /// The learning rate. The default is 0.001.
    pub fn lr(self, lr: f32) -> Self {
        Self { lr, ..self }
    }

    /// The learning rate as one `f32` on the device, in place of [`lr`](Self::lr).
    pub fn lr_tensor(self, lr: impl Into<View<'a>>) -> Self {
        Self { lr_tensor: Some(lr.into()), ..self }
    }

    /// How much of `m` and of `v` a step keeps, from 0 up to 1. The defaults are 0.9 and 0.999.
    pub fn betas(self, beta1: f32, beta2: f32) -> Self {
        Self { betas: [beta1, beta2], ..self }
    }

    /// What is added to the root of `v`. The default is 1e-8.
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    /// The decay of elements that are in no [segment](Self::segments). The default is 0.01.
    pub fn weight_decay(self, weight_decay: f32) -> Self {
        Self { weight_decay, ..self }
    }

    /// Gives an element the decay of the first segment whose end is beyond its index, which counts
    /// from the [offset](Self::offset). `ends` is `[S]`, of `i32`, `u32` or `i64`, and `decays` is
    /// `f32` `[S]`. If the ends do not ascend, it is open which decay an element gets.
    pub fn segments(self, ends: impl Into<View<'a>>, decays: impl Into<View<'a>>) -> Self {
        Self { segments: [Some(ends.into()), Some(decays.into())], ..self }
    }

    /// Multiplies the gradients by one `f32` on the device, such as the factor of
    /// [`GradNorm`](crate::GradNorm). Unless it is finite, the call changes nothing.
    pub fn grad_scale_tensor(self, factor: impl Into<View<'a>>) -> Self {
        Self { grad_scale: Some(factor.into()), ..self }
    }

    /// One `f32` on the device. Unless it is finite, the call changes nothing, not even `step`.
    pub fn grad_norm(self, norm: impl Into<View<'a>>) -> Self {
        Self { grad_norm: Some(norm.into()), ..self }
    }

    /// How the working copy is rounded. The default is stochastic for `bf16`, and nearest for `f16`.
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding: Some(rounding), ..self }
    }

    /// The key of stochastic rounding.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The index of the first element, up to 2^62, where the tensors are a shard of a larger buffer.
    /// Shards share one table of segments, and each has a `step` of its own.
    pub fn offset(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Takes a step where the tensors are.
    pub fn run_in_place<'b>(
        &self,
        params: impl Into<ViewMut<'b>>,
        grads: impl Into<View<'b>>,
        m: impl Into<ViewMut<'b>>,
        v: impl Into<ViewMut<'b>>,
        step: impl Into<ViewMut<'b>>,
        working: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let [params, m, v, step] =
            [Arg::write(params), Arg::write(m), Arg::write(v), Arg::write(step)].map(Some);
        let (grads, working) = (Some(Arg::read(grads)), working.map(Arg::write));
        let inputs = self.inputs([params, grads, m, v, step, working], Arg::read);
        let mut args = [None; NEW_PARAMS + 5];
        args[..NEW_PARAMS].copy_from_slice(&inputs);
        args[NEW_PARAMS..].copy_from_slice(&[params, m, v, step, working]);
        self.request(|request| dispatch::run_into::<Op>(request, &args))
    }

    /// The same into new tensors.
    pub fn run<'b>(
        &self,
        params: impl Into<View<'b>>,
        grads: impl Into<View<'b>>,
        m: impl Into<View<'b>>,
        v: impl Into<View<'b>>,
        step: impl Into<View<'b>>,
        working: Option<View<'b>>,
    ) -> Result<AdamWState> {
        let [params, grads, m, v, step] =
            [params.into(), grads.into(), m.into(), v.into(), step.into()].map(Some);
        let state = [params, grads, m, v, step, working].map(|it| it.map(Arg::read));
        let inputs = self.inputs(state, Arg::read);
        let ([params, m, v, step], working) =
            self.request(|request| dispatch::run_with_optional::<Op, 4>(request, &inputs, true))?;
        Ok(AdamWState { params, m, v, step, working })
    }

    /// Tells what a call on such gradients would produce and need, with a working copy of this type.
    pub fn plan(&self, device: &Device, grads: &Layout, working: Option<DType>) -> Result<Plan> {
        self.ask(dispatch::plan::<Op>, device, grads, working)
    }

    /// Compiles and reserves all that such a call can need.
    pub fn prepare(&self, device: &Device, grads: &Layout, working: Option<DType>) -> Result<Plan> {
        self.ask(dispatch::prepare::<Op>, device, grads, working)
    }

    fn ask(
        &self,
        planner: fn(&Device, Request<'_>, &[Option<&Layout>]) -> Result<Plan>,
        device: &Device,
        grads: &Layout,
        working: Option<DType>,
    ) -> Result<Plan> {
        let of_type = |dtype| Layout::contiguous(dtype, grads.shape());
        let (master, working) = (of_type(DType::F32)?, working.map(of_type).transpose()?);
        let step = Layout::contiguous(DType::I64, [])?;
        let [master, grads, step] = [&master, grads, &step].map(Some);
        let inputs =
            self.inputs([master, grads, master, master, step, working.as_ref()], View::layout);
        self.request(|request| planner(device, request, &inputs))
    }

    /// The inputs of a call, and after them the builder's own.
    fn inputs<'s, T: Copy>(
        &'s self,
        state: [Option<T>; SEGMENT_ENDS],
        of_view: impl Fn(&'s View<'a>) -> T,
    ) -> [Option<T>; NEW_PARAMS] {
        let [ends, decays] = &self.segments;
        let own = [ends, decays, &self.lr_tensor, &self.grad_scale, &self.grad_norm];
        std::array::from_fn(|slot| match slot.checked_sub(SEGMENT_ENDS) {
            None => state[slot],
            Some(at) => own[at].as_ref().map(&of_view),
        })
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let options: [Value; _] = [
            self.lr.into(),
            self.betas[0].into(),
            self.betas[1].into(),
            self.eps.into(),
            self.weight_decay.into(),
            self.rounding.map(Rounding::name).into(),
            Value::Int(self.seed.into()),
            Value::Int(self.offset.into()),
        ];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    AdamW::new().request(dispatch::assert_defaults::<Op>);
}
