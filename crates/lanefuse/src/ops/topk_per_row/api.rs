//! The typed way to call the op.

use std::borrow::Cow;

use super::{TopKPerRowOp as Op, VALUES};
use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// The columns of the `k` largest scores in a window of each row, as sparse attention needs them.
///
/// `scores` is `[..., L]`, of `f32`, `f16` or `bf16`. A row selects within `start..end`, both first
/// clamped to `0..=L`, and what lies outside does not matter. A window with fewer than `k` columns
/// gives them all, and then -1. Selection follows the [order](crate#ops), and is exact.
///
/// The windows stay on the device, so a captured graph follows them as they change.
///
/// ```
/// use lanefuse::{Device, Tensor, TopKPerRow};
///
/// let device = Device::auto()?;
/// let scores = Tensor::from_slice(&device, &[0.5f32, 9.0, 0.1, 2.0, 7.0, 8.0, 6.0, 9.0], [2, 4])?;
/// let ends = Tensor::from_slice(&device, &[4, 1], [2])?;
/// let top = TopKPerRow::new(2).ends(&ends).run(&scores)?;
/// assert_eq!(top.indices.to_vec::<i32>()?, [1, 3, 0, -1]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("topk_per_row", "top_k_per_row_prefill", "top_k_per_row_decode"))]
#[doc(alias("cooperative_topk", "persistent_topk", "fast_topk_v2", "top_k"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct TopKPerRow<'a> {
    k: usize,
    is_relative: bool,
    order: TopKOrder,
    has_values: bool,
    next_n: usize,
    index_type: DType,
    starts: Option<View<'a>>,
    ends: Option<View<'a>>,
    seq_lens: Option<View<'a>>,
    variant: Option<Cow<'static, str>>,
}

/// How [`TopKPerRow`] arranges a row's columns. The set is the same in each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum TopKOrder {
    /// By ascending column.
    #[default]
    Index,
    /// Best first.
    Value,
    /// Whatever is fastest, which may differ from call to call.
    Any,
}

impl TopKOrder {
    pub(super) const ALL: [Self; 3] = [Self::Index, Self::Value, Self::Any];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Index => "index",
            Self::Value => "value",
            Self::Any => "any",
        }
    }
}

/// The outputs of [`TopKPerRow::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct TopColumns {
    /// `[..., k]`, of `i32` unless another type was asked for. In `u32`, -1 is `u32::MAX`.
    pub indices: Tensor,
    /// `f32` `[..., k]`, if [asked for](TopKPerRow::values). It has `-inf` where the index is -1.
    pub values: Option<Tensor>,
}

impl<'a> TopKPerRow<'a> {
    /// Gives `k` columns of each row: one or more, and possibly more than a row has.
    pub fn new(k: usize) -> Self {
        Self {
            k,
            is_relative: false,
            order: TopKOrder::Index,
            has_values: false,
            next_n: 1,
            index_type: DType::I32,
            starts: None,
            ends: None,
            seq_lens: None,
            variant: None,
        }
    }

    /// Each row's first column, or one for all rows: `i32`, `u32` or `i64`. The default is 0.
    pub fn starts(self, starts: impl Into<View<'a>>) -> Self {
        Self { starts: Some(starts.into()), ..self }
    }

    /// One past each row's last column, likewise. The default is `L`.
    pub fn ends(self, ends: impl Into<View<'a>>) -> Self {
        Self { ends: Some(ends.into()), ..self }
    }

    /// The ends for speculative decoding, where each sequence has `next_n` rows in turn: row `r` ends
    /// at `seq_lens[r / next_n] - next_n + r % next_n + 1`.
    pub fn seq_lens(self, seq_lens: impl Into<View<'a>>, next_n: usize) -> Self {
        Self { seq_lens: Some(seq_lens.into()), next_n, ..self }
    }

    /// Counts columns from each row's start, as vLLM does. By default they count from 0.
    pub fn relative(self, is_relative: bool) -> Self {
        Self { is_relative, ..self }
    }

    /// Chooses how the columns are arranged.
    pub fn order(self, order: TopKOrder) -> Self {
        Self { order, ..self }
    }

    /// Makes [`run`](Self::run) give the scores too.
    pub fn values(self, has_values: bool) -> Self {
        Self { has_values, ..self }
    }

    /// Chooses the type of `indices`: `I32` (the default), `U32` or `I64`.
    pub fn index_type(self, index_type: DType) -> Self {
        Self { index_type, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into new tensors.
    pub fn run<'b>(&self, scores: impl Into<View<'b>>) -> Result<TopColumns> {
        let inputs = self.inputs(scores.into());
        let ([indices], values) =
            self.request(|it| dispatch::run_with_optional::<Op, 1>(it, &inputs, self.has_values))?;
        Ok(TopColumns { indices, values })
    }

    /// Runs the op into the caller's `indices`, and `values` if there are any. There must be if
    /// they were [asked for](Self::values).
    pub fn run_into<'b>(
        &self,
        scores: impl Into<View<'b>>,
        indices: impl Into<ViewMut<'b>>,
        values: Option<ViewMut<'b>>,
    ) -> Result<()> {
        dispatch::expect_if_asked::<Op>(VALUES, self.has_values, &values)?;
        let [scores, starts, ends, seq_lens] = self.inputs(scores.into());
        let args =
            [scores, starts, ends, seq_lens, Some(Arg::write(indices)), values.map(Arg::write)];
        self.request(|request| dispatch::run_into::<Op>(request, &args))
    }

    /// Tells what a call on such scores would produce and need.
    pub fn plan(&self, device: &Device, scores: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::plan::<Op>(device, request, &self.layouts(scores)))
    }

    /// Compiles and reserves all that a call can need, on scores of this type up to this size.
    pub fn prepare(&self, device: &Device, largest: &Layout) -> Result<Plan> {
        self.request(|request| dispatch::prepare::<Op>(device, request, &self.layouts(largest)))
    }

    fn inputs<'b>(&'b self, scores: View<'b>) -> [Option<Arg<'b>>; 4] {
        [Some(scores), self.starts, self.ends, self.seq_lens].map(|view| view.map(Arg::read))
    }

    fn layouts<'b>(&'b self, scores: &'b Layout) -> [Option<&'b Layout>; 4] {
        let [starts, ends, seq_lens] =
            [&self.starts, &self.ends, &self.seq_lens].map(|it| it.as_ref().map(View::layout));
        [Some(scores), starts, ends, seq_lens]
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        let options: [Value; _] = [
            self.k.into(),
            self.is_relative.into(),
            self.order.name().into(),
            self.has_values.into(),
            self.next_n.into(),
            self.index_type.name().into(),
        ];
        send(Request { options: &options, variant: self.variant.as_deref() })
    }
}

#[cfg(test)]
#[test]
fn the_builder_has_the_declared_defaults() {
    TopKPerRow::new(1).request(dispatch::assert_defaults::<Op>);
}
