//! The typed way to call the ops.

use std::borrow::Cow;

use super::{CacheWriteOp, RopeOp};
use crate::dispatch::{self, Arg, Plan, Request, Value};
use crate::error::Result;
use crate::layout::{DType, Layout};
use crate::tensor::{Device, Tensor, View, ViewMut};

/// Rotary position embedding: turns pair `i` of each head by `position * inv_freq[i]` radians.
///
/// `x` is `[B, T, H, D]` or `[T, H, D]`, of `f32`, `f16` or `bf16`. `positions` is `[B, T]`, or `[T]`
/// for all sequences, of `i32`, `u32` or `i64`. Angles are reduced in `f64`, so they are as accurate
/// at position one million as at one.
///
/// ```
/// use lanefuse::{Device, Rope, Tensor};
///
/// let device = Device::auto()?;
/// let quarter_turn = Tensor::from_slice(&device, &[std::f32::consts::FRAC_PI_2], [1])?;
/// let mut x = Tensor::from_slice(&device, &[1.0f32, 0.0, 7.0], [1, 1, 3])?;
/// let positions = Tensor::from_slice(&device, &[1], [1])?;
/// Rope::new(&quarter_turn).run_in_place(&mut x, &positions)?;
/// assert!(x.to_vec::<f32>()?.iter().zip([0.0, 1.0, 7.0]).all(|(a, b)| (a - b).abs() < 1e-5));
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("rotary_embedding", "apply_rotary_pos_emb"))]
#[derive(Debug, Clone)]
#[must_use]
pub struct Rope<'a> {
    inv_freq: View<'a>,
    angles: Angles,
    variant: Option<Cow<'static, str>>,
}

/// Which two of a head's first `rot` elements make pair `i`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Pairing {
    /// `i` and `i + rot / 2`, as in GPT-NeoX and in transformers' Llama.
    #[default]
    Halves,
    /// `2i` and `2i + 1`, as in GPT-J and in Llama's GGUF files.
    Adjacent,
}

impl Pairing {
    pub(super) const ALL: [Self; 2] = [Self::Halves, Self::Adjacent];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Halves => "halves",
            Self::Adjacent => "adjacent",
        }
    }
}

/// Puts new keys and values in their caches. With a [`rope`](Self::rope) it also rotates the keys on
/// their way, and the queries, all in one launch.
///
/// `k` and `v` are `[B, T, Hkv, D]` and the caches `[B, S, Hkv, D]`, all of one float type.
/// `positions` is `[B]`, of `i32`, `u32` or `i64`: token `t` of sequence `b` goes to place
/// `positions[b] + t`, and is skipped if the cache has no such place.
///
/// ```
/// use lanefuse::{CacheWrite, DType, Device, Tensor};
///
/// let device = Device::auto()?;
/// let new = Tensor::from_slice(&device, &[5.0f32, 6.0, 7.0], [1, 3, 1, 1])?;
/// let positions = Tensor::from_slice(&device, &[2], [1])?;
/// let mut k_cache = Tensor::zeros(&device, DType::F32, [1, 4, 1, 1])?;
/// let mut v_cache = Tensor::zeros(&device, DType::F32, [1, 4, 1, 1])?;
/// CacheWrite::new().run_in_place(&new, &new, &positions, &mut k_cache, &mut v_cache, None)?;
/// assert_eq!(k_cache.to_vec::<f32>()?, [0.0, 0.0, 5.0, 6.0]);
/// # Ok::<(), lanefuse::Error>(())
/// ```
#[doc(alias("cache_write", "reshape_and_cache"))]
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct CacheWrite<'a> {
    inv_freq: Option<View<'a>>,
    angles: Angles,
    variant: Option<Cow<'static, str>>,
}

/// The outputs of [`CacheWrite::run`].
#[derive(Debug)]
#[non_exhaustive]
pub struct WrittenCaches {
    /// A copy of `k_cache`, with the new keys.
    pub k_cache: Tensor,
    /// A copy of `v_cache`, with the new values.
    pub v_cache: Tensor,
    /// The rotated queries, if any were given.
    pub q: Option<Tensor>,
}

/// The options of both ops.
#[derive(Debug, Clone, Copy)]
struct Angles {
    pairing: Pairing,
    scale: f32,
}

impl Default for Angles {
    fn default() -> Self {
        Self { pairing: Pairing::default(), scale: 1.0 }
    }
}

impl Angles {
    fn request<R>(self, variant: &Option<Cow<'_, str>>, send: impl FnOnce(Request<'_>) -> R) -> R {
        let options: [Value; _] = [self.pairing.name().into(), self.scale.into()];
        send(Request { options: &options, variant: variant.as_deref() })
    }
}

impl<'a> Rope<'a> {
    /// `inv_freq` is `f32` `[rot / 2]`, with `rot` at most `D`. Elements from `rot` on are kept.
    pub fn new(inv_freq: impl Into<View<'a>>) -> Self {
        Self { inv_freq: inv_freq.into(), angles: Angles::default(), variant: None }
    }

    /// Chooses which elements turn together.
    pub fn pairing(self, pairing: Pairing) -> Self {
        Self { angles: Angles { pairing, ..self.angles }, ..self }
    }

    /// Multiplies the cosines and sines, as YaRN's attention factor does. The default is 1.
    pub fn scale(self, scale: f32) -> Self {
        Self { angles: Angles { scale, ..self.angles }, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Runs the op into a new tensor.
    pub fn run<'b>(
        &self,
        x: impl Into<View<'b>>,
        positions: impl Into<View<'b>>,
    ) -> Result<Tensor> {
        let inputs = [Arg::read(x), Arg::read(positions), Arg::read(self.inv_freq)].map(Some);
        let [y] = self.request(|request| dispatch::run_required::<RopeOp, 1>(request, &inputs))?;
        Ok(y)
    }

    /// Runs the op into the caller's `y`.
    pub fn run_into<'b>(
        &self,
        x: impl Into<View<'b>>,
        positions: impl Into<View<'b>>,
        y: impl Into<ViewMut<'b>>,
    ) -> Result<()> {
        self.send(Arg::read(x), Arg::read(positions), Arg::write(y))
    }

    /// Overwrites `x`.
    pub fn run_in_place<'b>(
        &self,
        x: impl Into<ViewMut<'b>>,
        positions: impl Into<View<'b>>,
    ) -> Result<()> {
        let x = Arg::write(x);
        self.send(x, Arg::read(positions), x)
    }

    /// Tells what a call on such tensors would produce and need.
    pub fn plan(&self, device: &Device, x: &Layout, positions: &Layout) -> Result<Plan> {
        let inputs = [x, positions, self.inv_freq.layout()].map(Some);
        self.request(|request| dispatch::plan::<RopeOp>(device, request, &inputs))
    }

    /// Compiles and reserves all that a call on tensors of these types can need.
    pub fn prepare(&self, device: &Device, x: &Layout, positions: &Layout) -> Result<Plan> {
        let inputs = [x, positions, self.inv_freq.layout()].map(Some);
        self.request(|request| dispatch::prepare::<RopeOp>(device, request, &inputs))
    }

    fn send(&self, x: Arg<'_>, positions: Arg<'_>, y: Arg<'_>) -> Result<()> {
        let args = [x, positions, Arg::read(self.inv_freq), y].map(Some);
        self.request(|request| dispatch::run_into::<RopeOp>(request, &args))
    }

    fn request<R>(&self, send: impl FnOnce(Request<'_>) -> R) -> R {
        self.angles.request(&self.variant, send)
    }
}

impl<'a> CacheWrite<'a> {
    /// A plain copy of keys and values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Rotates keys and queries as `rope` would, each by its token's place in the cache.
    pub fn rope(self, rope: &Rope<'a>) -> Self {
        Self { inv_freq: Some(rope.inv_freq), angles: rope.angles, ..self }
    }

    /// Forces a variant. It is an error if that one cannot run the problem.
    pub fn variant(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { variant: Some(name.into()), ..self }
    }

    /// Writes into the caches, and touches none of their other places. `q` is `[B, T, H, D]`, needs a
    /// [`rope`](Self::rope), and is rotated where it is, even for a token that is skipped.
    pub fn run_in_place<'b>(
        &self,
        k: impl Into<View<'b>>,
        v: impl Into<View<'b>>,
        positions: impl Into<View<'b>>,
        k_cache: impl Into<ViewMut<'b>>,
        v_cache: impl Into<ViewMut<'b>>,
        q: Option<ViewMut<'b>>,
    ) -> Result<()> {
        let [k, v, positions] = [Arg::read(k), Arg::read(v), Arg::read(positions)].map(Some);
        let [keys, values] = [Arg::write(k_cache), Arg::write(v_cache)].map(Some);
        let (q, inv_freq) = (q.map(Arg::write), self.inv_freq.map(Arg::read));
        let args = [k, v, positions, keys, values, q, inv_freq, keys, values, q];
        self.angles.request(&self.variant, |it| dispatch::run_into::<CacheWriteOp>(it, &args))
    }

    /// The same into new tensors, which takes a copy of both caches.
    pub fn run<'b>(
        &self,
        k: impl Into<View<'b>>,
        v: impl Into<View<'b>>,
        positions: impl Into<View<'b>>,
        k_cache: impl Into<View<'b>>,
        v_cache: impl Into<View<'b>>,
        q: Option<View<'b>>,
    ) -> Result<WrittenCaches> {
        let [k, v, positions, keys, values] =
            [k.into(), v.into(), positions.into(), k_cache.into(), v_cache.into()].map(Some);
        let inputs = [k, v, positions, keys, values, q, self.inv_freq].map(|it| it.map(Arg::read));
        let ([k_cache, v_cache], q) = self.angles.request(&self.variant, |request| {
            dispatch::run_with_optional::<CacheWriteOp, 2>(request, &inputs, true)
        })?;
        Ok(WrittenCaches { k_cache, v_cache, q })
    }

    /// Tells what a call on such tensors would produce and need. `v` is like `k`, and both caches
    /// are like `cache`.
    pub fn plan(
        &self,
        device: &Device,
        k: &Layout,
        cache: &Layout,
        q: Option<&Layout>,
    ) -> Result<Plan> {
        self.ask(dispatch::plan::<CacheWriteOp>, device, [k, cache], q)
    }

    /// Compiles and reserves all that a call on tensors of this type can need.
    pub fn prepare(
        &self,
        device: &Device,
        k: &Layout,
        cache: &Layout,
        q: Option<&Layout>,
    ) -> Result<Plan> {
        self.ask(dispatch::prepare::<CacheWriteOp>, device, [k, cache], q)
    }

    fn ask(
        &self,
        planner: fn(&Device, Request<'_>, &[Option<&Layout>]) -> Result<Plan>,
        device: &Device,
        [k, cache]: [&Layout; 2],
        q: Option<&Layout>,
    ) -> Result<Plan> {
        let positions = Layout::contiguous(DType::I32, [])?;
        let [k, positions, cache] = [k, &positions, cache].map(Some);
        let inputs = [k, k, positions, cache, cache, q, self.inv_freq.as_ref().map(View::layout)];
        self.angles.request(&self.variant, |request| planner(device, request, &inputs))
    }
}

#[cfg(test)]
#[test]
fn the_builders_have_the_declared_defaults() {
    Angles::default().request(&None, dispatch::assert_defaults::<RopeOp>);
    CacheWrite::new().angles.request(&None, dispatch::assert_defaults::<CacheWriteOp>);
}
