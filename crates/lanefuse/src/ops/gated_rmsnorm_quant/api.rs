//! The typed way to call the op.

use std::borrow::Cow;

use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// An RMS norm over each head, gated by SiLU, and quantised to FP8 in groups, all in one pass.
///
/// `x` and `z` are `[..., H, D]`, or `[N, D]` for one head, and both `f32`, `f16` or `bf16`. `weight`
/// is `[D]`, of that type or `f32`. For each head,
/// `y = x / sqrt(mean(x²) + eps) * weight * silu(z)`.
///
/// Each group's scale is its largest `|y|` over `max`, or `1e-10` if that `|y|` is no more than
/// `1e-10`. Its codes are `y / scale`, clamped to `±max` and rounded to nearest even. A group with a
/// `y` that is not finite gets a NaN scale and zero bytes.
///
/// ```
/// use lanefuse::{Device, GatedRmsNormQuant, Tensor};
///
/// let device = Device::auto()?;
/// let x = Tensor::from_slice(&device, &[1.0f32, -1.0], [1, 1, 2])?;
/// let z = Tensor::from_slice(&device, &[32.0f32, 32.0], [1, 1, 2])?;
/// let weight = Tensor::from_slice(&device, &[14.0f32, 7.0], [2])?;
/// let fp8 = GatedRmsNormQuant::new().group(2).eps(0.0).run(&x, &z, &weight)?;
/// assert_eq!(fp8.scales.to_vec::<f32>()?, [1.0]);
/// assert_eq!(fp8.q.to_vec::<u8>()?, [0x7e, 0xf6]); // 448 and -224
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("gated_rmsnorm_quant", "gated_rmsnorm_fp8_group_quant"))]
#[doc(alias("RMSNormGated", "per_token_group_quant_fp8"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct GatedRmsNormQuant {
    eps: f32,
    group: usize,
    format: DType,
    max: Option<f32>,
    has_transposed_scales: bool,
    rounding: ScaleRounding,
    variant: Option<Cow<'static, str>>,
}

/// What becomes of a scale before its group is quantised.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum ScaleRounding {
    /// Nothing.
    #[default]
    None,
    /// It is rounded up to a power of two, as DeepGEMM wants.
    Pow2,
}

impl ScaleRounding {
    pub(super) const ALL: [Self; 2] = [Self::None, Self::Pow2];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Pow2 => "pow2",
        }
    }
}

/// The outputs of [`GatedRmsNormQuant::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Quantized {
    /// `[..., H * D]`, of the FP8 type that was asked for. It can be read as `u8`.
    pub q: Tensor,
    /// `f32` `[..., H * D / group]`, or with that axis first.
    pub scales: Tensor,
}

impl Default for GatedRmsNormQuant {
    fn default() -> Self {
        Self::new()
    }
}

impl GatedRmsNormQuant {
    /// Quantises to [`DType::E4M3FN`] in groups of 128.
    pub fn new() -> Self {
        Self {
            eps: 1e-6,
            group: 128,
            format: DType::E4M3FN,
            max: None,
            has_transposed_scales: false,
            rounding: ScaleRounding::None,
            variant: None,
        }
    }

    /// What is added to the mean square: 0 or more. The default is `1e-6`.
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    /// How many elements share a scale. It must divide `D`.
    pub fn group(self, group: usize) -> Self {
        Self { group, ..self }
    }

    /// Chooses [`DType::E4M3FN`] or [`DType::E4M3FNUZ`]. Both work on every device.
    pub fn format(self, format: DType) -> Self {
        Self { format, ..self }
    }

    /// What a group's largest magnitude becomes: from 1 to the format's largest, which is the
    /// default. vLLM uses 224 with `E4M3FNUZ`.
    pub fn max(self, max: f32) -> Self {
        Self { max: Some(max), ..self }
    }

    /// Gives the scales as `[H * D / group, ...]`.
    pub fn transpose_scales(self, has_transposed_scales: bool) -> Self {
        Self { has_transposed_scales, ..self }
    }

    /// Chooses how scales are rounded.
    pub fn scale_rounding(self, rounding: ScaleRounding) -> Self {
        Self { rounding, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into new tensors.
    pub fn run<'a>(
        &self,
        x: impl Into<View<'a>>,
        z: impl Into<View<'a>>,
        weight: impl Into<View<'a>>,
    ) -> Result<Quantized> {
        let inputs = [Arg::read(x), Arg::read(z), Arg::read(weight)].map(Some);
        let [q, scales] = self.request(|it| dispatch::run_required::<Self, 2>(it, &inputs))?;
        Ok(Quantized { q, scales })
    }

    /// Runs the op into the caller's `q`, which may also be of `u8`, and `scales`.
    pub fn run_into<'a>(
        &self,
        x: impl Into<View<'a>>,
        z: impl Into<View<'a>>,
        weight: impl Into<View<'a>>,
        q: impl Into<ViewMut<'a>>,
        scales: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        let args =
            [Arg::read(x), Arg::read(z), Arg::read(weight), Arg::write(q), Arg::write(scales)];
        self.request(|request| dispatch::run_into::<Self>(request, &args.map(Some)))
    }

    /// Tells what a call on such tensors would produce and need. `z` is like `x`.
    pub fn plan(&self, device: &Device, x: &Layout, weight: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::plan::<Self>(device, request, &[x, x, weight].map(Some)))
    }

    /// Compiles and reserves all that a call can need, on tensors of these types up to this size.
    pub fn prepare(&self, device: &Device, x: &Layout, weight: &Layout) -> Result<Plan> {
        self.request(|it| dispatch::prepare::<Self>(device, it, &[x, x, weight].map(Some)))
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let options: [Value; _] = [
            self.eps.into(),
            self.group.into(),
            self.format.name().into(),
            self.max.into(),
            self.has_transposed_scales.into(),
            self.rounding.name().into(),
        ];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    GatedRmsNormQuant::new().request(dispatch::assert_defaults::<GatedRmsNormQuant>);
}
