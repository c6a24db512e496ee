//! The typed way to call the op.

use std::borrow::Cow;

use super::EmbeddingBackwardOp as BackwardOp;
use crate::dispatch::{self, Arg, Op, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::ops::common::gradient::Settings;
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The gradients of the tables of an [`Embedding`](crate::Embedding), with equal bits on every run.
///
/// `ids` has any shape, and `grad_y` a row of `f32`, `f16` or `bf16` for each. A token whose id is out
/// of range adds nothing to either table.
///
/// ```
/// use lanefuse::{Device, EmbeddingBackward, Tensor};
///
/// let device = Device::auto()?;
/// let ids = Tensor::from_slice(&device, &[2, 0, 2, -1], [4])?;
/// let grad_y = Tensor::from_slice(&device, &[1.0f32, 2.0, 4.0, 8.0], [4, 1])?;
/// let gradients = EmbeddingBackward::new(3).run(&ids, &grad_y)?;
/// assert_eq!(gradients.weight.to_vec::<f32>()?, [2.0, 0.0, 5.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias = "embedding_backward")]
#[derive(Debug, Clone)]
#[must_use]
pub struct EmbeddingBackward<'a> {
    vocabulary: usize,
    position_count: Option<usize>,
    positions: Option<View<'a>>,
    scale: f32,
    tables: Settings,
    variant: Option<Cow<'static, str>>,
}

/// The outputs of [`EmbeddingBackward::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct EmbeddingGradients {
    /// `[V, K]`.
    pub weight: Tensor,
    /// `[P, K]`, if there is a table of positions.
    pub position_weight: Option<Tensor>,
}

impl<'a> EmbeddingBackward<'a> {
    /// For a table with a row for each of so many tokens.
    pub fn new(vocabulary: usize) -> Self {
        Self {
            vocabulary,
            position_count: None,
            positions: None,
            scale: 1.0,
            tables: Settings::default(),
            variant: None,
        }
    }

    /// The rows of the table of positions, which then has a gradient too.
    pub fn position_count(self, position_count: usize) -> Self {
        Self { position_count: Some(position_count), ..self }
    }

    /// Of the shape of the ids. The default is each one's place on their last axis.
    pub fn positions(self, positions: impl Into<View<'a>>) -> Self {
        Self { positions: Some(positions.into()), ..self }
    }

    /// What the forward op multiplied a token's row by.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Adds to the caller's gradients, and leaves alone the rows that no token has.
    pub fn accumulate(self, accumulates: bool) -> Self {
        Self { tables: Settings { accumulates, ..self.tables }, ..self }
    }

    /// The one type of the gradients: that of `grad_y`, or `F32`. By default it is that of the
    /// caller's views, or else of `grad_y`.
    pub fn grad_type(self, dtype: DType) -> Self {
        Self { tables: Settings { dtype: Some(dtype), ..self.tables }, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into new tensors.
    pub fn run<'b>(
        &self,
        ids: impl Into<View<'b>>,
        grad_y: impl Into<View<'b>>,
    ) -> Result<EmbeddingGradients> {
        self.tables.refuse_run(BackwardOp::SPEC)?;
        let inputs = self.inputs(ids.into(), grad_y.into());
        let ([weight], position_weight) = self.request(self.tables.option(), |request| {
            dispatch::run_with_optional::<BackwardOp, 1>(request, &inputs, true)
        })?;
        Ok(EmbeddingGradients { weight, position_weight })
    }

    /// Writes the gradients that are given, and computes no other.
    pub fn run_into<'b>(
        &self,
        ids: impl Into<View<'b>>,
        grad_y: impl Into<View<'b>>,
        grad_weight: Option<ViewMut<'b>>,
        grad_position_weight: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let [ids, grad_y, positions] = self.inputs(ids.into(), grad_y.into());
        let (grad_type, priors, tables) =
            self.tables.for_views([grad_weight, grad_position_weight]);
        let args = [ids, grad_y, positions, priors[0], priors[1], tables[0], tables[1]];
        self.request(grad_type, |request| dispatch::run_into::<BackwardOp>(request, &args))
    }

    /// Tells what a call on such tensors would produce and need.
    pub fn plan(&self, device: &Device, ids: &Layout, grad_y: &Layout) -> Result<Plan> {
        let inputs = self.layouts(ids, grad_y);
        self.request(self.tables.option(), |it| dispatch::plan::<BackwardOp>(device, it, &inputs))
    }

    /// Compiles and reserves all that a call can need, on tensors up to this size.
    pub fn prepare(&self, device: &Device, ids: &Layout, grad_y: &Layout) -> Result<Plan> {
        let inputs = self.layouts(ids, grad_y);
        self.request(self.tables.option(), |it| {
            dispatch::prepare::<BackwardOp>(device, it, &inputs)
        })
    }

    fn inputs<'b>(&'b self, ids: View<'b>, grad_y: View<'b>) -> [Option<Arg<'b>>; 3] {
        [Some(ids), Some(grad_y), self.positions].map(|view| view.map(Arg::read))
    }

    fn layouts<'b>(&'b self, ids: &'b Layout, grad_y: &'b Layout) -> [Option<&'b Layout>; 3] {
        [Some(ids), Some(grad_y), self.positions.as_ref().map(View::layout)]
    }

    fn request<R>(&self, grad_type: Value, send: impl FnOnce(Request<'_>) -> R) -> R {
        let options =
            [self.vocabulary.into(), self.position_count.into(), self.scale.into(), grad_type];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    let builder = EmbeddingBackward::new(1);
    builder.request(builder.tables.option(), dispatch::assert_defaults::<BackwardOp>);
}
