//! The typed way to call the op.

use std::borrow::Cow;

use super::EmbeddingOp as Op;
use crate::dispatch::{self, Arg, Plan, Request};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::weights::Weight;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// Each token's row of a matrix `[V, K]`, times a scale, and optionally plus its position's row.
///
/// `ids` has any shape, and is of `i32`, `u32` or `i64`. An id out of range gives a row of zeros.
///
/// ```
/// use lanefuse::{Device, Embedding, Tensor};
///
/// let device = Device::auto()?;
/// let table = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
/// let ids = Tensor::from_slice(&device, &[1, 0, -1], [3])?;
/// assert_eq!(Embedding::new(&table).run(&ids)?.to_vec::<f32>()?, [3.0, 4.0, 1.0, 2.0, 0.0, 0.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("get_rows"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct Embedding<'a> {
    weight: Weight<'a>,
    position_weight: Option<View<'a>>,
    positions: Option<View<'a>>,
    scale: f32,
    out_type: Option<DType>,
    variant: Option<Cow<'static, str>>,
}

impl<'a> Embedding<'a> {
    /// Rows of a tensor of floats, [raw blocks](Weight::blocks) or a
    /// [`PackedWeight`](crate::PackedWeight).
    pub fn new(weight: impl Into<Weight<'a>>) -> Self {
        Self {
            weight: weight.into(),
            position_weight: None,
            positions: None,
            scale: 1.0,
            out_type: None,
            variant: None,
        }
    }

    /// Adds the row of these floats `[P, K]` for each token's position, if there is one.
    pub fn position_weight(self, weight: impl Into<View<'a>>) -> Self {
        Self { position_weight: Some(weight.into()), ..self }
    }

    /// Of the shape of the ids. The default is each one's place on their last axis.
    pub fn positions(self, positions: impl Into<View<'a>>) -> Self {
        Self { positions: Some(positions.into()), ..self }
    }

    /// What a token's row is multiplied by, before its position's is added.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// The result's type. The default is that of the weights, or `F32` for blocks.
    pub fn out_type(self, out_type: DType) -> Self {
        Self { out_type: Some(out_type), ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into a new tensor.
    pub fn run<'b>(&self, ids: impl Into<View<'b>>) -> Result<Tensor> {
        let inputs = self.inputs(ids.into());
        let [y] = self.request(|request| dispatch::run_required::<Op, 1>(request, &inputs))?;
        Ok(y)
    }

    /// Runs the op into the caller's `y`.
    pub fn run_into<'b>(&self, ids: impl Into<View<'b>>, y: impl Into<ViewMut<'b>>) -> Result<()> {
        let [ids, weight, position_weight, positions] = self.inputs(ids.into());
        let args = [ids, weight, position_weight, positions, Some(Arg::write(y))];
        self.request(|request| dispatch::run_into::<Op>(request, &args))
    }

    /// Tells what a call on such ids would produce and need.
    pub fn plan(&self, device: &Device, ids: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::plan::<Op>(device, request, &self.layouts(ids)))
    }

    /// Compiles all that a call can need.
    pub fn prepare(&self, device: &Device, ids: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::prepare::<Op>(device, request, &self.layouts(ids)))
    }

    fn inputs<'b>(&'b self, ids: View<'b>) -> [Option<Arg<'b>>; 4] {
        [Some(ids), Some(self.weight.view), self.position_weight, self.positions]
            .map(|view| view.map(Arg::read))
    }

    fn layouts<'b>(&'b self, ids: &'b Layout) -> [Option<&'b Layout>; 4] {
        let [position_weight, positions] =
            [&self.position_weight, &self.positions].map(|view| view.as_ref().map(View::layout));
        [Some(ids), Some(self.weight.view.layout()), position_weight, positions]
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let [format, packed] = self.weight.options();
        let options = [format, packed, self.scale.into(), self.out_type.map(DType::name).into()];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    let table = Tensor::zeros(&Device::cpu().unwrap(), DType::F32, [1, 1]).unwrap();
    Embedding::new(&table).request(dispatch::assert_defaults::<Op>);
}
